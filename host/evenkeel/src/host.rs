use std::sync::Arc;

use evenkeel_engine::{Engine, HistoryEntry, Upload};
use evenkeel_fleet::Fleets;
use evenkeel_matcher::Matcher;
use evenkeel_metrics::{BACKGROUND_TASKS, Report, Sink, capped};
use evenkeel_replication::Receiver;
use evenkeel_replication::sender::Sender;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Builder;

/// A running Evenkeel. Dropping it aborts its work; [`Host::shutdown`] also waits for that to end.
pub struct Host {
    pub(crate) parts: Arc<Parts>,
    /// What serves workers and the source cluster.
    pub(crate) work: Scope,
    /// The admin port, which answers until the rest has drained.
    pub(crate) admin: Scope,
    #[cfg(feature = "server")]
    pub(crate) addresses: crate::network::Addresses,
}

pub(crate) struct Parts {
    pub(crate) engine: Arc<Engine>,
    pub(crate) fleets: Arc<Fleets>,
    pub(crate) matcher: Arc<Matcher>,
    pub(crate) receiver: Option<Arc<Receiver>>,
    pub(crate) sender: Option<Arc<Sender>>,
    #[cfg(feature = "server")]
    pub(crate) gateway: Option<Arc<evenkeel_server::Gateway>>,
    pub(crate) more_metrics: Vec<Arc<dyn Report + Send + Sync>>,
    /// Counts the tasks of both scopes.
    pub(crate) tasks: TaskTracker,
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

    /// Stops, drains a gateway, and returns once every task that the host started has ended.
    pub async fn shutdown(self) {
        // First, as its streams would keep the port open.
        if let Some(sender) = &self.parts.sender {
            sender.shutdown().await;
        }
        self.work.close().await;
        self.parts.matcher.shutdown().await;
        self.admin.close().await;
    }
}

pub(crate) async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Tasks that stop together.
pub(crate) struct Scope {
    pub(crate) stop: CancellationToken,
    tasks: JoinSet<()>,
    counted_by: TaskTracker,
}

impl Scope {
    pub(crate) fn new(counted_by: &TaskTracker) -> Self {
        Self { stop: CancellationToken::new(), tasks: JoinSet::new(), counted_by: counted_by.clone() }
    }

    /// For a task that watches the token and winds down by itself.
    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        task: impl FnOnce(CancellationToken) -> F,
    ) {
        self.tasks.spawn(self.counted_by.track_future(task(self.stop.clone())));
    }

    /// For a task that can be dropped at any point.
    pub(crate) fn spawn_loop(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(|stop| async move { stop.run_until_cancelled(task).await.unwrap_or_default() });
    }

    async fn close(self) {
        self.stop.cancel();
        self.tasks.join_all().await;
    }
}

impl Report for Parts {
    fn report(&self, sink: &mut dyn Sink) {
        capped(sink, |sink| self.report_all(sink));
    }
}

impl Parts {
    fn report_all(&self, sink: &mut dyn Sink) {
        sink.sample(&BACKGROUND_TASKS, &["host"], self.tasks.len() as f64);
        self.engine.report(sink);
        self.more_metrics.iter().for_each(|source| source.report(sink));
        self.fleets.report(sink);
        self.matcher.report(sink);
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
}

impl Report for Host {
    fn report(&self, sink: &mut dyn Sink) {
        self.parts.report(sink);
    }
}
