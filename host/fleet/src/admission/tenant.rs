//! One tenant's buckets and figures.

use std::time::{Duration, Instant};

use evenkeel_policy::admission::{Kind, Limit};
use evenkeel_policy::hook::buckets::{Bucket, bucket_index};
use serde::{Deserialize, Serialize};

use crate::group::report::{Spending, Spent};

/// A recent figure forgets with this time constant.
const RECENT: Duration = Duration::from_secs(10);
/// With the store away, a member gives a tenant at least this share of its rate.
const LEAST_SHARE: f64 = 0.1;

/// One tenant at one moment. The counts run from when it was first seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TenantSnapshot {
    /// The name that the policy gives it.
    pub tenant: String,
    /// Its calls, admitted or not. A retry of an admitted call does not count.
    pub calls: u64,
    /// Those that were refused.
    pub refused: u64,
    /// Those that were over its limit, and went on at a lower priority.
    #[serde(default)]
    pub demoted: u64,
    /// The rate of its calls over about the last ten seconds.
    pub calls_per_second: f64,
    /// The same of those that were refused.
    pub refused_per_second: f64,
    /// The rate that it was last allowed for calls that add work, in its first bucket.
    pub rate: Option<f32>,
    /// The tasks with its name as their fairness key that went to a worker.
    pub tasks: u64,
    /// The sum of those tasks' waits.
    pub wait_seconds: f64,
    /// The mean wait of the recent ones.
    pub wait_ms: Option<f64>,
}

impl TenantSnapshot {
    /// Puts the tenants with the most calls lately first.
    #[doc(hidden)]
    pub fn rank(tenants: &mut [Self]) {
        tenants
            .sort_by(|a, b| b.calls_per_second.total_cmp(&a.calls_per_second).then(a.tenant.cmp(&b.tenant)));
    }
}

/// A sum in which each part fades with its age.
#[derive(Clone, Copy, Default)]
struct Fading {
    sum: f64,
    at: Option<Instant>,
}

impl Fading {
    fn value(self, now: Instant) -> f64 {
        let age = self.at.map_or(Duration::ZERO, |at| now.saturating_duration_since(at));
        self.sum * (-age.div_duration_f64(RECENT)).exp()
    }

    fn add(&mut self, now: Instant, amount: f64) {
        *self = Self { sum: self.value(now) + amount, at: self.at.max(Some(now)) };
    }

    fn per_second(self, now: Instant) -> f64 {
        self.value(now) / RECENT.as_secs_f64()
    }
}

/// A bucket that holds for the whole group, as every member charges it with what the others spend.
#[derive(Default)]
struct Allowance {
    bucket: Bucket,
    unreported: Spent,
    recent_here: Fading,
    recent_elsewhere: Fading,
    /// How much of the recent spending was at other members, as of the last report.
    share_of_others: f64,
}

impl Allowance {
    fn charge(&mut self, now: Instant, rate: f32, tokens: f32) {
        self.bucket.charge(now, rate, tokens);
        self.unreported = Spent { tokens: self.unreported.tokens + tokens, rate };
    }

    fn take_unreported(&mut self, now: Instant) -> Spent {
        self.recent_here.add(now, self.unreported.tokens.max(0.0).into());
        self.update_share(now);
        std::mem::take(&mut self.unreported)
    }

    fn charge_for_other(&mut self, now: Instant, Spent { tokens, rate }: Spent) {
        if tokens != 0.0 {
            self.bucket.charge(now, rate, tokens);
            self.recent_elsewhere.add(now, tokens.max(0.0).into());
            self.update_share(now);
        }
    }

    fn update_share(&mut self, now: Instant) {
        let elsewhere = self.recent_elsewhere.value(now);
        self.share_of_others = elsewhere / (elsewhere + self.recent_here.value(now)).max(1.0);
    }
}

#[derive(Default)]
pub(super) struct Tenant {
    /// These are in the order of [`bucket_index`], and end at the last that has been used.
    allowances: Vec<Allowance>,
    /// Whether it has been admitted since the group was last told of it.
    pub(super) is_unreported: bool,
    /// The counts. The rates are filled in for a snapshot.
    totals: TenantSnapshot,
    recent_calls: Fading,
    recent_refusals: Fading,
    recent_tasks: Fading,
    recent_wait: Fading,
}

impl Tenant {
    pub(super) fn new(name: &str) -> Self {
        Self {
            totals: TenantSnapshot { tenant: name.into(), ..TenantSnapshot::default() },
            ..Self::default()
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.totals.tenant
    }

    fn allowance(&mut self, kind: Kind, limit: Limit) -> &mut Allowance {
        self.allowance_at(bucket_index(kind, limit))
    }

    fn allowance_at(&mut self, index: usize) -> &mut Allowance {
        if index >= self.allowances.len() {
            self.allowances.reserve_exact(index + 1 - self.allowances.len());
            self.allowances.resize_with(index + 1, Allowance::default);
        }
        &mut self.allowances[index]
    }

    /// Returns the part of a limit that this member last had, for the time in which it cannot hear the others.
    pub(super) fn own_part(&mut self, kind: Kind, limit: Limit) -> Limit {
        let share = (1.0 - self.allowance(kind, limit).share_of_others).max(LEAST_SHARE);
        Limit { rate: limit.rate * share as f32, ..limit }
    }

    pub(super) fn has_room(&mut self, now: Instant, kind: Kind, limit: Limit, promised: f64) -> bool {
        self.allowance(kind, limit).bucket.has_room(now, limit, promised)
    }

    pub(super) fn take_spending(&mut self, now: Instant) -> Spending {
        self.is_unreported = false;
        let buckets = self.allowances.iter_mut().map(|allowance| allowance.take_unreported(now)).collect();
        Spending { tenant: self.name().into(), buckets }
    }

    pub(super) fn charge_for_other(&mut self, now: Instant, spending: &Spending) {
        for (index, &spent) in spending.buckets.iter().enumerate() {
            self.allowance_at(index).charge_for_other(now, spent);
        }
    }

    pub(super) fn count_admission(&mut self, now: Instant, kind: Kind, limit: Option<Limit>) {
        self.count_call(now);
        self.is_unreported = true;
        if kind.adds_work() && limit.is_none_or(|limit| limit.bucket == 0) {
            self.totals.rate = limit.map(|limit| limit.rate);
        }
        if let Some(limit) = limit {
            self.allowance(kind, limit).charge(now, limit.rate, limit.cost);
        }
    }

    pub(super) fn refund(&mut self, now: Instant, kind: Kind, limit: Limit) {
        self.is_unreported = true;
        self.allowance(kind, limit).charge(now, limit.rate, -limit.cost);
    }

    pub(super) fn count_refusal(&mut self, now: Instant) {
        self.count_call(now);
        self.totals.refused += 1;
        self.recent_refusals.add(now, 1.0);
    }

    pub(super) fn count_demotion(&mut self) {
        self.totals.demoted += 1;
    }

    fn count_call(&mut self, now: Instant) {
        self.totals.calls += 1;
        self.recent_calls.add(now, 1.0);
    }

    pub(super) fn count_task(&mut self, now: Instant, wait: Duration) {
        self.totals.tasks += 1;
        self.totals.wait_seconds += wait.as_secs_f64();
        self.recent_tasks.add(now, 1.0);
        self.recent_wait.add(now, wait.as_secs_f64());
    }

    /// Whether its buckets are full, so that forgetting it would give it nothing.
    pub(super) fn is_rested(&self, now: Instant) -> bool {
        self.allowances.iter().all(|allowance| allowance.bucket.spent(now) == 0.0)
    }

    pub(super) fn calls(&self) -> u64 {
        self.totals.calls
    }

    pub(super) fn snapshot(&self, now: Instant) -> TenantSnapshot {
        let tasks = self.recent_tasks.value(now);
        TenantSnapshot {
            calls_per_second: self.recent_calls.per_second(now),
            refused_per_second: self.recent_refusals.per_second(now),
            // One task falls below this after a minute.
            wait_ms: (tasks > 0.0025).then(|| 1000.0 * self.recent_wait.value(now) / tasks),
            ..self.totals.clone()
        }
    }
}
