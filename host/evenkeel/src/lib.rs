//! A WebAssembly policy engine and gateway for Temporal.
//!
//! A [`Host`] holds a task [matcher], a [fleet] view and, if asked, a [replication] sender and receiver. It hands
//! its decisions to Wasm policies that the [engine] swaps while they run: whose calls are admitted, which worker gets
//! the next task, what becomes of each poller-scaling suggestion, and which namespaces to throttle.
//!
//! ```
//! use evenkeel::engine::{Builtin, Upload};
//! use evenkeel::fleet::{Poll, Worker};
//! use evenkeel::matcher::{QueueId, TaskKind};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let host = evenkeel::Host::builder().start().await?;
//! host.upload(Upload::new(Builtin::PassThrough.component())).await?;
//!
//! host.matcher().add(&QueueId::new("default", "orders", TaskKind::Activity), "ship it").await?;
//! let poll = Poll::activity(Worker::new("default", "orders", "worker-1")).target(5);
//! assert_eq!(host.matcher().poll(&poll).await?.unwrap().task, "ship it");
//! host.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! The library opens no port and no file unless asked, and installs no global recorder, subscriber or
//! signal handler.
//!
//! | Feature | Adds |
//! |---|---|
//! | `server` | the Temporal frontend, the gateway and its groups, the relay, replication over gRPC, the admin API and the dashboard |
//! | `sqlite` | the SQLite stores of the matcher and of replication |
//! | `cli` (default) | the `evenkeel` binary. Embedders turn it off with `default-features = false` |
//! | `traces` (default) | the binary's OpenTelemetry traces |

mod assemble;
mod builder;
mod health;
mod host;

pub use builder::{Builder, StartError};
#[cfg(feature = "server")]
#[doc(hidden)]
pub use evenkeel_server::HealthCheck;
#[cfg(feature = "server")]
pub use evenkeel_server::admin::{Access, AdminOptions, Token};
#[cfg(feature = "server")]
pub use evenkeel_server::{
    ActivityConfig, ConfigError, GatewayConfig, GroupConfig, Identity, ListenerOptions, ListenerTls,
    RelayConfig, ReplicationOptions, UpstreamTls,
};
pub use health::HostFailure;
pub use host::Host;
pub use {
    evenkeel_engine as engine, evenkeel_fleet as fleet, evenkeel_matcher as matcher,
    evenkeel_metrics as metrics, evenkeel_policy as policy, evenkeel_replication as replication,
};
