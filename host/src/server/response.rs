//! Builds HTTP responses from results and errors.

use bytes::Bytes;
use hyper::body::Body as _;
use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode};

use crate::common::body::Body;
use crate::common::error::{CallError, ErrorCode};

pub type Response = hyper::Response<Body>;

pub fn create_json_response(json: Bytes) -> Response {
    let mut response = Response::new(Body::Buffered(json));
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    response
}

pub fn create_error_response(error: &CallError) -> Response {
    #[derive(serde::Serialize)]
    struct ErrorBody<'a> {
        error: &'a CallError,
    }

    let json = serde_json::to_vec(&ErrorBody { error }).expect("`CallError` serializes as JSON");
    let mut response = create_json_response(json.into());
    *response.status_mut() = get_status_code(error.code);
    let (name, value) = match response.status() {
        StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
        StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
        StatusCode::UPGRADE_REQUIRED => (header::SEC_WEBSOCKET_VERSION, "13"),
        _ => return response,
    };
    response
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
    response
}

pub fn create_method_not_allowed_response(allowed_methods: &'static str) -> Response {
    let message = format!("this route accepts only {allowed_methods}");
    let mut response = create_error_response(&CallError::new(ErrorCode::MethodNotAllowed, message));
    response
        .headers_mut()
        .insert(header::ALLOW, HeaderValue::from_static(allowed_methods));
    response
}

/// Removes the body of a 204, a 304 or a response to `HEAD`. Hyper omits such a body in HTTP/1.1,
/// but in HTTP/2 the body would cause a stream error.
pub fn remove_forbidden_body(method: &Method, response: &mut Response) {
    let status = response.status();
    if method != Method::HEAD
        && status != StatusCode::NO_CONTENT
        && status != StatusCode::NOT_MODIFIED
    {
        return;
    }
    let body = std::mem::take(response.body_mut());
    if status != StatusCode::NO_CONTENT
        && let Some(length @ 1..) = body.size_hint().exact()
    {
        response
            .headers_mut()
            .insert(header::CONTENT_LENGTH, length.into());
    }
}

pub fn get_status_code(code: ErrorCode) -> StatusCode {
    match code {
        ErrorCode::BadArguments | ErrorCode::BadRequest => StatusCode::BAD_REQUEST,
        ErrorCode::Unauthorized => StatusCode::UNAUTHORIZED,
        ErrorCode::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
        ErrorCode::Forbidden => StatusCode::FORBIDDEN,
        ErrorCode::TooDeep => StatusCode::LOOP_DETECTED,
        ErrorCode::Disconnected => StatusCode::BAD_GATEWAY,
        ErrorCode::NotFound | ErrorCode::UnknownClass | ErrorCode::UnknownMethod => {
            StatusCode::NOT_FOUND
        }
        ErrorCode::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        ErrorCode::Interrupted
        | ErrorCode::KeyReused
        | ErrorCode::AlreadyExists
        | ErrorCode::Refused => StatusCode::CONFLICT,
        ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorCode::HeadersTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        ErrorCode::UpgradeRequired => StatusCode::UPGRADE_REQUIRED,
        ErrorCode::MethodError | ErrorCode::SqlError => StatusCode::UNPROCESSABLE_ENTITY,
        ErrorCode::Reset
        | ErrorCode::HandlerError
        | ErrorCode::ConstructorError
        | ErrorCode::MigrationError => StatusCode::INTERNAL_SERVER_ERROR,
        ErrorCode::Overloaded
        | ErrorCode::NotConfigured
        | ErrorCode::ShuttingDown
        | ErrorCode::NodeUnavailable
        | ErrorCode::StorageUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        ErrorCode::OutOfTime | ErrorCode::TimedOut => StatusCode::GATEWAY_TIMEOUT,
    }
}
