//! Evenkeel on the network: the Temporal frontend, the gateway, replication and the admin API.
//!
//! Embedders reach it through `evenkeel::Host`. Only what `evenkeel` re-exports is kept compatible.

mod activities;
pub mod admin;
mod dial;
mod fields;
mod frontend;
mod gateway;
mod grpc_timeout;
mod listener;
pub mod replication;
pub mod survey;
mod tasks;
mod tls;
mod workers;

pub use activities::{Activities, ActivityConfig};
pub use frontend::Frontend;
pub use gateway::{Gateway, GatewayConfig};
pub use listener::{Listener, ListenerOptions};
pub use replication::ReplicationOptions;
pub use tls::{Identity, ListenerTls, UpstreamTls};

/// A setting, an address or a TLS file that cannot be used. The message names it, and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);
