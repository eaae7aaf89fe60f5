//! Serves the routes in apps' manifests: static files first, and then route handlers.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::authenticator::Authenticator;
use super::cors;
use super::exchange::Exchange;
use super::fetch::FetchGateway;
use super::headers::is_websocket_upgrade;
use super::path::create_unknown_route_error;
use super::response::{Response, create_method_not_allowed_response};
use super::static_files::serve_static_file;
use crate::common::error::{CallError, ErrorCode};
use crate::object::ObjectRuntime;
use crate::site::{Route, Site};

pub struct AppRouter {
    objects: Arc<ObjectRuntime>,
    authenticator: Arc<Authenticator>,
    fetch_gateway: Arc<FetchGateway>,
}

impl AppRouter {
    pub fn new(
        objects: &Arc<ObjectRuntime>,
        authenticator: &Arc<Authenticator>,
        fetch_gateway: &Arc<FetchGateway>,
    ) -> Self {
        Self {
            objects: objects.clone(),
            authenticator: authenticator.clone(),
            fetch_gateway: fetch_gateway.clone(),
        }
    }

    pub async fn handle_request(
        &self,
        path: &str,
        exchange: &mut Exchange,
    ) -> Result<Response, CallError> {
        let host = exchange
            .get_authority()
            .map(|authority| authority.host().trim_end_matches('.').to_ascii_lowercase())
            .unwrap_or_default();
        // Routes and files must match the same decoded path, or an escape could bypass a route.
        let decoded_path = percent_decode_str(path).decode_utf8_lossy();
        let class_set = self.objects.classes().get_snapshot();
        let (site, route) = find_route(class_set.sites(), &host, &decoded_path)
            .ok_or_else(create_unknown_route_error)?;
        exchange.site = Some(site.clone());
        if let Some(result) = cors::handle_preflight(exchange, &self.objects) {
            return result;
        }
        if exchange.is_get_or_head()
            && !is_websocket_upgrade(&exchange.head.headers)
            && let Some(response) = serve_static_file(site, route, &decoded_path, exchange)
        {
            return Ok(response);
        }
        let Some(handler_name) = &route.handler else {
            if exchange.is_get_or_head() {
                return Err(CallError::new(ErrorCode::NotFound, "there is no such file"));
            }
            return Ok(create_method_not_allowed_response("GET, HEAD"));
        };

        let class = self.objects.classes().get_by_name(handler_name)?;
        let caller = self
            .authenticator
            .authenticate_or_anonymous(exchange)
            .await?;
        let pool_slot = self
            .objects
            .registry()
            .get_class(class.id)
            .stateless_pool()
            .acquire_slot();
        let response = self
            .fetch_gateway
            .forward_request(&class, &pool_slot.get_object_name(), path, caller, exchange)
            .await?;
        Ok(response.map(|body| body.with_guard(pool_slot)))
    }
}

/// Returns the most specific route in `sites` that matches `host` and `path`.
fn find_route<'a>(
    sites: &'a [Arc<Site>],
    host: &str,
    path: &str,
) -> Option<(&'a Arc<Site>, &'a Route)> {
    let (_, site, route) = sites
        .iter()
        .flat_map(|site| site.routes.iter().map(move |route| (site, route)))
        .filter_map(|(site, route)| Some((route.match_request(host, path)?, site, route)))
        .max_by(|(left_specificity, ..), (right_specificity, ..)| {
            left_specificity.cmp(right_specificity)
        })?;
    Some((site, route))
}
