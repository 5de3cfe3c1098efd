//! The part of Temporal's gRPC API that Evenkeel speaks, as messages, clients and servers.
//!
//! The schema is Evenkeel's own and holds only the fields that it uses. Decoding drops all others, so
//! whatever is passed on stays as bytes.

/// `temporal.api.workflowservice.v1`, for workers and clients.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod workflow {
    tonic::include_proto!("temporal.api.workflowservice.v1");
}

/// `temporal.server.api.adminservice.v1`, for replication.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod admin {
    tonic::include_proto!("temporal.server.api.adminservice.v1");
}

/// The schema as a `FileDescriptorSet`, to compare with Temporal's.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
