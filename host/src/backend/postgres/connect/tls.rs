//! Verifies PostgreSQL's certificate as libpq does.
//!
//! Unlike the Web PKI, libpq accepts the certificates that PostgreSQL's manual describes: a self-signed
//! certificate, and a certificate that has its host name only in the common name.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;

use super::parameters::Parameters;

/// The checks that the server's certificate has to pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verification {
    None,
    /// The certificate chains to a trusted root.
    Chain,
    /// The certificate also matches the host name.
    Full,
}

#[derive(Debug)]
struct Verifier {
    verification: Verification,
    roots: Roots,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
enum Roots {
    Unused,
    /// The system's root certificates, or those in `SSL_CERT_FILE`.
    System(rustls_platform_verifier::Verifier),
    /// The root certificates in the file `sslrootcert`.
    File(Vec<CertificateDer<'static>>, RootCertStore),
}

/// Removes `sslrootcert`, `sslcert`, `sslkey` and `ssl_min_protocol_version` from `parameters`.
pub fn build_config(
    verification: Verification,
    parameters: &mut Parameters,
) -> Result<ClientConfig> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let roots = match parameters
        .remove("sslrootcert")
        .filter(|path| path != "system")
    {
        _ if verification == Verification::None => Roots::Unused,
        None => Roots::System(rustls_platform_verifier::Verifier::new(provider.clone())?),
        Some(path) => {
            let certificates = read_certificates("sslrootcert", &path)?;
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(certificates.iter().cloned());
            Roots::File(certificates, store)
        }
    };
    let verifier = Verifier {
        verification,
        roots,
        algorithms: provider.signature_verification_algorithms,
    };
    let versions = match parameters.remove("ssl_min_protocol_version") {
        Some(version) if version.eq_ignore_ascii_case("TLSv1.3") => &[&rustls::version::TLS13],
        _ => rustls::DEFAULT_VERSIONS,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(versions)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (parameters.remove("sslcert"), parameters.remove("sslkey")) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate_path), Some(key_path)) => {
            let key = PrivateKeyDer::from_pem_file(&key_path)
                .with_context(|| format!("cannot read the `sslkey` {key_path}"))?;
            builder.with_client_auth_cert(read_certificates("sslcert", &certificate_path)?, key)?
        }
        _ => bail!("the store needs both `sslcert` and `sslkey`, or neither"),
    };
    // A server requires ALPN for `sslnegotiation=direct`.
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(config)
}

fn read_certificates(parameter: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates =
        certificates.with_context(|| format!("cannot read the `{parameter}` {path}"))?;
    ensure!(
        !certificates.is_empty(),
        "the `{parameter}` {path} has no certificate in PEM"
    );
    Ok(certificates)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match &self.roots {
            Roots::Unused => {}
            // A public root issues certificates to anyone, so the host name is checked in every mode.
            Roots::System(verifier) => {
                _ = verifier.verify_server_cert(
                    certificate,
                    intermediates,
                    host,
                    ocsp_response,
                    now,
                )?
            }
            Roots::File(roots, store) => {
                if roots.contains(certificate) {
                    check_validity_period(certificate, now)?;
                } else {
                    let parsed = ParsedCertificate::try_from(certificate)?;
                    verify_server_cert_signed_by_trust_anchor(
                        &parsed,
                        store,
                        intermediates,
                        now,
                        self.algorithms.all,
                    )?;
                }
                if self.verification == Verification::Full {
                    check_host_name(certificate, host)?;
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// Verifies against the raw public key, since rustls does not parse a certificate of X.509 version 1.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse_certificate(certificate)?
            .tbs_certificate()
            .subject_public_key_info()
            .to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(
            message,
            &key.into(),
            signature,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse_certificate(der: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)
}

fn check_validity_period(der: &CertificateDer<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let certificate = parse_certificate(der)?;
    let validity = certificate.tbs_certificate().validity();
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet);
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}

/// Uses the common name only if the certificate has no subject alternative names.
fn check_host_name(der: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), Error> {
    let certificate = parse_certificate(der)?;
    let fields = certificate.tbs_certificate();
    if !matches!(fields.get_extension::<SubjectAltName>(), Ok(None)) {
        return verify_server_name(&ParsedCertificate::try_from(der)?, host);
    }
    match fields.subject().common_name() {
        Ok(Some(name)) if name.value().eq_ignore_ascii_case(&host.to_str()) => Ok(()),
        _ => Err(CertificateError::NotValidForName.into()),
    }
}
