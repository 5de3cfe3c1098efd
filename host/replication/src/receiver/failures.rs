//! The failures of one task: how long to wait before a retry, and when to give up.

use std::time::{Duration, Instant};

use super::health::Evidence;
use super::runs::Step;
use crate::ApplyError;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const RETRY_GROWTH: f64 = 1.2;
const MAX_RETRY: Duration = Duration::from_secs(5);
/// With little other traffic, strikes are rare. This many over [`MAX_RETRYING`] also end the retries.
const FEW_STRIKES: u32 = 3;
const MAX_RETRYING: Duration = Duration::from_secs(600);
const MAX_ERROR_CHARS: usize = 500;

/// How a task has failed.
pub(crate) struct Failures {
    pub(crate) count: u32,
    pub(crate) last_error: String,
    strikes: Option<Strikes>,
    /// How many tasks had been applied when this one last failed to apply.
    successes_seen: u64,
    /// Whether the applier has said that the task can never be applied.
    is_invalid: bool,
}

/// The failures that are a task's own, as other tasks applied in between.
struct Strikes {
    count: u32,
    first_at: Instant,
}

impl Failures {
    pub(super) fn new(evidence: Evidence) -> Self {
        Self {
            count: 0,
            last_error: String::new(),
            strikes: None,
            successes_seen: evidence.successes,
            is_invalid: false,
        }
    }

    /// Counts a failure of `step`, changes `step` to what must be done next, and returns the wait before that.
    pub(super) fn handle_failure(
        &mut self,
        now: Instant,
        step: &mut Step,
        error: &ApplyError,
        evidence: Evidence,
        max_strikes: u32,
    ) -> Duration {
        let delay = self.retry_delay();
        self.count = self.count.saturating_add(1);
        self.last_error = error.to_string().chars().take(MAX_ERROR_CHARS).collect();

        if *step != Step::Apply {
            if !self.is_invalid {
                // With nowhere to set the task aside, it may yet apply.
                *step = Step::Apply;
            }
            return delay;
        }

        self.is_invalid = matches!(error, ApplyError::Invalid(_));
        if !self.is_invalid {
            let was_strike = self.count_strike(now, evidence);
            if !was_strike || !self.is_out_of_strikes(now, max_strikes) {
                return delay;
            }
        }
        *step = Step::DeadLetter(self.last_error.clone());
        Duration::ZERO
    }

    fn retry_delay(&self) -> Duration {
        let max_growth = MAX_RETRY.div_duration_f64(FIRST_RETRY);
        let growth = RETRY_GROWTH.powf(self.count.into()).min(max_growth);
        FIRST_RETRY.mul_f64(growth)
    }

    /// Counts a failed apply as a strike if it is the task's own, and returns whether it was. An outage
    /// clears the strikes.
    fn count_strike(&mut self, now: Instant, evidence: Evidence) -> bool {
        let have_others_applied = self.successes_seen < evidence.successes;
        self.successes_seen = evidence.successes;
        if evidence.is_outage {
            self.strikes = None;
            return false;
        }

        if have_others_applied {
            let strikes = self.strikes.get_or_insert(Strikes { count: 0, first_at: now });
            strikes.count = strikes.count.saturating_add(1);
        }
        have_others_applied
    }

    fn is_out_of_strikes(&self, now: Instant, max_strikes: u32) -> bool {
        let Some(strikes) = &self.strikes else { return false };
        let has_retried_long = strikes.count >= FEW_STRIKES && now >= strikes.first_at + MAX_RETRYING;
        strikes.count >= max_strikes || has_retried_long
    }
}
