//! The WebSocket opening handshake (RFC 6455, section 4).

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Method, StatusCode};

use crate::common::error::{CallError, ErrorCode};
use crate::server::headers::{get_header, has_header_token, is_websocket_upgrade};
use crate::server::response::Response;

const KEY_BYTES: usize = 16;

/// The example key in RFC 6455, section 4.1, has trailing bits set.
const KEY_ENCODING: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    PAD.with_decode_allow_trailing_bits(true),
);

/// A valid handshake request that has no response yet.
pub struct Handshake {
    key: HeaderValue,
    on_upgrade: OnUpgrade,
}

impl Handshake {
    /// Returns `None` if `head` does not request a WebSocket upgrade.
    pub fn parse(head: &mut Parts) -> Result<Option<Self>, CallError> {
        if !is_websocket_upgrade(&head.headers) {
            return Ok(None);
        }
        let is_upgrade_request = head.method == Method::GET
            && has_header_token(&head.headers, header::CONNECTION, "upgrade");
        let on_upgrade = match head.extensions.remove::<OnUpgrade>() {
            Some(on_upgrade) if is_upgrade_request => on_upgrade,
            _ => {
                return Err(CallError::new(
                    ErrorCode::BadRequest,
                    "a WebSocket handshake must be an HTTP/1.1 GET with `Connection: Upgrade`",
                ));
            }
        };
        check_version(&head.headers)?;
        let key = parse_key(&head.headers)?;
        Ok(Some(Self { key, on_upgrade }))
    }

    /// Returns the 101 response with `headers`, and a future for the upgraded connection.
    pub fn accept(self, mut headers: HeaderMap) -> Result<(Response, OnUpgrade), CallError> {
        let accept_key = tungstenite::handshake::derive_accept_key(self.key.as_bytes());
        headers.insert(
            header::SEC_WEBSOCKET_ACCEPT,
            accept_key.try_into().map_err(|_| CallError::internal())?,
        );
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        let mut response = Response::default();
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        *response.headers_mut() = headers;
        Ok((response, self.on_upgrade))
    }
}

fn check_version(headers: &HeaderMap) -> Result<(), CallError> {
    match get_header(headers, header::SEC_WEBSOCKET_VERSION) {
        Some("13") => Ok(()),
        Some(_) => Err(CallError::new(
            ErrorCode::UpgradeRequired,
            "Sec-WebSocket-Version must be 13",
        )),
        None => Err(CallError::new(
            ErrorCode::BadRequest,
            "a WebSocket handshake requires `Sec-WebSocket-Version: 13`",
        )),
    }
}

fn parse_key(headers: &HeaderMap) -> Result<HeaderValue, CallError> {
    let mut keys = headers.get_all(header::SEC_WEBSOCKET_KEY).iter();
    if let Some(key) = keys.next()
        && keys.next().is_none()
        && let Ok(nonce) = KEY_ENCODING.decode(key)
        && nonce.len() == KEY_BYTES
    {
        return Ok(key.clone());
    }
    let message = format!(
        "a WebSocket handshake requires one Sec-WebSocket-Key of {KEY_BYTES} bytes in base64"
    );
    Err(CallError::new(ErrorCode::BadRequest, message))
}
