//! The authenticated identity of the caller of a method or of an HTTP request.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::common::clock::Timestamp;
use crate::common::ids::Address;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Caller {
    #[serde(rename = "who")]
    pub principal: Principal,
    /// The client's IP address, if the call arrived over the network.
    pub address: Option<IpAddr>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Principal {
    /// A constructor, alarm or schedule has no caller.
    #[default]
    #[serde(rename = "Nobody")]
    System,
    Root,
    Object(Address),
    Token(Arc<Claims>),
    /// A client with no token.
    #[serde(rename = "Anyone")]
    Anonymous,
}

/// The claims of a verified token.
#[derive(Serialize, Deserialize)]
pub struct Claims {
    #[serde(rename = "all")]
    pub values: Map<String, Value>,
    #[serde(rename = "expires")]
    pub expires_at: Timestamp,
}

impl Claims {
    /// Returns the claim at `path`, as [`find_claim`] resolves it.
    pub fn get(&self, path: &str) -> Option<&Value> {
        find_claim(&self.values, path)
    }

    /// Returns, as JSON, the claims that identify the client and do not change when its token is renewed.
    pub fn get_stable_identity(&self) -> String {
        let has_subject = self.values.contains_key("sub");
        let is_stable = |name: &str| {
            if has_subject {
                matches!(name, "iss" | "sub")
            } else {
                !matches!(name, "exp" | "iat" | "jti" | "nbf")
            }
        };
        let mut claims: Vec<_> = self
            .values
            .iter()
            .filter(|(name, _)| is_stable(name))
            .collect();
        claims.sort_by_key(|(name, _)| *name);
        serde_json::json!(claims).to_string()
    }
}

/// Returns the claim at `path`. A dot in `path` is part of a name if such a claim exists, and otherwise
/// selects a member of a nested object.
pub fn find_claim<'a>(claims: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    claims.get(path).or_else(|| {
        path.match_indices('.').find_map(|(index, _)| {
            find_claim(claims.get(&path[..index])?.as_object()?, &path[index + 1..])
        })
    })
}

impl From<Principal> for Caller {
    fn from(principal: Principal) -> Self {
        Self {
            principal,
            address: None,
        }
    }
}
