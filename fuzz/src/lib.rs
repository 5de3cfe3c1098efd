//! What each fuzz target checks. A parser that is private to its crate is included by path.
#![allow(dead_code, unused_imports, reason = "only the parsers of the included modules are called")]
#![allow(clippy::duplicate_mod, reason = "a parser that is private to its parent is included once more")]

pub mod configuration;
pub mod gateway;
pub mod group;
pub mod recording;
pub mod replication;
pub mod requests;
pub mod scenario;
pub mod workers;

#[path = "../../host/evenkeel/src/cli/args/mod.rs"]
mod args;
#[path = "../../host/evenkeel/src/cli/config/mod.rs"]
mod config;
#[path = "../../host/evenkeel/src/cli/distribution/mod.rs"]
mod distribution;
#[allow(unreachable_pub, reason = "its own crate exports it")]
#[path = "../../host/server/src/drains.rs"]
mod drains;
#[path = "../../host/evenkeel/src/cli/hooks.rs"]
mod hooks;
#[path = "../../host/evenkeel/src/cli/support/mod.rs"]
mod support;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CheckFailed(String);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct ConfigError(String);

#[path = "../../host/evenkeel/src/cli/distribution/follow"]
mod followed {
    mod file;
    mod pause;

    pub(crate) fn read(path: &std::path::Path) -> anyhow::Result<()> {
        file::read(path).policies.map(drop)
    }
}

#[path = "../../host/evenkeel/src/cli/support/output"]
mod output {
    pub(crate) mod suggestion;
}

#[path = "../../host/server/src/temporal"]
mod temporal {
    pub(crate) mod admission;
    pub(crate) mod catalog;
    pub(crate) mod client_calls;
    pub(crate) mod eager;
    pub(crate) mod fields;
    pub(crate) mod methods;
    pub(crate) mod scaling;
    pub(crate) mod subject;
    pub(crate) mod tasks;
    pub(crate) mod workers;

    pub(crate) const ACTIVITY: scaling::TaskLayout = scaling::TaskLayout::ACTIVITY;
}
