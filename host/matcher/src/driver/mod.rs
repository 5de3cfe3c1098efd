//! The tokio driver around the queues.
//!
//! Task groups nest as matcher, queue, partition, backlog manager. Each owner stops what it holds, and waits.

mod add;
mod configs;
mod lifecycle;
mod loaded_queue;
mod manager;
mod metrics;
mod partition;
mod poll;
mod set_aside;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_fleet::Fleets;
use evenkeel_runtime::{Clock, TaskGroup, Waiters, now};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::logic::MAX_WAITING_ADDS;
use crate::store::Store;
use crate::{Config, Error, QueueId};
pub use add::Added;
use loaded_queue::{LoadedQueue, Phase, QueueLogic};
pub use metrics::MatcherStatus;
pub use poll::Dispatch;
use set_aside::SetAside;

const SWEEPER_TASK_KIND: &str = "store-sweeper";
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

/// Matches opaque tasks with polls, at least once each.
///
/// Dropping it aborts its work, as a crash would. [`Matcher::shutdown`] first saves what is finished.
pub struct Matcher {
    context: Arc<Context>,
    fleets: Arc<Fleets>,
    tasks: TaskGroup,
    config_watchers: Waiters<QueueId>,
    /// The adds of Nexus tasks, which are woken when their queue may have a poll for them.
    nexus_adders: Waiters<QueueId>,
    /// Bounds the configuration watches that wait.
    watch_permits: Semaphore,
    /// Bounds the adds of Nexus tasks that wait.
    nexus_permits: Semaphore,
}

/// What the queues' tasks share.
struct Context {
    config: Config,
    store: Arc<dyn Store>,
    set_aside: Arc<SetAside>,
    clock: Clock,
    fairness: watch::Sender<bool>,
    queues: Mutex<HashMap<QueueId, Arc<LoadedQueue>>>,
    stopping: CancellationToken,
}

/// The result of [`Matcher::enter`].
struct Entered<T> {
    loaded: Arc<LoadedQueue>,
    value: T,
}

impl Matcher {
    /// Starts a matcher on the current runtime. Each queue is loaded from the store when it is first used.
    pub fn start(config: Config, store: Arc<dyn Store>, fleets: Arc<Fleets>) -> Result<Self, Error> {
        config.check().map_err(Error::Invalid)?;
        let context = Arc::new(Context {
            fairness: watch::Sender::new(config.fairness),
            config,
            set_aside: Arc::new(SetAside::new(store.clone())),
            store,
            clock: Clock::start(),
            queues: Mutex::default(),
            stopping: CancellationToken::new(),
        });

        let tasks = TaskGroup::default();
        let sweeper = context.clone();
        tasks.spawn(SWEEPER_TASK_KIND, async move {
            sweeper.stopping.run_until_cancelled(sweeper.sweep()).await;
        });

        Ok(Self {
            watch_permits: Semaphore::new(context.config.max_polls.min(Semaphore::MAX_PERMITS)),
            nexus_permits: Semaphore::new(MAX_WAITING_ADDS),
            context,
            fleets,
            tasks,
            config_watchers: Waiters::default(),
            nexus_adders: Waiters::default(),
        })
    }

    /// Changes [`Config::fairness`] while the matcher runs. Each loaded queue starts to migrate at once.
    pub fn set_fairness(&self, is_on: bool) {
        self.context.fairness.send_replace(is_on);
    }

    /// Describes the first panic of a background task, if there has been one.
    #[doc(hidden)]
    pub fn failure(&self) -> Option<String> {
        self.tasks.first_failure().map(ToString::to_string)
    }

    /// Ends open polls, saves each backlog, and returns once all of the matcher's tasks are gone.
    pub async fn shutdown(&self) {
        {
            // The token is cancelled under the map's lock, so that no queue is loaded after this.
            let _queues = self.context.queues.lock();
            self.context.stopping.cancel();
        }
        self.tasks.join().await;
    }

    /// Waits until the queue is loaded, and runs `change` on it while it is sure to stay.
    async fn enter<T>(
        &self,
        id: &QueueId,
        mut change: impl FnMut(&mut QueueLogic, Instant) -> Result<T, Error>,
    ) -> Result<Entered<T>, Error> {
        'load: loop {
            let loaded = self.find_or_load(id)?;
            let mut place_in_line = None;
            loop {
                if let Some(result) = loaded.enter(&mut change) {
                    return Ok(Entered { loaded: loaded.clone(), value: result? });
                }
                if place_in_line.is_none() {
                    place_in_line = Some(loaded.load_line.lock().await);
                }

                let is_settled = |phase: &Phase| matches!(phase, Phase::Open | Phase::Closed(_));
                match loaded.phase.subscribe().wait_for(is_settled).await.as_deref() {
                    Ok(Phase::Open) => {}
                    Ok(Phase::Closed(None)) => continue 'load,
                    _ => return Err(loaded.closing_error()),
                }
            }
        }
    }

    /// Returns the queue, and starts its task if it is not in memory. It may still be loading.
    fn find_or_load(&self, id: &QueueId) -> Result<Arc<LoadedQueue>, Error> {
        let Context { config, clock, stopping, .. } = &*self.context;
        let mut queues = self.context.queues.lock();
        if let Some(loaded) = queues.get(id) {
            return Ok(loaded.clone());
        }

        id.check()?;
        if stopping.is_cancelled() {
            return Err(Error::ShuttingDown);
        }
        if queues.len() >= config.max_queues {
            return Err(Error::TooManyQueues(config.max_queues));
        }

        let loaded = Arc::new(LoadedQueue::new(id.clone(), QueueLogic::new(now(), *clock, id, config)));
        queues.insert(id.clone(), loaded.clone());
        let lifecycle = lifecycle::run(self.context.clone(), loaded.clone(), self.tasks.child());
        self.tasks.spawn(lifecycle::TASK_KIND, lifecycle);
        Ok(loaded)
    }

    fn find_loaded(&self, id: &QueueId) -> Option<Arc<LoadedQueue>> {
        self.context.queues.lock().get(id).cloned()
    }

    fn all_loaded(&self) -> Vec<Arc<LoadedQueue>> {
        self.context.queues.lock().values().cloned().collect()
    }
}

impl Context {
    /// Deletes expired backlogs from the store, at the start and then at intervals.
    async fn sweep(&self) {
        loop {
            if let Err(error) = self.store.delete_expired(self.clock.now()).await {
                tracing::warn!("cannot delete unused backlogs: {error}");
            }
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }
}
