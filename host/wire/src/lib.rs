//! The part of Temporal's gRPC API that Evenkeel speaks, as messages, clients and servers.
//!
//! The schema is Evenkeel's own and holds only the fields that it uses. Decoding drops all others, so
//! whatever is passed on stays as bytes.

/// The package `temporal.api.workflowservice.v1`, which workers and clients call.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod workflow {
    tonic::include_proto!("temporal.api.workflowservice.v1");
}

/// The package `temporal.server.api.adminservice.v1`, which replication uses.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod admin {
    tonic::include_proto!("temporal.server.api.adminservice.v1");
}

/// The schema as a `FileDescriptorSet`, to compare with Temporal's.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
