//! Creates and verifies JWTs, which are signed with a shared secret or by an identity provider.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::key_set::KeySet;
use super::required_claims::RequiredClaims;
use crate::common::clock::{Clock, Timestamp};
use crate::common::error::{CallError, ErrorCode};
use crate::common::principal::{Claims, find_claim};
use crate::common::secrets::{SecretName, Secrets, UnusableSecret};
use crate::guest::outbound::OutboundClient;

/// A shorter secret can be brute-forced offline from any token that it has signed.
const MIN_SECRET_BYTES: usize = 32;

/// The tolerance for an `nbf` claim from an issuer whose clock is ahead of the host's.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(1);

const MILLIS_PER_SECOND: u64 = 1000;

/// The manifest's `[tokens]` table.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenSettings {
    secret: Option<SecretName>,
    jwks: Option<String>,
    issuer: Option<String>,
    audience: Option<String>,
    #[serde(default)]
    claims: RequiredClaims,
}

pub struct TokenAuthority {
    key_source: KeySource,
    required_claims: RequiredClaims,
    clock: Clock,
}

enum KeySource {
    SharedSecret(Secrets, SecretName),
    Jwks(KeySet),
}

impl TokenAuthority {
    /// `create_secrets` returns a reader for the app's secrets with the given names.
    pub fn new(
        settings: TokenSettings,
        create_secrets: impl FnOnce(Vec<SecretName>) -> Secrets,
        outbound: Arc<OutboundClient>,
        clock: Clock,
    ) -> Result<Self> {
        let TokenSettings {
            secret,
            jwks,
            issuer,
            audience,
            claims: mut required_claims,
        } = settings;
        if let Some(issuer) = issuer {
            required_claims.require_claim("iss", issuer);
        }
        if let Some(audience) = audience {
            required_claims.require_claim("aud", audience);
        }
        let key_source = match (secret, jwks) {
            (Some(name), None) => KeySource::SharedSecret(create_secrets(vec![name.clone()]), name),
            (None, Some(url)) => {
                // The provider signs the tokens of its other tenants with the same keys.
                ensure!(
                    required_claims.contains("iss") && required_claims.len() > 1,
                    "`jwks` needs `issuer` and `audience`; for tokens with no `aud`, require the \
                     claim that names your app instead, as in \
                     `claims.azp = \"https://app.example.com\"`"
                );
                let url = Url::parse(&url).context("`jwks` is not a URL")?;
                KeySource::Jwks(KeySet::new(url, outbound)?)
            }
            _ => bail!("set either `secret` or `jwks`"),
        };
        Ok(Self {
            key_source,
            required_claims,
            clock,
        })
    }

    /// Signs a token with `custom_claims`, which are pairs of a claim path and a value. Adds `iat`,
    /// `exp` and the required claims where `custom_claims` does not set them.
    pub fn create_token(
        &self,
        custom_claims: Vec<(String, Value)>,
        lifetime: Duration,
    ) -> Result<String> {
        let mut claims = Map::new();
        for (path, value) in custom_claims {
            insert_claim(&mut claims, &path, value);
        }
        let to_unix_seconds = |time: Timestamp| Value::from(time.0 / MILLIS_PER_SECOND);
        let issued_at = self.clock.get_timestamp();
        let expires_at = self.clock.get_timestamp_after(lifetime);
        claims.entry("iat").or_insert(to_unix_seconds(issued_at));
        claims.entry("exp").or_insert(to_unix_seconds(expires_at));
        for (path, value) in self.required_claims.list_defaults() {
            if find_claim(&claims, path).is_none() {
                insert_claim(&mut claims, path, value.clone());
            }
        }
        let key = EncodingKey::from_secret(self.read_secret()?.as_bytes())?;
        Ok(jsonwebtoken::encode(&Header::default(), &claims, &key)?)
    }

    /// Returns the signing secret if its value is missing or too short.
    pub fn find_unusable_secret(&self) -> Option<UnusableSecret<'_>> {
        let KeySource::SharedSecret(_, name) = &self.key_source else {
            return None;
        };
        Some(UnusableSecret {
            name: name.as_str(),
            error: self.read_secret().err()?,
        })
    }

    /// Returns a value that changes whenever the keys do.
    pub async fn get_key_version(&self) -> blake3::Hash {
        match &self.key_source {
            KeySource::SharedSecret(..) => {
                blake3::hash(self.read_secret().unwrap_or_default().as_bytes())
            }
            KeySource::Jwks(key_set) => key_set.get_version(&self.clock).await,
        }
    }

    /// Checks the signature, the required claims, `exp` and `nbf`. No error contains `token`.
    pub async fn verify(&self, token: &str) -> Result<Claims, CallError> {
        let claims = self.verify_ignoring_time_claims(token).await?;
        if claims.expires_at <= self.clock.get_timestamp() {
            return Err(create_rejection("it has expired"));
        }
        if get_timestamp_claim(&claims.values, "nbf")
            .is_some_and(|not_before| not_before > self.clock.get_timestamp_after(MAX_CLOCK_SKEW))
        {
            return Err(create_rejection("it is not valid yet"));
        }
        Ok(claims)
    }

    /// Checks the signature and the required claims, but does not compare `exp` or `nbf` with the
    /// clock.
    pub async fn verify_ignoring_time_claims(&self, token: &str) -> Result<Claims, CallError> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| create_rejection("it is not a JWT"))?;
        let key = self.find_key(&header).await?;
        // The algorithm family comes from the key, never from the token. The claims are checked below.
        let mut validation = Validation::new_for_family(key.family());
        validation.validate_exp = false;
        validation.validate_aud = false;
        validation.required_spec_claims.clear();
        let token_data = jsonwebtoken::decode(token, &key, &validation)
            .map_err(|_| create_rejection("its signature is invalid"))?;
        let expires = get_timestamp_claim(&token_data.claims, "exp")
            .ok_or_else(|| create_rejection("it has no `exp` claim"))?;
        let claims = Claims {
            values: token_data.claims,
            expires_at: expires,
        };
        self.required_claims
            .check(&claims)
            .map_err(|reason| create_rejection(&reason))?;
        Ok(claims)
    }

    async fn find_key(&self, header: &Header) -> Result<DecodingKey, CallError> {
        match &self.key_source {
            KeySource::SharedSecret(_, name) => self
                .read_secret()
                .and_then(|secret| Ok(DecodingKey::from_secret(secret.as_bytes())?))
                .map_err(|cause| {
                    let reason = format!(
                        "the host has no usable value for the secret {}",
                        name.as_str()
                    );
                    report_unavailable_key(ErrorCode::NotConfigured, &reason, cause)
                }),
            KeySource::Jwks(key_set) => match key_set.find_key(header, &self.clock).await {
                Ok(Some(key)) => Ok(key),
                Ok(None) => Err(create_rejection(
                    "its key is unknown, or is not for signatures with its algorithm",
                )),
                Err(cause) => Err(report_unavailable_key(
                    ErrorCode::Overloaded,
                    "the `jwks` keys are temporarily unavailable",
                    cause,
                )),
            },
        }
    }

    fn read_secret(&self) -> Result<String> {
        let KeySource::SharedSecret(secrets, name) = &self.key_source else {
            bail!(
                "the app's tokens are signed by its `jwks` provider, so it has no signing secret"
            );
        };
        let secret = secrets.read(name.as_str())?;
        ensure!(
            secret.len() >= MIN_SECRET_BYTES,
            "the secret {} signs tokens, so it needs {MIN_SECRET_BYTES} bytes or more; try \
             `openssl rand -hex 32`",
            name.as_str()
        );
        Ok(secret)
    }
}

fn get_timestamp_claim(claims: &Map<String, Value>, name: &str) -> Option<Timestamp> {
    let seconds = claims.get(name)?.as_f64()?;
    Some(Timestamp((seconds * MILLIS_PER_SECOND as f64) as u64))
}

/// A dot in `path` separates the keys of nested objects, unless `path` is a URL, which providers use
/// as the name of a custom claim.
fn insert_claim(claims: &mut Map<String, Value>, path: &str, value: Value) {
    if let Some((name, nested_path)) = path.split_once('.').filter(|_| !path.contains("://"))
        && let Value::Object(nested_claims) =
            claims.entry(name).or_insert_with(|| Map::new().into())
    {
        return insert_claim(nested_claims, nested_path, value);
    }
    claims.insert(path.into(), value);
}

fn create_rejection(reason: &str) -> CallError {
    CallError::new(
        ErrorCode::Unauthorized,
        format!("the token is rejected: {reason}"),
    )
}

/// Logs `cause`, which may contain file paths, and returns a public error with only `reason`.
fn report_unavailable_key(code: ErrorCode, reason: &str, cause: anyhow::Error) -> CallError {
    tracing::error!("tokens cannot be verified: {cause:#}");
    CallError::new(code, format!("tokens cannot be verified: {reason}")).into_retryable()
}
