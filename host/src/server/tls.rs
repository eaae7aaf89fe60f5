//! TLS from a certificate file and a key file, which are reloaded when either changes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

/// The modification times of the certificate file and the key file.
type ModificationTimes = [Option<SystemTime>; 2];

#[derive(Debug)]
struct CertificateResolver {
    files: PemFiles,
    cache: Mutex<CachedCertificate>,
}

#[derive(Debug)]
struct CachedCertificate {
    /// Recorded at the last load attempt, so that invalid files are not read for every handshake.
    modification_times: ModificationTimes,
    certified_key: Arc<CertifiedKey>,
}

#[derive(Debug)]
struct PemFiles {
    certificate_path: PathBuf,
    key_path: PathBuf,
}

pub fn create_acceptor(certificate_path: PathBuf, key_path: PathBuf) -> Result<TlsAcceptor> {
    let files = PemFiles {
        certificate_path,
        key_path,
    };
    let cache = Mutex::new(CachedCertificate {
        modification_times: files.read_modification_times(),
        certified_key: files.load_certified_key()?,
    });
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(CertificateResolver { files, cache }));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

impl ResolvesServerCert for CertificateResolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let modification_times = self.files.read_modification_times();
        let mut cache = self.cache.lock();
        if cache.modification_times != modification_times {
            cache.modification_times = modification_times;
            match self.files.load_certified_key() {
                Ok(certified_key) => cache.certified_key = certified_key,
                Err(cause) => tracing::warn!("the previous certificate stays in use: {cause:#}"),
            }
        }
        Some(cache.certified_key.clone())
    }
}

impl PemFiles {
    fn read_modification_times(&self) -> ModificationTimes {
        [&self.certificate_path, &self.key_path].map(|path| path.metadata().ok()?.modified().ok())
    }

    fn load_certified_key(&self) -> Result<Arc<CertifiedKey>> {
        let certificate_name = self.certificate_path.display();
        let key_name = self.key_path.display();
        let chain = CertificateDer::pem_file_iter(&self.certificate_path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(|| format!("cannot read {certificate_name}"))?;
        ensure!(
            !chain.is_empty(),
            "{certificate_name} has no certificate in PEM"
        );
        let private_key = PrivateKeyDer::from_pem_file(&self.key_path)
            .with_context(|| format!("cannot read a private key in PEM from {key_name}"))?;
        let certified_key = CertifiedKey::from_der(chain, private_key, &default_provider())
            .with_context(|| format!("{key_name} is not the key of {certificate_name}"))?;
        Ok(certified_key.into())
    }
}
