//! Backs off from a target that refuses work.
//!
//! A target that is over a rate limit has no queue. It fails tasks and retries them later and later, and its acks stop,
//! just as they do behind one bad task. More tasks would make that worse, so a stall of a full window counts as overload
//! until it has outlasted one.

use std::time::{Duration, Instant};

/// The window is cut to this share of its size.
const CUT_TO: f64 = 0.6;
/// A stall counts once its lanes hold this share of the window, as some lane of many is always retrying a task.
const TELLING_SHARE: f64 = 1.0 / 3.0;
/// The tasks that were sent before a cut may stall for this long, which is no reason for another.
const LEAST_TIME_BETWEEN_CUTS: Duration = Duration::from_secs(5);
/// A target that is sent no more has worked an overload off within this time.
const CAUTIOUS_FOR: Duration = Duration::from_secs(15);
/// The ceiling rises slowly at first, and has doubled this long after the stall.
const DOUBLES_IN: Duration = Duration::from_secs(14);

#[derive(Default)]
pub(super) struct Backoff {
    is_stalled: bool,
    cut: Option<Cut>,
}

#[derive(Clone, Copy)]
struct Cut {
    at: Instant,
    size: f64,
    rises_from: Instant,
}

impl Backoff {
    /// Takes the weight of the lanes whose acks have stopped, and returns whether an overload has just passed.
    pub(super) fn handle_stalled(&mut self, now: Instant, weight: u64, size: f64, is_full: bool) -> bool {
        let was_stalled = std::mem::replace(&mut self.is_stalled, weight as f64 > size * TELLING_SHARE);
        let is_cautious = self.is_cautious(now);
        if let Some(cut) = self.cut.as_mut().filter(|_| self.is_stalled && is_cautious) {
            cut.rises_from = now;
        }

        let may_cut = self.cut.is_none_or(|cut| now - cut.at >= LEAST_TIME_BETWEEN_CUTS);
        if self.is_stalled && !was_stalled && is_full && may_cut {
            self.cut = Some(Cut { at: now, size: size * CUT_TO, rises_from: now });
        }
        was_stalled && !self.is_stalled && is_cautious
    }

    /// Whether tasks that are not acked may well be unfinished, and not only behind a stuck one.
    pub(super) fn is_cautious(&self, now: Instant) -> bool {
        self.cut.is_some_and(|cut| now - cut.at < CAUTIOUS_FOR)
    }

    /// The most that the window may be.
    pub(super) fn ceiling(&self, now: Instant) -> f64 {
        self.cut.map_or(f64::INFINITY, |cut| {
            cut.size * (1.0 + (now - cut.rises_from).div_duration_f64(DOUBLES_IN).powi(2))
        })
    }
}
