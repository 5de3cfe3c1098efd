//! What Evenkeel's benchmarks share.

mod bare;
mod process;
mod table;
mod traffic;

use std::time::Instant;

pub use bare::{BareAdmission, BareDispatch, BarePoller};
pub use process::{Footprint, Heap, cpu_time, release_binary, resident_bytes};
pub use table::{Goal, Row, Unit};
pub use traffic::{Decision, Traffic, fleet_hook};

/// Whether this is `cargo bench`. Test runners also start a benchmark, to list or try it.
pub fn is_benchmarking() -> bool {
    std::env::args().any(|argument| argument == "--bench")
}

/// Returns the seconds that one call of each contender takes, as the median of batches of `calls`. The batches take
/// turns, so that a change in the machine's load hits them all alike.
pub fn side_by_side<const N: usize>(calls: usize, mut batches: [&mut dyn FnMut(); N]) -> [f64; N] {
    const ROUNDS: usize = 101;
    let round = |_| {
        batches.each_mut().map(|batch| {
            let start = Instant::now();
            batch();
            start.elapsed().as_secs_f64() / calls as f64
        })
    };
    medians(&Vec::from_iter((0..ROUNDS).map(round)))
}

/// Returns each contender's median over the rounds.
pub fn medians<const N: usize>(rounds: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|contender| {
        let mut figures = Vec::from_iter(rounds.iter().map(|round| round[contender]));
        let (_, median, _) = figures.select_nth_unstable_by(rounds.len() / 2, f64::total_cmp);
        *median
    })
}
