//! The matcher's rules, as state machines with no clock, no store and no runtime.

mod backlog;
mod dispatch;
mod level;
mod limiter;
mod queue;
mod rates;
mod stored;
mod stride;
mod suggestion;

pub(crate) use backlog::{Backlog, MAX_WAITING_ADDS, Need};
pub use dispatch::Ticket;
pub(crate) use dispatch::{Match, Pairing, Receipt};
pub(crate) use queue::{LoadedBacklog, Queue, Side};
pub(crate) use stored::{DecodeError, Metadata, Page, Record, decode, encode, newer_format};
