//! What Temporal's methods and messages mean.

pub(crate) mod admission;
pub(crate) mod catalog;
pub(crate) mod client_calls;
pub(crate) mod eager;
pub(crate) mod fields;
pub(crate) mod methods;
pub(crate) mod scaling;
pub(crate) mod subject;
pub mod survey;
pub(crate) mod tasks;
pub(crate) mod turn;
pub(crate) mod workers;
