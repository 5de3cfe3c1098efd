//! Moves a worker's limit towards what the evidence calls for, slowly enough that a wrong guess shows before it hurts.

use std::time::Duration;

use evenkeel_policy::dispatch::{Event, Observation};
use serde::{Deserialize, Serialize};

use crate::USUAL_TASK_WAIT;

/// With each task that ends, the limit may rise or fall by this much.
const RISE_PER_TASK: f32 = 2.0;
const FALL_PER_TASK: f32 = 0.25;
/// A limit that is too low starves the fleet, and one that is too high costs little. So it grows in step with the tasks'
/// wait, counted in task times: by this much for each up to [`MAX_QUICK_GROWTH`], and then more slowly without end.
const QUICK_GROWTH: f32 = 0.33;
const MAX_QUICK_GROWTH: f32 = 4.0;
const SLOW_GROWTH: f32 = 0.1;
/// Work that has become longer also runs at a higher concurrency, which looks just like a worker that is overloaded.
/// The two differ once the limit binds, as only the first then starves. So a limit turns back when tasks wait, until the
/// fleet has kept up under it. A short wait, in task times, is enough if the limit is high. Under a low one such waits
/// are usual, even in a fleet that keeps up.
const SHORT_WAIT: f32 = 0.2;
const LONG_WAIT: f32 = 3.0;
const HIGH_LIMIT: f32 = 6.0;
const TASKS_TO_TRUST_A_HIGH_LIMIT: u8 = 32;
const TASKS_TO_TRUST_A_LOW_LIMIT: u8 = 2;
/// The limit doubles whenever no task has ended for this many of the worker's usual task times. So long tasks, and
/// those that are completed from elsewhere, cannot block it.
const STALL_IN_TASK_TIMES: u32 = 12;
const SHORTEST_STALL: Duration = Duration::from_secs(1);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LearnedLimit {
    limit: Option<f32>,
    /// The tasks that have ended with the limit where the evidence wants it, and none waiting.
    tasks_kept_up: u8,
    /// When a task of the worker last ended, or started while it had no other.
    progressed_at: Duration,
}

impl LearnedLimit {
    /// How long the worker has had no task.
    pub(crate) fn idle_for(&self, seen: &Observation) -> Duration {
        let has_just_ended = matches!(seen.event, Event::Ended(_));
        if seen.worker.in_flight > 0 || has_just_ended {
            Duration::ZERO
        } else {
            seen.now.saturating_sub(self.progressed_at)
        }
    }

    /// How long the worker has had tasks and has ended none.
    pub(crate) fn stuck_for(&self, seen: &Observation) -> Duration {
        if seen.worker.in_flight == 0 { Duration::ZERO } else { seen.now.saturating_sub(self.progressed_at) }
    }

    /// Returns the limit to enforce, when the fleet's tasks wait for `wait`.
    pub(crate) fn follow(&mut self, seen: &Observation, wanted: Option<f32>, wait: Duration) -> Option<u32> {
        let in_flight = seen.worker.in_flight;
        let has_ended = matches!(seen.event, Event::Ended(_));
        if has_ended || (in_flight == 1 && matches!(seen.event, Event::Started(_))) {
            self.progressed_at = seen.now;
        }

        let has_backlog = wait > USUAL_TASK_WAIT;
        let task_time = seen.worker.mean_task_time.max(USUAL_TASK_WAIT);
        let wait_in_task_times = wait.div_duration_f32(task_time);
        let growth = (wait_in_task_times * QUICK_GROWTH).clamp(1.0, MAX_QUICK_GROWTH);
        let growth = growth.max(wait_in_task_times * SLOW_GROWTH);
        let wanted = wanted.map(|wanted| wanted * growth);
        let is_keeping_up = !has_backlog || wait_in_task_times <= SHORT_WAIT;
        if has_ended {
            self.count_trial(wanted, is_keeping_up);
        }

        self.limit = match (self.limit, wanted) {
            (None, None) => None,
            (None, Some(wanted)) => Some(wanted.max(in_flight as f32)),
            // With no limit at all, one worker could take a whole backlog before its next task ends.
            (Some(_), None) if !has_backlog => None,
            (Some(limit), wanted) if has_ended => {
                let limit = limit.max(in_flight as f32);
                let turns_back = !is_keeping_up && self.is_in_doubt(limit / growth, wait_in_task_times);
                let wanted = if turns_back { Some(limit + 1.0) } else { wanted };
                Some(wanted.unwrap_or(f32::MAX).clamp(limit - FALL_PER_TASK, limit + RISE_PER_TASK))
            }
            (Some(limit), _) => Some(limit),
        };

        let limit = self.limit?.round() as u32;
        limit.checked_mul(2u32.checked_pow(self.stalls(seen))?)
    }

    fn count_trial(&mut self, wanted: Option<f32>, is_keeping_up: bool) {
        let is_settled = self.limit.zip(wanted).is_some_and(|(limit, wanted)| limit <= 2.0 * wanted);
        self.tasks_kept_up =
            if is_settled { self.tasks_kept_up.saturating_add(is_keeping_up.into()) } else { 0 };
    }

    fn is_in_doubt(&self, limit: f32, wait_in_task_times: f32) -> bool {
        if limit > HIGH_LIMIT {
            self.tasks_kept_up < TASKS_TO_TRUST_A_HIGH_LIMIT
        } else {
            self.tasks_kept_up < TASKS_TO_TRUST_A_LOW_LIMIT && wait_in_task_times > LONG_WAIT
        }
    }

    fn stalls(&self, seen: &Observation) -> u32 {
        let stall = (seen.worker.mean_task_time * STALL_IN_TASK_TIMES).max(SHORTEST_STALL);
        self.stuck_for(seen).div_duration_f32(stall) as u32
    }
}
