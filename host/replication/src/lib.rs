//! Both ends of a Temporal replication stream, such that one tenant's flood does not delay the others.
//!
//! A [`Receiver`] reads batches from a [`Source`], hands their tasks to an [`Applier`], and acks what is
//! done. Each ack names the namespaces to throttle, and a [`sender`] moves those into lanes of their own.
//! Between two stock clusters, a [`relay`] does the same in the place of both.

mod message;
mod metrics;
mod pointers;
mod receiver;
pub mod relay;
pub mod sender;
mod shards;
#[cfg(feature = "sqlite")]
mod sqlite;
pub mod testing;

#[cfg(feature = "sqlite")]
pub use evenkeel_runtime::sqlite::OpenError;
pub use message::{Ack, Batch, Priority, Task, TierAck, Tiers, Watermark};
pub use receiver::applier::{Applier, ApplyError};
pub use receiver::config::{Config, NamespaceNames};
pub use receiver::dead_letters::{DeadLetter, DeadLetterChoice, DeadLetters, Retried};
pub use receiver::driver::Receiver;
pub use receiver::source::{Acks, Batches, ChannelSender, ChannelSource, Connection, Source};
pub use receiver::status::{HeldBy, Lane, LaneStatus, ListedNamespace, PauseCause, StreamStatus};
#[cfg(feature = "sqlite")]
pub use sqlite::{Journal, JournalEntry, SqliteDeadLetters};

/// The token that stops a [`Receiver`].
pub use tokio_util::sync::CancellationToken;

/// Any error of a transport or a store. Its message has the cause.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The state machines under the drivers, for Evenkeel's simulator and tests. They are not public API.
#[doc(hidden)]
pub mod logic {
    pub use crate::receiver::health::Evidence;
    pub use crate::receiver::intake::Intake;
    pub use crate::receiver::runs::{Step, Work, WorkId};
    pub use crate::receiver::stream::Stream;
    pub use crate::receiver::trackers::ProtocolError;
    pub use crate::relay::driver::{Relay, TargetConnection};
    pub use crate::relay::exchange::{Event, Exchange, STEP};
    pub use crate::relay::order::StreamNumber;
    pub use crate::relay::stream::{Outgoing, StreamKey};
    pub use crate::sender::buffer::ReadBuffer;
    pub use crate::sender::cursors::{Cursors, DecodedCursors};
    pub use crate::sender::outflow::{Next, Outflow, Request};
}
