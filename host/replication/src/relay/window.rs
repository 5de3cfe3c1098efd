//! How much the target may have been sent and not have acked. All streams share one window, as they share the link
//! and the target's database.
//!
//! Whatever is in the window delays the quiet tenants, and an empty one leaves the target idle. So it grows while the
//! target keeps up, and is otherwise what the target finishes from one ack to the next, and a little more.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::order::Class;

/// A task weighs its bytes and this much, so that one window suits both a slow link and a slow database.
const TASK_WEIGHT: u64 = 8 << 10;
/// This is about twenty small tasks.
const FIRST_SIZE: f64 = 24.0 * TASK_WEIGHT as f64;
const MIN_SIZE: f64 = 4.0 * TASK_WEIGHT as f64;
/// The work that is left at the target when it acks, so that it is busy until more arrives.
const SLACK: Duration = Duration::from_millis(300);
/// The background may fill this share of the window whatever else is in it, so it never starves.
const BACKGROUND_SHARE: f64 = 1.0 / 16.0;

/// While the target keeps up, the window grows by what is acked times a factor, which itself rises each round.
const FIRST_GROWTH: f64 = 1.0;
const GROWTH_AFTER_OVERLOAD: f64 = 0.15;
const GROWTH_STEP: f64 = 1.5;
const MAX_GROWTH: f64 = 3.0;

/// The rate is the best of this many rounds, as one retried task makes a single round look slow.
const RATE_ROUNDS: usize = 4;
const MIN_ROUND: Duration = Duration::from_millis(200);
const MAX_ACK_INTERVAL: Duration = Duration::from_secs(5);
/// An unused window forgets what it has learnt in about this time, as the target may have changed.
const MEMORY: Duration = Duration::from_secs(30);
/// This outlasts the ten minutes for which Temporal retries a task.
const LIMIT_KNOWN_FOR: Duration = Duration::from_secs(660);

pub(super) fn weight_of(bytes: usize) -> u64 {
    bytes as u64 + TASK_WEIGHT
}

pub(super) struct Window {
    size: f64,
    foreground: u64,
    background: u64,
    /// How many tasks of the background may pass the window by.
    passes: u32,
    /// Whether a task is waiting for room.
    pub(super) is_full: bool,
    growth: f64,
    growth_changed_at: Instant,
    backoff: Backoff,
    /// When the target last had a task that had waited for longer than the slack.
    overloaded_at: Option<Instant>,
    ack_interval: Duration,
    /// The time that even the quickest task is known to take.
    latency: Option<Duration>,
    finished: Mark,
    /// The best rate of each of the last rounds, in weight a second.
    rates: VecDeque<f64>,
    round_began_at: Instant,
}

/// How much the target had finished at some time. A task carries the mark from when it was sent.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    at: Instant,
    weight: u64,
}

/// What one ack says of one lane's tasks.
pub(super) struct Progress {
    pub(super) weight: u64,
    /// The mark of the newest task that has finished.
    pub(super) mark: Mark,
    /// The age of that task at the last ack that did not cover it.
    pub(super) took_at_least: Duration,
    /// The age of the oldest task that has not finished.
    pub(super) oldest_unfinished: Duration,
}

impl Window {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            size: FIRST_SIZE,
            foreground: 0,
            background: 0,
            passes: 0,
            is_full: false,
            growth: FIRST_GROWTH,
            growth_changed_at: now,
            backoff: Backoff::default(),
            overloaded_at: None,
            ack_interval: Duration::from_secs(1),
            latency: None,
            finished: Mark { at: now, weight: 0 },
            rates: VecDeque::new(),
            round_began_at: now,
        }
    }

    /// The foreground does not count the background, so a flood in the window keeps no quiet task out.
    pub(super) fn has_room_for(&self, class: Class) -> bool {
        let foreground = self.foreground as f64;
        let background = self.background as f64;
        match class {
            Class::Foreground if self.background > 0 => foreground < self.size.max(FIRST_SIZE),
            Class::Foreground => foreground < self.size,
            Class::Background if self.passes > 0 => true,
            Class::Background => {
                foreground + background < self.size || background < self.size * BACKGROUND_SHARE
            }
        }
    }

    /// Takes the arrival of a background task at a lane whose acks say nothing. Unless the target has shown its limit,
    /// the backlog may be the window's own fault, and so must shrink.
    pub(super) fn handle_blind_arrival(&mut self, now: Instant) {
        if self.overloaded_at.is_none_or(|at| now - at > LIMIT_KNOWN_FOR) {
            self.passes = self.passes.saturating_add(2);
        }
    }

    pub(super) fn take_pass(&mut self) -> bool {
        let has_pass = self.passes > 0;
        self.passes = self.passes.saturating_sub(1);
        has_pass
    }

    /// Returns the mark for a task that is about to be sent.
    pub(super) fn mark(&mut self, now: Instant) -> Mark {
        // Time in which the target had nothing to do says nothing of its rate.
        if self.foreground + self.background == 0 {
            self.finished.at = now;
        }
        self.finished
    }

    pub(super) fn add(&mut self, class: Class, weight: u64) {
        *self.in_flight(class) += weight;
    }

    pub(super) fn remove(&mut self, class: Class, weight: u64) {
        *self.in_flight(class) -= weight;
    }

    fn in_flight(&mut self, class: Class) -> &mut u64 {
        match class {
            Class::Foreground => &mut self.foreground,
            Class::Background => &mut self.background,
        }
    }

    /// The time within which a task should be acked.
    pub(super) fn horizon(&self) -> Duration {
        self.latency.unwrap_or_default() + self.ack_interval + SLACK
    }

    /// Takes the time between two acks of one stream.
    pub(super) fn handle_ack_gap(&mut self, gap: Duration) {
        self.ack_interval = (self.ack_interval * 3 + gap.min(MAX_ACK_INTERVAL)) / 4;
    }

    pub(super) fn handle_progress(&mut self, now: Instant, progress: &Progress) {
        self.measure_rate(now, progress);
        let latency = self.measure_latency(progress.took_at_least);
        if !self.is_full {
            return;
        }

        if progress.oldest_unfinished > latency + SLACK {
            self.overloaded_at = Some(now);
            self.growth = GROWTH_AFTER_OVERLOAD;
            self.growth_changed_at = now;
            self.size = self.work_of_one_horizon().max(MIN_SIZE);
        } else if self.overloaded_at.is_none_or(|at| now - at >= self.round() / 2) {
            self.grow(now, progress.weight);
        }
        self.keep_below_ceiling(now);
    }

    /// Takes the weight of the lanes whose acks have stopped.
    pub(super) fn handle_stalled(&mut self, now: Instant, weight: u64) {
        if self.backoff.handle_stalled(now, weight, self.size, self.is_full) {
            self.overloaded_at = Some(now);
        }
        self.keep_below_ceiling(now);
    }

    fn keep_below_ceiling(&mut self, now: Instant) {
        self.size = self.size.min(self.backoff.ceiling(now)).max(MIN_SIZE);
    }

    pub(super) fn is_cautious(&self, now: Instant) -> bool {
        self.backoff.is_cautious(now)
    }

    pub(super) fn has_background(&self) -> bool {
        self.background > 0
    }

    fn grow(&mut self, now: Instant, finished_weight: u64) {
        self.size += finished_weight as f64 * self.growth;
        // Acks jitter, and one that comes a little early still ends a round.
        if now - self.growth_changed_at >= self.round().mul_f64(0.8) {
            self.growth = MAX_GROWTH.min(self.growth * GROWTH_STEP);
            self.growth_changed_at = now;
        }
    }

    /// The rate is taken over the newest task's whole stay, so an ack that jumps ahead does not inflate it.
    fn measure_rate(&mut self, now: Instant, progress: &Progress) {
        self.finished = Mark { at: now, weight: self.finished.weight + progress.weight };
        let elapsed = (now - progress.mark.at).max(self.ack_interval).max(Duration::from_millis(1));
        let rate = (self.finished.weight - progress.mark.weight) as f64 / elapsed.as_secs_f64();

        let is_in_round = now - self.round_began_at < self.round().mul_f64(0.8);
        match self.rates.back_mut() {
            Some(best) if is_in_round => *best = best.max(rate),
            _ => {
                self.round_began_at = now;
                self.rates.push_back(rate);
            }
        }
        if self.rates.len() > RATE_ROUNDS {
            self.rates.pop_front();
        }
    }

    /// A queue at the target looks like latency. Only the smallest window makes none, so only then may it rise.
    fn measure_latency(&mut self, took_at_least: Duration) -> Duration {
        let known = self.latency.filter(|_| self.size > MIN_SIZE);
        *self.latency.insert(known.map_or(took_at_least, |known| known.min(took_at_least)))
    }

    /// Moves a window that nothing waits for towards twice what the traffic needs.
    pub(super) fn handle_time(&mut self, elapsed: Duration) {
        self.passes = 0;
        if self.is_full {
            return;
        }
        let resting = FIRST_SIZE.max(2.0 * self.work_of_one_horizon());
        let share = elapsed.div_duration_f64(MEMORY).min(1.0);
        self.size += (resting - self.size) * share;
        self.growth += (FIRST_GROWTH - self.growth) * share;
    }

    fn work_of_one_horizon(&self) -> f64 {
        let rate = self.rates.iter().copied().fold(0.0, f64::max);
        rate * self.horizon().as_secs_f64()
    }

    fn round(&self) -> Duration {
        self.ack_interval.max(MIN_ROUND)
    }
}
