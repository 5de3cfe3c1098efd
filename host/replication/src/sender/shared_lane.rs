//! The HIGH or the LOW lane that namespaces share.

use std::time::{Instant, SystemTime};

use crate::TierAck;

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
    /// The time of its last message on this connection.
    pub(super) spoke: Option<Instant>,
    /// Whether its last read stopped short of the log's end.
    pub(super) is_behind: bool,
    /// When the last task that it sent was created.
    pub(super) newest: Option<SystemTime>,
}

impl Progress {
    pub(super) fn at(id: i64) -> Self {
        Self { cursor: id, acked: id, spoke: None, is_behind: false, newest: None }
    }
}

pub(super) struct SharedLane {
    pub(super) progress: Progress,
    pub(super) is_paused: bool,
    /// How many tasks it may send before the next ack.
    pub(super) credit: usize,
    allowance: usize,
    last_task: i64,
}

impl SharedLane {
    /// It sends no task before the first ack.
    pub(super) fn at(id: i64) -> Self {
        Self { progress: Progress::at(id), is_paused: false, credit: 0, allowance: 0, last_task: 0 }
    }

    pub(super) fn handle_ack(&mut self, TierAck { watermark, pause }: TierAck) {
        let has_kept_up = self.credit == 0 && !self.is_paused && watermark.id > self.last_task;
        self.allowance =
            if has_kept_up { self.allowance * 2 } else { self.allowance / 2 }.clamp(MIN_CREDIT, MAX_CREDIT);
        (self.is_paused, self.credit) = (pause, if pause { 0 } else { self.allowance });
        self.progress.acked = self.progress.acked.max(watermark.id.min(self.progress.cursor));
    }

    pub(super) fn handle_sent(&mut self, task: i64) {
        (self.credit, self.last_task) = (self.credit - 1, task);
    }
}
