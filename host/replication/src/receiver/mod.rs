//! The receiving end: `intake` is the logic of all of a host's streams, and `driver` runs it on tokio.

pub(crate) mod applier;
pub(crate) mod config;
pub(crate) mod dead_letters;
pub(crate) mod driver;
mod failures;
pub(crate) mod health;
pub(crate) mod intake;
mod metrics;
pub(crate) mod runs;
mod shared;
mod slots;
pub(crate) mod source;
pub(crate) mod status;
pub(crate) mod stream;
pub(crate) mod stream_driver;
mod tenants;
pub(crate) mod throttle;
mod tracker;
pub(crate) mod trackers;
mod workflow_locks;
