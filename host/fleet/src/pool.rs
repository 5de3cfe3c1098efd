//! What is known of one pool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{Words, whole_millis};
use evenkeel_policy::poller::{self, Details, MAX_WEIGHT, Names};

use crate::{Counts, LeftOut, PoolHeartbeat, PoolSnapshot};

/// A pool with no open poll for this long has crashed or has no free slot.
const SILENT_AFTER: Duration = Duration::from_secs(5);

/// A weight in thousandths, so that a fleet's running total never drifts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Weight(pub(crate) u32);

impl Weight {
    pub(crate) const ONE: Self = Self(1000);

    /// `None` for NaN.
    pub(crate) fn from_policy(weight: f32) -> Option<Self> {
        let thousandths = (weight.clamp(0.0, MAX_WEIGHT) * 1000.0 + 0.5) as u32;
        // Only an exact 0 leaves a pool out.
        (!weight.is_nan()).then_some(Self(thousandths.max((weight > 0.0).into())))
    }
}

pub(crate) fn weight_as_f32(thousandths: impl Into<u64>) -> f32 {
    thousandths.into() as f32 / 1000.0
}

pub(crate) struct Pool {
    pub(crate) names: Arc<Names>,
    pub(crate) weight: Weight,
    pub(crate) memory: Words,
    instance_key: String,
    reported_target: u32,
    reported_at: Instant,
    sent_since_report: i32,
    open_polls: u32,
    heartbeat: Option<PoolHeartbeat>,
    last_active: Instant,
    is_silent: bool,
    counts: Counts,
}

impl Pool {
    pub(crate) fn new(
        now: Instant,
        names: Names,
        instance_key: String,
        heartbeat: Option<PoolHeartbeat>,
    ) -> Self {
        Self {
            names: Arc::new(names),
            weight: Weight::ONE,
            memory: Words::default(),
            instance_key,
            reported_target: 0,
            reported_at: now,
            sent_since_report: 0,
            open_polls: 0,
            heartbeat,
            last_active: now,
            is_silent: false,
            counts: Counts::default(),
        }
    }

    pub(crate) fn handle_poll(&mut self, now: Instant, target: u32) {
        (self.reported_target, self.reported_at, self.sent_since_report) = (target, now, 0);
        (self.last_active, self.is_silent) = (now, false);
        self.open_polls += 1;
    }

    pub(crate) fn handle_poll_end(&mut self) {
        self.open_polls -= 1;
    }

    pub(crate) fn handle_task(&mut self, now: Instant, proposed: i32, sent: i32) {
        self.sent_since_report = self.sent_since_report.saturating_add(sent);
        self.last_active = now;
        self.counts.record(proposed, sent);
    }

    pub(crate) fn handle_heartbeat(&mut self, heartbeat: Option<PoolHeartbeat>) {
        self.heartbeat = heartbeat;
    }

    pub(crate) fn handle_tick(&mut self, now: Instant) {
        if self.open_polls > 0 {
            self.last_active = now;
        }
        self.is_silent = self.idle_for(now) >= SILENT_AFTER;
    }

    pub(crate) fn idle_for(&self, now: Instant) -> Duration {
        now.duration_since(self.last_active)
    }

    pub(crate) fn left_out(&self) -> Option<LeftOut> {
        if self.heartbeat.is_some_and(|heartbeat| !heartbeat.autoscaling) {
            Some(LeftOut::Fixed)
        } else if self.reported_target == 0 {
            Some(LeftOut::NoTarget)
        } else if self.is_silent {
            Some(LeftOut::Silent)
        } else {
            (self.weight.0 == 0).then_some(LeftOut::Capped)
        }
    }

    /// The target and weight that it adds to the fleet's figures.
    pub(crate) fn contribution(&self) -> Option<(u32, Weight)> {
        self.left_out().is_none().then(|| (self.target(), self.weight))
    }

    fn target(&self) -> u32 {
        self.reported_target.saturating_add_signed(self.sent_since_report).max(1)
    }

    /// The details hold only what is the pool's own.
    pub(crate) fn observe(&self, now: Instant) -> (poller::Pool, Details) {
        let Self { reported_target, sent_since_report, open_polls, .. } = *self;
        let details = Details {
            report_age: whole_millis(now.duration_since(self.reported_at)),
            open_polls,
            slots: self.heartbeat.and_then(|heartbeat| heartbeat.slots).filter(|&slots| slots > 0),
            ..Details::default()
        };
        (poller::Pool { reported_target, sent_since_report, weight: weight_as_f32(self.weight.0) }, details)
    }

    pub(crate) fn snapshot(&self) -> PoolSnapshot {
        let left_out = self.left_out();
        PoolSnapshot {
            identity: self.names.identity.clone(),
            instance_key: self.instance_key.clone(),
            target: match left_out {
                Some(LeftOut::Fixed | LeftOut::NoTarget) => self.reported_target,
                _ => self.target(),
            },
            open_polls: self.open_polls,
            weight: weight_as_f32(self.weight.0),
            left_out,
            counts: self.counts,
        }
    }
}
