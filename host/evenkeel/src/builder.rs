use std::sync::Arc;
use std::time::Duration;

use evenkeel_engine::{Engine, Options, PolicyStore};
use evenkeel_fleet::Fleets;
use evenkeel_matcher::Matcher;
use evenkeel_matcher::store::{MemoryStore, Store};
use evenkeel_metrics::Report;
use evenkeel_policy::hook::{PollerHook, ThrottleHook};
use evenkeel_replication::sender::{self, Sender, TaskLog};
use evenkeel_replication::{Applier, Receiver, Source};
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use crate::Host;
use crate::host::{Parts, Scope, off_runtime};

const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(1);

/// Why a [`Host`] did not start. Nothing is left running.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The stored policies or the sandbox are at fault.
    #[error(transparent)]
    Engine(#[from] evenkeel_engine::Error),
    /// A setting is out of range, or a port or a file cannot be opened.
    #[error("{0}")]
    Config(String),
}

type OpenEngine = Box<dyn FnOnce(Options) -> Result<Engine, evenkeel_engine::Error> + Send>;
type MakeReceiver = Box<dyn FnOnce(Arc<dyn ThrottleHook>) -> Result<Receiver, String> + Send>;
type StartSender = Box<dyn FnOnce() -> Result<Sender, String> + Send>;

/// Chooses the parts of a [`Host`].
#[derive(Default)]
#[must_use]
pub struct Builder {
    engine: Option<OpenEngine>,
    engine_options: Options,
    more_metrics: Vec<Arc<dyn Report + Send + Sync>>,
    poller_hook: Option<Arc<dyn PollerHook>>,
    throttle_hook: Option<Arc<dyn ThrottleHook>>,
    fleets: evenkeel_fleet::FleetConfig,
    matcher: evenkeel_matcher::Config,
    matcher_store: Option<Arc<dyn Store>>,
    receiver: Option<MakeReceiver>,
    pub(crate) sender: Option<StartSender>,
    #[cfg(feature = "server")]
    pub(crate) ports: crate::network::Ports,
}

impl Builder {
    /// Keeps policy versions here, and resumes the active ones. By default a restart forgets them.
    pub fn policy_store(self, store: impl PolicyStore) -> Self {
        Self { engine: Some(Box::new(|options| Engine::open(store, options))), ..self }
    }

    /// Changes the limits on policies, the keys that they must be signed with, and how they are compiled.
    pub fn engine_options(self, engine_options: Options) -> Self {
        Self { engine_options, ..self }
    }

    /// Reports these metrics with the host's own.
    pub fn metrics_of(mut self, source: Arc<dyn Report + Send + Sync>) -> Self {
        self.more_metrics.push(source);
        self
    }

    /// Uses this in place of the engine's poller hook, on which uploads then have no effect. For a
    /// Rust policy with no sandbox, see [`Native`](evenkeel_policy::hook::Native).
    pub fn poller_hook(self, hook: impl PollerHook + 'static) -> Self {
        Self { poller_hook: Some(Arc::new(hook)), ..self }
    }

    /// Uses this in place of the engine's throttle hook, like [`Builder::poller_hook`].
    pub fn throttle_hook(self, hook: impl ThrottleHook + 'static) -> Self {
        Self { throttle_hook: Some(Arc::new(hook)), ..self }
    }

    /// Changes which fleets the policy may touch, and the bounds on the fleet view.
    pub fn fleets(self, fleets: evenkeel_fleet::FleetConfig) -> Self {
        Self { fleets, ..self }
    }

    /// Changes the matcher's timeouts and bounds.
    pub fn matcher(self, matcher: evenkeel_matcher::Config) -> Self {
        Self { matcher, ..self }
    }

    /// Keeps backlogs and queue configurations here. By default they are in memory.
    pub fn matcher_store(self, store: impl Store) -> Self {
        Self { matcher_store: Some(Arc::new(store)), ..self }
    }

    /// Receives replication streams from `source`, and applies their tasks with `applier`.
    pub fn receiver(
        self,
        config: evenkeel_replication::Config,
        source: impl Source,
        applier: impl Applier,
    ) -> Self {
        Self { receiver: Some(Box::new(|hook| Receiver::new(config, source, applier, hook))), ..self }
    }

    /// Sends `log` to the receivers that `config` names. They connect to the port for workers, if there is one.
    pub fn sender(self, config: sender::Config, log: impl TaskLog) -> Self {
        Self { sender: Some(Box::new(|| Sender::start(config, log))), ..self }
    }

    /// Compiles the active policies and starts the host's tasks on the current runtime.
    pub async fn start(mut self) -> Result<Host, StartError> {
        self.matcher.check().map_err(StartError::Config)?;
        if !self.is_gateway() {
            self.fleets.forget_after = self.fleets.forget_after.min(self.matcher.idle_timeout);
        }
        let tasks = TaskTracker::new();
        let (mut work, admin) = (Scope::new(&tasks), Scope::new(&tasks));
        #[cfg(feature = "server")]
        let listeners = self.open_network(&mut work).await?;
        let open = self
            .engine
            .unwrap_or(Box::new(|options| Engine::open(evenkeel_engine::MemoryStore::default(), options)));
        let engine = Arc::new(off_runtime(|| open(self.engine_options)).await?);
        let fleets =
            Arc::new(Fleets::new(self.poller_hook.unwrap_or_else(|| engine.poller_hook()), self.fleets));
        let store = self.matcher_store.unwrap_or_else(|| Arc::new(MemoryStore::default()));
        let matcher = Matcher::start(self.matcher, store, fleets.clone());
        let matcher = Arc::new(matcher.map_err(|error| StartError::Config(error.to_string()))?);

        #[cfg(feature = "server")]
        let listeners = listeners.with_gateway(&fleets)?;

        let sender =
            self.sender.map(|start| start().map(Arc::new)).transpose().map_err(StartError::Config)?;
        let throttle_hook = self.throttle_hook.unwrap_or_else(|| engine.throttle_hook());
        let receiver = self
            .receiver
            .map(|make| make(throttle_hook).map(Arc::new))
            .transpose()
            .map_err(StartError::Config)?;
        if let Some(receiver) = receiver.clone() {
            work.spawn(|stop| async move { receiver.run(stop).await });
        }
        work.spawn_loop(keep_house(fleets.clone()));

        let parts = Arc::new(Parts {
            engine,
            fleets,
            matcher,
            receiver,
            sender,
            more_metrics: self.more_metrics,
            tasks,
            #[cfg(feature = "server")]
            gateway: listeners.gateway.clone(),
        });
        let host = Host {
            parts,
            work,
            admin,
            #[cfg(feature = "server")]
            addresses: Default::default(),
        };
        #[cfg(feature = "server")]
        let host = listeners.serve(host);
        Ok(host)
    }

    #[cfg(not(feature = "server"))]
    fn is_gateway(&self) -> bool {
        false
    }
}

async fn keep_house(fleets: Arc<Fleets>) {
    loop {
        sleep(HOUSEKEEPING_EVERY).await;
        fleets.tick(Instant::now().into_std());
    }
}
