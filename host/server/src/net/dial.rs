//! Reaching a Temporal frontend.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use http::uri::{Authority, Scheme};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio_util::either::Either;
use tonic::transport::Endpoint;

use crate::ConfigError;
use crate::net::keepalive::{PingInterval, UPSTREAM_PING_INTERVAL};
use crate::net::tls::{Connector, UpstreamTls};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Io = Either<TcpStream, Box<tokio_rustls::client::TlsStream<TcpStream>>>;

/// One configured `HOST:PORT`, which may stand for several addresses.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) address: Authority,
    pub(crate) scheme: Scheme,
    /// The authority that requests name, which a proxy in front of Temporal may route by.
    pub(crate) authority: Authority,
    /// The connections to all of the target's addresses share this.
    pub(crate) ping_interval: Arc<PingInterval>,
    tls: Option<TargetTls>,
}

#[derive(Clone)]
struct TargetTls {
    connector: Arc<Connector>,
    /// The name that the peer's certificate must have.
    server_name: ServerName<'static>,
}

impl Target {
    /// Parses each address. The targets share one set of TLS files.
    pub(crate) fn parse_all(
        addresses: &[String],
        tls: Option<&UpstreamTls>,
    ) -> Result<Vec<Self>, ConfigError> {
        let Some(tls) = tls else {
            return addresses.iter().map(|address| Self::parse(address)).collect();
        };

        let connector = Arc::new(Connector::load(tls.clone())?);
        let server_name = tls.server_name.as_deref();
        addresses
            .iter()
            .map(|address| Self::parse(address)?.with_tls(connector.clone(), server_name))
            .collect()
    }

    /// Parses the address of a target that has no TLS.
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let not_an_address = || ConfigError(format!("`{text}` is not an address; write it as HOST:PORT"));
        let address: Authority = text.trim().parse().map_err(|_| not_an_address())?;
        if address.port().is_none() || address.host().is_empty() || text.contains('@') {
            return Err(not_an_address());
        }
        let ping_interval = Arc::new(PingInterval::new(UPSTREAM_PING_INTERVAL));
        Ok(Self { scheme: Scheme::HTTP, authority: address.clone(), address, ping_interval, tls: None })
    }

    pub(crate) fn with_ping_interval(self, interval: Duration) -> Self {
        Self { ping_interval: Arc::new(PingInterval::new(interval)), ..self }
    }

    fn with_tls(self, connector: Arc<Connector>, chosen_name: Option<&str>) -> Result<Self, ConfigError> {
        let host = chosen_name.unwrap_or(self.address.host()).trim_matches(['[', ']']);
        let bad_name = || {
            ConfigError(format!("`{host}` is not a host name; correct the `server_name` of the TLS settings"))
        };

        let server_name = ServerName::try_from(host.to_owned()).map_err(|_| bad_name())?;
        let authority = match chosen_name {
            Some(name) => name.parse().map_err(|_| bad_name())?,
            None => self.authority,
        };
        let tls = Some(TargetTls { connector, server_name });
        Ok(Self { scheme: Scheme::HTTPS, authority, tls, ..self })
    }

    /// The holder of the target's TLS files, if it uses TLS.
    pub(crate) fn connector(&self) -> Option<&Arc<Connector>> {
        self.tls.as_ref().map(|tls| &tls.connector)
    }

    /// Connects to one of the target's addresses.
    pub(crate) async fn dial(&self, to: impl ToSocketAddrs) -> io::Result<Io> {
        let socket = TcpStream::connect(to).await?;
        super::tune(&socket)?;

        let Some(tls) = &self.tls else { return Ok(Either::Left(socket)) };
        let stream = tls.connector.connect(tls.server_name.clone(), socket).await?;
        Ok(Either::Right(Box::new(stream)))
    }

    /// Makes a channel for tonic's clients, which connects when it is first used.
    pub(crate) fn channel(self, configure: impl FnOnce(Endpoint) -> Endpoint) -> tonic::transport::Channel {
        // TLS is the connector's business, so tonic is told of none.
        let endpoint = Endpoint::from(self.uri(Scheme::HTTP))
            .origin(self.uri(self.scheme.clone()))
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(self.ping_interval.get());

        let connector = tower::service_fn(move |_| {
            let target = self.clone();
            async move { target.dial(target.address.as_str()).await.map(TokioIo::new) }
        });
        configure(endpoint).connect_with_connector_lazy(connector)
    }

    fn uri(&self, scheme: Scheme) -> Uri {
        let builder = Uri::builder().scheme(scheme).authority(self.authority.clone()).path_and_query("/");
        builder.build().expect("the parts have been parsed")
    }
}

/// Puts an error and its causes on one line. Transport errors keep the useful part at the end of the chain.
pub(crate) fn explain(status: &tonic::Status) -> String {
    let Some(transport) = std::error::Error::source(status) else {
        return format!("it answered {:?}: {}", status.code(), status.message());
    };

    let chain = std::iter::successors(Some(transport), |error| error.source());
    let mut causes: Vec<_> = chain.map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}
