//! TLS towards workers.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::Pattern;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_parser::extensions::GeneralName;

use super::reload::Reloading;
use super::{HTTP_2, Identity, provider, roots};
use crate::ConfigError;

/// A refused client retries, so its refusals are logged no more often than this.
const LOG_EVERY: Duration = Duration::from_secs(1);

/// TLS on the worker port or the admin port.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListenerTls {
    /// What the port presents.
    pub identity: Identity,
    /// With this, every client needs a certificate from one of these CAs.
    pub client_ca: Option<PathBuf>,
    /// If there are any, a client's common name, or one of its DNS or URI names, must fit one.
    pub allowed_subjects: Vec<Pattern>,
}

impl ListenerTls {
    /// TLS that asks for no client certificate.
    pub fn new(identity: Identity) -> Self {
        Self { identity, client_ca: None, allowed_subjects: Vec::new() }
    }

    fn build(&self) -> Result<ServerConfig, ConfigError> {
        let verifier = match &self.client_ca {
            Some(path) => (WebPkiClientVerifier::builder_with_provider(Arc::new(roots(path)?), provider())
                .build())
            .map_err(|error| ConfigError(format!("cannot use {}: {error}", path.display())))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = self.identity.load()?;
        let mut config = (ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions())
        .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
        .map_err(|error| self.identity.mismatch(error))?;
        config.alpn_protocols = vec![HTTP_2.into(), b"http/1.1".into()];
        Ok(config)
    }
}

pub(crate) struct Acceptor {
    config: Reloading<ServerConfig>,
    allowed_subjects: Vec<Pattern>,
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

    pub(crate) async fn keep_fresh(&self) {
        self.config.keep_fresh().await;
    }

    /// Returns the stream and the client's certificate, if the client is admitted.
    pub(crate) async fn accept(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
    ) -> Option<(TlsStream<TcpStream>, Vec<u8>)> {
        let stream = match TlsAcceptor::from(self.config.current()).accept(socket).await {
            Ok(stream) => stream,
            // A load balancer's health check connects and hangs up.
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return None,
            Err(error) => return self.refuse(peer, error.to_string()),
        };
        let certificate = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first)
            .map_or(Vec::new(), |der| der.to_vec());
        let names = subject_names(&certificate);
        let is_allowed = |pattern: &Pattern| names.iter().any(|name| pattern.matches(name));
        if !self.allowed_subjects.is_empty() && !self.allowed_subjects.iter().any(is_allowed) {
            return self.refuse(peer, format!("none of {names:?} is in `tls.allowed_subjects`"));
        }
        Some((stream, certificate))
    }

    fn refuse<T>(&self, peer: SocketAddr, cause: String) -> Option<T> {
        let (mut next_log, now) = (self.next_log.lock(), Instant::now());
        if now >= *next_log {
            *next_log = now + LOG_EVERY;
            tracing::warn!(%peer, cause, "refused a TLS connection");
        }
        None
    }
}

fn subject_names(der: &[u8]) -> Vec<String> {
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(der) else { return Vec::new() };
    let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    let alternative = certificate
        .subject_alternative_name()
        .ok()
        .flatten()
        .map_or(&[][..], |names| &names.value.general_names);
    let alternative = alternative.iter().filter_map(|name| match name {
        GeneralName::DNSName(name) | GeneralName::URI(name) => Some(*name),
        _ => None,
    });
    common.chain(alternative).map(String::from).collect()
}
