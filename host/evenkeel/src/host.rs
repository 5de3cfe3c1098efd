//! A running host, and what an embedder can ask of it.

#[cfg(feature = "server")]
use std::net::SocketAddr;
use std::sync::Arc;

use evenkeel_engine::{Engine, HistoryEntry, Hook, Upload};
use evenkeel_fleet::Fleets;
use evenkeel_matcher::Matcher;
use evenkeel_matcher::store::Store;
use evenkeel_metrics::{BACKGROUND_TASKS, Metric, Report, Sink, capped};
use evenkeel_replication::Receiver;
use evenkeel_replication::sender::Sender;
use evenkeel_runtime::TaskGroup;

use crate::{Builder, HostFailure};

static BUILD_INFO: Metric =
    Metric::gauge("evenkeel_build_info", "1, with the release as a label.", &["version"]);

/// A running Evenkeel. Dropping it aborts its work; [`Host::shutdown`] also waits for that to end.
pub struct Host {
    pub(crate) parts: Arc<Parts>,
    /// These tasks serve workers and the source cluster.
    pub(crate) work_tasks: TaskGroup,
    /// These tasks serve the admin port, which answers until the rest has drained.
    pub(crate) admin_tasks: TaskGroup,
    #[cfg(feature = "server")]
    pub(crate) addresses: Addresses,
}

/// Where the ports that were chosen are bound.
#[cfg(feature = "server")]
#[derive(Default)]
pub(crate) struct Addresses {
    pub(crate) workers: Option<SocketAddr>,
    pub(crate) admin: Option<SocketAddr>,
}

/// The running parts. The admin port shares them, to report their metrics.
pub(crate) struct Parts {
    pub(crate) engine: Arc<Engine>,
    pub(crate) fleets: Arc<Fleets>,
    pub(crate) matcher: Arc<Matcher>,
    pub(crate) matcher_store: Arc<dyn Store>,
    pub(crate) receiver: Option<Arc<Receiver>>,
    pub(crate) sender: Option<Arc<Sender>>,
    #[cfg(feature = "server")]
    pub(crate) gateway: Option<Arc<evenkeel_server::Gateway>>,
    #[cfg(feature = "server")]
    pub(crate) drains: Arc<evenkeel_server::Drains>,
    #[cfg(feature = "server")]
    pub(crate) group: Option<Arc<evenkeel_server::Group>>,
    #[cfg(feature = "server")]
    pub(crate) health: Arc<evenkeel_server::Health>,
    #[cfg(feature = "server")]
    pub(crate) certificates: evenkeel_server::Certificates,
    #[cfg(feature = "server")]
    pub(crate) traffic: Option<Arc<evenkeel_server::Traffic>>,
    pub(crate) more_metrics: Vec<Arc<dyn Report + Send + Sync>>,
    /// This group is the parent of the host's two, and so counts the tasks of both.
    pub(crate) all_tasks: TaskGroup,
}

impl Host {
    /// A host with the built-in policies, no replication, no port and no file.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The policies: status, history and rollback. Its methods may block; [`Host::upload`] does not.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.parts.engine
    }

    /// [`Engine::upload`], off the runtime's threads. Dropping the future does not stop the upload.
    pub async fn upload(&self, upload: Upload) -> Result<Vec<HistoryEntry>, evenkeel_engine::Error> {
        let engine = self.parts.engine.clone();
        off_runtime(move || engine.upload(upload)).await
    }

    /// The fleet view. A server with a matcher of its own reports its polls here.
    pub fn fleets(&self) -> &Arc<Fleets> {
        &self.parts.fleets
    }

    /// The task matcher.
    pub fn matcher(&self) -> &Arc<Matcher> {
        &self.parts.matcher
    }

    /// The replication receiver, if the host was built with one.
    pub fn receiver(&self) -> Option<&Arc<Receiver>> {
        self.parts.receiver.as_ref()
    }

    /// The replication sender, if the host was built with one.
    pub fn sender(&self) -> Option<&Arc<Sender>> {
        self.parts.sender.as_ref()
    }

    /// Where workers connect, if [`Builder::listen`] was used.
    #[cfg(feature = "server")]
    pub fn listen_address(&self) -> Option<SocketAddr> {
        self.addresses.workers
    }

    /// Where the admin API is, if [`Builder::admin`] was used.
    #[cfg(feature = "server")]
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.addresses.admin
    }

    /// Stops, drains a gateway, and returns once every task that the host started has ended.
    ///
    /// # Panics
    ///
    /// It passes on the panic of a background task, after everything else has stopped.
    /// [`Host::try_shutdown`] returns it instead.
    pub async fn shutdown(self) {
        if let Err(failure) = self.try_shutdown().await {
            panic!("{failure}");
        }
    }

    /// Stops like [`Host::shutdown`], and saves all that it can even if a background task has panicked.
    pub async fn try_shutdown(self) -> Result<(), HostFailure> {
        // The sender stops first, as its streams would keep the port open.
        if let Some(sender) = &self.parts.sender {
            sender.shutdown().await;
        }
        self.work_tasks.close().await;
        self.parts.matcher.shutdown().await;
        self.admin_tasks.close().await;

        self.parts.failure().map_or(Ok(()), Err)
    }
}

/// Runs blocking work on tokio's blocking threads, and passes on its panic.
pub(crate) async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

impl Report for Parts {
    fn report(&self, sink: &mut dyn Sink) {
        capped(sink, |sink| self.report_all(sink));
    }
}

impl Parts {
    fn report_all(&self, sink: &mut dyn Sink) {
        sink.sample(&BACKGROUND_TASKS, &["host"], self.all_tasks.count_all() as f64);
        sink.sample(&BUILD_INFO, &[env!("CARGO_PKG_VERSION")], 1.0);
        #[cfg(feature = "server")]
        self.health.report(sink);
        #[cfg(feature = "server")]
        self.certificates.report(sink);
        self.report_engine(sink);
        for source in &self.more_metrics {
            source.report(sink);
        }
        self.fleets.report(sink);
        self.fleets.admitter().report(sink);
        if self.uses_matcher() {
            self.matcher.report(sink);
        }
        #[cfg(feature = "server")]
        if let Some(traffic) = &self.traffic {
            traffic.report(sink);
        }
        #[cfg(feature = "server")]
        if let Some(gateway) = &self.gateway {
            gateway.report(sink);
        }
        if let Some(receiver) = &self.receiver {
            receiver.report(sink);
        }
        if let Some(sender) = &self.sender {
            sender.report(sink);
        }
    }

    /// With no receiver or relay, only an embedder can call the throttle hook. So its counters are left out until they count.
    fn report_engine(&self, sink: &mut dyn Sink) {
        self.engine.report(&mut |metric: &'static Metric, labels: &[&str], value: f64| {
            let is_unused = metric.is_counter && labels == [Hook::Throttle.as_str()] && value == 0.0;
            if self.asks_throttle_hook() || !is_unused {
                sink.sample(metric, labels, value);
            }
        });
    }

    fn asks_throttle_hook(&self) -> bool {
        #[cfg(feature = "server")]
        if self.gateway.as_ref().is_some_and(|gateway| gateway.relay().is_some()) {
            return true;
        }
        self.receiver.is_some()
    }

    /// A gateway's matcher has no work, unless an embedder gives it some.
    fn uses_matcher(&self) -> bool {
        #[cfg(feature = "server")]
        if self.gateway.is_some() {
            return self.matcher.status().queues > 0;
        }
        true
    }
}

impl Report for Host {
    fn report(&self, sink: &mut dyn Sink) {
        self.parts.report(sink);
    }
}
