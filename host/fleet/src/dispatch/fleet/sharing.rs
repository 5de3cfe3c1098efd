//! One fleet's part in a group: its leases, and what the other members see and have learnt.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use evenkeel_policy::dispatch::{Event, Names};
use lru::LruCache;

use super::{Fleet, least};
use crate::dispatch::TaskKey;
use crate::dispatch::order::{Candidate, Rank};
use crate::dispatch::worker::{WorkerId, WorkerState};
use crate::group::lease::{Lease, Rival, Standing};
use crate::group::report::{FleetKey, FleetReport, MAX_SAMPLES, Report, Sample, WorkerKey, WorkerReport};
use crate::group::{Keys, OtherFleet, Others};

/// A report has only the newest starts and ends of a fleet's tasks, so that it does not grow with their rate.
const SAMPLES_PER_REPORT: usize = 8;
/// The most workers of other members for which the policy keeps a memory.
const MAX_GUESTS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(super) struct Sharing {
    standing: Standing,
    /// This host's part of the fleet's limit.
    lease: Lease,
    pub(super) elsewhere: Elsewhere,
    pub(super) tasks_in_round: u32,
    samples: VecDeque<OwnSample>,
    /// The workers that call only other members. They are in the fleet so that the policy can be told of their tasks.
    guests: LruCache<WorkerKey, WorkerId>,
}

/// The sums of the other members' reports.
#[derive(Clone, Copy, Default)]
pub(super) struct Elsewhere {
    /// The workers that this host does not have.
    pub(super) workers: u32,
    pub(super) in_flight: u32,
    pub(super) held_polls: u32,
    lasting_polls: u32,
    pub(super) lowest_rank: Option<Rank>,
    pub(super) least_in_flight: Option<u32>,
}

struct OwnSample {
    worker: WorkerId,
    activity_type: Arc<str>,
    event: Event,
}

/// What the other members have of one worker.
#[derive(Default)]
struct WorkerElsewhere {
    rivals: Vec<Rival>,
    in_flight: u32,
    upstream_polls: u32,
}

impl Sharing {
    pub(super) fn new(standing: Standing) -> Self {
        Self {
            standing,
            lease: Lease::new(standing),
            elsewhere: Elsewhere::default(),
            tasks_in_round: 0,
            samples: VecDeque::new(),
            guests: LruCache::sparse(MAX_GUESTS),
        }
    }

    /// With the store away, a new worker is taken to call only this host.
    pub(super) fn lease_of_new_worker(&self) -> Lease {
        Lease::new(if self.standing == Standing::Joined { Standing::Joined } else { Standing::NoGroup })
    }
}

impl Fleet {
    pub(super) fn own_workers(&self) -> u32 {
        (self.workers.len() - self.sharing.guests.len()) as u32
    }

    pub(super) fn all_upstream_polls(&self) -> u32 {
        self.order.upstream_polls.saturating_add(self.sharing.elsewhere.lasting_polls)
    }

    pub(super) fn has_lease_to_spare(&self) -> bool {
        self.used() < self.sharing.lease.part_of(self.limit())
    }

    /// Whether the whole fleet is idle, and this worker's poll could end that.
    pub(super) fn needs_poll_of(&self, candidate: Candidate) -> bool {
        let is_idle =
            self.order.in_flight + self.all_upstream_polls() == 0 && self.sharing.elsewhere.in_flight == 0;
        let may_wait = candidate.is_at_limit && self.expects_poll_until.is_some();
        is_idle && !may_wait && self.workers[&candidate.worker].has_lease_to_spare()
    }

    pub(super) fn keep_sample(&mut self, worker: WorkerId, event: Event, activity_type: &Arc<str>) {
        let Sharing { standing: Standing::Joined, samples, .. } = &mut self.sharing else { return };
        if samples.len() == SAMPLES_PER_REPORT {
            samples.pop_front();
        }
        samples.push_back(OwnSample { worker, activity_type: activity_type.clone(), event });
    }

    pub(in crate::dispatch) fn claim_leases(
        &mut self,
        keys: &Keys,
        others: &Others<'_>,
        report: &mut Report,
    ) {
        if self.hook.is_none() {
            return;
        }
        let fleet = keys.of(&self.id);
        let of_others = others.fleets.get(&fleet).map_or(&[][..], Vec::as_slice);
        let own_workers = self.own_workers_by_key(keys);
        let elsewhere = workers_elsewhere(others.own_id, of_others, &own_workers);

        let mut workers = Vec::new();
        let mut wanted = self.used();
        for (key, id) in own_workers {
            let rivals = elsewhere.get(&key).map_or(&[][..], |worker| &worker.rivals);
            workers.extend(self.update(id, |worker| {
                let used = worker.used();
                let stake =
                    worker.lease.claim(worker.decision.limit, used, used + worker.waiting_polls(), rivals);
                wanted += worker.waiting_polls().min(worker.room());
                WorkerReport {
                    worker: key,
                    stake,
                    in_flight: worker.in_flight(),
                    upstream_polls: used - worker.in_flight(),
                }
            }));
        }
        let needs_a_poll = self.order.best_candidate().is_some_and(|candidate| self.needs_poll_of(candidate));
        let wanted = wanted.max(needs_a_poll.into());

        let rivals = rivals_for_fleet(others.own_id, of_others);
        let stake = self.sharing.lease.claim(self.limit(), self.used(), wanted, &rivals);
        // If tasks come faster than reports, the others must not count on these polls, or all could wait at once.
        let lasting_polls =
            self.order.upstream_polls.saturating_sub(std::mem::take(&mut self.sharing.tasks_in_round));
        report.fleets.push(FleetReport {
            fleet,
            stake,
            in_flight: self.order.in_flight,
            held_polls: self.order.held_polls,
            lasting_polls,
            lowest_rank: self
                .order
                .lowest_rank()
                .filter(|_| lasting_polls > 0)
                .map(|rank| rank.value().abs()),
            least_in_flight: self.order.least_in_flight(),
            workers,
        });
        self.report_samples(keys, fleet, &mut report.samples);
    }

    fn report_samples(&mut self, keys: &Keys, fleet: FleetKey, samples: &mut Vec<Sample>) {
        let count = self.sharing.samples.len().min(MAX_SAMPLES - samples.len());
        for OwnSample { worker, activity_type, event } in self.sharing.samples.drain(..count) {
            samples.extend(self.workers.get(&worker).map(|worker| Sample {
                fleet,
                worker: keys.of(worker.distinct_name()),
                identity: worker.names.identity.clone(),
                activity_type: activity_type.to_string(),
                event,
            }));
        }
    }

    pub(in crate::dispatch) fn take_leases(
        &mut self,
        now: Instant,
        keys: &Keys,
        others: &Others<'_>,
        samples: &mut HashMap<FleetKey, Vec<Sample>>,
    ) {
        self.sharing.standing = Standing::Joined;
        if self.hook.is_none() {
            return;
        }
        let fleet = keys.of(&self.id);
        let of_others = others.fleets.get(&fleet).map_or(&[][..], Vec::as_slice);
        let own_workers = self.own_workers_by_key(keys);
        let elsewhere = workers_elsewhere(others.own_id, of_others, &own_workers);

        let nowhere = WorkerElsewhere::default();
        let mut changed = Vec::new();
        for (key, &id) in &own_workers {
            let WorkerElsewhere { rivals, in_flight, upstream_polls } =
                elsewhere.get(key).unwrap_or(&nowhere);
            self.update(id, |worker| {
                worker.other_members = rivals.len() as u32;
                worker.was_spread |= !rivals.is_empty();
                worker.upstream_polls_elsewhere = *upstream_polls;
                let seen_before = worker.observe().in_flight;
                worker.set_in_flight_elsewhere(now, *in_flight);
                changed.extend((worker.observe().in_flight != seen_before).then_some(id));
            });
        }
        self.sharing.elsewhere = sum_of(of_others, &own_workers);

        for sample in samples.remove(&fleet).unwrap_or_default() {
            let id = own_workers.get(&sample.worker).copied().unwrap_or_else(|| self.guest(now, &sample));
            if let Event::Ended(task) = sample.event {
                self.update(id, |worker| worker.learn(task.outcome, task.duration));
            }
            self.decide(now, id, sample.event, Some(sample.activity_type.into()));
        }
        for id in changed {
            self.reconsider(now, id);
        }

        // The leases come last, as one that a failure has freed must not go to the same worker again.
        for (key, &id) in &own_workers {
            let rivals = &elsewhere.get(key).unwrap_or(&nowhere).rivals;
            self.update(id, |worker| worker.lease.confirm(worker.decision.limit, rivals));
        }
        self.sharing.lease.confirm(self.limit(), &rivals_for_fleet(others.own_id, of_others));
        self.forward_due_polls();
    }

    pub(in crate::dispatch) fn go_on_alone(&mut self, members: u32) {
        self.sharing.standing = Standing::Away { members };
        self.sharing.elsewhere = Elsewhere::default();
        self.sharing.lease.go_on_alone(members);
        for id in Vec::from_iter(self.workers.keys().copied()) {
            self.update(id, |worker| {
                worker.lease.go_on_alone(worker.other_members + 1);
                worker.forget_tasks_elsewhere();
            });
        }
        self.forward_due_polls();
    }

    pub(in crate::dispatch) fn overdue_tasks_of_spread_workers(&self, now: Instant) -> Vec<TaskKey> {
        let spread = self.workers.values().filter(|worker| worker.was_spread);
        spread.flat_map(|worker| worker.overdue_tasks(now)).collect()
    }

    pub(super) fn limit(&self) -> Option<u32> {
        self.rule.and_then(|rule| rule.fleet_limit)
    }

    fn own_workers_by_key(&self, keys: &Keys) -> BTreeMap<WorkerKey, WorkerId> {
        let own = self.workers.iter().filter(|(_, worker)| !worker.is_guest);
        own.map(|(&id, worker)| (keys.of(worker.distinct_name()), id)).collect()
    }

    fn guest(&mut self, now: Instant, sample: &Sample) -> WorkerId {
        if let Some(&id) = self.sharing.guests.get(&sample.worker) {
            return id;
        }

        let names = Names {
            namespace: self.id.namespace.clone(),
            queue: self.id.queue.clone(),
            deployment: self.id.deployment.clone(),
            identity: sample.identity.clone(),
        };
        let mut guest = WorkerState::new(now, names, String::new(), false);
        guest.is_guest = true;
        let id = self.insert(guest);
        if let Some((_, oldest)) = self.sharing.guests.push(sample.worker, id) {
            self.workers.remove(&oldest);
        }
        id
    }
}

/// Orders the members differently for each limit, so that no member gets every odd part.
fn is_senior(member: u64, own_id: u64, key: u64) -> bool {
    member ^ key < own_id ^ key
}

fn rivals_for_fleet(own_id: u64, of_others: &[OtherFleet<'_>]) -> Vec<Rival> {
    let rival = |&OtherFleet { member, report }| Rival {
        is_senior: is_senior(member, own_id, report.fleet),
        stake: report.stake,
    };
    of_others.iter().map(rival).collect()
}

/// Returns what the others have of this host's workers.
fn workers_elsewhere(
    own_id: u64,
    of_others: &[OtherFleet<'_>],
    own_workers: &BTreeMap<WorkerKey, WorkerId>,
) -> HashMap<WorkerKey, WorkerElsewhere> {
    let mut found = HashMap::<WorkerKey, WorkerElsewhere>::new();
    for &OtherFleet { member, report } in of_others {
        for shared in report.workers.iter().filter(|other| own_workers.contains_key(&other.worker)) {
            let worker = found.entry(shared.worker).or_default();
            worker
                .rivals
                .push(Rival { is_senior: is_senior(member, own_id, shared.worker), stake: shared.stake });
            worker.in_flight = worker.in_flight.saturating_add(shared.in_flight);
            worker.upstream_polls = worker.upstream_polls.saturating_add(shared.upstream_polls);
        }
    }
    found
}

fn sum_of(of_others: &[OtherFleet<'_>], own_workers: &BTreeMap<WorkerKey, WorkerId>) -> Elsewhere {
    let mut sum = Elsewhere::default();
    let mut workers = Vec::new();
    for OtherFleet { report, .. } in of_others {
        sum.in_flight = sum.in_flight.saturating_add(report.in_flight);
        sum.held_polls = sum.held_polls.saturating_add(report.held_polls);
        sum.lasting_polls = sum.lasting_polls.saturating_add(report.lasting_polls);
        sum.lowest_rank = least(sum.lowest_rank, report.lowest_rank.map(Rank::of));
        sum.least_in_flight = least(sum.least_in_flight, report.least_in_flight);
        workers.extend(
            report.workers.iter().map(|other| other.worker).filter(|key| !own_workers.contains_key(key)),
        );
    }
    workers.sort_unstable();
    workers.dedup();
    Elsewhere { workers: workers.len() as u32, ..sum }
}
