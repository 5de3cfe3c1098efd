//! TLS on both sides, from PEM files that are read again while the host runs.

mod acceptor;
mod connector;
mod expiry;
mod reload;
mod self_signed;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::certificate::Validity;
use x509_parser::time::ASN1Time;

pub(crate) use acceptor::Acceptor;
pub(crate) use acceptor::ClientCertificate;
pub use acceptor::ListenerTls;
pub(crate) use connector::Connector;
pub use connector::UpstreamTls;
pub use expiry::{CertificateExpiry, Certificates};
pub use reload::reload_tls_files;

use crate::ConfigError;

const HTTP_2: &[u8] = b"h2";

/// A certificate chain and its private key.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The file of the certificate chain, in PEM with the leaf first.
    pub cert: PathBuf,
    /// The file of the private key, in PEM and not encrypted.
    pub key: PathBuf,
}

/// What the files of an [`Identity`] hold.
struct LoadedIdentity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    validity: Validity,
}

impl Identity {
    fn load(&self) -> Result<LoadedIdentity, ConfigError> {
        let key_pem = read_pem(&self.key)?;
        let chain = certificates(&self.cert)?;
        let key = PrivateKeyDer::from_pem_slice(&key_pem)
            .map_err(|_| wrong_content(&self.key, "an unencrypted private key"))?;
        let validity = expiry::unexpired(&self.cert, &chain[0])?;
        Ok(LoadedIdentity { chain, key, validity })
    }

    fn mismatch(&self, error: rustls::Error) -> ConfigError {
        let cert = self.cert.display();
        let key = self.key.display();
        ConfigError(format!(
            "cannot use {cert} with {key}: {error}; give an X.509 v3 certificate and its own key"
        ))
    }

    fn paths(&self) -> [PathBuf; 2] {
        [self.cert.clone(), self.key.clone()]
    }
}

/// The provider is named here, so that nothing depends on a process-wide default.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Reads a file without the byte-order mark that some editors put first.
fn read_pem(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let bytes = std::fs::read(path)
        .map_err(|error| ConfigError(format!("cannot read {}: {error}", path.display())))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).map(Vec::from).unwrap_or(bytes))
}

fn wrong_content(path: &Path, wanted: &str) -> ConfigError {
    ConfigError(format!(
        "{} does not hold {wanted} in PEM; check the path, or convert the file",
        path.display()
    ))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let pem = read_pem(path)?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(wrong_content(path, "a certificate")),
    }
}

/// What a file of CAs holds.
struct Authorities {
    roots: Arc<RootCertStore>,
    certificates: Vec<CertificateDer<'static>>,
}

impl Authorities {
    fn load(path: &Path) -> Result<Self, ConfigError> {
        let certificates = certificates(path)?;
        let mut roots = RootCertStore::empty();
        for certificate in &certificates {
            roots.add(certificate.clone()).map_err(|_| wrong_content(path, "a CA certificate"))?;
        }
        Ok(Self { roots: Arc::new(roots), certificates })
    }

    fn last_expiry(&self) -> Option<ASN1Time> {
        self.certificates.iter().filter_map(expiry::validity).map(|validity| validity.not_after).max()
    }
}
