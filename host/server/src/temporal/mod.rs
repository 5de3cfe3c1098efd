//! What Temporal's methods and messages mean.

pub(crate) mod fields;
pub(crate) mod methods;
pub(crate) mod scaling;
pub mod survey;
pub(crate) mod workers;
