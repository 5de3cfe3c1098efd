//! The tokio driver around the queues.
//!
//! Scopes nest as matcher, queue, partition, backlog manager. Each owner stops what it holds, and waits.

mod add;
mod configs;
mod lifecycle;
mod manager;
mod metrics;
mod partition;
mod poll;
mod shared;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_fleet::Fleets;
use evenkeel_runtime::{Clock, TaskGroup, Waiters, now};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::logic::MAX_WAITING_ADDS;
use crate::store::Store;
use crate::{Config, Error, QueueId};
pub use add::Added;
pub use metrics::MatcherStatus;
pub use poll::Dispatch;
use shared::{Phase, Queue, Shared};

const SWEEPER: &str = "store-sweeper";
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

/// Matches opaque tasks with polls, at least once each.
///
/// Dropping it aborts its work, as a crash would. [`Matcher::shutdown`] first saves what is finished.
pub struct Matcher {
    context: Arc<Context>,
    fleets: Arc<Fleets>,
    tasks: TaskGroup,
    config_watchers: Waiters<QueueId>,
    /// Woken when a Nexus queue may have a poll for a task that waits.
    nexus_adders: Waiters<QueueId>,
    watch_seats: Semaphore,
    nexus_seats: Semaphore,
}

/// What the queues' tasks share.
struct Context {
    config: Config,
    store: Arc<dyn Store>,
    clock: Clock,
    fairness: watch::Sender<bool>,
    queues: Mutex<HashMap<QueueId, Arc<Shared>>>,
    stopping: CancellationToken,
}

impl Matcher {
    /// Starts a matcher on the current runtime. Each queue is loaded from the store when it is first used.
    pub fn start(config: Config, store: Arc<dyn Store>, fleets: Arc<Fleets>) -> Result<Self, Error> {
        config.check().map_err(Error::Invalid)?;
        let context = Arc::new(Context {
            fairness: watch::Sender::new(config.fairness),
            config,
            store,
            clock: Clock::start(),
            queues: Mutex::default(),
            stopping: CancellationToken::new(),
        });
        let (tasks, sweeping) = (TaskGroup::default(), context.clone());
        tasks.spawn(SWEEPER, async move {
            sweeping.stopping.run_until_cancelled(sweeping.sweep()).await.unwrap_or(())
        });
        Ok(Self {
            watch_seats: Semaphore::new(context.config.max_polls.min(Semaphore::MAX_PERMITS)),
            nexus_seats: Semaphore::new(MAX_WAITING_ADDS),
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

    /// Ends open polls, saves each backlog, and returns once all of the matcher's tasks are gone.
    pub async fn shutdown(&self) {
        // Under the map's lock, so that no queue is loaded after this.
        self.with_queues(|_| self.context.stopping.cancel());
        self.tasks.join().await;
    }

    /// Waits until the queue is loaded, and runs `enter` on it while it is sure to stay.
    async fn enter<T>(
        &self,
        id: &QueueId,
        mut enter: impl FnMut(&mut Queue, std::time::Instant) -> Result<T, Error>,
    ) -> Result<(Arc<Shared>, T), Error> {
        loop {
            let shared = self.find_or_load(id)?;
            let mut place_in_line = None;
            loop {
                if let Some(entered) = shared.enter(&mut enter) {
                    return Ok((shared.clone(), entered?));
                }
                if place_in_line.is_none() {
                    place_in_line = Some(shared.line.lock().await);
                }
                let is_settled = |phase: &Phase| matches!(phase, Phase::Open | Phase::Closed(_));
                match shared.phase.subscribe().wait_for(is_settled).await.as_deref() {
                    Ok(Phase::Open) => {}
                    Ok(Phase::Closed(None)) => break,
                    _ => return Err(shared.closing_error()),
                }
            }
        }
    }

    fn find_or_load(&self, id: &QueueId) -> Result<Arc<Shared>, Error> {
        let Context { config, clock, stopping, .. } = &*self.context;
        self.with_queues(|queues| {
            if let Some(shared) = queues.get(id) {
                return Ok(shared.clone());
            }
            id.check()?;
            if stopping.is_cancelled() {
                return Err(Error::ShuttingDown);
            } else if queues.len() >= config.max_queues {
                return Err(Error::TooManyQueues(config.max_queues));
            }
            let shared = Arc::new(Shared::new(id.clone(), Queue::new(now(), *clock, id, config)));
            queues.insert(id.clone(), shared.clone());
            self.tasks.spawn(
                lifecycle::TASK_KIND,
                lifecycle::run(self.context.clone(), shared.clone(), self.tasks.child()),
            );
            Ok(shared)
        })
    }

    fn loaded(&self, id: &QueueId) -> Option<Arc<Shared>> {
        self.with_queues(|queues| queues.get(id).cloned())
    }

    fn all_loaded(&self) -> Vec<Arc<Shared>> {
        self.with_queues(|queues| queues.values().cloned().collect())
    }

    fn with_queues<T>(&self, act: impl FnOnce(&mut HashMap<QueueId, Arc<Shared>>) -> T) -> T {
        act(&mut self.context.queues.lock())
    }
}

impl Context {
    async fn sweep(&self) {
        loop {
            if let Err(error) = self.store.delete_expired(self.clock.now()).await {
                tracing::warn!("cannot delete unused backlogs: {error}");
            }
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }
}
