//! One poll, from its arrival to its end.

use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::directory::Seat;
use super::worker::Ticket;

/// A poll is answered empty after this long, well within the SDKs' deadline of 70 s.
const MAX_HOLD: Duration = Duration::from_secs(30);
/// Temporal warns of a poll that has less of its deadline left.
const LEFT_FOR_UPSTREAM: Duration = Duration::from_secs(10);

/// How long a poll with this deadline may be held before it is answered empty.
pub fn longest_hold(deadline: Option<Duration>) -> Duration {
    let Some(deadline) = deadline else { return MAX_HOLD };
    // A short deadline still gets some hold, or its worker would poll in a tight loop.
    deadline.saturating_sub(LEFT_FOR_UPSTREAM).max(deadline / 4).min(MAX_HOLD)
}

/// Whether a poll's credential is known to be good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Upstream has accepted it.
    Known,
    /// Its poll counts against the limits, but its worker is shown nowhere until upstream answers OK.
    Unknown,
}

/// What becomes of a poll that is held no longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It goes upstream.
    Forward,
    /// It is answered with no task, as its worker has shut down.
    Empty,
}

/// How a poll ended, unless it brought an activity task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PollEnd {
    /// Upstream answered it with no task.
    Empty,
    /// Upstream answered it, perhaps with a task of a kind that is not followed, such as a workflow task.
    Unread,
    /// Upstream would not serve its caller.
    Refused,
    /// The host answered it, or upstream failed.
    Unanswered,
    /// The worker cancelled it, or lost its connection.
    Cancelled,
}

/// A poll that is held or upstream. Dropping it ends it as cancelled.
#[must_use]
pub struct GatedPoll {
    /// This is `None` once the poll has ended, or if a bound keeps it out of the dispatcher.
    place: Option<Place>,
    caller: Caller,
    stage: Stage,
}

struct Place {
    seat: Seat,
    ticket: Ticket,
}

#[derive(Clone, Copy)]
enum Stage {
    /// Its fleet knows whether it is still held.
    Waiting,
    /// It is a drained worker's, and has no place.
    HeldToTheEnd,
    Forwarded {
        at: Instant,
    },
}

/// A poll that has brought a task.
pub(super) struct Forwarded {
    pub(super) seat: Seat,
    /// How long it was upstream.
    pub(super) wait: Duration,
}

impl GatedPoll {
    pub(super) fn seated(seat: Seat, ticket: Ticket, caller: Caller) -> Self {
        Self { place: Some(Place { seat, ticket }), caller, stage: Stage::Waiting }
    }

    pub(super) fn unseated(caller: Caller, is_drained: bool) -> Self {
        Self { place: None, caller, stage: if is_drained { Stage::HeldToTheEnd } else { Stage::Waiting } }
    }

    /// Says what to do with the poll, or has `waker` woken when that is known.
    pub fn poll_turn(&mut self, now: Instant, waker: &Waker) -> Poll<Turn> {
        let turn = match (self.stage, &self.place) {
            (Stage::HeldToTheEnd, _) => return Poll::Pending,
            (Stage::Forwarded { .. }, _) => return Poll::Ready(Turn::Forward),
            (Stage::Waiting, None) => Poll::Ready(Turn::Forward),
            (Stage::Waiting, Some(Place { seat, ticket })) => {
                seat.fleet.lock().turn(seat.worker, *ticket, waker)
            }
        };
        if turn == Poll::Ready(Turn::Forward) {
            self.stage = Stage::Forwarded { at: now };
        }
        turn
    }

    /// Ends the poll, which may give another its turn.
    pub fn end(mut self, now: Instant, how: PollEnd) {
        self.finish(now, how);
    }

    /// Gives up the poll's place to the caller, who must end it there.
    pub(super) fn into_forwarded(mut self, now: Instant) -> Option<Forwarded> {
        let Stage::Forwarded { at } = self.stage else { return None };
        Some(Forwarded { seat: self.place.take()?.seat, wait: now.duration_since(at) })
    }

    fn finish(&mut self, now: Instant, how: PollEnd) {
        if let Some(Place { seat, ticket }) = self.place.take() {
            seat.fleet.lock().end_poll(now, seat.worker, ticket, self.caller, how);
        }
    }
}

impl Drop for GatedPoll {
    fn drop(&mut self) {
        if self.place.is_some() {
            self.finish(evenkeel_runtime::now(), PollEnd::Cancelled);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_leaves_upstream_most_of_a_short_deadline() {
        let hold = |seconds| longest_hold(Some(Duration::from_secs(seconds))).as_secs_f64();
        assert_eq!([70, 30, 11, 4].map(hold), [30.0, 20.0, 2.75, 1.0]);
        assert_eq!(longest_hold(None), MAX_HOLD);
    }
}
