//! Runs a policy against modelled workers or traffic, with the real matcher, sender, receiver and relay, on
//! virtual time. It is internal: use `evenkeel simulate`.

mod admission;
mod agenda;
mod autoscaler;
mod compare;
mod dispatch;
mod fault_counter;
mod figures;
mod fleet;
mod link;
pub mod live;
pub mod page;
mod parallel;
pub mod plot;
mod relay;
mod scenario;
mod stream;
mod tracer;

pub use autoscaler::{Autoscaler, Gate, PollerBehavior};
pub use compare::{Comparison, Contender, Options, Outcome, Policy, Row};
pub use figures::Figure;
pub use link::{Attempt, Link, Workload};
pub use relay::{Clusters, RelayedPair};
pub use scenario::{SHIPPED, Scenario, Subject};

/// Returns the least value that `share` of the values, from 0 to 1, do not exceed. It reorders the values.
pub fn quantile<T: Ord + Copy>(values: &mut [T], share: f64) -> Option<T> {
    if values.is_empty() {
        return None;
    }

    let rank = ((values.len() as f64 * share).ceil() as usize).clamp(1, values.len());
    let (_, value, _) = values.select_nth_unstable(rank - 1);
    Some(*value)
}
