//! Moves one direction of a call, no faster than its reader takes it.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use http::HeaderMap;
use tokio::time::timeout;

use super::STREAM_WINDOW_BYTES;
use super::budget::{Budget, Purpose, Reservation};
use super::message::{self, MAX_MESSAGE_BYTES};

/// A stream whose reader takes nothing for this long is charged for the window that fills up behind it.
const STALL_AFTER: Duration = Duration::from_secs(1);

pub(super) enum Broken {
    Source(h2::Error),
    Sink,
    /// The reader is stuck, and the budget has no room for what waits for it.
    Stalled,
}

/// A request or response body on its way through.
pub(super) struct Body<'a> {
    source: RecvStream,
    /// Read from the source, and not yet sent.
    held: Bytes,
    reservation: Option<Reservation<'a>>,
    budget: &'a Budget,
}

impl<'a> Body<'a> {
    pub(super) fn new(source: RecvStream, budget: &'a Budget) -> Self {
        Self { source, held: Bytes::new(), reservation: None, budget }
    }

    /// Whether nothing follows the headers, not even trailers.
    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty() && self.source.is_end_stream()
    }

    /// The start of the body, as far as [`Body::gather`] has read it.
    pub(super) fn held(&self) -> &Bytes {
        &self.held
    }

    /// Reads until the first message is whole. Stops early if it is too large for the limit or the budget.
    pub(super) async fn gather(&mut self) -> Result<(), h2::Error> {
        let mut pieces = BytesMut::new();
        while let Some(chunk) = self.source.data().await.transpose()? {
            self.source.flow_control().release_capacity(chunk.len())?;
            // Most messages come in one piece, which needs no copy and is about to be sent on.
            if pieces.is_empty() && message::framed_length(&chunk).is_some_and(|length| length <= chunk.len())
            {
                self.held = chunk;
                return Ok(());
            }
            pieces.extend_from_slice(&chunk);
            let Some(length) = message::framed_length(&pieces) else { continue };
            if self.reservation.is_none() && length <= MAX_MESSAGE_BYTES {
                self.reservation = self.budget.reserve(length, Purpose::Inspection);
                pieces.reserve(if self.reservation.is_some() {
                    length.saturating_sub(pieces.len())
                } else {
                    0
                });
            }
            if self.reservation.is_none() || pieces.len() >= length {
                break;
            }
        }
        self.held = pieces.freeze();
        Ok(())
    }

    /// Makes sure that the budget covers `bytes` in place of what is held.
    pub(super) fn make_room(&mut self, bytes: usize) -> bool {
        if bytes <= self.held.len().max(STREAM_WINDOW_BYTES as usize) {
            return true;
        }
        self.budget
            .reserve(bytes, Purpose::Inspection)
            .map(|larger| self.reservation = Some(larger))
            .is_some()
    }

    pub(super) fn replace_held(&mut self, bytes: Bytes) {
        self.held = bytes;
    }

    /// Sends everything on. `on_trailers` sees them just before they go.
    pub(super) async fn pump(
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
            self.reservation = None;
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
        &self,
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
                // Boxed, so that the ten thousand polls that never wait here do not carry its timer.
                Box::pin(self.wait_for_reader(sink)).await?;
            }
            let piece = chunk.split_to(sink.capacity().min(chunk.len()));
            sink.send_data(piece, is_last && chunk.is_empty()).map_err(|_| Broken::Sink)?;
        }
        Ok(())
    }

    async fn wait_for_reader(&self, sink: &mut SendStream<Bytes>) -> Result<(), Broken> {
        let mut room = poll_fn(|context| {
            while sink.capacity() == 0 {
                ready!(sink.poll_capacity(context)).and_then(Result::ok).ok_or(Broken::Sink)?;
            }
            Poll::Ready(Ok(()))
        });
        if let Ok(result) = timeout(STALL_AFTER, &mut room).await {
            return result;
        }
        let _charge =
            self.budget.reserve(STREAM_WINDOW_BYTES as usize, Purpose::Stall).ok_or(Broken::Stalled)?;
        room.await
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
