//! The isolated lanes of one connection: split, merge back, retire.
//!
//! At any id, a namespace has one owner. Its lane takes over at the shared lane's cursor, and hands back at
//! its own, once that is not behind. So no task is sent twice or out of order, and no cursor goes back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::throttle::MAX_NAME_BYTES;

use super::shared_lane::Progress;
use crate::Ack;

/// Unacked tasks over all lanes. They count towards the receiver's one HIGH pause, at 500, so this is under half.
const WINDOW: usize = 249;
/// A lane may hold this many times what is left of the window, so one that is stuck leaves some.
const WINDOW_SHARE: usize = 4;
/// How long a namespace must be off the list before it merges back.
const COOLDOWN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Isolation {
    pub(super) lanes: BTreeMap<Arc<str>, Isolated>,
    unacked: usize,
}

pub(super) struct Isolated {
    pub(super) progress: Progress,
    pub(super) phase: Phase,
    /// The ids of the tasks that it has sent and that are not reported as applied.
    pub(super) unacked: VecDeque<i64>,
    /// Whether the receiver has yet to hear of its cursor or its retirement.
    pub(super) has_notice: bool,
    pub(super) last_turn: Instant,
    /// `None` while it is listed.
    pub(super) calm_since: Option<Instant>,
    /// The shared lane sent the namespace's tasks below this, so this lane's reports do not cover them.
    pub(super) split_at: i64,
    reported: Option<i64>,
}

/// After a merge, the lane's cursor is the id from which the shared lane carries the namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// It waits for its last tasks to be acked. The receiver forgets a retired lane, so that must come first.
    Merged,
    /// It waits to vanish from the acks, as the receiver would take a new lane for this one.
    Retired,
}

impl Isolated {
    fn new(now: Instant, progress: Progress) -> Self {
        Self {
            progress,
            phase: Phase::Open,
            unacked: VecDeque::new(),
            has_notice: true,
            last_turn: now,
            calm_since: Some(now),
            split_at: 0,
            reported: None,
        }
    }

    fn handle_listed(&mut self, now: Instant, shared: &Progress) {
        self.calm_since = None;
        // A marker that has not gone out is cancelled.
        if self.phase == Phase::Merged || (self.phase == Phase::Retired && self.has_notice) {
            (self.phase, self.has_notice) = (Phase::Open, true);
            if shared.cursor > self.progress.cursor {
                (self.progress.cursor, self.split_at, self.last_turn) = (shared.cursor, shared.cursor, now);
            }
        }
    }

    /// Returns how many tasks it covers.
    fn handle_report(&mut self, reported: i64, shared: &Progress) -> usize {
        let reported = reported.min(self.progress.cursor).max(self.reported.unwrap_or(0));
        let safe = if shared.acked < self.split_at { reported.min(shared.acked) } else { reported };
        (self.reported, self.progress.acked) = (Some(reported), self.progress.acked.max(safe));
        if self.phase == Phase::Merged && reported.min(self.progress.acked) >= self.progress.cursor {
            (self.phase, self.has_notice) = (Phase::Retired, true);
        }
        self.unacked.drain(..self.unacked.partition_point(|&id| id < reported)).len()
    }

    pub(super) fn merge_if_calm(&mut self, now: Instant, shared: &Progress) {
        let is_calm = self.calm_since.is_some_and(|since| now >= since + COOLDOWN);
        if self.phase == Phase::Open && is_calm && self.progress.cursor >= shared.cursor {
            (self.phase, self.has_notice) = (Phase::Merged, true);
        }
    }
}

impl Isolation {
    /// Saved lanes come back whatever the cap.
    pub(super) fn restore(&mut self, now: Instant, saved: &BTreeMap<String, i64>) {
        self.lanes = saved
            .iter()
            .map(|(id, &at)| (id.as_str().into(), Isolated::new(now, Progress::at(at))))
            .collect();
    }

    pub(super) fn handle_ack(&mut self, now: Instant, ack: &Ack, shared: &Progress, max_lanes: usize) {
        let listed: BTreeSet<&str> = ack.throttled.iter().map(String::as_str).collect();
        self.lanes.retain(|id, lane| {
            // A missing key is no progress: the receiver may not have seen the lane yet.
            let report = ack.lanes.get(&**id);
            self.unacked -= report.map_or(0, |reported| lane.handle_report(reported.id, shared));
            if listed.contains(&**id) {
                lane.handle_listed(now, shared);
            } else {
                lane.calm_since.get_or_insert(now);
                lane.merge_if_calm(now, shared);
            }
            let is_gone = lane.phase == Phase::Retired && !lane.has_notice && report.is_none();
            !(is_gone && shared.cursor >= lane.progress.cursor)
        });

        let mut open =
            self.lanes.values().filter(|lane| lane.phase != Phase::Retired || lane.has_notice).count();
        for id in ack.throttled.iter().filter(|id| (1..=MAX_NAME_BYTES).contains(&id.len())) {
            // The second bound is for a receiver that never lets go of a retired lane.
            if open < max_lanes
                && self.lanes.len() < max_lanes.saturating_mul(2)
                && !self.lanes.contains_key(&**id)
            {
                let progress = Progress { acked: shared.acked, ..Progress::at(shared.cursor) };
                self.lanes.insert(
                    id.as_str().into(),
                    Isolated { split_at: shared.cursor, calm_since: None, ..Isolated::new(now, progress) },
                );
                open += 1;
            }
        }
    }

    /// Whether the shared lane must leave this HIGH task out.
    pub(super) fn owns(&self, namespace_id: &str, task: i64) -> bool {
        self.lanes
            .get(namespace_id)
            .is_some_and(|lane| lane.phase == Phase::Open || task < lane.progress.cursor)
    }

    /// How many tasks the lane may send now.
    pub(super) fn room(&self, lane: &Isolated) -> usize {
        let free = WINDOW - self.unacked;
        (WINDOW_SHARE * free).saturating_sub(lane.unacked.len()).div_ceil(WINDOW_SHARE + 1)
    }

    pub(super) fn handle_sent(&mut self, namespace_id: &str, tasks: impl ExactSizeIterator<Item = i64>) {
        if let Some(lane) = self.lanes.get_mut(namespace_id) {
            self.unacked += tasks.len();
            lane.unacked.extend(tasks);
        }
    }

    /// Whether the receiver has shown that it takes every lane.
    pub(super) fn are_all_reported(&self) -> bool {
        self.lanes.values().all(|lane| lane.reported.is_some())
    }
}
