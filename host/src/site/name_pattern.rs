//! The patterns in `access.names`, which match object names against a token's claims.

use serde::Deserialize;
use serde_json::Value;

use crate::common::principal::Claims;

/// Literal text with `{claim}` placeholders and an optional trailing `*`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct NamePattern(Vec<Segment>);

#[derive(Clone, Debug)]
enum Segment {
    Literal(String),
    /// The path of a claim.
    Claim(String),
    Wildcard,
}

impl TryFrom<String> for NamePattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        parse_segments(&pattern).map(Self).ok_or_else(|| {
            format!("{pattern:?} is not a pattern such as \"user-{{sub}}\" or \"{{team}}/*\"")
        })
    }
}

impl NamePattern {
    pub fn matches(&self, object_name: &str, claims: &Claims) -> bool {
        match_segments(&self.0, object_name, claims)
    }
}

/// Returns `None` if `pattern` is malformed.
fn parse_segments(pattern: &str) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    let mut remaining = pattern.strip_suffix('*').unwrap_or(pattern);
    while let Some((literal, after_opening_brace)) = remaining.split_once('{') {
        let (claim_path, after_closing_brace) = after_opening_brace.split_once('}')?;
        if claim_path.is_empty() {
            return None;
        }
        segments.push(Segment::Literal(literal.into()));
        segments.push(Segment::Claim(claim_path.trim().into()));
        remaining = after_closing_brace;
    }
    segments.push(Segment::Literal(remaining.into()));

    let has_metacharacter = |segment: &Segment| match segment {
        Segment::Literal(text) | Segment::Claim(text) => text.contains(['*', '{', '}']),
        Segment::Wildcard => false,
    };
    if segments.iter().any(has_metacharacter) {
        return None;
    }
    if pattern.ends_with('*') {
        segments.push(Segment::Wildcard);
    }
    Some(segments)
}

/// A claim's value is compared literally, so a `*` in it is not a wildcard. An array claim matches
/// if any of its items does.
fn match_segments(segments: &[Segment], name: &str, claims: &Claims) -> bool {
    let Some((segment, remaining_segments)) = segments.split_first() else {
        return name.is_empty();
    };
    let matches_with_prefix = |prefix: &str| {
        name.strip_prefix(prefix)
            .is_some_and(|suffix| match_segments(remaining_segments, suffix, claims))
    };
    let matches_with_value = |value: &Value| match value {
        Value::String(text) => !text.is_empty() && matches_with_prefix(text),
        Value::Number(number) => matches_with_prefix(&number.to_string()),
        _ => false,
    };
    match segment {
        Segment::Wildcard => true,
        Segment::Literal(text) => matches_with_prefix(text),
        Segment::Claim(path) => match claims.get(path) {
            Some(Value::Array(values)) => values.iter().any(matches_with_value),
            value => value.is_some_and(matches_with_value),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claim_values_are_matched_literally() {
        let payload =
            serde_json::json!({"sub": "*", "id": 7, "teams": ["a", "b"], "empty": "", "no": null});
        let claims = Claims {
            values: payload.as_object().unwrap().clone(),
            expires_at: Default::default(),
        };
        let list_matches = |pattern: &str| {
            let pattern = NamePattern::try_from(pattern.to_owned()).unwrap();
            let names = ["", "*", "u-7", "u-77", "a/x", "b/", "c/x", "null"].into_iter();
            names
                .filter(|name| pattern.matches(name, &claims))
                .collect::<Vec<_>>()
        };
        assert_eq!(list_matches("{sub}"), ["*"]);
        assert_eq!(list_matches("u-{id}"), ["u-7"]);
        assert_eq!(list_matches("{teams}/*"), ["a/x", "b/"]);
        assert_eq!(
            ["{empty}*", "{missing}*", "{no}"]
                .map(list_matches)
                .concat(),
            [""; 0]
        );
        for pattern in ["{sub", "sub}", "{}", "*/{sub}", "{{sub}}"] {
            assert!(
                NamePattern::try_from(pattern.to_owned()).is_err(),
                "{pattern}"
            );
        }
    }
}
