//! Moves one direction of a call, no faster than its reader takes it.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use http::HeaderMap;
use tokio::time::{sleep, timeout};

use super::Message;
use super::budget::{Budget, Purpose, Reservation};
use super::framing::framed_length;
use super::window::{Backlog, StreamWindow};

/// How long a call that has no room in the budget may go without moving.
const STALL_AFTER: Duration = Duration::from_secs(1);
const BUDGET_RETRY: Duration = Duration::from_millis(10);

/// A request or response body on its way through.
pub(super) struct Body<'a> {
    source: RecvStream,
    gathered: Gathered,
    /// The window of the connection that the source is on.
    window: &'a StreamWindow,
    /// This exists while the reader is behind.
    backlog: Option<Backlog<'a>>,
    watcher: Option<Watcher>,
    budget: &'a Arc<Budget>,
}

/// The start of a body, which has been read from the source and not yet sent.
#[derive(Default)]
pub(super) struct Gathered {
    pub(super) bytes: Bytes,
    /// Whether the bytes carry a charge of their own, so that they are sent whatever the budget's state.
    is_prepaid: bool,
}

/// Sees each piece of a body that follows those that were gathered.
pub(super) type Watcher = Box<dyn Fn(&[u8]) + Send + Sync>;

/// Why a body could not be sent to its end.
pub(super) enum PumpError {
    /// The side that sends the body failed.
    Source(h2::Error),
    /// The side that reads the body has gone.
    Sink,
    /// The reader is stuck, and the budget has no room for what waits for it.
    Stalled,
}

/// A first message that arrives in more than one piece.
#[derive(Default)]
struct PartialMessage {
    bytes: BytesMut,
    /// The room for the whole message, which is taken once its length is known.
    room: Option<Reservation>,
}

impl<'a> Body<'a> {
    pub(super) fn new(source: RecvStream, window: &'a StreamWindow, budget: &'a Arc<Budget>) -> Self {
        Self { source, gathered: Gathered::default(), window, backlog: None, watcher: None, budget }
    }

    /// Whether nothing follows the headers, not even trailers.
    pub(super) fn is_empty(&self) -> bool {
        self.gathered.bytes.is_empty() && self.source.is_end_stream()
    }

    /// Reads until the first message is whole. It stops early if the message is too slow, or too large for `limit`
    /// or for the budget.
    pub(super) async fn gather(&mut self, limit: usize, patience: Duration) -> Result<(), h2::Error> {
        let mut partial = PartialMessage::default();
        let read = timeout(patience, self.read_first_message(&mut partial, limit)).await;
        self.gathered = match read {
            Ok(Ok(Some(whole))) => Gathered { bytes: whole, is_prepaid: false },
            Ok(Ok(None)) | Err(_) => partial.into_gathered(),
            Ok(Err(error)) => return Err(error),
        };
        Ok(())
    }

    /// Returns the message if it comes in one piece. Otherwise it collects the pieces in `partial`.
    async fn read_first_message(
        &mut self,
        partial: &mut PartialMessage,
        limit: usize,
    ) -> Result<Option<Bytes>, h2::Error> {
        while let Some(chunk) = self.source.data().await.transpose()? {
            self.source.flow_control().release_capacity(chunk.len())?;
            // Most messages come in one piece, which needs no copy and is about to be sent on.
            if partial.bytes.is_empty() && framed_length(&chunk).is_some_and(|length| length <= chunk.len()) {
                return Ok(Some(chunk));
            }

            partial.bytes.extend_from_slice(&chunk);
            let Some(length) = framed_length(&partial.bytes) else { continue };
            if partial.room.is_none() && length <= limit {
                partial.make_room(length, self.budget);
            }
            if partial.room.is_none() || partial.bytes.len() >= length {
                break;
            }
        }
        Ok(None)
    }

    /// Lends an interceptor what [`Body::gather`] has read.
    pub(super) fn message<'m>(&'m mut self, headers: &'m mut HeaderMap, limit: usize) -> Message<'m> {
        Message {
            headers,
            gathered: &mut self.gathered,
            watcher: &mut self.watcher,
            budget: self.budget,
            limit,
            unframed: Default::default(),
        }
    }

    /// Sends the whole body on. `on_trailers` sees the trailers, and may edit them, just before they go.
    pub(super) async fn pump(
        mut self,
        sink: &mut SendStream<Bytes>,
        on_trailers: impl FnOnce(&mut HeaderMap),
    ) -> Result<(), PumpError> {
        let mut chunk = std::mem::take(&mut self.gathered.bytes);
        // What `gather` read has been released already.
        let mut unreleased_bytes = 0;
        loop {
            let is_last = self.source.is_end_stream();
            self.send(sink, chunk, is_last).await?;
            self.gathered.is_prepaid = false;
            self.source.flow_control().release_capacity(unreleased_bytes).map_err(PumpError::Source)?;
            if is_last {
                return Ok(());
            }
            if self.backlog.is_some() && self.source.flow_control().used_capacity() == 0 {
                self.backlog = None;
            }

            let next =
                unless_reset(sink, |context| self.source.poll_data(context).map(Option::transpose)).await?;
            let Some(next) = next else { break };
            if let Some(watch) = &self.watcher {
                watch(&next);
            }
            unreleased_bytes = next.len();
            chunk = next;
        }

        let sent = match unless_reset(sink, |context| self.source.poll_trailers(context)).await? {
            Some(mut trailers) => {
                on_trailers(&mut trailers);
                sink.send_trailers(trailers)
            }
            None => sink.send_data(Bytes::new(), true),
        };
        sent.map_err(|_| PumpError::Sink)
    }

    async fn send(
        &mut self,
        sink: &mut SendStream<Bytes>,
        mut chunk: Bytes,
        is_last: bool,
    ) -> Result<(), PumpError> {
        if chunk.is_empty() && is_last {
            return sink.send_data(chunk, true).map_err(|_| PumpError::Sink);
        }
        while !chunk.is_empty() {
            sink.reserve_capacity(chunk.len());
            if sink.capacity() == 0 {
                // The waits are boxed, so that the ten thousand calls that never wait do not carry their timers.
                Box::pin(self.wait_for_reader(sink)).await?;
            }

            let mut piece = chunk.split_to(sink.capacity().min(chunk.len()));
            if !self.gathered.is_prepaid {
                let charge = match self.budget.reserve(piece.len(), Purpose::Sending) {
                    Some(charge) => charge,
                    None => Box::pin(self.wait_for_budget(piece.len())).await?,
                };
                piece = charge.attach(piece);
            }
            sink.send_data(piece, is_last && chunk.is_empty()).map_err(|_| PumpError::Sink)?;
        }
        Ok(())
    }

    /// Waits until the sink takes bytes again. Only a body whose bytes are charged to the budget may wait for long.
    async fn wait_for_reader(&mut self, sink: &mut SendStream<Bytes>) -> Result<(), PumpError> {
        let has_capacity = poll_fn(|context| {
            while sink.capacity() == 0 {
                let Some(Ok(_)) = ready!(sink.poll_capacity(context)) else {
                    return Poll::Ready(Err(PumpError::Sink));
                };
            }
            Poll::Ready(Ok(()))
        });

        if self.gathered.is_prepaid || self.charge_backlog() {
            has_capacity.await
        } else {
            timeout(STALL_AFTER, has_capacity).await.unwrap_or(Err(PumpError::Stalled))
        }
    }

    /// Returns whether the budget pays for what piles up behind the reader.
    fn charge_backlog(&mut self) -> bool {
        let waiting_bytes = self.source.flow_control().used_capacity();
        let backlog = self.backlog.get_or_insert_with(|| Backlog::begin(self.window, self.budget));
        backlog.try_charge(self.budget, waiting_bytes)
    }

    async fn wait_for_budget(&self, bytes: usize) -> Result<Reservation, PumpError> {
        let attempts = STALL_AFTER.as_millis() / BUDGET_RETRY.as_millis();
        for _ in 0..attempts {
            sleep(BUDGET_RETRY).await;
            if let Some(charge) = self.budget.reserve(bytes, Purpose::Sending) {
                return Ok(charge);
            }
        }
        Err(PumpError::Stalled)
    }
}

impl Gathered {
    pub(super) fn prepaid(bytes: Bytes, charge: Reservation) -> Self {
        Self { bytes: charge.attach(bytes), is_prepaid: true }
    }
}

impl PartialMessage {
    /// Makes room for a message of `length` bytes, if the budget has it.
    fn make_room(&mut self, length: usize, budget: &Arc<Budget>) {
        self.room = budget.reserve(length, Purpose::Inspection);
        if self.room.is_some() {
            self.bytes.reserve(length.saturating_sub(self.bytes.len()));
        }
    }

    fn into_gathered(self) -> Gathered {
        let bytes = self.bytes.freeze();
        match self.room {
            Some(room) => Gathered::prepaid(bytes, room),
            None => Gathered { bytes, is_prepaid: false },
        }
    }
}

/// Reads from a source, but gives up as soon as there is nobody to send to.
async fn unless_reset<T>(
    sink: &mut SendStream<Bytes>,
    mut read: impl FnMut(&mut Context<'_>) -> Poll<Result<T, h2::Error>>,
) -> Result<T, PumpError> {
    poll_fn(|context| match read(context) {
        Poll::Ready(result) => Poll::Ready(result.map_err(PumpError::Source)),
        Poll::Pending => sink.poll_reset(context).map(|_| Err(PumpError::Sink)),
    })
    .await
}
