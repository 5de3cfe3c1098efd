//! The register of workers and fleets.
//!
//! The register's lock is taken before a fleet's, never after. A decision holds only its fleet's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::PollerHook;
use evenkeel_policy::poller::{Names, PoolKind};
use evenkeel_runtime::shrink_if_sparse;
use parking_lot::Mutex;

use crate::fleet::{Fleet, Handover, PoolId};
use crate::pool::Pool;
use crate::{FleetConfig, FleetId, FleetSnapshot, Heartbeat, MAX_NAME_BYTES, Poll, PoolHeartbeat, Worker};

/// A worker that has shut down is ignored for this long, as its last polls and heartbeats can arrive late.
const IGNORE_DEPARTED_FOR: Duration = Duration::from_secs(30);
/// This allows for the four kinds, in a few deployment versions if workers share an identity.
pub(crate) const MAX_POOLS_PER_WORKER: usize = 16;

#[derive(Default)]
pub(crate) struct Register {
    workers: HashMap<Worker, KnownWorker>,
    fleets: HashMap<FleetId, Arc<SharedFleet>>,
    /// How many polls and heartbeats a limit has turned away.
    pub(crate) overflows: u64,
}

struct KnownWorker {
    memberships: Vec<Membership>,
    /// The newest heartbeat of each pool, in the order of [`PoolKind::ALL`].
    heartbeat: [Option<PoolHeartbeat>; 4],
    /// Whether each pool has ever polled here, in the same order.
    has_polled: [bool; 4],
    last_seen: Instant,
    has_left: bool,
}

/// A worker's pool in one fleet. Dropping it takes the pool out of the fleet.
struct Membership {
    kind: PoolKind,
    deployment: Option<String>,
    pool: PoolHandle,
    last_poll: Instant,
}

/// A fleet behind its lock. It has its own reference to the hook, so that the polls of two fleets share no
/// reference count.
pub(crate) struct SharedFleet {
    /// The hook is `None` if the fleet is only observed.
    hook: Option<Arc<dyn PollerHook>>,
    pub(crate) state: Mutex<Fleet>,
}

/// Reaches one pool without the register's lock.
#[derive(Clone)]
pub(crate) struct PoolHandle {
    fleet: Arc<SharedFleet>,
    id: PoolId,
}

impl Register {
    /// Returns the pool that sent this poll, or `None` if its worker has left or a limit keeps it out.
    pub(crate) fn find_or_add_pool(
        &mut self,
        now: Instant,
        poll: &Poll,
        config: &FleetConfig,
        hook: &Arc<dyn PollerHook>,
    ) -> Option<PoolHandle> {
        // The usual case takes one lookup.
        if let Some(worker) = self.workers.get_mut(&poll.worker)
            && poll.worker.has_valid_names()
            && let Some(membership) = worker.memberships.iter_mut().find(|known| known.has_sent(poll))
        {
            worker.last_seen = now;
            membership.last_poll = now;
            return Some(membership.pool.clone());
        }

        self.add_pool(now, poll, config, hook)
    }

    pub(crate) fn handle_heartbeat(&mut self, now: Instant, heartbeat: &Heartbeat, config: &FleetConfig) {
        let Some(worker) = self.admit_worker(now, &heartbeat.worker, config) else { return };

        worker.heartbeat = heartbeat.pools;
        for membership in &worker.memberships {
            let report = heartbeat.pools[membership.kind as usize];
            membership.pool.update(|pool| pool.handle_heartbeat(report));
        }
    }

    pub(crate) fn handle_shutdown(&mut self, now: Instant, worker: &Worker) {
        if let Some(worker) = self.workers.get_mut(worker) {
            *worker = KnownWorker { has_left: true, ..KnownWorker::new(now) };
        }
    }

    /// Marks silent pools, and forgets idle pools, then workers and fleets that have none left.
    pub(crate) fn handle_tick(&mut self, now: Instant, forget_after: Duration) {
        self.workers.retain(|_, worker| {
            worker.memberships.retain(|membership| membership.tick(now) < forget_after);

            let keep_for = if worker.has_left { IGNORE_DEPARTED_FOR } else { forget_after };
            !worker.memberships.is_empty() || now.duration_since(worker.last_seen) < keep_for
        });
        self.fleets.retain(|_, fleet| {
            let mut fleet = fleet.state.lock();
            fleet.handle_tick(now);
            !fleet.is_empty()
        });

        shrink_if_sparse(&mut self.workers);
        shrink_if_sparse(&mut self.fleets);
    }

    pub(crate) fn fleets(&self) -> Vec<Arc<SharedFleet>> {
        self.fleets.values().cloned().collect()
    }

    pub(crate) fn heartbeats_without_polls(&self) -> Vec<Heartbeat> {
        let heartbeats = self.workers.iter().filter_map(|(worker, known)| {
            let pools: [_; 4] =
                std::array::from_fn(|kind| known.heartbeat[kind].filter(|_| !known.has_polled[kind]));
            pools.iter().any(Option::is_some).then(|| Heartbeat { worker: worker.clone(), pools })
        });
        heartbeats.collect()
    }

    /// Returns the worker's entry, which it creates if need be, unless the worker has left or does not fit.
    fn admit_worker(
        &mut self,
        now: Instant,
        worker: &Worker,
        config: &FleetConfig,
    ) -> Option<&mut KnownWorker> {
        let is_new = !self.workers.contains_key(worker);
        if !worker.has_valid_names() || (is_new && self.workers.len() >= config.max_workers) {
            self.overflows += 1;
            return None;
        }
        if is_new {
            self.workers.insert(worker.clone(), KnownWorker::new(now));
        }

        let known = self.workers.get_mut(worker).filter(|known| !known.has_left)?;
        known.last_seen = now;
        Some(known)
    }

    /// Enters a pool at its first poll, and its worker and its fleet if they are new too.
    fn add_pool(
        &mut self,
        now: Instant,
        poll: &Poll,
        config: &FleetConfig,
        hook: &Arc<dyn PollerHook>,
    ) -> Option<PoolHandle> {
        let pool_count = self.admit_worker(now, &poll.worker, config)?.memberships.len();

        let Worker { namespace, queue, identity, instance_key } = poll.worker.clone();
        let kind = poll.kind;
        let fleet_id = FleetId {
            namespace: namespace.clone(),
            queue: queue.clone(),
            kind,
            deployment: poll.deployment.clone(),
        };
        let is_name_too_long = poll.deployment.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES);
        let is_one_fleet_too_many =
            self.fleets.len() >= config.max_fleets && !self.fleets.contains_key(&fleet_id);
        if pool_count >= MAX_POOLS_PER_WORKER || is_name_too_long || is_one_fleet_too_many {
            self.overflows += 1;
            return None;
        }

        let worker = self.workers.get_mut(&poll.worker)?;
        let names = Names { namespace, queue, kind, deployment: poll.deployment.clone(), identity };
        let fleet = self.fleets.entry(fleet_id).or_insert_with_key(|id| {
            Arc::new(SharedFleet {
                hook: config.is_steered(id).then(|| hook.for_fleet(&names).unwrap_or_else(|| hook.clone())),
                state: Mutex::new(Fleet::new(now, id.clone(), config)),
            })
        });

        let pool = Pool::new(now, names, instance_key, worker.heartbeat[kind as usize]);
        let id = fleet.state.lock().insert(pool);
        let handle = PoolHandle { fleet: fleet.clone(), id };
        worker.has_polled[kind as usize] = true;
        worker.memberships.push(Membership {
            kind,
            deployment: poll.deployment.clone(),
            pool: handle.clone(),
            last_poll: now,
        });
        Some(handle)
    }
}

impl KnownWorker {
    fn new(now: Instant) -> Self {
        Self {
            memberships: Vec::new(),
            heartbeat: [None; 4],
            has_polled: [false; 4],
            last_seen: now,
            has_left: false,
        }
    }
}

impl SharedFleet {
    pub(crate) fn snapshot(&self) -> FleetSnapshot {
        let is_steered = self.hook.is_some();
        self.state.lock().snapshot(is_steered)
    }
}

impl PoolHandle {
    /// Changes the pool, or returns `None` if it has left its fleet.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Pool) -> T) -> Option<T> {
        self.fleet.state.lock().update(self.id, change)
    }

    /// Ends one of the pool's polls with a task, and returns the delta to send with it.
    pub(crate) fn answer(&self, now: Instant, task: &Handover) -> i32 {
        self.fleet.state.lock().answer(now, self.id, task, self.fleet.hook.as_deref())
    }
}

impl Membership {
    /// Whether a poll of the same worker comes from this pool.
    fn has_sent(&self, poll: &Poll) -> bool {
        self.kind == poll.kind && self.deployment == poll.deployment
    }

    /// Tells the pool the time, and returns how long it has been idle.
    fn tick(&self, now: Instant) -> Duration {
        let idle_for = self.pool.update(|pool| {
            pool.handle_tick(now);
            pool.idle_for(now)
        });

        // A poll is entered here before it reaches its pool, so the pool alone may not know of it.
        idle_for.unwrap_or(Duration::MAX).min(now.duration_since(self.last_poll))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.pool.fleet.state.lock().remove(self.pool.id);
    }
}
