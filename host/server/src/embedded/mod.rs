//! The server that stands in for Temporal: its gRPC frontend and its standalone activities.

pub(crate) mod activities;
pub(crate) mod frontend;
