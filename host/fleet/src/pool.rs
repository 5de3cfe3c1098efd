//! What is known of one pool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{Words, whole_millis};
use evenkeel_policy::poller::{self, Details, MAX_WEIGHT, Names};

use crate::figures::Contribution;
use crate::{Counts, LeftOut, PoolHeartbeat, PoolSnapshot};

/// A pool with no open poll for this long has crashed or has no free slot.
const SILENT_AFTER: Duration = Duration::from_secs(5);
/// An estimated target is the most polls that were open in this period or the last.
const PEAK_PERIOD: Duration = Duration::from_millis(500);

/// A weight in thousandths, so that a fleet's running total never drifts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Weight {
    pub(crate) thousandths: u32,
}

impl Weight {
    pub(crate) const ONE: Self = Self { thousandths: 1000 };

    /// Rounds a policy's weight and brings it into range. Returns `None` for NaN.
    pub(crate) fn from_policy(weight: f32) -> Option<Self> {
        if weight.is_nan() {
            return None;
        }

        let rounded = (weight.clamp(0.0, MAX_WEIGHT) * 1000.0 + 0.5) as u32;
        // Only an exact 0 leaves a pool out, so a tiny weight is rounded up.
        let least = if weight > 0.0 { 1 } else { 0 };
        Some(Self { thousandths: rounded.max(least) })
    }
}

pub(crate) fn weight_as_f32(thousandths: impl Into<u64>) -> f32 {
    thousandths.into() as f32 / 1000.0
}

/// A pool keeps its target's worth of polls open, apart from those whose answers are on their way.
struct PeakOfPolls {
    period_start: Instant,
    current: u32,
    previous: u32,
}

impl PeakOfPolls {
    fn add(&mut self, now: Instant, open_polls: u32) {
        let elapsed = now.duration_since(self.period_start);
        if elapsed >= PEAK_PERIOD {
            let previous = if elapsed < 2 * PEAK_PERIOD { self.current } else { 0 };
            *self = Self { period_start: now, current: 0, previous };
        }
        self.current = self.current.max(open_polls);
    }

    fn value(&self) -> u32 {
        self.current.max(self.previous)
    }
}

pub(crate) struct Pool {
    pub(crate) names: Arc<Names>,
    pub(crate) weight: Weight,
    /// What the policy has stored for this pool.
    pub(crate) memory: Words,
    instance_key: String,
    /// The target on the newest poll, or else the estimate at that poll, or else 0.
    reported_target: u32,
    /// Whether the newest poll had no target, as those of the Java SDK have none.
    lacks_target: bool,
    peak: PeakOfPolls,
    reported_at: Instant,
    /// The sum of the deltas sent since the newest poll.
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
            lacks_target: true,
            peak: PeakOfPolls { period_start: now, current: 0, previous: 0 },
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
        self.last_active = now;
        self.is_silent = false;
        self.open_polls += 1;
        self.peak.add(now, self.open_polls);

        self.lacks_target = target == 0;
        self.reported_target = if self.is_estimated() { self.peak.value() } else { target };
        self.reported_at = now;
        self.sent_since_report = 0;
    }

    /// Only a heartbeat tells a pool that autoscales from a fixed one, which no suggestion could level.
    fn is_estimated(&self) -> bool {
        self.lacks_target && self.heartbeat.is_some_and(|heartbeat| heartbeat.autoscaling)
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
        if self.lacks_target {
            self.reported_target = if self.is_estimated() { self.peak.value() } else { 0 };
        }
    }

    pub(crate) fn handle_tick(&mut self, now: Instant) {
        if self.open_polls > 0 {
            self.last_active = now;
        }
        self.is_silent = self.idle_for(now) >= SILENT_AFTER;
    }

    pub(crate) fn distinct_name(&self) -> &str {
        crate::input::distinct_name(&self.names.identity, &self.instance_key)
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
            (self.weight.thousandths == 0).then_some(LeftOut::Capped)
        }
    }

    /// Whether the policy is asked about this pool. It is asked about a capped one, whose weight it may
    /// raise.
    pub(crate) fn is_steerable(&self) -> bool {
        matches!(self.left_out(), None | Some(LeftOut::Capped))
    }

    /// What the pool adds to its fleet's figures, unless it is left out.
    pub(crate) fn contribution(&self) -> Option<Contribution> {
        self.left_out().is_none().then(|| Contribution { target: self.target(), weight: self.weight })
    }

    fn target(&self) -> u32 {
        self.reported_target.saturating_add_signed(self.sent_since_report).max(1)
    }

    /// Returns the pool as the policy sees it.
    pub(crate) fn observe(&self) -> poller::Pool {
        poller::Pool {
            reported_target: self.reported_target,
            sent_since_report: self.sent_since_report,
            weight: weight_as_f32(self.weight.thousandths),
        }
    }

    /// Returns the details that are the pool's own. The fleet fills in the rest.
    pub(crate) fn details(&self, now: Instant) -> Details {
        Details {
            report_age: whole_millis(now.duration_since(self.reported_at)),
            open_polls: self.open_polls,
            slots: self.heartbeat.and_then(|heartbeat| heartbeat.slots).filter(|&slots| slots > 0),
            ..Details::default()
        }
    }

    pub(crate) fn snapshot(&self) -> PoolSnapshot {
        let left_out = self.left_out();
        PoolSnapshot {
            identity: self.names.identity.clone(),
            instance_key: self.instance_key.clone(),
            target: match left_out {
                _ if self.reported_target == 0 => self.heartbeat.map_or(0, |heartbeat| heartbeat.target),
                Some(LeftOut::Fixed) => self.reported_target,
                _ => self.target(),
            },
            open_polls: self.open_polls,
            weight: weight_as_f32(self.weight.thousandths),
            left_out,
            silent: self.is_silent,
            counts: self.counts,
            estimated: self.is_estimated(),
            drained: false,
            load: None,
        }
    }
}
