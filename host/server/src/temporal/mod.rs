//! What Temporal's messages mean.

pub(crate) mod fields;
pub(crate) mod scaling;
pub mod survey;
pub(crate) mod workers;
