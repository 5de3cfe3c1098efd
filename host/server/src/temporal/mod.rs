//! What Temporal's messages mean.

pub(crate) mod fields;
pub(crate) mod grpc_timeout;
pub mod survey;
pub(crate) mod workers;
