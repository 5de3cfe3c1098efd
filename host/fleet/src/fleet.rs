//! One fleet: its pools, its figures, and one decision at a time.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{MemoryEpoch, PollerHook, PollerMemory, PollerQuestion, Words, whole_millis};
use evenkeel_policy::poller::{Backlog, Observation};
use rustc_hash::FxBuildHasher;

use crate::figures::{Contribution, Figures};
use crate::group::Keys;
use crate::group::report::{FleetKey, FleetPools, PoolReport};
use crate::guard::DepartureGuard;
use crate::pool::{Pool, Weight, weight_as_f32};
use crate::traffic::Traffic;
use crate::{Counts, FleetConfig, FleetId, FleetSnapshot};

/// A pool's key within its fleet. It is never reused, so a poll that outlives its pool finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PoolId(u64);

/// What is known of the task that a poll has got.
pub(crate) struct Handover {
    /// The server's suggestion, or 0 if it has none.
    pub(crate) proposed: i32,
    pub(crate) poll_wait: Duration,
    /// How long the task had waited for a poll.
    pub(crate) task_wait: Option<Duration>,
    pub(crate) backlog: Option<Backlog>,
}

pub(crate) struct Fleet {
    id: FleetId,
    created: Instant,
    /// The keys are our own, so no caller can make them collide.
    pools: HashMap<PoolId, Pool, FxBuildHasher>,
    last_pool_id: u64,
    figures: Figures,
    /// What the pools that poll only other members of the group add to the figures.
    elsewhere: Vec<Contribution>,
    /// What the policy has stored for the fleet as a whole.
    memory: Words,
    /// The memory epoch of the policy version that wrote the memory and the weights.
    epoch: MemoryEpoch,
    guard: Option<DepartureGuard>,
    traffic: Traffic,
    counts: Counts,
}

impl Fleet {
    pub(crate) fn new(now: Instant, id: FleetId, config: &FleetConfig) -> Self {
        Self {
            id,
            created: now,
            pools: HashMap::default(),
            last_pool_id: 0,
            figures: Figures::default(),
            elsewhere: Vec::new(),
            memory: Words::default(),
            epoch: MemoryEpoch::default(),
            guard: config.guard.then(|| DepartureGuard::new(config.guard_limits)),
            traffic: Traffic::default(),
            counts: Counts::default(),
        }
    }

    pub(crate) fn insert(&mut self, pool: Pool) -> PoolId {
        self.last_pool_id += 1;
        let id = PoolId(self.last_pool_id);

        self.figures.replace(None, pool.contribution());
        self.pools.insert(id, pool);
        id
    }

    pub(crate) fn remove(&mut self, id: PoolId) {
        if let Some(pool) = self.pools.remove(&id) {
            self.figures.replace(pool.contribution(), None);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    pub(crate) fn handle_tick(&mut self, now: Instant) {
        self.traffic.handle_tick(now.duration_since(self.created));
    }

    /// Changes a pool, if it still exists. Every change goes through here, which keeps the figures true.
    pub(crate) fn update<T>(&mut self, id: PoolId, change: impl FnOnce(&mut Pool) -> T) -> Option<T> {
        let pool = self.pools.get_mut(&id)?;
        let old = pool.contribution();
        let result = change(pool);
        self.figures.replace(old, pool.contribution());
        Some(result)
    }

    pub(crate) fn report_pools(&self, keys: &Keys) -> FleetPools {
        let report = |pool: &Pool| {
            let Contribution { target, weight } = pool.contribution()?;
            Some(PoolReport {
                worker: keys.of(pool.distinct_name()),
                target,
                weight_in_thousandths: weight.thousandths,
            })
        };
        FleetPools { fleet: keys.of(&self.id), pools: self.pools.values().filter_map(report).collect() }
    }

    /// Counts the pools of the other members in the figures, each once, in place of those that were counted before.
    pub(crate) fn count_other_pools(&mut self, keys: &Keys, others: &HashMap<FleetKey, Vec<&PoolReport>>) {
        for old in self.elsewhere.drain(..) {
            self.figures.replace(Some(old), None);
        }
        let Some(others) = others.get(&keys.of(&self.id)) else { return };

        let mut counted: HashSet<_> = self.report_pools(keys).pools.iter().map(|pool| pool.worker).collect();
        for pool in others.iter().filter(|pool| counted.insert(pool.worker)) {
            let weight =
                Weight::from_policy(weight_as_f32(pool.weight_in_thousandths)).unwrap_or(Weight::ONE);
            let new = Contribution { target: pool.target.max(1), weight };
            self.figures.replace(None, Some(new));
            self.elsewhere.push(new);
        }
    }

    /// Ends a poll with a task, and returns the delta to send with it.
    pub(crate) fn answer(
        &mut self,
        now: Instant,
        id: PoolId,
        task: &Handover,
        hook: Option<&dyn PollerHook>,
    ) -> i32 {
        let is_steerable = self.update(id, |pool| {
            pool.handle_poll_end();
            pool.is_steerable()
        });
        let hook = hook.filter(|_| is_steerable == Some(true));
        let answer = hook.and_then(|hook| hook.decide(now, &mut |epoch| self.question(now, id, task, epoch)));

        let wanted = answer.map_or(task.proposed, |answer| answer.verdict.delta(task.proposed));
        let is_allowed = wanted == task.proposed || self.admit_departure(now, task.proposed, wanted);
        let sent = if is_allowed { wanted } else { task.proposed };

        if let Some(hook) = hook {
            if !is_allowed {
                hook.note_override();
            }
            if let (None, Some(wait)) = (task.backlog, task.task_wait) {
                hook.note_task_wait(wait);
            }
        }

        self.counts.record(task.proposed, sent);
        self.traffic.handle_task(now.duration_since(self.created), task.task_wait, !is_allowed);
        if let Some(answer) = answer {
            self.memory = answer.memory.fleet;
        }
        self.update(id, |pool| {
            pool.handle_task(now, task.proposed, sent);
            if let Some(answer) = answer {
                pool.memory = answer.memory.pool;
                pool.weight = Weight::from_policy(answer.weight).unwrap_or(pool.weight);
            }
        });
        sent
    }

    /// Builds what the policy sees, for the version whose memory has this epoch.
    fn question(&mut self, now: Instant, id: PoolId, task: &Handover, epoch: MemoryEpoch) -> PollerQuestion {
        if epoch != self.epoch {
            self.reset_memory(epoch);
        }

        let pool = &self.pools[&id];
        let mut details = pool.details(now);
        details.lowest_target = self.figures.lowest_target();
        details.highest_target = self.figures.highest_target();
        details.poll_wait = whole_millis(task.poll_wait);
        details.backlog = task.backlog.map(|backlog| Backlog { age: whole_millis(backlog.age), ..backlog });

        let mut seen = Observation::new(pool.names.clone(), details);
        seen.proposed = task.proposed;
        seen.pool = pool.observe();
        seen.fleet = self.figures.observe();
        seen.now = whole_millis(now.duration_since(self.created));

        PollerQuestion { seen, memory: PollerMemory { fleet: self.memory, pool: pool.memory } }
    }

    /// Clears the memory and the weights, which belong to the version that wrote them. This scans the fleet,
    /// but only once for each swap.
    fn reset_memory(&mut self, epoch: MemoryEpoch) {
        self.epoch = epoch;
        self.memory = Words::default();
        self.figures = Figures::default();
        self.elsewhere.clear();

        for pool in self.pools.values_mut() {
            pool.memory = Words::default();
            pool.weight = Weight::ONE;
            self.figures.replace(None, pool.contribution());
        }
    }

    /// Asks the guard whether the policy's delta may be sent in place of the server's, and logs a refusal.
    fn admit_departure(&mut self, now: Instant, proposed: i32, wanted: i32) -> bool {
        let Some(guard) = &mut self.guard else { return true };
        let departure = i64::from(wanted) - i64::from(proposed);
        if guard.admit(now.duration_since(self.created), departure, self.figures.total_target()) {
            return true;
        }

        let overrides = self.traffic.total.guard_overrides + 1;
        // The metric has the count, so the log mentions only overrides 1, 2, 4, 8 and so on.
        if overrides.is_power_of_two() {
            let FleetId { namespace, queue, kind, .. } = &self.id;
            tracing::warn!(namespace, queue, %kind, overrides, "the policy strays too far from the server; overriding it");
        }
        false
    }

    pub(crate) fn snapshot(&self, steered: bool) -> FleetSnapshot {
        let mut pools: Vec<_> = self.pools.values().map(Pool::snapshot).collect();
        pools.sort_by(|a, b| (&a.identity, &a.instance_key).cmp(&(&b.identity, &b.instance_key)));

        let recent = self.traffic.recent();
        FleetSnapshot {
            id: self.id.clone(),
            steered,
            counts: self.counts,
            guard_overrides: self.traffic.total.guard_overrides,
            recent_guard_overrides: recent.guard_overrides,
            workers: pools.iter().filter(|pool| !pool.silent).count() as u32,
            open_polls: pools.iter().map(|pool| pool.open_polls).sum(),
            tasks_per_second: self.traffic.tasks_per_second(),
            wait: recent.wait(),
            load: None,
            pools,
            total: self.traffic.total,
        }
    }
}
