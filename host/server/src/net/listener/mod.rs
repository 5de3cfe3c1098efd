//! Accepts connections, with or without TLS, and owns every task that serves them.

mod count;
mod http;
mod linger;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::TaskGroup;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::cores::Core;
use crate::ConfigError;
use crate::net::activity::Watched;
use crate::net::tls::{Acceptor, Certificates, ListenerTls};
pub(crate) use count::ConnectionCount;
use linger::Linger;

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 10_000;
const ACCEPT_QUEUE: u32 = 4096;
/// Each open poll is a stream, and one connection may carry many workers.
pub(crate) const MAX_STREAMS: u32 = 20_000;
pub(crate) const MAX_REQUEST_HEADER_BYTES: u32 = 256 << 10;
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// This age is long enough to mean never, and short enough to be multiplied.
const MAX_AGE: Duration = Duration::from_secs(10 * 365 * 86_400);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How the worker port treats its connections, in the gateway and the embedded frontend alike.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListenerOptions {
    /// The port's TLS settings. By default, TLS is not used.
    pub tls: Option<ListenerTls>,
    /// A connection that is silent for this long is pinged, and closed if it stays silent for as long again: a poll
    /// on a dead connection would swallow a task. A peer that reads is not silent. The default is 10 s.
    pub ping_interval: Duration,
    /// A client is asked to reconnect at this age, give or take 25 %, so that workers spread over
    /// several hosts. Its open calls go on. The default is 5 min.
    pub max_connection_age: Option<Duration>,
    /// Whether calls are counted and timed by method and namespace. The default is true.
    pub call_metrics: bool,
    /// This is shown each call as it ends.
    #[doc(hidden)]
    pub call_observer: Option<crate::CallObserver>,
}

impl Default for ListenerOptions {
    fn default() -> Self {
        Self {
            tls: None,
            ping_interval: Duration::from_secs(10),
            max_connection_age: Some(Duration::from_secs(300)),
            call_metrics: true,
            call_observer: None,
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
        let Some(tls) = self.tls.clone() else { return Ok(None) };
        Ok(Some(Arc::new(Acceptor::load(tls)?)))
    }

    /// Draws the age at which one connection is asked to go.
    fn draw_connection_age(&self) -> Duration {
        let Some(age) = self.max_connection_age else { return Duration::MAX };
        let jitter = 0.75 + 0.5 * fastrand::f64();
        age.min(MAX_AGE).mul_f64(jitter)
    }
}

/// An open port.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Arc<Acceptor>>,
    pub(crate) options: ListenerOptions,
    pub(crate) connections: Arc<ConnectionCount>,
}

type Socket = Either<TcpStream, Box<tokio_rustls::server::TlsStream<TcpStream>>>;

/// An admitted connection.
pub(crate) struct Accepted {
    pub(crate) io: Watched<Linger<Socket>>,
    /// The client's certificate in DER, which is empty if it has none.
    pub(crate) certificate: Vec<u8>,
    pub(crate) retirement: Retirement,
    pub(crate) peer: SocketAddr,
}

/// When a connection should take no more calls.
pub(crate) struct Retirement {
    age: Duration,
    stop: CancellationToken,
}

impl Retirement {
    /// Returns when the connection has reached its age, or the listener has stopped.
    pub(crate) async fn due(self) {
        self.stop.run_until_cancelled(sleep(self.age)).await;
    }
}

impl Listener {
    /// Opens `HOST:PORT`, and loads the TLS files.
    pub async fn bind(address: &str, options: ListenerOptions) -> Result<Self, ConfigError> {
        let tls = options.load_tls()?;
        let cannot_listen = |cause: io::Error| {
            ConfigError(format!(
                "cannot listen on {address}: {cause}; stop what is using it, or choose another address"
            ))
        };
        let socket = open(address).await.map_err(cannot_listen)?;
        let address = socket.local_addr().map_err(cannot_listen)?;
        Ok(Self { socket, address, tls, options, connections: Arc::default() })
    }

    /// Returns the address that is listened on. If port 0 was asked for, it has the port that the system picked.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the port's certificates, under the name `role`.
    pub fn certificates(&self, role: &'static str) -> Certificates {
        self.tls.as_ref().map(|tls| tls.certificates(role)).unwrap_or_default()
    }

    /// Runs `serve` on `tasks` for each connection, on each of `cores` in turn, until `stop`. The port is then closed.
    pub(crate) async fn accept_until<F>(
        self,
        stop: &CancellationToken,
        tasks: &TaskGroup,
        cores: &[Core],
        serve: impl FnOnce(Accepted) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output: Send> + Send,
    {
        if let Some(tls) = self.tls.clone() {
            let stop = stop.clone();
            tasks.spawn("certificate-reload", async move {
                stop.run_until_cancelled(tls.keep_fresh()).await;
            });
        }

        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        for core in cores.iter().cycle() {
            let Some(slot) = stop.run_until_cancelled(slots.clone().acquire_owned()).await else { return };
            let Some(arrival) = stop.run_until_cancelled(core.adopting(self.accept())).await else { return };
            let _entered = core.enter();

            let retirement = Retirement { age: self.options.draw_connection_age(), stop: stop.child_token() };
            let tls = self.tls.clone();
            let serve = serve.clone();
            let connections = self.connections.clone();
            tasks.spawn("connection", async move {
                let _slot = slot;
                let Some(accepted) = arrival.admit(tls, retirement).await else { return };
                let _counted = connections.add();
                serve(accepted).await;
            });
        }
    }

    /// Waits for a connection, and tries again after any error.
    async fn accept(&self) -> Arrival {
        loop {
            match self.try_accept().await {
                Ok(arrival) => return arrival,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn try_accept(&self) -> io::Result<Arrival> {
        let (socket, peer) = self.socket.accept().await?;
        super::tune(&socket)?;
        Ok(Arrival { socket, peer })
    }
}

/// A connection that has not yet been through TLS.
struct Arrival {
    socket: TcpStream,
    peer: SocketAddr,
}

impl Arrival {
    /// Returns `None` if the TLS handshake fails or takes too long.
    async fn admit(self, tls: Option<Arc<Acceptor>>, retirement: Retirement) -> Option<Accepted> {
        let Some(tls) = tls else {
            let io = Watched::new(Linger::new(Either::Left(self.socket)));
            return Some(Accepted { io, certificate: Vec::new(), retirement, peer: self.peer });
        };

        let client = timeout(HANDSHAKE_TIMEOUT, tls.accept(self.socket, self.peer)).await.ok().flatten()?;
        let io = Watched::new(Linger::new(Either::Right(Box::new(client.stream))));
        Some(Accepted { io, certificate: client.certificate, retirement, peer: self.peer })
    }
}

async fn open(address: &str) -> io::Result<TcpListener> {
    let address = lookup_host(address).await?.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    // A restart must not wait for the old process's connections. On Windows this would share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(ACCEPT_QUEUE)
}
