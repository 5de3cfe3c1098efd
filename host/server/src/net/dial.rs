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
use crate::net::tls::{Connector, UpstreamTls};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Temporal refuses pings that are less than 10 s apart.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(15);

pub(crate) type Io = Either<TcpStream, Box<tokio_rustls::client::TlsStream<TcpStream>>>;

/// One configured `HOST:PORT`, which may stand for several addresses.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) address: Authority,
    pub(crate) scheme: Scheme,
    /// What requests name, which a proxy in front of Temporal may route by.
    pub(crate) authority: Authority,
    pub(crate) tls: Option<(Arc<Connector>, ServerName<'static>)>,
}

impl Target {
    /// The targets share one set of TLS files.
    pub(crate) fn parse_all(
        addresses: &[String],
        tls: Option<&UpstreamTls>,
    ) -> Result<Vec<Self>, ConfigError> {
        let connector = tls.cloned().map(Connector::load).transpose()?.map(Arc::new);
        let server_name = tls.and_then(|tls| tls.server_name.as_deref());
        let with_tls = |target: Self| match &connector {
            Some(connector) => target.secure(connector.clone(), server_name),
            None => Ok(target),
        };
        addresses.iter().map(|address| Self::parse(address).and_then(with_tls)).collect()
    }

    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let is_plain = |address: &Authority| {
            address.port().is_some() && !address.host().is_empty() && !text.contains('@')
        };
        let address = text.trim().parse().ok().filter(is_plain);
        let address: Authority = address
            .ok_or_else(|| ConfigError(format!("`{text}` is not an address; write it as HOST:PORT")))?;
        Ok(Self { scheme: Scheme::HTTP, authority: address.clone(), address, tls: None })
    }

    fn secure(self, connector: Arc<Connector>, server_name: Option<&str>) -> Result<Self, ConfigError> {
        let host = server_name.unwrap_or(self.address.host()).trim_matches(['[', ']']);
        let bad_name = || {
            ConfigError(format!("`{host}` is not a host name; correct the `server_name` of the TLS settings"))
        };
        let name = ServerName::try_from(host.to_owned()).map_err(|_| bad_name())?;
        let authority =
            server_name.map_or(Ok(self.authority), |name| name.parse().map_err(|_| bad_name()))?;
        Ok(Self { scheme: Scheme::HTTPS, authority, tls: Some((connector, name)), address: self.address })
    }

    pub(crate) async fn dial(&self, to: impl ToSocketAddrs) -> io::Result<Io> {
        let socket = TcpStream::connect(to).await?;
        socket.set_nodelay(true)?;
        Ok(match &self.tls {
            Some((connector, name)) => {
                Either::Right(Box::new(connector.connect(name.clone(), socket).await?))
            }
            None => Either::Left(socket),
        })
    }

    /// A channel for tonic's clients, which connects when it is first used.
    pub(crate) fn channel(self, configure: impl FnOnce(Endpoint) -> Endpoint) -> tonic::transport::Channel {
        let uri = |scheme: &Scheme| {
            let builder =
                Uri::builder().scheme(scheme.clone()).authority(self.authority.clone()).path_and_query("/");
            builder.build().expect("the parts have been parsed")
        };
        // TLS is the connector's business, so tonic is told of none.
        let endpoint = Endpoint::from(uri(&Scheme::HTTP)).origin(uri(&self.scheme));
        let connector = tower::service_fn(move |_| {
            let target = self.clone();
            async move { target.dial(target.address.as_str()).await.map(TokioIo::new) }
        });
        configure(endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(PING_INTERVAL))
            .connect_with_connector_lazy(connector)
    }
}

/// An error and its causes on one line. Transport errors keep the useful part at the end of the chain.
pub(crate) fn explain(status: &tonic::Status) -> String {
    let Some(transport) = std::error::Error::source(status) else {
        return format!("it answered {:?}: {}", status.code(), status.message());
    };
    let mut causes: Vec<_> =
        std::iter::successors(Some(transport), |error| error.source()).map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}
