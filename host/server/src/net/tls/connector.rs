//! TLS towards Temporal.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::expiry::{Certificates, Dates};
use super::reload::{Built, Reloading};
use super::self_signed::OrTrustedCa;
use super::{Authorities, HTTP_2, Identity, provider};
use crate::ConfigError;

/// TLS to an upstream Temporal cluster.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UpstreamTls {
    /// The CAs to trust, in PEM. The default is the system's.
    pub ca: Option<PathBuf>,
    /// A client certificate. Every client of a gateway that has one acts with its rights.
    pub identity: Option<Identity>,
    /// The name that upstream's certificate must have. The default is the host in its address.
    pub server_name: Option<String>,
}

impl UpstreamTls {
    fn build(&self) -> Result<Built<ClientConfig>, ConfigError> {
        let authorities = match &self.ca {
            Some(path) => Authorities::load(path)?,
            None => Authorities { roots: Arc::new(system_roots()?), certificates: Vec::new() },
        };
        let mut dates = Dates { own: None, last_ca_expiry: authorities.last_expiry() };

        let usual = WebPkiServerVerifier::builder_with_provider(authorities.roots, provider())
            .build()
            .map_err(|error| ConfigError(error.to_string()))?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| ConfigError(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(OrTrustedCa {
                usual,
                trusted: authorities.certificates,
            }));

        let mut config = match &self.identity {
            Some(identity) => {
                let loaded = identity.load()?;
                dates.own = Some(loaded.validity);
                builder
                    .with_client_auth_cert(loaded.chain, loaded.key)
                    .map_err(|error| identity.mismatch(error))?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![HTTP_2.into()];
        Ok(Built { value: config, dates })
    }
}

fn system_roots() -> Result<RootCertStore, ConfigError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        Err(ConfigError("this system has no CA certificates; set the `ca` of the TLS settings".into()))
    } else {
        Ok(roots)
    }
}

/// Makes the client's side of TLS connections, with the files as they are now.
pub(crate) struct Connector {
    config: Reloading<ClientConfig>,
}

impl Connector {
    pub(crate) fn load(tls: UpstreamTls) -> Result<Self, ConfigError> {
        let paths = tls.identity.iter().flat_map(Identity::paths).chain(tls.ca.clone()).collect();
        let config = Reloading::load(paths, move || tls.build())?;
        Ok(Self { config })
    }

    pub(crate) fn certificates(&self, role: &'static str) -> Certificates {
        self.config.certificates(role)
    }

    /// Follows the files. It never returns.
    pub(crate) async fn keep_fresh(&self) {
        self.config.keep_fresh().await;
    }

    pub(crate) async fn connect(
        &self,
        name: ServerName<'static>,
        socket: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        TlsConnector::from(self.config.current()).connect(name, socket).await.map_err(with_remedy)
    }
}

/// Adds the next step to the refusal of a server's certificate, which rustls words for programmers.
fn with_remedy(error: io::Error) -> io::Error {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>());
    let Some(rustls::Error::InvalidCertificate(fault)) = cause else { return error };
    let remedy = match fault {
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "set `server_name` to one of its alternative names; with openssl, give it one by \
             `-addext subjectAltName=DNS:NAME`"
        }
        // A self-signed certificate that is not trusted comes as `Other`.
        CertificateError::UnknownIssuer | CertificateError::BadSignature | CertificateError::Other(_) => {
            "set `ca` to the certificate of its issuer, or to the certificate itself if it is self-signed"
        }
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {remedy}"))
}
