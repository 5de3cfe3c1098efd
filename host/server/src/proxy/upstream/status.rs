//! What an operator is told about each upstream address.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// One upstream address, as the gateway finds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamStatus {
    /// One of the addresses that an upstream name stands for.
    pub address: SocketAddr,
    /// Whether it is well.
    pub state: UpstreamState,
    /// Why it is not healthy, if it is not.
    pub reason: Option<String>,
    /// The connections that take new calls.
    pub connections: usize,
    /// The calls that are open, on any connection.
    pub open_calls: usize,
}

/// Whether an upstream address is well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UpstreamState {
    /// It gets calls.
    Healthy,
    /// It fails its probes, and its calls go to other addresses.
    Ejected,
    /// It has no connection. Or it fails its probes, and is still tried because no address is healthy.
    Unreachable,
}

impl UpstreamState {
    pub(in crate::proxy) const ALL: [Self; 3] = [Self::Healthy, Self::Ejected, Self::Unreachable];

    /// The word for the state in metrics and in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Ejected => "ejected",
            Self::Unreachable => "unreachable",
        }
    }
}
