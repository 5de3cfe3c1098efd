//! What an embedder can choose. [`assemble`] turns the choices into a running [`Host`].

#[cfg(feature = "server")]
pub(crate) mod network;

use std::sync::Arc;

use evenkeel_engine::{Engine, Options, PolicyStore};
use evenkeel_matcher::store::Store;
use evenkeel_metrics::Report;
use evenkeel_policy::hook::{AdmissionHook, DispatchHook, PollerHook, ThrottleHook};
use evenkeel_replication::sender::{self, Sender, TaskLog};
use evenkeel_replication::{Applier, Receiver, Source};

use crate::Host;
use crate::assemble::{Role, assemble};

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

// These closures hide the embedder's own types until the host starts.
pub(crate) type OpenEngine = Box<dyn FnOnce(Options) -> Result<Engine, evenkeel_engine::Error> + Send>;
pub(crate) type PrepareEngine = Box<dyn FnOnce(&Engine) + Send>;
pub(crate) type MakeReceiver = Box<dyn FnOnce(Arc<dyn ThrottleHook>) -> Result<Receiver, String> + Send>;
pub(crate) type StartSender = Box<dyn FnOnce() -> Result<Sender, String> + Send>;

/// Chooses the parts of a [`Host`].
#[derive(Default)]
#[must_use]
pub struct Builder {
    pub(crate) role: Role,
    pub(crate) open_engine: Option<OpenEngine>,
    pub(crate) engine_options: Options,
    pub(crate) prepare_engine: Option<PrepareEngine>,
    pub(crate) more_metrics: Vec<Arc<dyn Report + Send + Sync>>,
    pub(crate) poller_hook: Option<Arc<dyn PollerHook>>,
    pub(crate) throttle_hook: Option<Arc<dyn ThrottleHook>>,
    pub(crate) dispatch_hook: Option<Arc<dyn DispatchHook>>,
    pub(crate) admission_hook: Option<Arc<dyn AdmissionHook>>,
    pub(crate) fleets: evenkeel_fleet::FleetConfig,
    pub(crate) matcher: evenkeel_matcher::Config,
    pub(crate) matcher_store: Option<Arc<dyn Store>>,
    pub(crate) make_receiver: Option<MakeReceiver>,
    pub(crate) start_sender: Option<StartSender>,
    #[cfg(feature = "server")]
    pub(crate) network: network::NetworkChoices,
}

impl Builder {
    /// Keeps policy versions here, and resumes the active ones. By default a restart forgets them.
    pub fn policy_store(mut self, store: impl PolicyStore) -> Self {
        self.open_engine = Some(Box::new(|options| Engine::open(store, options)));
        self
    }

    /// Changes the limits on policies, the keys that they must be signed with, and how they are compiled.
    pub fn engine_options(self, engine_options: Options) -> Self {
        Self { engine_options, ..self }
    }

    /// Runs `prepare` once the engine is open, and before any policy is asked. It may block.
    #[doc(hidden)]
    pub fn before_serving(self, prepare: impl FnOnce(&Engine) + Send + 'static) -> Self {
        Self { prepare_engine: Some(Box::new(prepare)), ..self }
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

    /// Uses this in place of the engine's dispatch hook, like [`Builder::poller_hook`].
    pub fn dispatch_hook(self, hook: impl DispatchHook + 'static) -> Self {
        Self { dispatch_hook: Some(Arc::new(hook)), ..self }
    }

    /// Uses this in place of the engine's admission hook, like [`Builder::poller_hook`].
    pub fn admission_hook(self, hook: impl AdmissionHook + 'static) -> Self {
        Self { admission_hook: Some(Arc::new(hook)), ..self }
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
        mut self,
        config: evenkeel_replication::Config,
        source: impl Source,
        applier: impl Applier,
    ) -> Self {
        self.make_receiver = Some(Box::new(|hook| Receiver::new(config, source, applier, hook)));
        self
    }

    /// Sends `log` to the receivers that `config` names. They connect to the port for workers, if there is one.
    pub fn sender(mut self, config: sender::Config, log: impl TaskLog) -> Self {
        self.start_sender = Some(Box::new(|| Sender::start(config, log)));
        self
    }

    /// Compiles the active policies and starts the host's tasks on the current runtime.
    pub async fn start(self) -> Result<Host, StartError> {
        assemble(self).await
    }
}
