//! Authorizes the calls of external clients. By default, every method requires the root token.

use serde::{Deserialize, Serialize};

use super::name_pattern::NamePattern;
use crate::common::error::{CallError, ErrorCode};
use crate::common::principal::{Claims, Principal};

/// The method name that refers to the fetch handler in `access.public` and `access.token`.
pub const FETCH_METHOD_NAME: &str = "fetch";

/// A class's `access` table in the manifest.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    pub public: Vec<String>,
    pub token: Vec<String>,
    /// If set, a token grants access only to the objects whose names match one of the patterns.
    pub names: Option<Vec<NamePattern>>,
}

/// The methods that can be called without the root token.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OpenMethods {
    pub public: Vec<String>,
    pub token: Vec<String>,
}

impl Access {
    pub fn list_open_methods(&self) -> OpenMethods {
        OpenMethods {
            public: self.public.clone(),
            token: self.token.clone(),
        }
    }

    /// Fails unless `principal` may call `method` on the object `object_name`.
    pub fn authorize_call(
        &self,
        principal: &Principal,
        object_name: &str,
        method: &str,
    ) -> Result<(), CallError> {
        let is_listed_in = |methods: &[String]| methods.iter().any(|listed| listed == method);
        if matches!(principal, Principal::Root) || is_listed_in(&self.public) {
            return Ok(());
        }
        let accepts_tokens = is_listed_in(&self.token);
        match principal {
            Principal::Token(_) if !accepts_tokens => Err(CallError::new(
                ErrorCode::Forbidden,
                "the method is not listed in the manifest's `access.token`",
            )),
            Principal::Token(claims) => self.check_object_name(object_name, claims),
            _ if accepts_tokens => Err(CallError::new(
                ErrorCode::Unauthorized,
                "send a signed token as `Authorization: Bearer TOKEN`",
            )),
            _ => Err(CallError::missing_root_token()),
        }
    }

    fn check_object_name(&self, object_name: &str, claims: &Claims) -> Result<(), CallError> {
        let Some(patterns) = &self.names else {
            return Ok(());
        };
        if patterns
            .iter()
            .any(|pattern| pattern.matches(object_name, claims))
        {
            return Ok(());
        }
        Err(CallError::new(
            ErrorCode::Forbidden,
            "the token does not grant access to this object",
        ))
    }
}
