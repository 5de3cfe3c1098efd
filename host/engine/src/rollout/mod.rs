//! What an operator changes: which version has which role, and how that is checked, stored and reported.

pub(crate) mod action;
pub(crate) mod control;
mod draft;
pub(crate) mod history;
mod hook_state;
pub(crate) mod library;
mod live_versions;
pub(crate) mod scope;
pub mod signing;
mod state;
mod state_format;
pub(crate) mod status;
pub(crate) mod store;
pub(crate) mod upload;
