//! Which fleets there are, where each worker sits in them, and who is drained.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::dispatch::Names;
use evenkeel_policy::hook::{DispatchHook, MemoryEpoch};
use evenkeel_policy::poller::PoolKind;
use evenkeel_runtime::shrink_if_sparse;
use parking_lot::Mutex;

use super::fleet::Fleet;
use super::time_of_day::TimeOfDay;
use super::worker::{WorkerId, WorkerState};
use super::{Caller, DrainStatus};
use crate::group::lease::Standing;
use crate::register::MAX_POOLS_PER_WORKER;
use crate::{FleetConfig, FleetId, MAX_NAME_BYTES, Poll, Worker};

/// The most seats of callers that upstream has not accepted yet. They take none of the room of the others.
const MAX_UNCONFIRMED_SEATS: usize = 4096;
/// A poll finds its seat before it reaches its fleet, so a seat that was just found is not taken away.
const KEEP_FOUND_SEAT_FOR: Duration = Duration::from_secs(1);
/// A drain is done no sooner than this after a task that is not followed, so that a workflow task can finish.
const OTHER_TASKS_END_WITHIN: Duration = Duration::from_secs(2);

/// One worker's place in one fleet.
#[derive(Clone)]
pub(super) struct Seat {
    pub(super) fleet: Arc<Mutex<Fleet>>,
    pub(super) worker: WorkerId,
}

/// A worker that has been taken out of its fleet.
pub(super) struct Departure {
    pub(super) fleet: Arc<Mutex<Fleet>>,
    pub(super) worker: WorkerState,
    /// The epoch of the worker's memory, which its fleet can no longer clear.
    pub(super) epoch: MemoryEpoch,
}

struct Membership {
    kind: PoolKind,
    deployment: Option<String>,
    seat: Seat,
    last_found: Instant,
}

#[derive(Default)]
pub(super) struct Directory {
    workers: HashMap<Worker, Vec<Membership>>,
    /// The newest activity worker of each identity, under its name with no instance key. Some SDKs leave the key out
    /// of the call that brings eager tasks.
    by_identity: HashMap<Worker, Worker>,
    fleets: HashMap<FleetId, Arc<Mutex<Fleet>>>,
    drained: BTreeSet<String>,
    /// This is counted afresh at each tick.
    unconfirmed_seats: usize,
    /// A new fleet's first lease depends on this.
    pub(super) standing: Standing,
    pub(super) time_of_day: TimeOfDay,
}

impl Directory {
    /// Returns the seat of the worker that sent this poll, or `None` if a bound keeps it out.
    pub(super) fn seat_for(
        &mut self,
        now: Instant,
        poll: &Poll,
        caller: Caller,
        config: &FleetConfig,
        hook: Option<&Arc<dyn DispatchHook>>,
    ) -> Option<Seat> {
        let mut memberships = self.workers.get_mut(&poll.worker).into_iter().flatten();
        if let Some(known) = memberships.find(|known| known.is_in(poll.kind, poll.deployment.as_deref())) {
            known.last_found = now;
            return Some(known.seat.clone());
        }

        let fleet_id = FleetId {
            namespace: poll.worker.namespace.clone(),
            queue: poll.worker.queue.clone(),
            kind: poll.kind,
            deployment: poll.deployment.clone(),
        };
        if !self.has_room(poll, &fleet_id, caller, config) {
            return None;
        }
        self.unconfirmed_seats += usize::from(caller == Caller::Unknown);
        let hook = hook.filter(|_| poll.kind == PoolKind::Activity && config.is_steered(&fleet_id));
        Some(self.add_seat(now, poll, fleet_id, hook))
    }

    fn has_room(&self, poll: &Poll, fleet_id: &FleetId, caller: Caller, config: &FleetConfig) -> bool {
        let is_name_too_long = poll.deployment.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES);
        let has_worker_room = match self.workers.get(&poll.worker) {
            Some(memberships) => memberships.len() < MAX_POOLS_PER_WORKER,
            None => self.workers.len().saturating_sub(self.unconfirmed_seats) < config.max_workers,
        };
        let has_fleet_room = self.fleets.contains_key(fleet_id)
            || self.fleets.len().saturating_sub(self.unconfirmed_seats) < config.max_fleets;
        let has_caller_room = caller == Caller::Known || self.unconfirmed_seats < MAX_UNCONFIRMED_SEATS;
        poll.worker.has_valid_names()
            && !is_name_too_long
            && has_worker_room
            && has_fleet_room
            && has_caller_room
    }

    fn add_seat(
        &mut self,
        now: Instant,
        poll: &Poll,
        fleet_id: FleetId,
        hook: Option<&Arc<dyn DispatchHook>>,
    ) -> Seat {
        let Worker { namespace, queue, identity, instance_key } = poll.worker.clone();
        if poll.kind == PoolKind::Activity && !instance_key.is_empty() {
            self.by_identity.insert(Worker::new(&namespace, &queue, &identity), poll.worker.clone());
        }

        let is_drained = self.is_drained(&identity);
        let names = Names { namespace, queue, deployment: poll.deployment.clone(), identity };
        let fleet = self.fleets.entry(fleet_id).or_insert_with_key(|id| {
            let hook = hook.map(|hook| hook.for_fleet(&names).unwrap_or_else(|| hook.clone()));
            Arc::new(Mutex::new(Fleet::new(now, id.clone(), hook, self.standing, self.time_of_day.clone())))
        });
        let worker = fleet.lock().insert(WorkerState::new(now, names, instance_key, is_drained));

        let seat = Seat { fleet: fleet.clone(), worker };
        let membership = Membership {
            kind: poll.kind,
            deployment: poll.deployment.clone(),
            seat: seat.clone(),
            last_found: now,
        };
        self.workers.entry(poll.worker.clone()).or_default().push(membership);
        seat
    }

    pub(super) fn activity_seat(&self, worker: &Worker, deployment: Option<&str>) -> Option<Seat> {
        let memberships =
            self.workers.get(worker).or_else(|| self.workers.get(self.by_identity.get(worker)?))?;
        let membership = memberships.iter().find(|known| known.is_in(PoolKind::Activity, deployment))?;
        Some(membership.seat.clone())
    }

    pub(super) fn seats_of(&self, worker: &Worker) -> Vec<Seat> {
        self.workers.get(worker).into_iter().flatten().map(|known| known.seat.clone()).collect()
    }

    pub(super) fn fleets(&self) -> Vec<Arc<Mutex<Fleet>>> {
        self.fleets.values().cloned().collect()
    }

    /// Returns the fleets that were made under the earlier standing.
    pub(super) fn set_standing(&mut self, standing: Standing) -> Vec<Arc<Mutex<Fleet>>> {
        self.standing = standing;
        self.fleets()
    }

    /// Forgets the workers that have gone, and returns them.
    pub(super) fn forget_departed(&mut self, now: Instant, forget_after: Duration) -> Vec<Departure> {
        let mut departures = Vec::new();
        let mut unconfirmed_seats = 0;
        self.workers.retain(|_, memberships| {
            memberships.retain(|Membership { seat, last_found, .. }| {
                let mut fleet = seat.fleet.lock();
                let Some(worker) = fleet.worker(seat.worker) else { return false };
                let stays = now < *last_found + KEEP_FOUND_SEAT_FOR || !worker.is_gone(now, forget_after);
                if stays {
                    unconfirmed_seats += usize::from(!worker.is_confirmed);
                } else if let Some(worker) = fleet.remove(seat.worker) {
                    departures.push(Departure { fleet: seat.fleet.clone(), worker, epoch: fleet.epoch() });
                }
                stays
            });
            !memberships.is_empty()
        });
        self.unconfirmed_seats = unconfirmed_seats;
        self.by_identity.retain(|_, worker| self.workers.contains_key(worker));
        self.fleets.retain(|_, fleet| !fleet.lock().is_empty());

        shrink_if_sparse(&mut self.workers);
        shrink_if_sparse(&mut self.by_identity);
        shrink_if_sparse(&mut self.fleets);
        departures
    }

    pub(super) fn is_drained(&self, identity: &str) -> bool {
        self.drained.contains(identity)
    }

    pub(super) fn has_drains(&self) -> bool {
        !self.drained.is_empty()
    }

    pub(super) fn set_drained(&mut self, now: Instant, identity: &str, is_drained: bool) {
        if is_drained {
            self.drained.insert(identity.into());
        } else {
            self.drained.remove(identity);
        }

        let affected = self.workers.iter().filter(|(worker, _)| worker.identity == identity);
        for Membership { seat, .. } in affected.flat_map(|(_, memberships)| memberships) {
            seat.fleet.lock().set_drained(now, seat.worker, is_drained);
        }
    }

    pub(super) fn drains(&self, now: Instant) -> Vec<DrainStatus> {
        let mut drains =
            BTreeMap::from_iter(self.drained.iter().map(|identity| (identity, DrainStatus::idle(identity))));
        for (worker, memberships) in &self.workers {
            let Some(drain) = drains.get_mut(&worker.identity) else { continue };
            drain.workers += 1;
            for Membership { seat, .. } in memberships {
                let fleet = seat.fleet.lock();
                let Some(state) = fleet.worker(seat.worker) else { continue };
                let load = state.load();
                drain.upstream_polls += load.upstream_polls;
                drain.in_flight += load.in_flight;

                let may_run_other_task =
                    state.last_other_task.is_some_and(|at| now < at + OTHER_TASKS_END_WITHIN);
                drain.done &= load.upstream_polls == 0 && load.in_flight == 0 && !may_run_other_task;
            }
        }
        drains.into_values().collect()
    }
}

impl Membership {
    fn is_in(&self, kind: PoolKind, deployment: Option<&str>) -> bool {
        self.kind == kind && self.deployment.as_deref() == deployment
    }
}
