//! Selects the handler of each request by its path.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::Request;
use hyper::body::Incoming;
use ipnet::IpNet;

use super::admin::{AdminApi, AdminState};
use super::app_routes::AppRouter;
use super::authenticator::Authenticator;
use super::call::CallHandler;
use super::exchange::Exchange;
use super::fetch::FetchGateway;
use super::options::ServerOptions;
use super::peer::Peer;
use super::response::{
    Response, create_error_response, create_json_response, create_method_not_allowed_response,
    remove_forbidden_body,
};
use super::shutdown::ShutdownSignal;
use super::websocket::SocketAcceptor;
use super::{cors, dev_mode};
use crate::cluster::Cluster;
use crate::common::error::{CallError, ErrorCode};
use crate::common::limits;
use crate::deploy::Deployer;
use crate::object::ObjectRuntime;
use crate::site;

pub struct RequestRouter {
    objects: Arc<ObjectRuntime>,
    deployer: Arc<Deployer>,
    cluster: Option<Arc<Cluster>>,
    authenticator: Arc<Authenticator>,
    call_handler: CallHandler,
    fetch_gateway: Arc<FetchGateway>,
    app_router: AppRouter,
    admin_api: AdminApi,
    trusted_proxies: Vec<IpNet>,
    client_timeout: Duration,
    is_dev_mode: bool,
}

impl RequestRouter {
    pub fn new(
        deployer: &Arc<Deployer>,
        cluster: Option<Arc<Cluster>>,
        options: &ServerOptions,
        shutdown: &ShutdownSignal,
    ) -> Self {
        let objects = &deployer.objects;
        let authenticator = Arc::new(Authenticator::new(objects, options));
        let sockets = SocketAcceptor::new(objects, shutdown, options.ping_interval);
        let admin_state = AdminState {
            objects: objects.clone(),
            deployer: deployer.clone(),
            cluster: cluster.clone(),
            sockets: sockets.clone(),
            shutdown: shutdown.clone(),
            totals_cache: Arc::default(),
        };
        let fetch_gateway = Arc::new(FetchGateway::new(
            objects,
            &authenticator,
            sockets,
            shutdown,
        ));
        Self {
            objects: objects.clone(),
            deployer: deployer.clone(),
            cluster,
            call_handler: CallHandler::new(objects, &authenticator),
            app_router: AppRouter::new(objects, &authenticator, &fetch_gateway),
            admin_api: AdminApi::new(admin_state, &authenticator),
            authenticator,
            fetch_gateway,
            trusted_proxies: options.trusted_proxies.clone(),
            client_timeout: options.client_timeout,
            is_dev_mode: options.dev_mode.is_some(),
        }
    }

    pub async fn handle_request(&self, request: Request<Incoming>, peer: Peer) -> Response {
        let peer = peer.resolve_forwarded(&self.trusted_proxies, request.headers());
        let mut exchange = Exchange::new(request, peer, self.client_timeout);
        let result = if self.is_dev_mode {
            Box::pin(self.route_in_dev_mode(&mut exchange)).await
        } else {
            self.route_request(&mut exchange).await
        };
        exchange.body.discard_in_background();
        let mut response = match result {
            Ok(response) => response,
            Err(error) if self.authenticator.is_privileged(&exchange) => {
                create_error_response(&error)
            }
            Err(error) => create_error_response(&error.redact_details()),
        };
        remove_forbidden_body(&exchange.head.method, &mut response);
        cors::add_response_headers(&exchange, &self.objects, &mut response);
        response
    }

    async fn route_request(&self, exchange: &mut Exchange) -> Result<Response, CallError> {
        limits::check_headers(&exchange.head.headers)
            .map_err(|message| CallError::new(ErrorCode::HeadersTooLarge, message))?;
        let uri = exchange.head.uri.clone();
        let path = uri.path();
        // The other handlers are boxed, or every connection's task would be as large as the
        // largest.
        if let Some(target) = path.strip_prefix("/call/") {
            self.call_handler.handle_request(target, exchange).await
        } else if let Some(target) = path.strip_prefix("/fetch/") {
            Box::pin(self.fetch_gateway.handle_request(target, exchange)).await
        } else if path == "/healthz" {
            self.check_health(exchange)
        } else if site::is_reserved_path(path) {
            Box::pin(self.admin_api.handle_request(exchange)).await
        } else {
            Box::pin(self.app_router.handle_request(path, exchange)).await
        }
    }

    async fn route_in_dev_mode(&self, exchange: &mut Exchange) -> Result<Response, CallError> {
        dev_mode::check_authority(exchange)?;
        let start_time = Instant::now();
        let result = match cors::check_origin(exchange, &self.objects) {
            Ok(()) => self.route_request(exchange).await,
            Err(error) => Err(error),
        };
        dev_mode::log_request(exchange, &result, start_time.elapsed());
        result
    }

    fn check_health(&self, exchange: &Exchange) -> Result<Response, CallError> {
        if !exchange.is_get_or_head() {
            return Ok(create_method_not_allowed_response("GET, HEAD"));
        }
        if let Some(cluster) = &self.cluster {
            cluster.check_ready()?;
        }
        self.deployer.check_ready()?;
        let body = Bytes::from_static(br#"{"status":"ready"}"#);
        Ok(create_json_response(body))
    }
}
