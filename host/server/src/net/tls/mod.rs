//! TLS on both sides, from PEM files that are read again while the host runs.

mod acceptor;
mod connector;
mod reload;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub(crate) use acceptor::Acceptor;
pub use acceptor::ListenerTls;
pub(crate) use connector::Connector;
pub use connector::UpstreamTls;

use crate::ConfigError;

const HTTP_2: &[u8] = b"h2";

/// A certificate chain and its private key.
#[derive(Clone, Debug)]
pub struct Identity {
    /// In PEM, the leaf first.
    pub cert: PathBuf,
    /// In PEM, not encrypted.
    pub key: PathBuf,
}

impl Identity {
    fn load(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), ConfigError> {
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key)?);
        Ok((certificates(&self.cert)?, key.map_err(|_| unfit(&self.key, "an unencrypted private key"))?))
    }

    fn mismatch(&self, error: rustls::Error) -> ConfigError {
        let (cert, key) = (self.cert.display(), self.key.display());
        ConfigError(format!(
            "cannot use {cert} with {key}: {error}; give an X.509 v3 certificate and its own key"
        ))
    }

    fn paths(&self) -> [PathBuf; 2] {
        [self.cert.clone(), self.key.clone()]
    }
}

/// Named here, so that nothing depends on a process-wide default.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let bytes = std::fs::read(path)
        .map_err(|error| ConfigError(format!("cannot read {}: {error}", path.display())))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).map(Vec::from).unwrap_or(bytes))
}

fn unfit(path: &Path, wanted: &str) -> ConfigError {
    ConfigError(format!(
        "{} does not hold {wanted} in PEM; check the path, or convert the file",
        path.display()
    ))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let chain: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read(path)?).map(Result::ok).collect();
    chain.filter(|chain| !chain.is_empty()).ok_or_else(|| unfit(path, "a certificate"))
}

fn roots(path: &Path) -> Result<RootCertStore, ConfigError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|_| unfit(path, "a CA certificate"))?;
    }
    Ok(roots)
}
