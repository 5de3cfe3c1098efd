//! Listeners, dialling and TLS.

pub(crate) mod dial;
pub(crate) mod grpc_timeout;
pub(crate) mod listener;
pub(crate) mod tls;
