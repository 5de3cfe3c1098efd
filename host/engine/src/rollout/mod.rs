//! What an operator changes.

pub(crate) mod action;
pub(crate) mod control;
pub(crate) mod history;
pub(crate) mod library;
pub(crate) mod scope;
pub mod signing;
pub(crate) mod state;
pub(crate) mod status;
pub(crate) mod store;
pub(crate) mod upload;
