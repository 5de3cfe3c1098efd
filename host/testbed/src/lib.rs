//! Real processes and stub peers on loopback, for tests and benchmarks. Everything here panics on failure.

pub mod activities;
mod delay;
mod grpc;
pub mod pair;
mod process;
pub mod protobuf;
mod registry;
mod renaming;
pub mod stand_ins;
mod temporal;
mod valkey;

use std::path::{Path, PathBuf};

pub use delay::DelayRelay;
pub use grpc::{Call, Incoming, NOT_SERVING, Peer, Reply, SERVING, Stub, WORKFLOW_SERVICE, frame};
pub use process::{Process, Server, assert_fails, evenkeel, http, succeed};
pub use registry::Registry;
pub use temporal::{FleetRun, Temporal, python, tool};
pub use valkey::Valkey;

/// The root of the checkout.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// An address that was free a moment ago, for a program that cannot pick a port and say which.
pub fn free_address() -> std::net::SocketAddr {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}
