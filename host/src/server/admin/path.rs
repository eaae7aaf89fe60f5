//! Normalizes request paths for axum's router.
//!
//! The router compares literal segments without decoding them, and does not match an empty
//! parameter reliably. But clients may percent-encode any character, and an object's name may be
//! empty. [`normalize_uri`] therefore encodes each segment canonically and escapes empty segments,
//! and [`Segment`] removes the escape.

use hyper::Uri;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Deserialize;

use crate::common::error::CallError;
use crate::server::path::decode_segment;

/// Prepended to each segment that is empty or that starts with this character.
const ESCAPE_PREFIX: char = '~';

/// The characters that are invalid or have a special meaning in a path segment.
const ENCODED_CHARACTERS: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'/')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'`')
    .add(b'{')
    .add(b'}');

/// A decoded path parameter. Handlers must extract every parameter as this type.
#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Segment(pub String);

impl From<String> for Segment {
    fn from(mut segment: String) -> Self {
        if segment.starts_with(ESCAPE_PREFIX) {
            segment.remove(0);
        }
        Self(segment)
    }
}

/// Fails if a segment of `uri` is not percent-encoded UTF-8. Segments such as `..` are preserved.
pub fn normalize_uri(uri: &Uri) -> Result<Uri, CallError> {
    let mut path_and_query = String::new();
    for encoded_segment in uri.path().split('/').skip(1) {
        let segment = decode_segment(encoded_segment)?;
        path_and_query.push('/');
        if segment.is_empty() || segment.starts_with(ESCAPE_PREFIX) {
            path_and_query.push(ESCAPE_PREFIX);
        }
        path_and_query.extend(utf8_percent_encode(&segment, ENCODED_CHARACTERS));
    }
    if let Some(query) = uri.query() {
        path_and_query.push('?');
        path_and_query.push_str(query);
    }
    // Every character is valid, so only the length can cause an error.
    Uri::try_from(path_and_query)
        .map_err(|error| CallError::too_large(format!("cannot route the request: {error}")))
}

#[cfg(test)]
mod tests {
    use percent_encoding::NON_ALPHANUMERIC;

    use super::*;
    use crate::common::error::ErrorCode;

    #[test]
    fn literal_segments_are_decoded_and_the_query_is_preserved() {
        let uri = Uri::from_static("/admin/%6Fbjects/A/b/retry%2Dalarm?schedule=a%2Fb");
        assert_eq!(
            normalize_uri(&uri).unwrap(),
            "/admin/objects/A/b/retry-alarm?schedule=a%2Fb"
        );
    }

    #[test]
    fn any_name_round_trips_as_one_nonempty_segment() {
        let ascii_characters: String = (0..128).map(char::from).collect();
        for name in ["", "~", "~~a", "..", "%2F", "é🎩", &ascii_characters] {
            let path = format!("/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
            let uri = normalize_uri(&path.parse().unwrap()).unwrap();
            let segment = uri.path().strip_prefix('/').unwrap();
            assert!(!segment.is_empty() && !segment.contains('/'), "{name:?}");
            let Segment(decoded_name) = decode_segment(segment).unwrap().into_owned().into();
            assert_eq!(decoded_name, name);
        }
    }

    #[test]
    fn invalid_utf8_is_a_bad_request() {
        let error = normalize_uri(&Uri::from_static("/admin/%FF")).unwrap_err();
        assert_eq!(error.code, ErrorCode::BadRequest);
    }
}
