//! What changes in a run.
//!
//! It is stored as postcard, so any change to these types is a new format of the database.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// An attempt that the matcher has not confirmed, as after a crash or a refusal, is offered again after this.
const OFFER_AGAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) created: SystemTime,
    pub(super) state: State,
    pub(super) attempt: i32,
    pub(super) cancel: Option<Cancel>,
    pub(super) last_heartbeat: Option<SystemTime>,
    pub(super) heartbeat_details: Option<Bytes>,
    pub(super) last_failure: Option<Bytes>,
    pub(super) last_start: Option<Start>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum State {
    /// `offer_again` is `None` once the matcher has stored the attempt.
    Scheduled {
        since: SystemTime,
        offer_again: Option<SystemTime>,
    },
    Started {
        at: SystemTime,
    },
    BackingOff {
        until: SystemTime,
    },
    /// The outcome is a result if the status is "completed", and otherwise a failure.
    Closed {
        at: SystemTime,
        status: i32,
        outcome: Bytes,
    },
}

/// A client's request to cancel the run.
#[derive(Serialize, Deserialize)]
pub(super) struct Cancel {
    pub(super) request_id: String,
    pub(super) reason: String,
}

/// The start of an attempt by a worker.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub(super) at: SystemTime,
    pub(super) worker: String,
}

impl Progress {
    pub(super) fn new(now: SystemTime) -> Self {
        Self {
            created: now,
            state: State::offered(now, now),
            attempt: 1,
            cancel: None,
            last_heartbeat: None,
            heartbeat_details: None,
            last_failure: None,
            last_start: None,
        }
    }
}

impl State {
    /// Returns the state of an attempt that was scheduled at `since`, and is offered to the matcher now.
    pub(super) fn offered(since: SystemTime, now: SystemTime) -> Self {
        Self::Scheduled { since, offer_again: Some(now + OFFER_AGAIN_AFTER) }
    }
}
