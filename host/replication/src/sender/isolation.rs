//! The isolated lanes of one connection: split, merge back, retire.
//!
//! At any id, a namespace has one owner. Its lane takes over at the shared lane's cursor, and hands back at
//! its own, once that is not behind. So no task is sent twice or out of order, and no cursor goes back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::throttle::MAX_NAME_BYTES;

use super::shared_lane::Progress;
use crate::{Ack, Task};

/// The most unacked tasks over all lanes. They count towards the receiver's one HIGH pause, at 500, so this
/// is under half of that.
const WINDOW: usize = 249;
/// A lane may hold this many times what is left of the window, so one that is stuck leaves some.
const WINDOW_SHARE: usize = 4;
/// How long a namespace must be off the list before it merges back.
const COOLDOWN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Isolation {
    pub(super) lanes: BTreeMap<Arc<str>, IsolatedLane>,
    /// How much of the window is in use.
    unacked: usize,
}

pub(super) struct IsolatedLane {
    pub(super) progress: Progress,
    pub(super) phase: Phase,
    /// The ids of the tasks that the lane has sent and that are not reported as applied.
    pub(super) unacked: VecDeque<i64>,
    /// Whether the receiver has yet to hear of its cursor or its retirement.
    pub(super) owes_notice: bool,
    pub(super) last_turn: Instant,
    /// When the namespace left the throttle list, or `None` while it is listed.
    pub(super) unlisted_since: Option<Instant>,
    /// The shared lane sent the namespace's tasks below this, so this lane's reports do not cover them.
    pub(super) split_at: i64,
    /// The highest watermark that the receiver has reported for the lane.
    reported: Option<i64>,
}

/// After a merge, the lane's cursor is the id from which the shared lane carries the namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// The lane waits for its last tasks to be acked. The receiver forgets a retired lane, so that comes first.
    Merged,
    /// The lane waits to vanish from the acks, as the receiver would take a new lane for this one.
    Retired,
}

impl IsolatedLane {
    fn new(now: Instant, progress: Progress) -> Self {
        Self {
            progress,
            phase: Phase::Open,
            unacked: VecDeque::new(),
            owes_notice: true,
            last_turn: now,
            unlisted_since: Some(now),
            split_at: 0,
            reported: None,
        }
    }

    /// Makes the lane of a namespace that has just been listed. It takes over at the shared lane's cursor.
    fn split_from(now: Instant, shared: &Progress) -> Self {
        let progress = Progress { acked: shared.acked, ..Progress::at(shared.cursor) };
        Self { split_at: shared.cursor, unlisted_since: None, ..Self::new(now, progress) }
    }

    /// Returns whether the lane's last message has gone out.
    fn has_sent_marker(&self) -> bool {
        self.phase == Phase::Retired && !self.owes_notice
    }

    /// Moves to a phase, of which the receiver must be told.
    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.owes_notice = true;
    }

    /// Reopens a lane that has merged. A marker that has not gone out is cancelled.
    fn handle_listed(&mut self, now: Instant, shared: &Progress) {
        self.unlisted_since = None;
        if self.phase == Phase::Open || self.has_sent_marker() {
            return;
        }

        self.enter(Phase::Open);
        if shared.cursor > self.progress.cursor {
            self.progress.cursor = shared.cursor;
            self.split_at = shared.cursor;
            self.last_turn = now;
        }
    }

    /// Takes the receiver's watermark for this lane, and returns how many unacked tasks it covers.
    fn handle_report(&mut self, watermark: i64, shared: &Progress) -> usize {
        let reported = watermark.min(self.progress.cursor).max(self.reported.unwrap_or(0));
        self.reported = Some(reported);

        let awaits_earlier_tasks = shared.acked < self.split_at;
        let applied_below = if awaits_earlier_tasks { reported.min(shared.acked) } else { reported };
        self.progress.acked = self.progress.acked.max(applied_below);

        let is_all_acked = reported.min(self.progress.acked) >= self.progress.cursor;
        if self.phase == Phase::Merged && is_all_acked {
            self.enter(Phase::Retired);
        }

        let covered = self.unacked.partition_point(|&id| id < reported);
        self.unacked.drain(..covered);
        covered
    }

    /// Merges a lane that has been off the list for the cooldown, and is not behind the shared lane.
    fn merge_if_calm(&mut self, now: Instant, shared: &Progress) {
        let is_calm = self.unlisted_since.is_some_and(|since| now >= since + COOLDOWN);
        if self.phase == Phase::Open && is_calm && self.progress.cursor >= shared.cursor {
            self.enter(Phase::Merged);
        }
    }
}

impl Isolation {
    /// Brings back the saved lanes, whatever the cap.
    pub(super) fn restore(&mut self, now: Instant, saved: &BTreeMap<String, i64>) {
        let lane_at = |cursor| IsolatedLane::new(now, Progress::at(cursor));
        self.lanes = saved.iter().map(|(id, &cursor)| (id.as_str().into(), lane_at(cursor))).collect();
    }

    pub(super) fn handle_ack(&mut self, now: Instant, ack: &Ack, shared: &Progress, max_lanes: usize) {
        self.update_lanes(now, ack, shared);
        self.drop_finished_lanes(ack, shared);
        self.split_listed(now, &ack.throttled, shared, max_lanes);
    }

    /// Tells each lane what the ack reports of it, and whether its namespace is listed.
    fn update_lanes(&mut self, now: Instant, ack: &Ack, shared: &Progress) {
        let listed: BTreeSet<&str> = ack.throttled.iter().map(String::as_str).collect();
        for (id, lane) in &mut self.lanes {
            // A missing key is no progress: the receiver may not have seen the lane yet.
            if let Some(watermark) = ack.lanes.get(&**id) {
                let covered = lane.handle_report(watermark.id, shared);
                self.unacked -= covered;
            }

            if listed.contains(&**id) {
                lane.handle_listed(now, shared);
            } else {
                lane.unlisted_since.get_or_insert(now);
                lane.merge_if_calm(now, shared);
            }
        }
    }

    /// Drops the lanes that the receiver has forgotten and that the shared lane has reached.
    fn drop_finished_lanes(&mut self, ack: &Ack, shared: &Progress) {
        self.lanes.retain(|id, lane| {
            let is_forgotten = lane.has_sent_marker() && !ack.lanes.contains_key(&**id);
            !is_forgotten || shared.cursor < lane.progress.cursor
        });
    }

    /// Gives each listed namespace a lane, in the list's order, while there is room.
    fn split_listed(&mut self, now: Instant, listed: &[String], shared: &Progress, max_lanes: usize) {
        let mut open = self.lanes.values().filter(|lane| !lane.has_sent_marker()).count();
        for id in listed {
            let is_valid = (1..=MAX_NAME_BYTES).contains(&id.len());
            // The second bound is for a receiver that never lets go of a retired lane.
            let has_room = open < max_lanes && self.lanes.len() < max_lanes.saturating_mul(2);
            if is_valid && has_room && !self.lanes.contains_key(id.as_str()) {
                self.lanes.insert(id.as_str().into(), IsolatedLane::split_from(now, shared));
                open += 1;
            }
        }
    }

    /// Returns whether the shared lane must leave this HIGH task out.
    pub(super) fn owns(&self, namespace_id: &str, task_id: i64) -> bool {
        let lane = self.lanes.get(namespace_id);
        lane.is_some_and(|lane| lane.phase == Phase::Open || task_id < lane.progress.cursor)
    }

    /// Returns how many tasks the lane may send now.
    pub(super) fn room(&self, lane: &IsolatedLane) -> usize {
        let free = WINDOW - self.unacked;
        (WINDOW_SHARE * free).saturating_sub(lane.unacked.len()).div_ceil(WINDOW_SHARE + 1)
    }

    /// Counts the tasks that a lane sends in this turn against the window, and merges the lane if it may.
    pub(super) fn end_turn(&mut self, now: Instant, namespace_id: &str, sent: &[Task], shared: &Progress) {
        let Some(lane) = self.lanes.get_mut(namespace_id) else { return };
        self.unacked += sent.len();
        lane.unacked.extend(sent.iter().map(|task| task.id));
        lane.last_turn = now;
        lane.merge_if_calm(now, shared);
    }

    /// Returns whether the receiver has shown that it takes every lane.
    pub(super) fn are_all_reported(&self) -> bool {
        self.lanes.values().all(|lane| lane.reported.is_some())
    }
}
