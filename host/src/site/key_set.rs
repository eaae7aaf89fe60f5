//! A cache of the public keys at a JWKS URL. It is filled on first use, and refreshed when it is stale
//! or a token has an unknown key.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::{BodyExt, Limited};
use jsonwebtoken::jwk::{CommonParameters, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use parking_lot::Mutex;
use url::{Host, Url};

use crate::common::clock::{Clock, MonotonicTime};
use crate::guest::outbound::{HostRule, OutboundClient, RedirectPolicy, Request};

/// Limits how long a revoked key is still accepted.
const CACHE_TTL: Duration = Duration::from_mins(10);

/// Prevents tokens with forged key ids from flooding the provider with requests.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(30);

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const HTTPS_PORT: u16 = 443;

pub struct KeySet {
    url: Url,
    host_rule: HostRule,
    outbound: Arc<OutboundClient>,
    cache: Mutex<Option<CachedKeys>>,
    /// The start time of the last fetch. The lock is held during a fetch.
    last_fetch_time: tokio::sync::Mutex<Option<MonotonicTime>>,
}

struct CachedKeys {
    fetched_at: MonotonicTime,
    /// The hash of the JWKS document.
    hash: blake3::Hash,
    keys: Vec<SigningKey>,
}

struct SigningKey {
    id: Option<String>,
    /// `None` allows every algorithm of the key's family.
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

impl CachedKeys {
    /// A `header` without a key id also matches the only key of a set.
    fn find_key(&self, header: &Header) -> Option<&DecodingKey> {
        let matches_any_id = header.kid.is_none() && self.keys.len() == 1;
        self.keys
            .iter()
            .find(|key| {
                (matches_any_id || key.id == header.kid) && key.supports_algorithm(header.alg)
            })
            .map(|signing_key| &signing_key.key)
    }
}

impl SigningKey {
    fn supports_algorithm(&self, algorithm: Algorithm) -> bool {
        self.key.family().algorithms().contains(&algorithm)
            && self.algorithm.is_none_or(|allowed| allowed == algorithm)
    }

    /// Returns `None` unless `json` is a public key for verifying signatures.
    fn from_json(json: serde_json::Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(json).ok()?;
        let key = DecodingKey::from_jwk(&jwk)
            .ok()
            .filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        let CommonParameters {
            key_id,
            key_algorithm,
            public_key_use,
            key_operations,
            ..
        } = jwk.common;
        let algorithm = key_algorithm.map(Algorithm::try_from).transpose().ok()?;
        let is_for_signatures = public_key_use.is_none_or(|usage| usage == PublicKeyUse::Signature)
            && key_operations.is_none_or(|operations| operations.contains(&KeyOperations::Verify));
        is_for_signatures.then_some(Self {
            id: key_id,
            algorithm,
            key,
        })
    }
}

impl KeySet {
    pub fn new(url: Url, outbound: Arc<OutboundClient>) -> Result<Self> {
        let is_loopback_host = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        ensure!(
            url.scheme() == "https" || is_loopback_host,
            "`jwks` must begin with https://"
        );
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or(HTTPS_PORT);
        let host_rule = HostRule::try_from(format!("{host}:{port}")).map_err(anyhow::Error::msg)?;
        Ok(Self {
            url,
            host_rule,
            outbound,
            cache: Mutex::default(),
            last_fetch_time: Default::default(),
        })
    }

    /// Returns the key for a token with `header`. While the provider is unavailable, the cached keys
    /// remain valid. Fails if no fetch has ever succeeded.
    pub async fn find_key(&self, header: &Header, clock: &Clock) -> Result<Option<DecodingKey>> {
        if self.has_cached_key(header) {
            self.refresh_if_stale(clock).await;
        } else {
            let mut last_fetch_time = self.last_fetch_time.lock().await;
            self.refresh_keys(&mut last_fetch_time, clock.now()).await;
        }
        let cache = self.cache.lock();
        let cache = cache
            .as_ref()
            .context("no fetch of the `jwks` URL has succeeded")?;
        Ok(cache.find_key(header).cloned())
    }

    /// Returns a value that changes whenever the provider's keys do.
    pub async fn get_version(&self, clock: &Clock) -> blake3::Hash {
        self.refresh_if_stale(clock).await;
        self.cache
            .lock()
            .as_ref()
            .map_or([0; _].into(), |cache| cache.hash)
    }

    /// Returns immediately if another task is fetching the keys.
    async fn refresh_if_stale(&self, clock: &Clock) {
        let now = clock.now();
        let is_stale = self
            .cache
            .lock()
            .as_ref()
            .is_none_or(|cache| now >= cache.fetched_at + CACHE_TTL);
        if is_stale && let Ok(mut last_fetch_time) = self.last_fetch_time.try_lock() {
            self.refresh_keys(&mut last_fetch_time, now).await;
        }
    }

    /// Does nothing if the last fetch started less than [`MIN_FETCH_INTERVAL`] before `now`.
    async fn refresh_keys(&self, last_fetch_time: &mut Option<MonotonicTime>, now: MonotonicTime) {
        if last_fetch_time.is_some_and(|started_at| now < started_at + MIN_FETCH_INTERVAL) {
            return;
        }
        let result = tokio::time::timeout(FETCH_TIMEOUT, self.fetch_keys(now)).await;
        *last_fetch_time = Some(now);
        match result.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(keys) => *self.cache.lock() = Some(keys),
            Err(cause) => tracing::warn!("cannot fetch the keys for tokens: {cause:#}"),
        }
    }

    fn has_cached_key(&self, header: &Header) -> bool {
        self.cache
            .lock()
            .as_ref()
            .is_some_and(|cache| cache.find_key(header).is_some())
    }

    async fn fetch_keys(&self, now: MonotonicTime) -> Result<CachedKeys> {
        #[derive(serde::Deserialize)]
        struct JwksDocument {
            keys: Vec<serde_json::Value>,
        }

        let request = Request {
            method: hyper::Method::GET,
            url: self.url.clone(),
            headers: Default::default(),
            body: Default::default(),
        };
        let response = self
            .outbound
            .fetch(
                std::slice::from_ref(&self.host_rule),
                request,
                RedirectPolicy::Follow,
            )
            .await?;
        ensure!(
            response.status().is_success(),
            "the `jwks` URL returned status {}",
            response.status()
        );
        let body = Limited::new(response.into_body(), MAX_DOCUMENT_BYTES)
            .collect()
            .await
            .map_err(|error| anyhow!(error))?;
        let json = body.to_bytes();
        let document: JwksDocument = serde_json::from_slice(&json)?;
        let keys = document
            .keys
            .into_iter()
            .filter_map(SigningKey::from_json)
            .collect();
        Ok(CachedKeys {
            fetched_at: now,
            hash: blake3::hash(&json),
            keys,
        })
    }
}
