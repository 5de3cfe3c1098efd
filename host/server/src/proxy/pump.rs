//! Moves one direction of a call, no faster than its reader takes it.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use http::HeaderMap;
use tokio::time::{sleep, timeout};

use super::STREAM_WINDOW_BYTES;
use super::budget::{Budget, Purpose, Reservation};
use super::message;

/// How long a call that has no room in the budget may go without moving.
const STALL_AFTER: Duration = Duration::from_secs(1);
const BUDGET_RETRY: Duration = Duration::from_millis(10);

pub(crate) enum Broken {
    Source(h2::Error),
    Sink,
    /// The reader is stuck, and the budget has no room for what waits for it.
    Stalled,
}

/// A request or response body on its way through.
pub(crate) struct Body<'a> {
    source: RecvStream,
    /// Read from the source, and not yet sent.
    held: Bytes,
    /// Whether `held` carries a charge of its own, so that it is sent whatever the budget's state.
    is_prepaid: bool,
    /// Taken when the reader first falls behind.
    window: Option<Reservation>,
    budget: &'a Arc<Budget>,
}

impl<'a> Body<'a> {
    pub(crate) fn new(source: RecvStream, budget: &'a Arc<Budget>) -> Self {
        Self { source, held: Bytes::new(), is_prepaid: false, window: None, budget }
    }

    /// Whether nothing follows the headers, not even trailers.
    pub(crate) fn is_empty(&self) -> bool {
        self.held.is_empty() && self.source.is_end_stream()
    }

    /// The start of the body, as far as [`Body::gather`] has read it.
    pub(crate) fn held(&self) -> &Bytes {
        &self.held
    }

    /// Reads until the first message is whole. Stops early if it is too slow, or too large for `limit`
    /// or for the budget.
    pub(crate) async fn gather(&mut self, limit: usize, patience: Duration) -> Result<(), h2::Error> {
        let (mut pieces, mut reservation) = (BytesMut::new(), None);
        let read = async {
            while let Some(chunk) = self.source.data().await.transpose()? {
                self.source.flow_control().release_capacity(chunk.len())?;
                // Most messages come in one piece, which needs no copy and is about to be sent on.
                if pieces.is_empty()
                    && message::framed_length(&chunk).is_some_and(|length| length <= chunk.len())
                {
                    return Ok(Some(chunk));
                }
                pieces.extend_from_slice(&chunk);
                let Some(length) = message::framed_length(&pieces) else { continue };
                if reservation.is_none() && length <= limit {
                    reservation = self.budget.reserve(length, Purpose::Inspection);
                    pieces.reserve(if reservation.is_some() {
                        length.saturating_sub(pieces.len())
                    } else {
                        0
                    });
                }
                if reservation.is_none() || pieces.len() >= length {
                    break;
                }
            }
            Ok::<_, h2::Error>(None)
        };
        match (timeout(patience, read).await.unwrap_or(Ok(None))?, reservation) {
            (Some(whole), _) => self.held = whole,
            (None, Some(reservation)) => self.replace_held(pieces.freeze(), reservation),
            (None, None) => self.held = pieces.freeze(),
        }
        Ok(())
    }

    /// Room to hold something that has been made of the body.
    pub(crate) fn reserve(&self, bytes: usize) -> Option<Reservation> {
        self.budget.reserve(bytes, Purpose::Inspection)
    }

    pub(crate) fn replace_held(&mut self, bytes: Bytes, charge: Reservation) {
        (self.held, self.is_prepaid) = (charge.attach(bytes), true);
    }

    /// Sends everything on. `on_trailers` sees them just before they go.
    pub(crate) async fn pump(
        mut self,
        sink: &mut SendStream<Bytes>,
        on_trailers: impl FnOnce(&HeaderMap),
    ) -> Result<(), Broken> {
        let mut chunk = std::mem::take(&mut self.held);
        // What `gather` read has been released already.
        let mut unreleased = 0;
        loop {
            let is_last = self.source.is_end_stream();
            self.send(sink, chunk, is_last).await?;
            self.is_prepaid = false;
            self.source.flow_control().release_capacity(unreleased).map_err(Broken::Source)?;
            if is_last {
                return Ok(());
            }
            match unless_reset(sink, |context| self.source.poll_data(context).map(Option::transpose)).await? {
                Some(next) => (unreleased, chunk) = (next.len(), next),
                None => break,
            }
        }
        match unless_reset(sink, |context| self.source.poll_trailers(context)).await? {
            Some(trailers) => {
                on_trailers(&trailers);
                sink.send_trailers(trailers)
            }
            None => sink.send_data(Bytes::new(), true),
        }
        .map_err(|_| Broken::Sink)
    }

    async fn send(
        &mut self,
        sink: &mut SendStream<Bytes>,
        mut chunk: Bytes,
        is_last: bool,
    ) -> Result<(), Broken> {
        if chunk.is_empty() && is_last {
            return sink.send_data(chunk, true).map_err(|_| Broken::Sink);
        }
        while !chunk.is_empty() {
            sink.reserve_capacity(chunk.len());
            if sink.capacity() == 0 {
                // Boxed, so that the ten thousand polls that never wait do not carry the timers.
                Box::pin(self.wait_for_reader(sink)).await?;
            }
            let mut piece = chunk.split_to(sink.capacity().min(chunk.len()));
            if !self.is_prepaid {
                piece = match self.budget.reserve(piece.len(), Purpose::Sending) {
                    Some(charge) => charge.attach(piece),
                    None => Box::pin(self.wait_for_budget(piece.len())).await?.attach(piece),
                };
            }
            sink.send_data(piece, is_last && chunk.is_empty()).map_err(|_| Broken::Sink)?;
        }
        Ok(())
    }

    async fn wait_for_reader(&mut self, sink: &mut SendStream<Bytes>) -> Result<(), Broken> {
        let room = poll_fn(|context| {
            while sink.capacity() == 0 {
                ready!(sink.poll_capacity(context)).and_then(Result::ok).ok_or(Broken::Sink)?;
            }
            Poll::Ready(Ok(()))
        });
        if self.window.is_none() && !self.is_prepaid {
            self.window = self.budget.reserve(STREAM_WINDOW_BYTES as usize, Purpose::Window);
        }
        if self.window.is_some() || self.is_prepaid {
            room.await
        } else {
            timeout(STALL_AFTER, room).await.unwrap_or(Err(Broken::Stalled))
        }
    }

    async fn wait_for_budget(&self, bytes: usize) -> Result<Reservation, Broken> {
        for _ in 0..STALL_AFTER.as_millis() / BUDGET_RETRY.as_millis() {
            sleep(BUDGET_RETRY).await;
            if let Some(charge) = self.budget.reserve(bytes, Purpose::Sending) {
                return Ok(charge);
            }
        }
        Err(Broken::Stalled)
    }
}

/// Reads from a source, but gives up as soon as there is nobody to send to.
async fn unless_reset<T>(
    sink: &mut SendStream<Bytes>,
    mut read: impl FnMut(&mut Context<'_>) -> Poll<Result<T, h2::Error>>,
) -> Result<T, Broken> {
    poll_fn(|context| match read(context) {
        Poll::Pending => sink.poll_reset(context).map(|_| Err(Broken::Sink)),
        ready => ready.map_err(Broken::Source),
    })
    .await
}
