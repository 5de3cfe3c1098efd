//! Evenkeel on the network: the Temporal frontend, the replication client and the admin API.
//!
//! Embedders reach all of this through `evenkeel::Host`.

mod activities;
pub mod admin;
mod frontend;
mod listener;
pub mod replication;
mod workers;

pub use frontend::Frontend;

/// An error and its causes on one line. Transport errors keep the useful part at the end of the chain.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut causes: Vec<_> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}
