//! An HTTP client for a running host, or for the same endpoints in this process.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::{Method, Request, Response, header};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

use super::admin_request::{AdminRequest, encode_path};
use super::endpoint::Endpoint;
use crate::api::{ServedClass, StoredClass};
use crate::common::body::Body;
use crate::common::error::CallError;
use crate::common::random;
use crate::deploy::Deployer;
use crate::server::{RootToken, connect_in_process};

const TOKEN_BYTES: usize = 16;

/// Opens a new connection for each request.
pub struct Client {
    endpoint: Endpoint,
    root_token: RootToken,
    transport: Transport,
}

enum Transport {
    Network,
    InProcess(Arc<Deployer>),
}

impl Client {
    pub fn remote(endpoint: Endpoint, root_token: RootToken) -> Self {
        Self {
            endpoint,
            root_token,
            transport: Transport::Network,
        }
    }

    pub fn in_process(deployer: Arc<Deployer>) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::parse("localhost")?,
            root_token: RootToken::new(
                &random::generate_hex::<TOKEN_BYTES>()?,
                "the generated token",
            )?,
            transport: Transport::InProcess(deployer),
        })
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.transport, Transport::Network)
    }

    pub async fn list_served_classes(&self) -> Result<Vec<ServedClass>> {
        self.request_json(AdminRequest::get(["classes"])).await
    }

    pub async fn list_stored_classes(&self) -> Result<Vec<StoredClass>> {
        self.request_json(AdminRequest::get(["stored"])).await
    }

    pub async fn request_json<T: DeserializeOwned>(&self, request: AdminRequest) -> Result<T> {
        let body = self.request_stream(request).await?;
        let json = self.read_body(body).await?;
        serde_json::from_slice(&json).ok().with_context(|| {
            format!(
                "{} is not a Dormouse host of version {}",
                self.endpoint.address,
                env!("CARGO_PKG_VERSION")
            )
        })
    }

    /// Returns the unread body of a successful response.
    pub async fn request_stream(&self, request: AdminRequest) -> Result<Incoming> {
        self.send_request(request.method, &request.path_and_query, request.body)
            .await
    }

    /// `arguments` and the result are JSON.
    pub async fn call_method(
        &self,
        class_name: &str,
        object_name: &str,
        method: &str,
        arguments: Bytes,
    ) -> Result<Bytes> {
        let path = format!("/call/{}", encode_path([class_name, object_name, method]));
        let body = self
            .send_request(Method::POST, &path, Body::Buffered(arguments))
            .await?;
        self.read_body(body).await
    }

    /// Converts an error response into a [`CallError`].
    async fn send_request(
        &self,
        method: Method,
        path_and_query: &str,
        body: Body,
    ) -> Result<Incoming> {
        let endpoint = &self.endpoint;
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path_and_query}", endpoint.path_prefix))
            .header(header::HOST, &endpoint.address)
            .header(
                header::AUTHORIZATION,
                self.root_token.to_authorization_header(),
            )
            .body(body)?;
        let result = match &self.transport {
            Transport::InProcess(deployer) => {
                let stream = connect_in_process(deployer, self.root_token.clone());
                send_on_stream(stream, request).await
            }
            Transport::Network if let Some(server_name) = &endpoint.tls_server_name => {
                send_on_stream(endpoint.connect_tls(server_name.clone()).await?, request).await
            }
            Transport::Network => send_on_stream(endpoint.connect_tcp().await?, request).await,
        };
        let response = result.with_context(|| self.describe_missing_response())?;
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        match CallError::from_response(&self.read_body(body).await?) {
            Some(error) => Err(error.into()),
            None => bail!(
                "{} responded with {}, and the body is not a Dormouse error",
                endpoint.address,
                head.status
            ),
        }
    }

    async fn read_body(&self, body: Incoming) -> Result<Bytes> {
        let frames = body
            .collect()
            .await
            .with_context(|| self.describe_missing_response())?;
        Ok(frames.to_bytes())
    }

    fn describe_missing_response(&self) -> String {
        format!("the host at {} did not respond", self.endpoint.address)
    }
}

async fn send_on_stream(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Body>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    sender.send_request(request).await
}
