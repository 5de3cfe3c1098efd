//! Deadlines for a client that holds a slot, so that one which stalls cannot keep the others out.

use std::io;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

/// How long a client may send nothing of a body, or take nothing of a recording.
const MAX_SILENCE: Duration = Duration::from_secs(15);
/// How long a whole body may take to arrive, and the end of a recording to leave.
const MAX_TRANSFER: Duration = Duration::from_secs(120);

/// Ends a transfer that stalls, or that trickles on for too long.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    end: Instant,
}

impl Deadline {
    /// The deadline of a transfer whose data takes this long to come about.
    pub(super) fn after(length: Duration) -> Self {
        Self { end: Instant::now() + length + MAX_TRANSFER }
    }

    /// Waits for the client to make one step.
    pub(super) async fn step<T>(self, step: impl Future<Output = T>) -> io::Result<T> {
        let due = self.end.min(Instant::now() + MAX_SILENCE);
        timeout_at(due, step).await.map_err(|_| {
            let problem = format!(
                "the client stalled for {MAX_SILENCE:?}, or took over {MAX_TRANSFER:?} in all; try again"
            );
            io::Error::new(io::ErrorKind::TimedOut, problem)
        })
    }
}

/// Makes reading the request's body fail at its deadline.
pub(super) async fn limit_body(request: Request) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    let deadline = Deadline::after(Duration::ZERO);
    request.map(|body| {
        Body::from_stream(stream::try_unfold(body.into_data_stream(), move |mut chunks| async move {
            let chunk = deadline.step(chunks.next()).await?.transpose().map_err(io::Error::other)?;
            io::Result::Ok(chunk.map(|chunk| (chunk, chunks)))
        }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_may_be_slow_but_not_silent_or_endless() {
        for (seconds_apart, chunks, expected) in [(10, 5, Ok(50)), (16, 5, Err(15)), (7, 100, Err(120))] {
            let slow = stream::iter(0..chunks).then(move |_| async move {
                tokio::time::sleep(Duration::from_secs(seconds_apart)).await;
                io::Result::Ok("x")
            });
            let start = Instant::now();
            let request = limit_body(Request::new(Body::from_stream(slow))).await;
            let read = axum::body::to_bytes(request.into_body(), usize::MAX).await;

            let seconds = start.elapsed().as_secs();
            assert_eq!(read.map(|_| seconds).map_err(|_| seconds), expected);
        }
    }
}
