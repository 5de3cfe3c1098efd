//! Models of Temporal workers, run against the real matcher and fleet view on virtual time.

mod autoscaler;
mod fleet;
pub mod plot;

pub use autoscaler::{Autoscaler, Gate, PollerBehavior};
pub use fleet::{FleetOutcome, FleetScenario, WorkerModel};
