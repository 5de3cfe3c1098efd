//! Listeners, dialling, TLS and deadlines.

pub(crate) mod credential;
pub(crate) mod dial;
pub(crate) mod grpc_timeout;
pub(crate) mod listener;
pub(crate) mod tls;
