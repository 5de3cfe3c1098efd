//! The tasks of one priority that a target has been sent, and has not acked.
//!
//! An ack names only the oldest unfinished task. While the target retries that one, it says nothing of the others,
//! though it goes on applying them. So the tasks behind a stuck one are written off: they leave the window, and stay in
//! the buffer until they are acked.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::order::{Buffered, Class};
use super::window::{Mark, Progress, Window, weight_of};
use crate::Task;

/// A lane is stuck once a task has gone unacked for this many of the window's horizons.
const STUCK_AFTER: u32 = 2;
/// After this many horizons with no progress the window no longer knows the target, and the foreground passes it by.
const BLIND_AFTER: u32 = 4;
/// At a target that may be overloaded, a flood that is not listed yet is written off after this many horizons. It then
/// waits in the relay, where the policy sees it.
const UNLISTED_FLOOD_WAITS: u32 = 4;

pub(super) struct Lane {
    unacked: VecDeque<Sent>,
    /// How many of those count against the window.
    counted: usize,
    /// The weight of all of them.
    weight: u64,
    /// When an ack last finished a task, or a task went to an idle lane.
    moved_at: Instant,
    acked_at: Option<Instant>,
}

struct Sent {
    /// The id under which the target knows the task.
    id: i64,
    buffered: Buffered,
    at: Instant,
    mark: Mark,
    /// The part of the window that the task takes, unless it is written off.
    class: Option<Class>,
}

impl Sent {
    fn weight(&self) -> u64 {
        weight_of(self.buffered.task.payload.len())
    }
}

impl Lane {
    pub(super) fn new(now: Instant) -> Self {
        Self { unacked: VecDeque::new(), counted: 0, weight: 0, moved_at: now, acked_at: None }
    }

    pub(super) fn unacked(&self) -> impl ExactSizeIterator<Item = &Buffered> {
        self.unacked.iter().map(|sent| &sent.buffered)
    }

    /// Returns the task at which the target's acks have stopped, if they have.
    pub(super) fn stuck_task(&self, now: Instant, window: &Window) -> Option<&Task> {
        let oldest = self.unacked.front()?;
        self.has_stood_still(now, window, STUCK_AFTER).then_some(&oldest.buffered.task)
    }

    pub(super) fn is_blind(&self, now: Instant, window: &Window) -> bool {
        !self.unacked.is_empty() && self.has_stood_still(now, window, BLIND_AFTER) && !window.is_cautious(now)
    }

    /// The weight of its tasks, if the last ack finished none although one was due.
    pub(super) fn stalled_weight(&self, now: Instant, window: &Window) -> u64 {
        let is_acked_in_vain = self.acked_at.is_some_and(|at| at > self.moved_at);
        let is_due = self.unacked.front().is_some_and(|oldest| now - oldest.at > window.horizon());
        if is_acked_in_vain && is_due { self.weight } else { 0 }
    }

    fn has_stood_still(&self, now: Instant, window: &Window, horizons: u32) -> bool {
        now - self.moved_at > window.horizon() * horizons
    }

    pub(super) fn handle_sent(
        &mut self,
        now: Instant,
        id: i64,
        buffered: Buffered,
        class: Class,
        window: &mut Window,
    ) {
        if self.unacked.is_empty() {
            self.moved_at = now;
        }

        let passes_by = match class {
            Class::Foreground => self.is_blind(now, window),
            Class::Background => window.take_pass(),
        };
        let sent =
            Sent { id, buffered, at: now, mark: window.mark(now), class: (!passes_by).then_some(class) };
        if !passes_by {
            window.add(class, sent.weight());
            self.counted += 1;
        }
        self.weight += sent.weight();
        self.unacked.push_back(sent);
    }

    /// Takes the target's watermark, and returns the tasks below it.
    pub(super) fn handle_ack(&mut self, now: Instant, watermark: i64, window: &mut Window) -> Vec<Buffered> {
        let last_acked_at = self.acked_at.replace(now);
        let count = self.unacked.partition_point(|sent| sent.id < watermark);
        let finished: Vec<_> = self.unacked.drain(..count).collect();
        let Some(newest) = finished.last() else { return Vec::new() };

        // What was written off behind a stuck task finished long ago, and would make the target look fast.
        let was_stuck = self.has_stood_still(now, window, STUCK_AFTER);
        let measured = finished.iter().filter(|sent| !was_stuck || sent.class.is_some());
        let progress = Progress {
            weight: measured.map(Sent::weight).sum(),
            mark: newest.mark,
            took_at_least: last_acked_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(newest.at)),
            oldest_unfinished: self.unacked.front().map_or(Duration::ZERO, |oldest| now - oldest.at),
        };
        window.handle_progress(now, &progress);
        self.moved_at = now;

        finished.into_iter().map(|sent| self.release(sent, window)).collect()
    }

    /// Returns every unacked task, oldest first.
    pub(super) fn take_all(&mut self, window: &mut Window) -> Vec<Buffered> {
        std::mem::take(&mut self.unacked).into_iter().map(|sent| self.release(sent, window)).collect()
    }

    fn release(&mut self, sent: Sent, window: &mut Window) -> Buffered {
        self.weight -= sent.weight();
        if let Some(class) = sent.class {
            window.remove(class, sent.weight());
            self.counted -= 1;
        }
        sent.buffered
    }

    /// On a stuck lane the foreground goes on at the window's pace. The background goes at half of it, as the target
    /// may be overloaded, and only while no ack gives the true pace.
    pub(super) fn write_off(&mut self, now: Instant, window: &mut Window) {
        let horizon = window.horizon();
        if self.unacked.front().is_none_or(|oldest| now - oldest.at <= horizon * STUCK_AFTER) {
            return;
        }

        let has_stood_still = self.has_stood_still(now, window, STUCK_AFTER);
        let is_cautious = window.is_cautious(now);
        let may_be_flood = is_cautious && !window.has_background();
        self.reclassify(window, |sent, class| {
            let age = now - sent.at;
            let is_written_off = match class {
                Class::Foreground if may_be_flood => age > horizon * UNLISTED_FLOOD_WAITS,
                Class::Foreground => age > horizon,
                Class::Background => !is_cautious && has_stood_still && age > horizon * 2,
            };
            (!is_written_off).then_some(class)
        });
    }

    /// Moves each task to the part of the window that its namespace now belongs to.
    pub(super) fn handle_list(&mut self, window: &mut Window, class_of: impl Fn(&Task) -> Class) {
        self.reclassify(window, |sent, _| Some(class_of(&sent.buffered.task)));
    }

    fn reclassify(&mut self, window: &mut Window, choose: impl Fn(&Sent, Class) -> Option<Class>) {
        // The tasks that count are the newest, so the walk ends early however many are written off.
        let counted = self.unacked.iter_mut().rev().filter_map(|sent| Some((sent.class?, sent)));
        for (old_class, sent) in counted.take(self.counted) {
            window.remove(old_class, sent.weight());
            sent.class = choose(sent, old_class);
            match sent.class {
                Some(class) => window.add(class, sent.weight()),
                None => self.counted -= 1,
            }
        }
    }
}
