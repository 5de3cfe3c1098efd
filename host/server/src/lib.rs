//! Evenkeel on the network: the Temporal frontend, the gateway and its groups, the relay, replication and the admin API.
//!
//! Embedders reach it through `evenkeel::Host`. Only what `evenkeel` re-exports is kept compatible.

pub mod admin;
mod damage;
mod drains;
mod embedded;
mod gateway;
mod group;
mod health;
mod net;
mod proxy;
pub mod remedy;
pub mod replication;
mod temporal;
mod traffic;

pub use drains::Drains;
pub use embedded::activities::{Activities, ActivityConfig};
pub use embedded::frontend::Frontend;
pub use gateway::{Gateway, GatewayConfig, own_upstream};
pub use group::{Group, GroupConfig, GroupStatus, MemberStatus};
pub use health::{Health, HealthCheck};
pub use net::listener::{Listener, ListenerOptions};
pub use net::tls::{CertificateExpiry, Certificates, Identity, ListenerTls, UpstreamTls, reload_tls_files};
pub use proxy::{UpstreamState, UpstreamStatus};
pub use replication::{RelayConfig, ReplicationOptions};
pub use temporal::survey;
pub use traffic::{CallObserver, LatencyView, MethodView, TraceContext, TracedCall, Traffic, TrafficView};

/// A setting, an address or a TLS file cannot be used. The message names it, and gives the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);
