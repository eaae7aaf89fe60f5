//! Identifies the caller of a request, and checks its access. A rejected request wakes no object.

use std::sync::Arc;

use hyper::header;

use super::dev_mode::{self, DevMode};
use super::exchange::Exchange;
use super::options::ServerOptions;
use super::root_token::RootToken;
use crate::common::error::{CallError, ErrorCode};
use crate::common::principal::{Caller, Principal};
use crate::object::{Class, ObjectRuntime};
use crate::site::FETCH_METHOD_NAME;

const BEARER_PREFIX: &str = "Bearer ";

/// Browsers cannot set headers on a WebSocket or an `EventSource`, so a signed token may be in the
/// query instead.
const TOKEN_PARAMETER_PREFIX: &str = "access_token=";

pub struct Authenticator {
    objects: Arc<ObjectRuntime>,
    root_token: RootToken,
    dev_mode: Option<DevMode>,
}

impl Authenticator {
    pub fn new(objects: &Arc<ObjectRuntime>, options: &ServerOptions) -> Self {
        Self {
            objects: objects.clone(),
            root_token: options.root_token.clone(),
            dev_mode: options.dev_mode,
        }
    }

    /// Checks that the request may call `method` on the object `object_name`. `method` is
    /// [`FETCH_METHOD_NAME`] for the fetch handler. Only a privileged caller receives the error in
    /// `class_lookup`, so that other callers cannot enumerate classes.
    pub async fn authorize(
        &self,
        class_lookup: Result<Arc<Class>, CallError>,
        object_name: &str,
        method: &str,
        exchange: &mut Exchange,
    ) -> Result<(Arc<Class>, Caller), CallError> {
        let is_public_fetch = method == FETCH_METHOD_NAME
            && class_lookup.as_ref().is_ok_and(|class| {
                let access = &class.settings.access;
                access
                    .authorize_call(&Principal::Anonymous, object_name, FETCH_METHOD_NAME)
                    .is_ok()
            });
        let caller = if is_public_fetch {
            Box::pin(self.authenticate_or_anonymous(exchange)).await?
        } else {
            self.authenticate(exchange).await?
        };
        let is_privileged = self.is_privileged(exchange);
        let class = match class_lookup {
            Ok(class) => class,
            Err(error) if is_privileged => return Err(error),
            Err(_) => return Err(CallError::missing_root_token()),
        };
        if !is_privileged {
            let access = &class.settings.access;
            access.authorize_call(&caller.principal, object_name, method)?;
        }
        class.check_has_objects()?;
        Ok((class, caller))
    }

    pub async fn require_root(&self, exchange: &mut Exchange) -> Result<(), CallError> {
        self.authenticate(exchange).await?;
        if self.is_privileged(exchange) {
            Ok(())
        } else {
            Err(CallError::missing_root_token())
        }
    }

    /// Treats an invalid token as no token, since a public handler may have its own token scheme.
    pub async fn authenticate_or_anonymous(
        &self,
        exchange: &mut Exchange,
    ) -> Result<Caller, CallError> {
        match self.authenticate(exchange).await {
            Err(error) if error.code == ErrorCode::Unauthorized => Ok(Caller {
                principal: Principal::Anonymous,
                address: exchange.peer.address,
            }),
            result => result,
        }
    }

    /// Records a valid token in `exchange`, and removes its header so that no guest can log it.
    async fn authenticate(&self, exchange: &mut Exchange) -> Result<Caller, CallError> {
        let address = exchange.peer.address;
        let bearer_token = find_bearer_token(exchange);
        let Some(token) = bearer_token.or_else(|| find_query_token(exchange)) else {
            return Ok(Caller {
                principal: Principal::Anonymous,
                address,
            });
        };
        let is_bearer = bearer_token.is_some();
        let principal = if is_bearer && self.root_token.matches(token) {
            exchange.is_root = true;
            Principal::Root
        } else if let Some(verifier) = exchange.site.as_ref().and_then(|site| site.tokens.as_ref())
        {
            let claims = Box::pin(verifier.verify(token)).await?;
            exchange.signed_token = Some(token.into());
            Principal::Token(claims.into())
        } else {
            return Err(CallError::invalid_root_token());
        };
        if is_bearer {
            exchange.head.headers.remove(header::AUTHORIZATION);
        }
        Ok(Caller { principal, address })
    }

    /// Returns whether the request has root access, by the root token or by dev mode.
    pub fn is_privileged(&self, exchange: &Exchange) -> bool {
        exchange.is_root || self.is_exempt_in_dev_mode(exchange)
    }

    pub fn is_exempt_in_dev_mode(&self, exchange: &Exchange) -> bool {
        self.dev_mode == Some(DevMode::TokenOptional)
            && dev_mode::is_from_developer(exchange, &self.objects)
    }

    /// Returns the query for a guest, with its leading `?`. An `access_token` parameter is removed
    /// unless it can only belong to the app's own token scheme.
    pub fn redact_query(&self, exchange: &Exchange, caller: &Caller) -> String {
        let is_app_token = |token| {
            matches!(caller.principal, Principal::Anonymous)
                && !exchange.head.headers.contains_key(header::AUTHORIZATION)
                && !self.root_token.matches(token)
        };
        let parameters: Vec<_> = split_query(exchange)
            .filter(|parameter| {
                let token = parameter.strip_prefix(TOKEN_PARAMETER_PREFIX);
                token.is_none_or(is_app_token)
            })
            .collect();
        if parameters.is_empty() {
            String::new()
        } else {
            format!("?{}", parameters.join("&"))
        }
    }
}

fn find_bearer_token(exchange: &Exchange) -> Option<&str> {
    let authorization = exchange.get_header(header::AUTHORIZATION)?;
    let (scheme, token) = authorization.split_at_checked(BEARER_PREFIX.len())?;
    scheme
        .eq_ignore_ascii_case(BEARER_PREFIX)
        .then_some(token.trim())
}

fn find_query_token(exchange: &Exchange) -> Option<&str> {
    split_query(exchange).find_map(|parameter| parameter.strip_prefix(TOKEN_PARAMETER_PREFIX))
}

fn split_query(exchange: &Exchange) -> impl Iterator<Item = &str> {
    let query = exchange.head.uri.query();
    query.into_iter().flat_map(|query| query.split('&'))
}
