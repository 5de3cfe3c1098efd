//! Receives Temporal replication streams, and tells the sender which namespaces to throttle.
//!
//! [`Stream`] is the logic of one stream, as a state machine. [`Receiver`] drives many of them on
//! tokio: it reads batches from a [`Source`], hands their tasks to an [`Applier`], and acks what is done.

mod applier;
mod config;
#[cfg(feature = "sqlite")]
mod journal;
mod message;
mod metrics;
mod receiver;
mod runs;
mod source;
mod status;
mod stream;
mod tenants;
mod throttle;
mod tracker;
mod trackers;

pub use applier::{Applier, ApplyError};
pub use config::{Config, NamespaceNames};
#[cfg(feature = "sqlite")]
pub use journal::{Journal, JournalError};
pub use message::{Ack, Batch, Priority, Task, TierAck, Tiers, Watermark};
pub use receiver::Receiver;
pub use runs::{Step, Work, WorkId};
pub use source::{Acks, Batches, BoxError, ChannelSender, ChannelSource, Connection, Source};
pub use status::{LaneStatus, ListedNamespace, StreamStatus};
pub use stream::Stream;
pub use trackers::ProtocolError;
