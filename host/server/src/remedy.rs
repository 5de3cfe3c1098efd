//! The next steps that end some errors. The binary words them in terms of its own flags and commands.

/// The step for an admin address that is not loopback and has no TLS.
pub const ALLOW_PLAINTEXT: &str = "set `access.allow_plaintext`";
/// The step for a call that needs a replication receiver, on a host that has none.
pub const ADD_REPLICATION_SOURCE: &str = "start it with a source to replicate from";
/// The step for a caller who wants more decisions than the host remembers.
pub const MAKE_RECORDING: &str = "make a recording";
