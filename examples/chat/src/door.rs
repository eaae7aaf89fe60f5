use dormouse_sdk::http::{self, Body, HeaderValue, Request, Response, StatusCode};
use dormouse_sdk::{Error, Handle, Result, class, object};
use percent_encoding::percent_decode_str;

use crate::limiter;
use crate::room::ChatRoom;

const MAX_NAME_LENGTH: usize = 32;

#[derive(Default)]
pub struct FrontDoor;

/// Handles requests that match no static file in `public`. It is the only route to the rooms.
#[class]
impl FrontDoor {
    /// Forwards `/rooms/ROOM/USER` to the object `ROOM`, with `USER` in the `x-user` header.
    #[fetch]
    async fn route_request(_: Handle<Self>, mut request: Request<Body>) -> Result<Response<Body>> {
        let Some((room, user)) = parse_path(request.uri().path()) else {
            return build_error_response(StatusCode::NOT_FOUND, "There is nothing here.");
        };
        if !limiter::check_rate_limit(&object::caller()).await? {
            return build_error_response(StatusCode::TOO_MANY_REQUESTS, "That was too fast.");
        }
        let user_header = HeaderValue::try_from(user.into_bytes()).map_err(Error::new)?;
        request.headers_mut().insert("x-user", user_header);
        http::forward::<ChatRoom>(room.to_lowercase(), request).await
    }
}

fn build_error_response(status: StatusCode, message: &str) -> Result<Response<Body>> {
    Ok(Response::builder().status(status).body(message.into())?)
}

/// Returns the room name and the user name in `/rooms/ROOM/USER`.
fn parse_path(path: &str) -> Option<(String, String)> {
    let (room, user) = path.strip_prefix("/rooms/")?.split_once('/')?;
    Some((decode_name(room)?, decode_name(user)?))
}

fn decode_name(encoded: &str) -> Option<String> {
    let decoded = percent_decode_str(encoded).decode_utf8().ok()?;
    let name = decoded.trim();
    let has_valid_length = (1..=MAX_NAME_LENGTH).contains(&name.chars().count());
    if !has_valid_length || name.contains(char::is_control) {
        return None;
    }
    Some(name.to_owned())
}
