//! The TLS client configuration, which trusts the system's root certificates or `SSL_CERT_FILE`.

use anyhow::Result;
use rustls::ClientConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls_platform_verifier::BuilderVerifierExt;

pub fn create_client_config() -> Result<ClientConfig> {
    let config = ClientConfig::builder_with_provider(default_provider().into());
    Ok(config
        .with_safe_default_protocol_versions()?
        .with_platform_verifier()?
        .with_no_client_auth())
}
