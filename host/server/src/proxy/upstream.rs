//! Connections to Temporal's frontends, and the choice among them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_runtime::Spawner;
use futures_util::future::{OptionFuture, join_all};
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use http::{Request, Uri};
use parking_lot::{Mutex, RwLock};
use tokio::net::lookup_host;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::connection::until_dead;
use super::{CONNECTION_WINDOW_BYTES, MAX_HEADER_BYTES, SEND_BUFFER_BYTES, STREAM_WINDOW_BYTES};
use crate::GatewayConfig;
use crate::net::dial::{CONNECT_TIMEOUT, PING_INTERVAL, Target};
use crate::net::grpc_timeout;
use crate::net::listener::MAX_STREAMS;

/// To one address. More than the configured number are opened only if upstream caps its streams.
pub(crate) const MAX_LINKS: usize = 64;
/// Of one name.
const MAX_ADDRESSES: usize = 64;
/// How long a call waits for a connection, as after a GOAWAY on all of them.
const LINK_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_RECONNECT: Duration = Duration::from_millis(50);
const MAX_RECONNECT: Duration = Duration::from_secs(1);

pub(crate) struct Upstreams {
    targets: Vec<Target>,
    frontends: RwLock<Vec<Arc<Frontend>>>,
    linked: Arc<Notify>,
    links_wanted: usize,
    resolve_interval: Duration,
}

/// One address of a target.
struct Frontend {
    target: Target,
    address: SocketAddr,
    /// Those that take new calls.
    links: Mutex<Vec<Arc<Link>>>,
    /// Also on links that are going away: Temporal's cap on polls is for the frontend.
    open_calls: AtomicUsize,
    needs_link: Notify,
    gone: CancellationToken,
}

/// One HTTP/2 connection. It closes once this and all its calls are dropped.
struct Link {
    sender: SendRequest<Bytes>,
    open_calls: AtomicUsize,
}

/// Counts a call as open.
pub(crate) struct Lease(Arc<Frontend>, Arc<Link>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.open_calls.fetch_sub(1, Relaxed);
        self.1.open_calls.fetch_sub(1, Relaxed);
    }
}

impl Upstreams {
    pub(crate) fn new(targets: Vec<Target>, config: &GatewayConfig) -> Self {
        Self {
            targets,
            frontends: RwLock::default(),
            linked: Arc::default(),
            links_wanted: config.connections_per_address,
            resolve_interval: config.resolve_interval,
        }
    }

    /// Sends a call's headers on the least busy connection. `None` if there is none.
    pub(crate) async fn open(
        &self,
        mut request: Request<()>,
        has_body: bool,
    ) -> Option<Result<(Lease, ResponseFuture, SendStream<Bytes>), h2::Error>> {
        let (lease, mut sender) = match self.choose() {
            Some(chosen) => chosen,
            None => {
                let since = Instant::now();
                let chosen = Box::pin(timeout(LINK_PATIENCE, self.choose_when_linked())).await.ok()?;
                // Or Temporal could hand a task to a poll that its worker has given up on.
                grpc_timeout::shorten(request.headers_mut(), since.elapsed());
                chosen
            }
        };
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        (uri.scheme, uri.authority) =
            (Some(lease.0.target.scheme.clone()), Some(lease.0.target.authority.clone()));
        *request.uri_mut() = Uri::from_parts(uri).ok()?;
        Some(sender.send_request(request, !has_body).map(|(response, body)| (lease, response, body)))
    }

    async fn choose_when_linked(&self) -> (Lease, SendRequest<Bytes>) {
        loop {
            let linked = self.linked.notified();
            if let Some(chosen) = self.choose() {
                return chosen;
            }
            linked.await;
        }
    }

    fn choose(&self) -> Option<(Lease, SendRequest<Bytes>)> {
        let frontends = self.frontends.read();
        loop {
            let linked = frontends.iter().filter(|frontend| !frontend.links.lock().is_empty());
            if let Some(chosen) = linked.min_by_key(|frontend| frontend.open_calls.load(Relaxed))?.lease() {
                return Some(chosen);
            }
        }
    }

    /// Never returns. Follows the names, and keeps each of their addresses linked.
    pub(crate) async fn maintain(&self, tasks: &Spawner) {
        let reload =
            OptionFuture::from(self.targets[0].tls.as_ref().map(|(connector, _)| connector.keep_fresh()));
        tokio::join!(reload, self.follow_names(tasks));
    }

    async fn follow_names(&self, tasks: &Spawner) {
        let follow = async |target: &Target| {
            let mut has_failed = false;
            loop {
                // While a name does not resolve, its last addresses stay.
                match lookup_host(target.address.as_str()).await {
                    Ok(addresses) => {
                        has_failed = false;
                        self.update(target, addresses.take(MAX_ADDRESSES).collect(), tasks);
                    }
                    Err(error) if !std::mem::replace(&mut has_failed, true) => {
                        tracing::warn!(upstream = %target.address, %error, "cannot resolve the name");
                    }
                    Err(_) => {}
                }
                sleep(if has_failed {
                    MAX_RECONNECT.min(self.resolve_interval)
                } else {
                    self.resolve_interval
                })
                .await;
            }
        };
        join_all(self.targets.iter().map(follow)).await;
    }

    /// The calls of an address that has gone from its name go on until they end.
    fn update(&self, target: &Target, addresses: Vec<SocketAddr>, tasks: &Spawner) {
        let mut frontends = self.frontends.write();
        let is_gone = |known: &mut Arc<Frontend>| {
            known.target.address == target.address && !addresses.contains(&known.address)
        };
        frontends.extract_if(.., is_gone).for_each(|frontend| frontend.close());
        for address in addresses {
            if frontends.iter().all(|known| known.address != address) {
                let frontend = Arc::new(Frontend::new(target.clone(), address));
                let keep_linked =
                    frontend.clone().keep_linked(self.links_wanted, self.linked.clone(), tasks.clone());
                let until_gone = frontend.gone.clone().run_until_cancelled_owned(keep_linked);
                tasks.spawn("dialler", async { until_gone.await.unwrap_or_default() });
                frontends.push(frontend);
            }
        }
    }

    pub(crate) fn close(&self) {
        self.frontends.write().drain(..).for_each(|frontend| frontend.close());
    }

    /// Each address with its connections and its open calls.
    pub(crate) fn load(&self) -> Vec<(SocketAddr, usize, usize)> {
        let load = |frontend: &Arc<Frontend>| {
            (frontend.address, frontend.links.lock().len(), frontend.open_calls.load(Relaxed))
        };
        self.frontends.read().iter().map(load).collect()
    }
}

impl Frontend {
    fn new(target: Target, address: SocketAddr) -> Self {
        let (links, open_calls) = (Mutex::default(), AtomicUsize::new(0));
        Self { target, address, links, open_calls, needs_link: Notify::new(), gone: CancellationToken::new() }
    }

    fn close(&self) {
        self.gone.cancel();
        self.links.lock().clear();
    }

    /// `None` if the least busy link turned out to be going away. It has then been removed.
    fn lease(self: &Arc<Self>) -> Option<(Lease, SendRequest<Bytes>)> {
        let mut links = self.links.lock();
        let (index, link) = links.iter().enumerate().min_by_key(|(_, link)| link.open_calls.load(Relaxed))?;
        let Some(sender) = link.sender() else {
            links.swap_remove(index);
            self.needs_link.notify_one();
            return None;
        };
        self.open_calls.fetch_add(1, Relaxed);
        link.open_calls.fetch_add(1, Relaxed);
        if link.is_crowded() {
            self.needs_link.notify_one();
        }
        Some((Lease(self.clone(), link.clone()), sender))
    }

    async fn keep_linked(self: Arc<Self>, wanted: usize, linked: Arc<Notify>, tasks: Spawner) {
        let mut backoff = Duration::ZERO;
        loop {
            if !self.lacks_link(wanted) {
                self.needs_link.notified().await;
                continue;
            }
            match timeout(CONNECT_TIMEOUT, self.connect(&tasks))
                .await
                .unwrap_or_else(|elapsed| Err(elapsed.into()))
            {
                Ok(sender) => {
                    if !std::mem::take(&mut backoff).is_zero() {
                        tracing::info!(upstream = %self.address, "connected");
                    }
                    self.links.lock().push(Arc::new(Link { sender, open_calls: AtomicUsize::new(0) }));
                    linked.notify_waiters();
                }
                Err(error) => {
                    if backoff.is_zero() {
                        tracing::warn!(upstream = %self.address, %error, "cannot connect; check the address and `gateway.tls`");
                    }
                    backoff = (backoff * 2).clamp(FIRST_RECONNECT, MAX_RECONNECT);
                    sleep(backoff.mul_f64(0.5 + 0.5 * fastrand::f64())).await;
                }
            }
        }
    }

    fn lacks_link(&self, wanted: usize) -> bool {
        let mut links = self.links.lock();
        links.retain(|link| link.sender().is_some());
        links.len() < wanted || (links.len() < MAX_LINKS && links.iter().all(|link| link.is_crowded()))
    }

    async fn connect(self: &Arc<Self>, tasks: &Spawner) -> Result<SendRequest<Bytes>, BoxError> {
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            // Workers share this connection, so no number of cancelled calls may bring it down.
            .max_concurrent_reset_streams(MAX_STREAMS as usize)
            .max_local_error_reset_streams(None)
            .enable_push(false)
            .handshake(self.target.dial(self.address).await?)
            .await?;
        // Only an answer shows that the peer speaks HTTP/2 and has accepted our certificate.
        let mut ping_pong = connection.ping_pong().ok_or("the connection has no pings")?;
        tokio::select! {
            biased;
            ended = &mut connection => return Err(ended.map_or_else(Into::into, |()| "it hung up".into())),
            answer = ping_pong.ping(h2::Ping::opaque()) => answer.map(|_pong| ())?,
        }
        let frontend = self.clone();
        tasks.spawn("link", async move {
            tokio::select! {
                _ = connection => {}
                () = until_dead(Some(ping_pong), PING_INTERVAL) => {}
            }
            frontend.needs_link.notify_one();
        });
        Ok(sender)
    }
}

impl Link {
    /// `None` after a GOAWAY or an error.
    fn sender(&self) -> Option<SendRequest<Bytes>> {
        let mut sender = self.sender.clone();
        matches!(sender.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(())))
            .then_some(sender)
    }

    /// Near upstream's cap on streams, past which completions would queue behind long polls.
    fn is_crowded(&self) -> bool {
        self.open_calls.load(Relaxed) >= self.sender.current_max_send_streams() / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_that_resolves_anew_keeps_gains_and_loses_addresses() {
        let targets = Target::parse_all(&["a:1".into(), "b:1".into()], None).unwrap();
        let (upstreams, tasks) = (
            Upstreams::new(targets.clone(), &GatewayConfig::new(["unused"])),
            evenkeel_runtime::TaskGroup::default(),
        );
        let resolve = |target: usize, ports: &[u16]| {
            // The test never yields before it closes these, so nothing is dialled.
            upstreams.update(
                &targets[target],
                ports.iter().map(|&port| ([127, 0, 0, 1], port).into()).collect(),
                tasks.spawner(),
            );
            upstreams.load().iter().map(|(address, ..)| address.port()).collect::<Vec<_>>()
        };
        assert_eq!(
            [resolve(0, &[1, 2]), resolve(1, &[3]), resolve(0, &[2, 4])],
            [vec![1, 2], vec![1, 2, 3], vec![2, 3, 4]]
        );
        upstreams.close();
        timeout(Duration::from_secs(5), tasks.join()).await.expect("each address's task ends with it");
    }
}
