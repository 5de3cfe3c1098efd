//! One upstream address, and the connections that are kept open to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::client::SendRequest;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::ejection::{AddressHealth, Standing};
use super::link::Link;
use super::probe::keep_probing;
use super::{LinkTasks, UpstreamState, UpstreamStatus};
use crate::net::cores::Core;
use crate::net::dial::{CONNECT_TIMEOUT, Target};
use crate::proxy::window::StreamWindow;

/// The most connections to one address. More than the configured number are opened only if upstream caps its
/// streams.
pub(crate) const MAX_LINKS: usize = 64;
const FIRST_RECONNECT: Duration = Duration::from_millis(50);
const MAX_RECONNECT: Duration = Duration::from_secs(1);

/// One address of a target.
pub(super) struct Backend {
    pub(super) target: Target,
    pub(super) address: SocketAddr,
    /// The links that take new calls.
    links: Mutex<Vec<Arc<Link>>>,
    /// This includes the calls on links that are going away, as upstream's cap on polls is for the whole server.
    open_calls: AtomicUsize,
    /// Wakes the task that opens links.
    needs_link: Notify,
    pub(super) health: Mutex<AddressHealth>,
    /// Wakes the task that probes.
    pub(super) needs_probe: Notify,
    closed: CancellationToken,
}

/// The link that a call will go on.
pub(super) struct ChosenLink {
    pub(super) lease: Lease,
    pub(super) sender: SendRequest<Bytes>,
}

/// Counts a call as open until it is dropped.
pub(in crate::proxy) struct Lease {
    pub(super) backend: Arc<Backend>,
    link: Arc<Link>,
}

impl Backend {
    /// Keeps `links_wanted` links open until [`Backend::close`], and notifies `link_opened` of each new one.
    pub(super) fn start(
        target: Target,
        address: SocketAddr,
        links_wanted: usize,
        link_opened: Arc<Notify>,
        tasks: &LinkTasks,
    ) -> Arc<Self> {
        let backend = Arc::new(Self {
            target,
            address,
            links: Mutex::default(),
            open_calls: AtomicUsize::new(0),
            needs_link: Notify::new(),
            health: Mutex::default(),
            needs_probe: Notify::new(),
            closed: CancellationToken::new(),
        });

        let probing = keep_probing(backend.clone(), link_opened.clone());
        let closed = backend.closed.clone();
        tasks.spawner.spawn("prober", async move {
            closed.run_until_cancelled(probing).await;
        });

        let keep_linked =
            backend.clone().keep_linked(links_wanted.max(tasks.cores.len()), link_opened, tasks.clone());
        let closed = backend.closed.clone();
        tasks.spawner.spawn("dialler", async move {
            closed.run_until_cancelled(keep_linked).await;
        });
        backend
    }

    /// Stops taking calls. Those that are open go on.
    pub(super) fn close(&self) {
        self.closed.cancel();
        self.links.lock().clear();
    }

    pub(super) fn has_link(&self) -> bool {
        !self.links.lock().is_empty()
    }

    pub(super) fn open_calls(&self) -> usize {
        self.open_calls.load(Relaxed)
    }

    /// Returns the links that are open.
    pub(super) fn links(&self) -> Vec<Arc<Link>> {
        self.links.lock().iter().filter(|link| link.sender().is_some()).cloned().collect()
    }

    /// Replaces a link with a new one. Its open calls go on.
    pub(super) fn retire(&self, link: &Arc<Link>) {
        self.links.lock().retain(|known| !Arc::ptr_eq(known, link));
        self.needs_link.notify_one();
    }

    pub(super) fn standing(&self, now: Instant) -> Standing {
        self.health.lock().standing(now)
    }

    /// Failed calls count against an address only if `has_better` says that there is another to take them.
    pub(super) fn status(&self, now: Instant, has_better: bool) -> UpstreamStatus {
        let connections = self.links.lock().len();
        let state = match self.standing(now) {
            _ if connections == 0 => UpstreamState::Unreachable,
            Standing::Ejected => UpstreamState::Ejected,
            Standing::FailsCalls if has_better => UpstreamState::Ejected,
            Standing::Good | Standing::Doubted | Standing::FailsCalls => UpstreamState::Healthy,
        };
        let reason = (state != UpstreamState::Healthy).then(|| self.health.lock().problem().to_owned());
        UpstreamStatus { address: self.address, state, reason, connections, open_calls: self.open_calls() }
    }

    /// Chooses the least busy link, of the caller's core if that has room. If that turns out to be going away, it is removed and the result is `None`.
    pub(super) fn choose_link(self: &Arc<Self>) -> Option<ChosenLink> {
        let mut links = self.links.lock();
        let load = |&(_, link): &(usize, &Arc<Link>)| link.open_calls.load(Relaxed);
        let own = links.iter().enumerate().filter(|(_, link)| link.core == Core::current()).min_by_key(load);
        let roomy = own.filter(|(_, link)| !link.is_crowded());
        let (index, link) = roomy.or_else(|| links.iter().enumerate().min_by_key(load))?;
        let Some(sender) = link.sender() else {
            links.swap_remove(index);
            self.needs_link.notify_one();
            return None;
        };

        let lease = Lease::new(self.clone(), link.clone());
        if roomy.is_none() && link.is_crowded() {
            self.needs_link.notify_one();
        }
        Some(ChosenLink { lease, sender })
    }

    async fn keep_linked(self: Arc<Self>, links_wanted: usize, link_opened: Arc<Notify>, tasks: LinkTasks) {
        let mut backoff = Duration::ZERO;
        loop {
            self.remove_closed_links();
            if !self.lacks_link(links_wanted) {
                self.needs_link.notified().await;
                continue;
            }

            let was_failing = !backoff.is_zero();
            match self.open_link(&tasks).await {
                Ok(link) => {
                    if was_failing {
                        tracing::info!(upstream = %self.address, "connected");
                    }
                    backoff = Duration::ZERO;
                    self.links.lock().push(Arc::new(link));
                    link_opened.notify_waiters();
                }
                Err(error) => {
                    self.health.lock().cannot_connect(&error.to_string());
                    if !was_failing {
                        tracing::warn!(upstream = %self.address, %error, "cannot connect; check the address and `gateway.tls`");
                    }
                    backoff = (backoff * 2).clamp(FIRST_RECONNECT, MAX_RECONNECT);
                    let jitter = 0.5 + 0.5 * fastrand::f64();
                    sleep(backoff.mul_f64(jitter)).await;
                }
            }
        }
    }

    fn remove_closed_links(&self) {
        self.links.lock().retain(|link| link.sender().is_some());
    }

    fn lacks_link(&self, links_wanted: usize) -> bool {
        let links = self.links.lock();
        let are_all_crowded = links.iter().all(|link| link.is_crowded());
        links.len() < links_wanted || (are_all_crowded && links.len() < MAX_LINKS)
    }

    async fn open_link(self: &Arc<Self>, tasks: &LinkTasks) -> Result<Link, BoxError> {
        let backend = self.clone();
        let on_close = move || backend.needs_link.notify_one();
        let links_of =
            |core: &&Core| self.links.lock().iter().filter(|link| link.core == core.number).count();
        let core = tasks.cores.iter().min_by_key(links_of).ok_or("there is no thread to run it")?;
        let open = Link::open(&self.target, self.address, core.number, &tasks.spawner, on_close);
        timeout(CONNECT_TIMEOUT, core.adopting(open)).await?
    }
}

impl Lease {
    fn new(backend: Arc<Backend>, link: Arc<Link>) -> Self {
        backend.open_calls.fetch_add(1, Relaxed);
        link.open_calls.fetch_add(1, Relaxed);
        Self { backend, link }
    }

    /// The window of the link that the call is on.
    pub(in crate::proxy) fn window(&self) -> &StreamWindow {
        &self.link.window
    }

    pub(in crate::proxy) fn address(&self) -> SocketAddr {
        self.backend.address
    }

    pub(super) fn target(&self) -> &Target {
        &self.backend.target
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.backend.open_calls.fetch_sub(1, Relaxed);
        self.link.open_calls.fetch_sub(1, Relaxed);
    }
}
