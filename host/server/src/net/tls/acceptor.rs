//! TLS towards workers.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::Pattern;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_parser::extensions::GeneralName;

use super::expiry::{Certificates, Dates};
use super::reload::{Built, Reloading};
use super::self_signed::OrTrustedCa;
use super::{Authorities, HTTP_2, Identity, provider};
use crate::ConfigError;

/// A refused client retries, so its refusals are logged no more often than this.
const LOG_EVERY: Duration = Duration::from_secs(1);

/// TLS on the worker port or the admin port.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListenerTls {
    /// The certificate that the port presents.
    pub identity: Identity,
    /// With this, every client needs a certificate from one of these CAs.
    pub client_ca: Option<PathBuf>,
    /// If there are any, a client's common name, or one of its DNS or URI names, must fit one.
    pub allowed_subjects: Vec<Pattern>,
}

impl ListenerTls {
    /// Returns settings that ask for no client certificate.
    pub fn new(identity: Identity) -> Self {
        Self { identity, client_ca: None, allowed_subjects: Vec::new() }
    }

    fn build(&self) -> Result<Built<ServerConfig>, ConfigError> {
        let authorities = self.client_ca.as_deref().map(Authorities::load).transpose()?;
        let last_ca_expiry = authorities.as_ref().and_then(Authorities::last_expiry);
        let verifier = client_verifier(authorities)?;
        let loaded = self.identity.load()?;
        let mismatch = |error| self.identity.mismatch(error);

        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(mismatch)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(loaded.chain, loaded.key)
            .map_err(mismatch)?;
        config.alpn_protocols = vec![HTTP_2.into(), b"http/1.1".into()];
        Ok(Built { value: config, dates: Dates { own: Some(loaded.validity), last_ca_expiry } })
    }
}

fn client_verifier(authorities: Option<Authorities>) -> Result<Arc<dyn ClientCertVerifier>, ConfigError> {
    let Some(authorities) = authorities else { return Ok(WebPkiClientVerifier::no_client_auth()) };
    let usual = WebPkiClientVerifier::builder_with_provider(authorities.roots, provider())
        .build()
        .map_err(|error| ConfigError(format!("cannot use `tls.client_ca`: {error}")))?;
    Ok(Arc::new(OrTrustedCa { usual, trusted: authorities.certificates }))
}

/// A client that has passed the handshake and the check of its subject.
pub(crate) struct AdmittedClient {
    pub(crate) stream: TlsStream<TcpStream>,
    /// The client's certificate in DER, which is empty if it has none.
    pub(crate) certificate: Vec<u8>,
}

/// Makes the server's side of TLS connections, with the files as they are now.
pub(crate) struct Acceptor {
    config: Reloading<ServerConfig>,
    allowed_subjects: Vec<Pattern>,
    /// The time from which a refusal may be logged again.
    next_log: Mutex<Instant>,
}

impl Acceptor {
    pub(crate) fn load(tls: ListenerTls) -> Result<Self, ConfigError> {
        if tls.client_ca.is_none() && !tls.allowed_subjects.is_empty() {
            return Err(ConfigError("`tls.allowed_subjects` needs `tls.client_ca`".into()));
        }

        let paths = tls.identity.paths().into_iter().chain(tls.client_ca.clone()).collect();
        let allowed_subjects = tls.allowed_subjects.clone();
        Ok(Self {
            config: Reloading::load(paths, move || tls.build())?,
            allowed_subjects,
            next_log: Mutex::new(Instant::now()),
        })
    }

    pub(crate) fn certificates(&self, role: &'static str) -> Certificates {
        self.config.certificates(role)
    }

    /// Follows the files. It never returns.
    pub(crate) async fn keep_fresh(&self) {
        self.config.keep_fresh().await;
    }

    /// Runs the handshake, and returns the client if it is admitted.
    pub(crate) async fn accept(&self, socket: TcpStream, peer: SocketAddr) -> Option<AdmittedClient> {
        let stream = match TlsAcceptor::from(self.config.current()).accept(socket).await {
            Ok(stream) => stream,
            // A load balancer's health check connects and hangs up.
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return None,
            Err(error) => {
                self.log_refusal(peer, error.to_string());
                return None;
            }
        };

        let certificate = client_certificate(&stream);
        let names = subject_names(&certificate);
        if !self.allows_any_of(&names) {
            self.log_refusal(peer, format!("none of {names:?} is in `tls.allowed_subjects`"));
            return None;
        }
        Some(AdmittedClient { stream, certificate })
    }

    fn allows_any_of(&self, names: &[String]) -> bool {
        let fits_a_name = |pattern: &Pattern| names.iter().any(|name| pattern.matches(name));
        self.allowed_subjects.is_empty() || self.allowed_subjects.iter().any(fits_a_name)
    }

    fn log_refusal(&self, peer: SocketAddr, cause: String) {
        let mut next_log = self.next_log.lock();
        let now = Instant::now();
        if now >= *next_log {
            *next_log = now + LOG_EVERY;
            tracing::warn!(%peer, cause, "refused a TLS connection");
        }
    }
}

fn client_certificate(stream: &TlsStream<TcpStream>) -> Vec<u8> {
    let (_socket, session) = stream.get_ref();
    match session.peer_certificates() {
        Some([leaf, ..]) => leaf.to_vec(),
        _ => Vec::new(),
    }
}

/// The certificate that a client has shown, read once for its connection.
#[derive(Clone)]
pub(crate) struct ClientCertificate {
    /// This is empty if the client has none.
    pub(crate) der: Arc<[u8]>,
    /// Its first name.
    pub(crate) subject: Option<Arc<str>>,
}

impl ClientCertificate {
    pub(crate) fn new(der: Vec<u8>) -> Self {
        Self { subject: subject_names(&der).into_iter().next().map(Arc::from), der: der.into() }
    }
}

/// Returns a certificate's common names, and then its DNS and URI names.
fn subject_names(der: &[u8]) -> Vec<String> {
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(der) else { return Vec::new() };
    let common_names = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    let mut names: Vec<_> = common_names.map(String::from).collect();

    if let Ok(Some(alternatives)) = certificate.subject_alternative_name() {
        for alternative in &alternatives.value.general_names {
            if let GeneralName::DNSName(name) | GeneralName::URI(name) = alternative {
                names.push(String::from(*name));
            }
        }
    }
    names
}
