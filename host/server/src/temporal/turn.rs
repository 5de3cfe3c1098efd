//! Waits until the dispatcher lets a poll through, for the gateway and the embedded frontend alike.

use std::future::poll_fn;
use std::time::Duration;

use evenkeel_fleet::dispatch::{GatedPoll, Turn, longest_hold};
use evenkeel_runtime::now;
use futures_util::future::poll_immediate;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// Returns the poll's turn if it has come already, as it has for most.
pub(crate) async fn turn_at_once(poll: &mut GatedPoll) -> Option<Turn> {
    poll_immediate(turn(poll)).await
}

/// Holds a poll. It is to be answered empty well before its deadline, and as soon as `stop` is cancelled.
pub(crate) async fn hold(poll: &mut GatedPoll, deadline: Option<Duration>, stop: &CancellationToken) -> Turn {
    let turn = stop.run_until_cancelled(timeout(longest_hold(deadline), turn(poll))).await;
    turn.and_then(Result::ok).unwrap_or(Turn::Empty)
}

fn turn(poll: &mut GatedPoll) -> impl Future<Output = Turn> {
    poll_fn(|context| poll.poll_turn(now(), context.waker()))
}
