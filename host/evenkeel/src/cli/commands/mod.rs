//! One module for each command.

pub(crate) mod dead_letters;
pub(crate) mod demo;
pub(crate) mod fleet;
mod hangup_signal;
pub(crate) mod journal;
mod loads;
pub(crate) mod matcher;
mod members;
pub(crate) mod policy;
pub(crate) mod recording;
mod relay;
pub(crate) mod replication;
pub(crate) mod serve;
pub(crate) mod simulate;
mod stop_signal;
pub(crate) mod tenants;
#[cfg(feature = "traces")]
mod traces;
mod traffic;
pub(crate) mod worker;
