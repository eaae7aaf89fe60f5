//! Detects when the token of an open socket or stream no longer verifies.
//!
//! One task per scope polls the app's keys and deployment. Each connection verifies its own token
//! again only after a change.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::common::error::ErrorCode;
use crate::common::ids::ClassId;
use crate::object::{Class, ObjectRuntime};
use crate::site::Site;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct RevocationMonitor {
    objects: Arc<ObjectRuntime>,
    /// Each sender signals the changes that may affect the tokens of its scope.
    pollers: Mutex<HashMap<Scope, watch::Sender<()>>>,
}

/// Identifies the app whose `[tokens]` settings apply to a connection.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Scope {
    app: String,
    /// If `app` has transferred all of its classes, the app that now owns this class applies.
    class_id: ClassId,
}

/// A signed token that a client has presented for a request that is still open.
#[derive(Clone)]
pub struct Credential {
    monitor: Arc<RevocationMonitor>,
    scope: Scope,
    token: Arc<str>,
}

impl RevocationMonitor {
    pub fn new(objects: Arc<ObjectRuntime>) -> Arc<Self> {
        Arc::new(Self {
            objects,
            pollers: Mutex::default(),
        })
    }

    /// `token` must have been verified for a request to `class`.
    pub fn track_token(self: &Arc<Self>, class: &Class, token: Arc<str>) -> Credential {
        let scope = Scope {
            app: class.site.app.clone(),
            class_id: class.id,
        };
        Credential {
            monitor: self.clone(),
            scope,
            token,
        }
    }

    fn find_site(&self, scope: &Scope) -> Option<Arc<Site>> {
        let class_set = self.objects.classes().get_snapshot();
        let site = class_set.sites().iter().find(|site| site.app == scope.app);
        site.or_else(|| Some(&class_set.get_by_id(scope.class_id)?.site))
            .cloned()
    }

    fn subscribe(self: &Arc<Self>, scope: &Scope) -> watch::Receiver<()> {
        let mut pollers = self.pollers.lock();
        let sender = pollers.entry(scope.clone()).or_insert_with(|| {
            tokio::spawn(self.clone().poll_for_changes(scope.clone()));
            watch::Sender::new(())
        });
        sender.subscribe()
    }

    /// Returns once `scope` has no subscriber.
    async fn poll_for_changes(self: Arc<Self>, scope: Scope) {
        let mut previous_site: Option<Arc<Site>> = None;
        let mut previous_key_version = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let site = self.find_site(&scope);
            let key_version = match site.as_ref().and_then(|site| site.tokens.as_ref()) {
                Some(verifier) => Some(verifier.get_key_version().await),
                None => None,
            };
            let mut pollers = self.pollers.lock();
            let Some(sender) = pollers.get(&scope).filter(|sender| !sender.is_closed()) else {
                pollers.remove(&scope);
                return;
            };
            if site.as_ref().map(Arc::as_ptr) != previous_site.as_ref().map(Arc::as_ptr)
                || key_version != previous_key_version
            {
                sender.send_replace(());
            }
            previous_site = site;
            previous_key_version = key_version;
        }
    }
}

impl Credential {
    /// Never returns if `credential` is `None`.
    pub async fn wait_until_revoked(credential: Option<Self>) {
        let Some(credential) = credential else {
            return std::future::pending().await;
        };
        // Most streams end during this delay. The first check covers changes before the
        // subscription.
        tokio::time::sleep(POLL_INTERVAL).await;
        let mut changes = credential.monitor.subscribe(&credential.scope);
        while !Box::pin(credential.is_revoked()).await {
            _ = changes.changed().await;
        }
    }

    /// An unreachable key provider does not revoke the token, but a removed secret does.
    async fn is_revoked(&self) -> bool {
        let site = self.monitor.find_site(&self.scope);
        let Some(verifier) = site.as_ref().and_then(|site| site.tokens.as_ref()) else {
            return true;
        };
        let result = verifier.verify_ignoring_time_claims(&self.token).await;
        result.is_err_and(|error| error.code != ErrorCode::Overloaded)
    }
}
