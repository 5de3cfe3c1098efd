//! The addresses that upstream's names stand for, and the choice among them.

mod backend;
mod ejection;
mod link;
mod misses;
mod probe;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel_runtime::{Spawner, now};
use futures_util::future::{OptionFuture, join_all};
use h2::SendStream;
use h2::client::ResponseFuture;
use http::{Request, Uri};
use parking_lot::{Mutex, RwLock};
use tokio::net::lookup_host;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::net::cores::Core;
use crate::net::dial::Target;
use crate::net::grpc_timeout;
pub(crate) use backend::MAX_LINKS;
use backend::{Backend, ChosenLink, Lease};
use ejection::Standing;
pub(super) use misses::{Attempt, Misses};
pub use status::{UpstreamState, UpstreamStatus};

/// The most addresses that are used for one name.
const MAX_ADDRESSES: usize = 64;
/// How long a call waits for a connection, as after a GOAWAY on all of them.
const LINK_PATIENCE: Duration = Duration::from_secs(2);
/// How soon a name that did not resolve is looked up again.
const RESOLVE_RETRY: Duration = Duration::from_secs(1);

/// Everything that calls can be sent to.
pub(super) struct Upstreams {
    targets: Vec<Target>,
    backends: RwLock<Vec<Arc<Backend>>>,
    /// Wakes the calls that wait for a connection.
    link_opened: Arc<Notify>,
    links_per_address: usize,
    resolve_interval: Duration,
}

/// Where the connections to upstream run. Each core gets at least one to each address.
#[derive(Clone)]
pub(super) struct LinkTasks {
    pub(super) spawner: Spawner,
    pub(super) cores: Vec<Core>,
}

/// A call whose headers have gone upstream.
pub(super) struct UpstreamCall {
    pub(super) lease: Lease,
    pub(super) response: ResponseFuture,
    pub(super) request_sink: SendStream<Bytes>,
}

impl Upstreams {
    pub(super) fn new(targets: Vec<Target>, links_per_address: usize, resolve_interval: Duration) -> Self {
        Self {
            targets,
            backends: RwLock::default(),
            link_opened: Arc::default(),
            links_per_address,
            resolve_interval,
        }
    }

    /// Sends a call's headers on the least busy connection. Returns `None` if there is no connection.
    pub(super) async fn open(
        &self,
        mut request: Request<()>,
        has_body: bool,
        misses: &Mutex<Misses>,
    ) -> Option<Result<UpstreamCall, h2::Error>> {
        let ChosenLink { lease, mut sender } = match self.choose(misses) {
            Some(chosen) => chosen,
            None => {
                let waiting_since = Instant::now();
                let chosen = Box::pin(timeout(LINK_PATIENCE, self.choose_when_linked(misses))).await.ok()?;
                // With its whole deadline, upstream could act on a call that the client has given up on.
                grpc_timeout::shorten(request.headers_mut(), waiting_since.elapsed());
                chosen
            }
        };

        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        uri.scheme = Some(lease.target().scheme.clone());
        uri.authority = Some(lease.target().authority.clone());
        *request.uri_mut() = Uri::from_parts(uri).ok()?;

        let sent = sender.send_request(request, !has_body);
        Some(sent.map(|(response, request_sink)| UpstreamCall { lease, response, request_sink }))
    }

    async fn choose_when_linked(&self, misses: &Mutex<Misses>) -> ChosenLink {
        loop {
            let link_opened = self.link_opened.notified();
            if let Some(chosen) = self.choose(misses) {
                return chosen;
            }
            link_opened.await;
        }
    }

    /// Chooses the least busy link of the best address that has one. Addresses are ranked by their probes, then by
    /// how they have served this client, and then by their open calls.
    fn choose(&self, misses: &Mutex<Misses>) -> Option<ChosenLink> {
        let now = now();
        let misses = misses.lock();
        let backends = self.backends.read();
        loop {
            let linked = backends.iter().filter(|backend| backend.has_link());
            let best = linked.min_by_key(|backend| {
                (backend.standing(now), misses.avoids(now, backend.address), backend.open_calls())
            })?;
            if let Some(chosen) = best.choose_link() {
                return Some(chosen);
            }
        }
    }

    /// Follows the names and the TLS files, and keeps each address linked. It never returns.
    pub(super) async fn maintain(&self, tasks: &LinkTasks) {
        // All targets share one set of TLS files.
        let connector = self.targets[0].connector();
        let reload_tls = OptionFuture::from(connector.map(|connector| connector.keep_fresh()));
        let follow_names = join_all(self.targets.iter().map(|target| self.follow_name(target, tasks)));
        tokio::join!(reload_tls, follow_names);
    }

    /// While a name does not resolve, its last addresses stay.
    async fn follow_name(&self, target: &Target, tasks: &LinkTasks) {
        let mut is_failing = false;
        loop {
            let pause = match lookup_host(target.address.as_str()).await {
                Ok(addresses) => {
                    is_failing = false;
                    self.set_addresses(target, addresses.take(MAX_ADDRESSES).collect(), tasks);
                    self.resolve_interval
                }
                Err(error) => {
                    if !is_failing {
                        tracing::warn!(upstream = %target.address, %error, "cannot resolve the name");
                    }
                    is_failing = true;
                    RESOLVE_RETRY.min(self.resolve_interval)
                }
            };
            sleep(pause).await;
        }
    }

    /// The calls of an address that has gone from its name go on until they end.
    fn set_addresses(&self, target: &Target, addresses: Vec<SocketAddr>, tasks: &LinkTasks) {
        let mut backends = self.backends.write();

        let is_gone = |known: &mut Arc<Backend>| {
            known.target.address == target.address && !addresses.contains(&known.address)
        };
        for backend in backends.extract_if(.., is_gone) {
            backend.close();
        }

        for address in addresses {
            let is_new = backends.iter().all(|known| known.address != address);
            if is_new {
                let link_opened = self.link_opened.clone();
                backends.push(Backend::start(
                    target.clone(),
                    address,
                    self.links_per_address,
                    link_opened,
                    tasks,
                ));
            }
        }
    }

    pub(super) fn close(&self) {
        for backend in self.backends.write().drain(..) {
            backend.close();
        }
    }

    pub(super) fn statuses(&self, now: std::time::Instant) -> Vec<UpstreamStatus> {
        let backends = self.backends.read();
        let any_serves =
            backends.iter().any(|backend| backend.has_link() && backend.standing(now) < Standing::FailsCalls);
        let mut statuses: Vec<_> = backends.iter().map(|backend| backend.status(now, any_serves)).collect();
        // With no healthy address to take their calls, none is out of use.
        if statuses.iter().all(|status| status.state != UpstreamState::Healthy) {
            for status in &mut statuses {
                status.state = UpstreamState::Unreachable;
            }
        }
        statuses
    }

    /// Gives a reason unless some address has answered lately. It names the problem of the first.
    pub(super) fn why_none_answers(&self, now: std::time::Instant) -> Option<String> {
        let backends = self.backends.read();
        if backends.iter().any(|backend| backend.health.lock().has_answered_lately(now)) {
            return None;
        }
        Some(match backends.first() {
            Some(first) => {
                format!("no upstream answers; {}: {}", first.address, first.health.lock().problem())
            }
            None => {
                format!("no upstream answers; {} has not resolved to an address", self.targets[0].address)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_runtime::TaskGroup;

    use super::*;

    #[tokio::test]
    async fn a_name_that_resolves_anew_keeps_gains_and_loses_addresses() {
        let targets = Target::parse_all(&["a:1".into(), "b:1".into()], None).unwrap();
        let upstreams = Upstreams::new(targets.clone(), 4, Duration::from_secs(10));
        let tasks = TaskGroup::default();
        let links = LinkTasks { spawner: tasks.spawner().clone(), cores: vec![Core::default()] };
        // The test never yields before it closes these addresses, so nothing is dialled.
        let resolve = |target: usize, ports: &[u16]| {
            let addresses = ports.iter().map(|&port| SocketAddr::from(([127, 0, 0, 1], port))).collect();
            upstreams.set_addresses(&targets[target], addresses, &links);
            upstreams.statuses(now()).iter().map(|status| status.address.port()).collect::<Vec<_>>()
        };

        assert_eq!(resolve(0, &[1, 2]), [1, 2]);
        assert_eq!(resolve(1, &[3]), [1, 2, 3]);
        assert_eq!(resolve(0, &[2, 4]), [2, 3, 4]);

        upstreams.close();
        timeout(Duration::from_secs(5), tasks.join()).await.expect("each address's task ends with it");
    }
}
