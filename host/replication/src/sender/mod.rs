//! The sending end: serves a [`TaskLog`] to receivers, and moves the namespaces that they list into lanes.
//!
//! Shared traffic goes first, and isolated namespaces share what is left. A list can delay a task, and
//! never drop it.

pub(crate) mod buffer;
mod config;
pub(crate) mod cursors;
mod driver;
mod isolation;
pub(crate) mod log;
mod memory;
mod metrics;
pub(crate) mod outflow;
mod shared_lane;
mod status;
mod stream;

pub use crate::shards::shard_of;
#[cfg(feature = "sqlite")]
pub use crate::sqlite::SqliteLog;
pub use config::{Config, ReceiverId, Remote};
pub use driver::Sender;
pub use log::{Page, Read, TaskLog};
pub use memory::MemoryLog;
pub use status::{LaneState, LaneStatus, StreamStatus};
