//! Temporal's replication stream over gRPC, in both roles and through a relay.

pub mod codec;
mod names;
mod relay;
mod service;
mod source;

use std::path::PathBuf;

use crate::net::credential::Credential;
use crate::net::dial::Target;
use crate::{ConfigError, UpstreamTls};
pub use names::SourceNames;
pub use relay::RelayConfig;
pub(crate) use relay::RelayEndpoint;
pub use service::ReplicationService;
pub use source::GrpcSource;

/// Temporal's own peers accept messages of up to this size.
const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// The metadata keys that name a stream: the receiver's cluster and shard, and then the sender's.
const STREAM_KEYS: [&str; 4] = [
    "temporal-client-cluster-id",
    "temporal-client-shard-id",
    "temporal-server-cluster-id",
    "temporal-server-shard-id",
];

/// How a host meets its replication peers on the network.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReplicationOptions {
    /// The TLS towards the source. By default there is none. A sender has the TLS of the worker port.
    pub tls: Option<UpstreamTls>,
    /// A file with a bearer token for the source, such as a JWT. It is read again for each stream and call.
    pub token_file: Option<PathBuf>,
    /// What Temporal calls this cluster once it has been added there. Default `evenkeel`.
    pub cluster_name: String,
    /// Temporal adds only a cluster that has the same value as itself. Default 10.
    pub failover_version_increment: u32,
}

impl ReplicationOptions {
    /// Says why a source at this address could not be dialled, if the address or a file is at fault.
    pub fn check(&self, source: &str) -> Result<(), ConfigError> {
        self.credential()?;
        Target::parse_all(&[source.into()], self.tls.as_ref()).map(drop)
    }

    pub(crate) fn credential(&self) -> Result<Credential, ConfigError> {
        self.token_file.as_deref().map_or(Ok(Credential::None), Credential::file)
    }
}

impl Default for ReplicationOptions {
    fn default() -> Self {
        Self { tls: None, token_file: None, cluster_name: "evenkeel".into(), failover_version_increment: 10 }
    }
}
