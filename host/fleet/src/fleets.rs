//! The entry points of the fleet view: polls, heartbeats, shutdowns and the passing of time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{AdmissionHook, DispatchHook, PollerHook};
use evenkeel_policy::poller::{Backlog, PoolKind};
use parking_lot::Mutex;

use crate::admission::Admitter;
use crate::dispatch::{Dispatcher, LoadedFleet};
use crate::fleet::Handover;
use crate::group::Keys;
use crate::group::report::{FleetKey, FleetPools, PoolReport};
use crate::pool::Pool;
use crate::register::{PoolHandle, Register};
use crate::{FleetConfig, FleetSnapshot, Heartbeat, Poll, Worker};

/// Every known worker and fleet, with the hook that decides for them.
pub struct Fleets {
    hook: Arc<dyn PollerHook>,
    config: FleetConfig,
    register: Mutex<Register>,
    dispatcher: Dispatcher,
    admitter: Admitter,
    keys: Keys,
}

impl Fleets {
    /// Creates an empty view. Call [`Fleets::tick`] about once a second.
    pub fn new(hook: Arc<dyn PollerHook>, config: FleetConfig) -> Self {
        let dispatcher = Dispatcher::new(None, config.clone());
        Self {
            hook,
            config,
            register: Mutex::default(),
            dispatcher,
            admitter: Admitter::new(None),
            keys: Keys::random(),
        }
    }

    /// Gives a new view the hook that its dispatcher asks.
    #[doc(hidden)]
    #[must_use]
    pub fn with_dispatch_hook(self, hook: Arc<dyn DispatchHook>) -> Self {
        Self { dispatcher: Dispatcher::new(Some(hook), self.config.clone()), ..self }
    }

    /// Gives a new view the hook that its admitter asks, unless the view only observes.
    #[doc(hidden)]
    #[must_use]
    pub fn with_admission_hook(self, hook: Arc<dyn AdmissionHook>) -> Self {
        Self { admitter: Admitter::new((!self.config.observe).then_some(hook)), ..self }
    }

    /// Makes a new view, which has its hooks, part of the group whose members share this secret.
    #[doc(hidden)]
    #[must_use]
    pub fn in_group(self, secret: &[u8; 16]) -> Self {
        let keys = Keys::shared(secret);
        Self { keys, dispatcher: self.dispatcher.in_group(keys), ..self }
    }

    /// The part of the view that knows the tenants.
    #[doc(hidden)]
    pub fn admitter(&self) -> &Admitter {
        &self.admitter
    }

    /// The part of the view that follows tasks and holds polls.
    #[doc(hidden)]
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    /// Notes a poll's arrival and its target. The poll counts as open until the result is dropped.
    pub fn open_poll(&self, now: Instant, poll: &Poll) -> OpenPoll {
        let mut pool = self.register.lock().find_or_add_pool(now, poll, &self.config, &self.hook);

        // The register is unlocked by this point, so the worker may have left and taken the pool with it.
        if let Some(handle) = &pool
            && handle.update(|pool| pool.handle_poll(now, poll.target)).is_none()
        {
            pool = None;
        }
        OpenPoll { pool, opened: now, task_wait: None }
    }

    /// Notes which of a worker's pools are fixed, and their slots and targets.
    pub fn handle_heartbeat(&self, now: Instant, heartbeat: &Heartbeat) {
        self.register.lock().handle_heartbeat(now, heartbeat, &self.config);
        self.dispatcher.handle_heartbeat(now, heartbeat);
    }

    /// Takes a worker out of its fleets and metrics at once.
    pub fn handle_shutdown(&self, now: Instant, worker: &Worker) {
        self.register.lock().handle_shutdown(now, worker);
        self.dispatcher.handle_shutdown(now, worker);
    }

    /// Marks silent pools, and forgets those that are long gone.
    pub fn tick(&self, now: Instant) {
        self.register.lock().handle_tick(now, self.config.forget_after);
        self.dispatcher.tick(now);
    }

    /// Returns every fleet that has a pool, in order of name.
    pub fn snapshot(&self) -> Vec<FleetSnapshot> {
        let mut fleets = self.snapshot_without_loads();
        for loaded in self.dispatcher.snapshot() {
            if loaded.id.kind == PoolKind::Activity
                && let Ok(index) = fleets.binary_search_by(|fleet| fleet.id.cmp(&loaded.id))
            {
                add_loads(&mut fleets[index], &loaded);
            }
        }
        for pool in fleets.iter_mut().flat_map(|fleet| &mut fleet.pools) {
            pool.drained = self.dispatcher.is_drained(&pool.identity);
        }
        fleets
    }

    pub(crate) fn snapshot_without_loads(&self) -> Vec<FleetSnapshot> {
        let fleets = self.register.lock().fleets();

        let mut snapshots: Vec<_> = fleets.iter().map(|fleet| fleet.snapshot()).collect();
        snapshots.retain(|fleet| !fleet.pools.is_empty());
        snapshots.sort_by(|a, b| a.id.cmp(&b.id));
        snapshots
    }

    pub(crate) fn report_pools(&self) -> Vec<FleetPools> {
        let fleets = self.register.lock().fleets();
        let reports = fleets.iter().map(|fleet| fleet.state.lock().report_pools(&self.keys));
        reports.filter(|report| !report.pools.is_empty()).collect()
    }

    pub(crate) fn count_other_pools(&self, others: &HashMap<FleetKey, Vec<&PoolReport>>) {
        let fleets = self.register.lock().fleets();
        for fleet in fleets {
            fleet.state.lock().count_other_pools(&self.keys, others);
        }
    }

    /// Returns what heartbeats say of the pools that have never polled here.
    pub(crate) fn heartbeats_without_polls(&self) -> Vec<Heartbeat> {
        self.register.lock().heartbeats_without_polls()
    }

    /// How many polls and heartbeats a limit has turned away.
    pub(crate) fn overflows(&self) -> u64 {
        self.register.lock().overflows
    }
}

fn add_loads(fleet: &mut FleetSnapshot, loaded: &LoadedFleet) {
    fleet.load = Some(loaded.load);
    let by_name: HashMap<_, _> =
        loaded.workers.iter().map(|worker| (worker.distinct_name(), worker.load)).collect();
    for pool in &mut fleet.pools {
        pool.load = by_name.get(pool.distinct_name()).copied();
    }
}

/// A poll that is waiting. Drop it if the poll is cancelled or comes back empty.
#[must_use]
pub struct OpenPoll {
    /// The poll's pool. It is `None` if the poll is outside the view, or has been answered.
    pool: Option<PoolHandle>,
    opened: Instant,
    task_wait: Option<Duration>,
}

impl OpenPoll {
    /// Says how long the poll's task had waited, before [`OpenPoll::answer`]. No policy is shown this.
    pub fn task_waited(mut self, wait: impl Into<Option<Duration>>) -> Self {
        self.task_wait = wait.into();
        self
    }

    /// Ends the poll with a task, and returns the suggestion to send with it.
    ///
    /// `proposed` is the server's own, 0 if it has none. Never put the result on an empty response:
    /// SDKs stop with a fatal error.
    pub fn answer(mut self, now: Instant, proposed: i32, backlog: Option<Backlog>) -> Option<i32> {
        let poll_wait = now.duration_since(self.opened);
        let task = Handover { proposed, poll_wait, task_wait: self.task_wait, backlog };
        let sent = match self.pool.take() {
            Some(pool) => pool.answer(now, &task),
            None => proposed,
        };
        (sent != 0).then_some(sent)
    }
}

impl Drop for OpenPoll {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.update(Pool::handle_poll_end);
        }
    }
}
