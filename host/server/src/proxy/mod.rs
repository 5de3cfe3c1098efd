//! HTTP/2 forwarding, upstreams and budgets.

pub(crate) mod budget;
pub(crate) mod call;
pub(crate) mod connection;
pub(crate) mod message;
pub(crate) mod pump;
pub(crate) mod upstream;

/// What a peer may send on one stream before the gateway has passed it on.
const STREAM_WINDOW_BYTES: u32 = 128 << 10;
/// As large as HTTP/2 allows, so that streams that are stuck never hold up the rest of a connection.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
/// What one stream may have queued for the socket.
const SEND_BUFFER_BYTES: usize = 64 << 10;
const MAX_HEADER_BYTES: u32 = 256 << 10;
