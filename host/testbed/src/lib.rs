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

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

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

/// An address that was free a moment ago, for a program that cannot pick a port and say which. Its port is below those
/// that the system gives to outgoing connections, and no earlier call has returned it.
pub fn free_address() -> SocketAddr {
    const FIRST_PORT: u32 = 10_000;
    const PORTS: u32 = 10_000;
    static TRIED: AtomicU32 = AtomicU32::new(0);

    let start = std::process::id().wrapping_mul(997) % PORTS;
    let try_next = |_| {
        let port = FIRST_PORT + (start + TRIED.fetch_add(1, Relaxed)) % PORTS;
        TcpListener::bind(("127.0.0.1", port as u16)).ok()?.local_addr().ok()
    };
    (0..PORTS).find_map(try_next).expect("no port is free")
}
