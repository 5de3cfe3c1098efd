//! The register of workers and fleets.
//!
//! The register's lock is taken before a fleet's, never after. A decision holds only its fleet's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::PollerHook;
use evenkeel_policy::poller::{Backlog, Names, PoolKind};
use evenkeel_runtime::shrink_if_sparse;
use parking_lot::Mutex;

use crate::fleet::{Fleet, Handover, PoolId};
use crate::pool::Pool;
use crate::{FleetConfig, FleetId, FleetSnapshot, Heartbeat, MAX_NAME_BYTES, Poll, PoolHeartbeat, Worker};

/// Polls and heartbeats sent just before a shutdown can arrive after it.
const IGNORE_DEPARTED_FOR: Duration = Duration::from_secs(30);
/// Four kinds, in a few deployment versions if workers share an identity.
const MAX_POOLS_PER_WORKER: usize = 16;

/// Every known worker and fleet, with the hook that decides for them.
pub struct Fleets {
    hook: Arc<dyn PollerHook>,
    config: FleetConfig,
    register: Mutex<Register>,
}

#[derive(Default)]
struct Register {
    workers: HashMap<Worker, Member>,
    fleets: HashMap<FleetId, Arc<SharedFleet>>,
    /// Polls and heartbeats turned away by a limit.
    overflows: u64,
}

struct Member {
    pools: Vec<Membership>,
    heartbeat: [Option<PoolHeartbeat>; 4],
    last_seen: Instant,
    has_left: bool,
}

struct Membership {
    kind: PoolKind,
    deployment: Option<String>,
    place: Place,
    last_poll: Instant,
}

/// Has its own reference to the hook, so that the polls of two fleets share no reference count.
struct SharedFleet {
    /// `None` if the fleet is only observed.
    hook: Option<Arc<dyn PollerHook>>,
    state: Mutex<Fleet>,
}

#[derive(Clone)]
struct Place {
    fleet: Arc<SharedFleet>,
    pool: PoolId,
}

impl Place {
    fn update<T>(&self, change: impl FnOnce(&mut Pool) -> T) -> Option<T> {
        self.fleet.state.lock().update(self.pool, change)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.place.fleet.state.lock().remove(self.place.pool);
    }
}

impl Fleets {
    /// An empty view. Call [`Fleets::tick`] about once a second.
    pub fn new(hook: Arc<dyn PollerHook>, config: FleetConfig) -> Self {
        Self { hook, config, register: Mutex::default() }
    }

    /// Notes a poll's arrival and its target. The poll counts as open until the result is dropped.
    pub fn open_poll(&self, now: Instant, poll: &Poll) -> OpenPoll {
        let place = self.register.lock().place(now, poll, &self.config, &self.hook);
        let place = place.filter(|place| place.update(|pool| pool.handle_poll(now, poll.target)).is_some());
        OpenPoll { place, opened: now }
    }

    /// Notes which of a worker's pools are fixed, and their slots and targets.
    pub fn handle_heartbeat(&self, now: Instant, heartbeat: &Heartbeat) {
        let mut register = self.register.lock();
        let Register { workers, overflows, .. } = &mut *register;
        if let Some(member) = admit(workers, overflows, now, &heartbeat.worker, &self.config) {
            member.heartbeat = heartbeat.pools;
            for Membership { kind, place, .. } in &member.pools {
                place.update(|pool| pool.handle_heartbeat(heartbeat.pools[*kind as usize]));
            }
        }
    }

    /// Takes a worker out of its fleets and metrics at once.
    pub fn handle_shutdown(&self, now: Instant, worker: &Worker) {
        if let Some(member) = self.register.lock().workers.get_mut(worker) {
            *member = Member { has_left: true, ..Member::new(now) };
        }
    }

    /// Marks silent pools, and forgets those long gone.
    pub fn tick(&self, now: Instant) {
        let (mut register, forget_after) = (self.register.lock(), self.config.forget_after);
        register.workers.retain(|_, member| {
            member.pools.retain(|membership| {
                let idle = membership.place.update(|pool| {
                    pool.handle_tick(now);
                    pool.idle_for(now)
                });
                // A poll is entered here before it reaches its pool, so the pool alone may not know of it.
                idle.unwrap_or(Duration::MAX).min(now.duration_since(membership.last_poll)) < forget_after
            });
            let patience = if member.has_left { IGNORE_DEPARTED_FOR } else { forget_after };
            !member.pools.is_empty() || now.duration_since(member.last_seen) < patience
        });
        register.fleets.retain(|_, fleet| !fleet.state.lock().is_empty());
        shrink_if_sparse(&mut register.workers);
        shrink_if_sparse(&mut register.fleets);
    }

    /// Every fleet that has a pool, in order of name.
    pub fn snapshot(&self) -> Vec<FleetSnapshot> {
        let fleets: Vec<_> = self.register.lock().fleets.values().cloned().collect();
        let snapshots = fleets.iter().map(|fleet| fleet.state.lock().snapshot(fleet.hook.is_some()));
        let mut snapshots: Vec<_> = snapshots.filter(|fleet| !fleet.pools.is_empty()).collect();
        snapshots.sort_by(|a, b| a.id.cmp(&b.id));
        snapshots
    }

    /// The newest heartbeat of each worker, and the count of overflows.
    pub(crate) fn heartbeats(&self) -> (Vec<Heartbeat>, u64) {
        let register = self.register.lock();
        let beats = register
            .workers
            .iter()
            .map(|(worker, member)| Heartbeat { worker: worker.clone(), pools: member.heartbeat });
        (beats.collect(), register.overflows)
    }
}

impl Member {
    fn new(now: Instant) -> Self {
        Self { pools: Vec::new(), heartbeat: [None; 4], last_seen: now, has_left: false }
    }
}

/// The worker's entry, unless it has left or does not fit.
fn admit<'a>(
    workers: &'a mut HashMap<Worker, Member>,
    overflows: &mut u64,
    now: Instant,
    worker: &Worker,
    config: &FleetConfig,
) -> Option<&'a mut Member> {
    if !worker.has_valid_names() || (workers.len() >= config.max_workers && !workers.contains_key(worker)) {
        *overflows += 1;
        return None;
    }
    if !workers.contains_key(worker) {
        workers.insert(worker.clone(), Member::new(now));
    }
    let member = workers.get_mut(worker).filter(|member| !member.has_left)?;
    member.last_seen = now;
    Some(member)
}

impl Register {
    fn place(
        &mut self,
        now: Instant,
        poll: &Poll,
        config: &FleetConfig,
        hook: &Arc<dyn PollerHook>,
    ) -> Option<Place> {
        let Poll { worker, kind, deployment, .. } = poll;
        // The usual case takes one lookup.
        if let Some(member) = self.workers.get_mut(worker).filter(|_| worker.has_valid_names())
            && let Some(known) =
                member.pools.iter_mut().find(|pool| pool.kind == *kind && pool.deployment == *deployment)
        {
            (member.last_seen, known.last_poll) = (now, now);
            return Some(known.place.clone());
        }

        let member = admit(&mut self.workers, &mut self.overflows, now, worker, config)?;
        let Worker { namespace, queue, identity, instance_key } = worker.clone();
        let id = FleetId {
            namespace: namespace.clone(),
            queue: queue.clone(),
            kind: *kind,
            deployment: deployment.clone(),
        };
        if member.pools.len() >= MAX_POOLS_PER_WORKER
            || deployment.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES)
            || (self.fleets.len() >= config.max_fleets && !self.fleets.contains_key(&id))
        {
            self.overflows += 1;
            return None;
        }
        let names = Names { namespace, queue, kind: *kind, deployment: deployment.clone(), identity };
        let fleet = self.fleets.entry(id).or_insert_with_key(|id| {
            Arc::new(SharedFleet {
                hook: config.is_steered(id).then(|| hook.for_fleet(&names).unwrap_or_else(|| hook.clone())),
                state: Mutex::new(Fleet::new(now, id.clone(), config.guard)),
            })
        });
        let pool =
            fleet.state.lock().insert(Pool::new(now, names, instance_key, member.heartbeat[*kind as usize]));
        let place = Place { fleet: fleet.clone(), pool };
        member.pools.push(Membership {
            kind: *kind,
            deployment: deployment.clone(),
            place: place.clone(),
            last_poll: now,
        });
        Some(place)
    }
}

/// A poll that is waiting. Drop it if the poll is cancelled or comes back empty.
#[must_use]
pub struct OpenPoll {
    place: Option<Place>,
    opened: Instant,
}

impl OpenPoll {
    /// Ends the poll with a task, and returns the suggestion to send with it.
    ///
    /// `proposed` is the server's own, 0 if it has none. Never put the result on an empty response:
    /// SDKs stop with a fatal error.
    pub fn answer(mut self, now: Instant, proposed: i32, backlog: Option<Backlog>) -> Option<i32> {
        let task = Handover { proposed, poll_wait: now.duration_since(self.opened), backlog };
        let place = self.place.take();
        let sent = place.map_or(proposed, |place| {
            place.fleet.state.lock().answer(now, place.pool, &task, place.fleet.hook.as_deref())
        });
        (sent != 0).then_some(sent)
    }
}

impl Drop for OpenPoll {
    fn drop(&mut self) {
        if let Some(place) = &self.place {
            place.update(Pool::handle_poll_end);
        }
    }
}
