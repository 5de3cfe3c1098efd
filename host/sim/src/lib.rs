//! Models of Temporal workers, run against the real matcher and fleet view on virtual time.

mod autoscaler;
mod fleet;
mod link;
pub mod live;
pub mod plot;

pub use autoscaler::{Autoscaler, Gate, PollerBehavior};
pub use fleet::{FleetOutcome, FleetScenario, WorkerModel};
pub use link::{Link, Workload};

/// The least value that this share of them, from 0 to 1, do not exceed. It reorders them.
pub fn quantile<T: Ord + Copy>(values: &mut [T], share: f64) -> Option<T> {
    let rank = ((values.len() as f64 * share).ceil() as usize).clamp(1, values.len().max(1));
    (!values.is_empty()).then(|| *values.select_nth_unstable(rank - 1).1)
}
