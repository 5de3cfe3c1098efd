//! The HIGH or the LOW lane that namespaces share.

use std::time::{Instant, SystemTime};

use super::LaneState;
use crate::{Task, TierAck};

/// Each ack allows at least this many more tasks. A window over unacked tasks would stall the lane behind one
/// that is being retried, and with no limit a burst would reach the receiver before its PAUSE came back.
const MIN_CREDIT: usize = 250;
/// The allowance doubles up to this while the receiver applies all of it between two acks.
const MAX_CREDIT: usize = 8000;

/// How far a lane has got.
pub(super) struct Progress {
    /// Everything of the lane below this has been sent.
    pub(super) cursor: i64,
    /// Everything of the lane below this is applied.
    pub(super) acked: i64,
    /// The time of the lane's last message on this connection.
    pub(super) last_message: Option<Instant>,
    /// Whether the lane's last read stopped short of the log's end.
    pub(super) is_behind: bool,
    /// When the last task that the lane sent was created.
    pub(super) last_task_created: Option<SystemTime>,
}

impl Progress {
    pub(super) fn at(id: i64) -> Self {
        Self { cursor: id, acked: id, last_message: None, is_behind: false, last_task_created: None }
    }
}

pub(super) struct SharedLane {
    pub(super) progress: Progress,
    pub(super) is_paused: bool,
    /// How many tasks the lane may send before the next ack.
    pub(super) credit: usize,
    /// The credit that an ack gives, unless it asks for a pause.
    allowance: usize,
    last_task_id: i64,
}

impl SharedLane {
    /// Makes a lane that starts at this id. It sends no task before the first ack.
    pub(super) fn at(id: i64) -> Self {
        Self { progress: Progress::at(id), is_paused: false, credit: 0, allowance: 0, last_task_id: 0 }
    }

    pub(super) fn handle_ack(&mut self, ack: TierAck) {
        let has_kept_up = self.credit == 0 && !self.is_paused && ack.watermark.id > self.last_task_id;
        let allowance = if has_kept_up { self.allowance * 2 } else { self.allowance / 2 };
        self.allowance = allowance.clamp(MIN_CREDIT, MAX_CREDIT);

        self.is_paused = ack.pause;
        self.credit = if ack.pause { 0 } else { self.allowance };

        let applied_below = ack.watermark.id.min(self.progress.cursor);
        self.progress.acked = self.progress.acked.max(applied_below);
    }

    pub(super) fn handle_sent(&mut self, tasks: &[Task]) {
        self.credit -= tasks.len();
        if let Some(last) = tasks.last() {
            self.last_task_id = last.id;
        }
    }

    pub(super) fn state(&self) -> LaneState {
        if self.is_paused {
            LaneState::Paused
        } else if self.credit == 0 {
            LaneState::AwaitingAck
        } else {
            LaneState::Flowing
        }
    }
}
