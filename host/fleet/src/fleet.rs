//! One fleet: its pools, its figures, and one decision at a time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{MemoryEpoch, PollerHook, PollerMemory, PollerQuestion, Words, whole_millis};
use evenkeel_policy::poller::{Backlog, Observation};
use rustc_hash::FxBuildHasher;

use crate::figures::Figures;
use crate::guard::DepartureGuard;
use crate::pool::{Pool, Weight};
use crate::{Counts, FleetId, FleetSnapshot, LeftOut};

/// Never reused, so a poll that outlives its pool finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PoolId(u64);

/// The task that a poll has got.
pub(crate) struct Handover {
    pub(crate) proposed: i32,
    pub(crate) poll_wait: Duration,
    pub(crate) backlog: Option<Backlog>,
}

pub(crate) struct Fleet {
    id: FleetId,
    created: Instant,
    /// The keys are our own, so no caller can make them collide.
    pools: HashMap<PoolId, Pool, FxBuildHasher>,
    last_pool_id: u64,
    figures: Figures,
    memory: Words,
    epoch: MemoryEpoch,
    guard: Option<DepartureGuard>,
    guard_overrides: u64,
    counts: Counts,
}

impl Fleet {
    pub(crate) fn new(now: Instant, id: FleetId, is_guarded: bool) -> Self {
        Self {
            id,
            created: now,
            pools: HashMap::default(),
            last_pool_id: 0,
            figures: Figures::default(),
            memory: Words::default(),
            epoch: MemoryEpoch::default(),
            guard: is_guarded.then(DepartureGuard::default),
            guard_overrides: 0,
            counts: Counts::default(),
        }
    }

    pub(crate) fn insert(&mut self, pool: Pool) -> PoolId {
        self.last_pool_id += 1;
        self.figures.replace(None, pool.contribution());
        self.pools.insert(PoolId(self.last_pool_id), pool);
        PoolId(self.last_pool_id)
    }

    pub(crate) fn remove(&mut self, id: PoolId) {
        self.figures.replace(self.pools.remove(&id).and_then(|pool| pool.contribution()), None);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// The only way to change a pool, which keeps the figures true.
    pub(crate) fn update<T>(&mut self, id: PoolId, change: impl FnOnce(&mut Pool) -> T) -> Option<T> {
        let pool = self.pools.get_mut(&id)?;
        let old = pool.contribution();
        let result = change(pool);
        self.figures.replace(old, pool.contribution());
        Some(result)
    }

    /// Ends a poll with a task, and returns the delta to send with it.
    pub(crate) fn answer(
        &mut self,
        now: Instant,
        id: PoolId,
        task: &Handover,
        hook: Option<&dyn PollerHook>,
    ) -> i32 {
        let left_out = self.update(id, |pool| {
            pool.handle_poll_end();
            pool.left_out()
        });
        let answer = match (hook, left_out) {
            (Some(hook), Some(None | Some(LeftOut::Capped))) => {
                hook.decide(now, &mut |epoch| self.question(now, id, task, epoch))
            }
            _ => None,
        };
        let wanted = answer.map_or(task.proposed, |answer| answer.verdict.delta(task.proposed));
        let sent = if wanted == task.proposed || self.admit(now, task.proposed, wanted) {
            wanted
        } else {
            task.proposed
        };

        self.counts.record(task.proposed, sent);
        self.memory = answer.map_or(self.memory, |answer| answer.memory.fleet);
        self.update(id, |pool| {
            pool.handle_task(now, task.proposed, sent);
            if let Some(answer) = answer {
                pool.memory = answer.memory.pool;
                pool.weight = Weight::from_policy(answer.weight).unwrap_or(pool.weight);
            }
        });
        sent
    }

    fn question(&mut self, now: Instant, id: PoolId, task: &Handover, epoch: MemoryEpoch) -> PollerQuestion {
        if epoch != self.epoch {
            self.forget(epoch);
        }
        let pool = &self.pools[&id];
        let (figures, mut details) = pool.observe(now);
        (details.lowest_target, details.highest_target) = self.figures.range();
        details.poll_wait = whole_millis(task.poll_wait);
        details.backlog = task.backlog.map(|backlog| Backlog { age: whole_millis(backlog.age), ..backlog });
        let mut seen = Observation::new(pool.names.clone(), details);
        (seen.proposed, seen.pool, seen.fleet) = (task.proposed, figures, self.figures.observe());
        seen.now = whole_millis(now.duration_since(self.created));
        PollerQuestion { seen, memory: PollerMemory { fleet: self.memory, pool: pool.memory } }
    }

    /// Memory and weights belong to the version that wrote them. This scan happens once a swap.
    fn forget(&mut self, epoch: MemoryEpoch) {
        (self.epoch, self.memory, self.figures) = (epoch, Words::default(), Figures::default());
        for pool in self.pools.values_mut() {
            (pool.memory, pool.weight) = (Words::default(), Weight::ONE);
            self.figures.replace(None, pool.contribution());
        }
    }

    fn admit(&mut self, now: Instant, proposed: i32, wanted: i32) -> bool {
        let departure = i64::from(wanted) - i64::from(proposed);
        let is_admitted = self.guard.as_mut().is_none_or(|guard| {
            guard.admit(now.duration_since(self.created), departure, self.figures.total_target())
        });
        self.guard_overrides += u64::from(!is_admitted);
        // The metric has the count. The log says it at 1, 2, 4, 8 and so on.
        if !is_admitted && self.guard_overrides.is_power_of_two() {
            let FleetId { namespace, queue, kind, .. } = &self.id;
            let overrides = self.guard_overrides;
            tracing::warn!(namespace, queue, %kind, overrides, "the policy strays too far from the server; overriding it");
        }
        is_admitted
    }

    pub(crate) fn snapshot(&self, steered: bool) -> FleetSnapshot {
        let mut pools: Vec<_> = self.pools.values().map(Pool::snapshot).collect();
        pools.sort_by(|a, b| (&a.identity, &a.instance_key).cmp(&(&b.identity, &b.instance_key)));
        FleetSnapshot {
            id: self.id.clone(),
            steered,
            counts: self.counts,
            guard_overrides: self.guard_overrides,
            pools,
        }
    }
}
