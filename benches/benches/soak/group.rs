//! Three gateways and their store. One member lives through the whole run, and the rest can be stopped and started.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use evenkeel::metrics::Report;
use evenkeel::{GatewayConfig, GroupConfig, Host};
use evenkeel_testbed::{Valkey, free_address};
use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::cluster::{ANY_PORT, host_in, short_connections};

pub(crate) const ADMIN_TOKEN: &str = "soak";
const MEMBERS: usize = 3;
/// A member looks at its own records and the store's several times in this long.
const NOTICE_WITHIN: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Group {
    /// It is never stopped, so whatever a gateway leaks adds up in it.
    survivor: Arc<Host>,
    pub(crate) mortals: Vec<Mortal>,
    store: Mutex<Option<Valkey>>,
    store_address: SocketAddr,
}

/// A member that can be stopped, and started again on the same address and data directory.
pub(crate) struct Mortal {
    settings: MemberSettings,
    host: Mutex<Option<Arc<Host>>>,
}

struct MemberSettings {
    name: String,
    address: SocketAddr,
    directory: PathBuf,
    upstream: String,
    store: SocketAddr,
}

impl Group {
    pub(crate) async fn start(directory: &Path, upstream: &str) -> Self {
        let store = Valkey::start(&[]);
        let store_address = store.address;
        let settings_of = |number: usize| {
            let name = format!("gateway-{number}");
            let directory = directory.join(&name);
            MemberSettings {
                name,
                address: free_address(),
                directory,
                upstream: upstream.into(),
                store: store_address,
            }
        };

        let survivor = settings_of(0).start().await;
        let mut mortals = Vec::new();
        for number in 1..MEMBERS {
            let mortal = Mortal { settings: settings_of(number), host: Mutex::default() };
            mortal.start().await;
            mortals.push(mortal);
        }
        Self { survivor, mortals, store: Mutex::new(Some(store)), store_address }
    }

    pub(crate) fn survivor(&self) -> &Host {
        &self.survivor
    }

    /// The members that are running. One that is killed runs on until its handle is dropped.
    pub(crate) fn running(&self) -> Vec<Arc<Host>> {
        let mortals = self.mortals.iter().filter_map(|mortal| mortal.host.lock().clone());
        [self.survivor.clone()].into_iter().chain(mortals).collect()
    }

    /// Where the members listen, whether or not they are running.
    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        let mortals = self.mortals.iter().map(|mortal| mortal.settings.address);
        self.survivor.listen_address().into_iter().chain(mortals).collect()
    }

    /// Kills the store, and returns once the survivor has missed it.
    pub(crate) async fn kill_store(&self) {
        *self.store.lock() = None;
        wait_until("the store is missed", || !has_store(&self.survivor)).await;
    }

    /// Starts an empty store on the same port, and returns once the survivor is back on it.
    pub(crate) async fn start_store(&self) {
        *self.store.lock() = Some(Valkey::start_at(self.store_address, &[]));
        wait_until("the store is found again", || has_store(&self.survivor)).await;
    }

    /// Waits until every member knows the others and no dead one, and all have the same policies and drains.
    pub(crate) async fn await_agreement(&self) {
        sleep(NOTICE_WITHIN).await;
        let agrees = |member: &Host| {
            has_store(member)
                && member.metric("evenkeel_group_members", &[]) == Some(MEMBERS as f64)
                && member.metric("evenkeel_group_in_sync", &[]) == Some(1.0)
                && member.engine().revision() == self.survivor.engine().revision()
        };
        wait_until("the members agree", || self.running().iter().all(|member| agrees(member))).await;
    }

    pub(crate) async fn shutdown(self) {
        let mortals = self.mortals.into_iter().filter_map(|mortal| mortal.host.into_inner());
        let members = mortals.chain([self.survivor]).map(|member| Arc::into_inner(member).unwrap());
        join_all(members.map(Host::shutdown)).await;
    }
}

impl Mortal {
    pub(crate) async fn start(&self) {
        let host = self.settings.start().await;
        *self.host.lock() = Some(host);
    }

    /// Drops the host, which cuts its connections with no drain and no word to the group.
    pub(crate) async fn kill(&self) {
        let host = self.host.lock().take().expect("the member is running");
        // No shutdown will pass on the panic of one of its tasks.
        if let Some(failure) = host.failed().now_or_never() {
            panic!("{failure}");
        }

        // Unlike a killed process, a dropped host finishes a write that it has begun. Its successor must not meet that.
        let engine = Arc::downgrade(host.engine());
        drop(host);
        wait_until("a dropped member has let go of its engine", || engine.strong_count() == 0).await;
    }
}

impl MemberSettings {
    async fn start(&self) -> Arc<Host> {
        let member = host_in(&self.directory)
            .gateway(GatewayConfig::new([&self.upstream]))
            .group(GroupConfig::new(format!("redis://{}", self.store), &self.name))
            .drain_file(self.directory.join("drains.json"))
            .listener_options(short_connections())
            .listen(self.address.to_string())
            .admin(ANY_PORT, ADMIN_TOKEN);
        Arc::new(member.start().await.unwrap())
    }
}

fn has_store(member: &Host) -> bool {
    member.metric("evenkeel_group_store_up", &[]) == Some(1.0)
}

async fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(LOOK_EVERY).await;
    }
}
