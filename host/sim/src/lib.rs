//! Runs a policy against modelled workers or traffic, with the real matcher, sender and receiver, on virtual
//! time. It is internal: use `evenkeel simulate`.

mod autoscaler;
mod compare;
mod figures;
mod fleet;
mod link;
pub mod live;
pub mod page;
pub mod plot;
mod scenario;
mod stream;

pub use autoscaler::{Autoscaler, Gate, PollerBehavior};
pub use compare::{Comparison, Contender, Options, Outcome, Policy, Row};
pub use figures::Figure;
pub use link::{Link, Workload};
pub use scenario::{SHIPPED, Scenario};

/// The least value that this share of them, from 0 to 1, do not exceed. It reorders them.
pub fn quantile<T: Ord + Copy>(values: &mut [T], share: f64) -> Option<T> {
    let rank = ((values.len() as f64 * share).ceil() as usize).clamp(1, values.len().max(1));
    (!values.is_empty()).then(|| *values.select_nth_unstable(rank - 1).1)
}
