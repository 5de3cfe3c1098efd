//! Where batches come from.

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::{mpsc, watch};

use crate::{Ack, Batch, BoxError};

/// The receiver's half of a connection. It ends when the receiver is done with it.
pub type Acks = BoxStream<'static, Ack>;
/// The sender's half of a connection. After an error or its end, the receiver connects again.
pub type Batches = BoxStream<'static, Result<Batch, BoxError>>;

/// Turns each change of a channel into an ack. A sender that is slow to read gets only the newest.
pub(crate) fn newest_acks(channel: watch::Receiver<Ack>) -> Acks {
    let acks = stream::unfold(channel, |mut channel| async move {
        channel.changed().await.ok()?;
        let ack = channel.borrow_and_update().clone();
        Some((ack, channel))
    });
    acks.fuse().boxed()
}

/// A transport to a sending cluster.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// Opens a stream. The sender speaks first, so this must not wait for an ack.
    async fn connect(&self, stream: StreamId, acks: Acks) -> Result<Batches, BoxError>;

    /// Returns the sending cluster's number of shards, if it says. With a wrong count, some tasks would
    /// never come.
    async fn shards(&self) -> Option<u32> {
        None
    }
}

/// A [`Source`] in the same process, for tests and examples.
pub struct ChannelSource {
    connections: mpsc::Sender<Connection>,
}

/// The sending end of a [`ChannelSource`].
pub struct ChannelSender {
    connections: mpsc::Receiver<Connection>,
}

/// One stream, as its sender sees it. Dropping it ends the stream.
#[non_exhaustive]
pub struct Connection {
    /// The stream that the receiver asked for.
    pub stream: StreamId,
    batches: mpsc::Sender<Batch>,
    acks: Acks,
}

impl ChannelSource {
    /// Makes a source and the sender that it connects to.
    pub fn pair() -> (Self, ChannelSender) {
        let (connect, accept) = mpsc::channel(1);
        (Self { connections: connect }, ChannelSender { connections: accept })
    }
}

#[async_trait]
impl Source for ChannelSource {
    async fn connect(&self, stream: StreamId, acks: Acks) -> Result<Batches, BoxError> {
        let (batches, mut inbox) = mpsc::channel(1);
        let connection = Connection { stream, batches, acks };
        self.connections.send(connection).await.map_err(|_| "the sender is gone")?;
        Ok(stream::poll_fn(move |context| inbox.poll_recv(context)).map(Ok).boxed())
    }
}

impl ChannelSender {
    /// Waits for the receiver to connect. Returns `None` once the receiver is gone.
    pub async fn accept(&mut self) -> Option<Connection> {
        self.connections.recv().await
    }
}

impl Connection {
    /// Waits until the receiver has room. Returns whether it is still connected.
    pub async fn send(&self, batch: Batch) -> bool {
        self.batches.send(batch).await.is_ok()
    }

    /// Waits for the next ack. Returns `None` once the receiver has closed the stream.
    pub async fn ack(&mut self) -> Option<Ack> {
        self.acks.next().await
    }
}
