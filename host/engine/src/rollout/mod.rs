//! What an operator changes: which version has which role, and how that is checked, stored and reported.

pub(crate) mod action;
mod control;
pub(crate) mod coordinator;
mod draft;
pub(crate) mod history;
mod hook_state;
mod library;
mod live_versions;
mod loader;
pub(crate) mod published;
pub(crate) mod scope;
pub(crate) mod shared;
pub mod signing;
mod state;
mod state_format;
pub(crate) mod status;
pub(crate) mod store;
pub(crate) mod upload;
