//! Accepts connections, with or without TLS, and owns every task that serves them.

mod http;
mod linger;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::TaskGroup;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::ConfigError;
use crate::net::tls::{Acceptor, ListenerTls};
use linger::Linger;

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 10_000;
const ACCEPT_QUEUE: u32 = 4096;
/// Each open poll is a stream, and one connection may carry many workers.
pub(crate) const MAX_STREAMS: u32 = 20_000;
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough to be never, and short enough to multiply.
const MAX_AGE: Duration = Duration::from_secs(10 * 365 * 86_400);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How the worker port treats its connections, in the gateway and the embedded frontend alike.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListenerOptions {
    /// By default, none.
    pub tls: Option<ListenerTls>,
    /// A connection is pinged this often, and closed if it takes as long to answer: a poll on a dead
    /// connection would swallow a task. Default 10 s.
    pub ping_interval: Duration,
    /// A client is asked to reconnect at this age, give or take 25 %, so that workers spread over
    /// several hosts. Its open calls go on. Default 5 min.
    pub max_connection_age: Option<Duration>,
}

impl Default for ListenerOptions {
    fn default() -> Self {
        Self {
            tls: None,
            ping_interval: Duration::from_secs(10),
            max_connection_age: Some(Duration::from_secs(300)),
        }
    }
}

impl ListenerOptions {
    /// Says which setting or TLS file cannot be used, if one cannot.
    pub fn check(&self) -> Result<(), ConfigError> {
        self.load_tls().map(drop)
    }

    fn load_tls(&self) -> Result<Option<Arc<Acceptor>>, ConfigError> {
        if self.ping_interval.is_zero() {
            return Err(ConfigError("`listener.ping_interval` must be above 0".into()));
        }
        self.tls.clone().map(|tls| Acceptor::load(tls).map(Arc::new)).transpose()
    }
}

/// An open port.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Arc<Acceptor>>,
    pub(crate) options: ListenerOptions,
}

/// An admitted connection.
pub(crate) struct Accepted {
    pub(crate) io: Linger<Either<TcpStream, Box<tokio_rustls::server::TlsStream<TcpStream>>>>,
    /// The client's, in DER; empty without one.
    pub(crate) certificate: Vec<u8>,
    pub(crate) retirement: Retirement,
}

/// When a connection should take no more calls.
pub(crate) struct Retirement {
    age: Duration,
    stop: CancellationToken,
}

impl Retirement {
    pub(crate) async fn due(self) {
        self.stop.run_until_cancelled(sleep(self.age)).await;
    }
}

impl Listener {
    /// Opens `HOST:PORT`, and loads the TLS files.
    pub async fn bind(address: &str, options: ListenerOptions) -> Result<Self, ConfigError> {
        let tls = options.load_tls()?;
        let (socket, address) = open(address).await.map_err(|cause| {
            ConfigError(format!(
                "cannot listen on {address}: {cause}; stop what is using it, or choose another address"
            ))
        })?;
        Ok(Self { socket, address, tls, options })
    }

    /// With the port that the system picked, if it was 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Runs `serve` on `tasks` for each connection, until `stop`. The port is then closed.
    pub(crate) async fn accept_until<F>(
        self,
        stop: &CancellationToken,
        tasks: &TaskGroup,
        serve: impl FnOnce(Accepted) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output: Send> + Send,
    {
        if let Some(tls) = self.tls.clone() {
            let reload = stop.clone().run_until_cancelled_owned(async move { tls.keep_fresh().await });
            tasks.spawn("certificate-reload", async { reload.await.unwrap_or_default() });
        }
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let next = || async { (slots.clone().acquire_owned().await, self.accept().await) };
        while let Some((slot, (socket, peer))) = stop.run_until_cancelled(next()).await {
            let jittered = |age: Duration| age.min(MAX_AGE).mul_f64(0.75 + 0.5 * fastrand::f64());
            let age = self.options.max_connection_age.map_or(Duration::MAX, jittered);
            let (retirement, tls, serve) =
                (Retirement { age, stop: stop.child_token() }, self.tls.clone(), serve.clone());
            tasks.spawn("connection", async move {
                let _slot = slot;
                let (io, certificate) = match tls {
                    None => (Either::Left(socket), Vec::new()),
                    Some(tls) => match timeout(HANDSHAKE_TIMEOUT, tls.accept(socket, peer)).await {
                        Ok(Some((stream, certificate))) => (Either::Right(Box::new(stream)), certificate),
                        _ => return,
                    },
                };
                serve(Accepted { io: Linger::new(io), certificate, retirement }).await;
            });
        }
    }

    async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self
                .socket
                .accept()
                .await
                .and_then(|accepted| accepted.0.set_nodelay(true).map(|()| accepted))
            {
                Ok(accepted) => return accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}

async fn open(address: &str) -> std::io::Result<(TcpListener, SocketAddr)> {
    let address = lookup_host(address).await?.min().ok_or(std::io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restart must not wait for the old process's connections. On Windows this would share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    let listener = socket.listen(ACCEPT_QUEUE)?;
    listener.local_addr().map(|address| (listener, address))
}
