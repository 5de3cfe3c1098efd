//! What Evenkeel's benchmarks share.

use std::time::{Duration, Instant};

/// The time of one call of each contender, as the median of batches that take turns, so that a
/// change in the machine's load hits them all alike.
pub fn side_by_side<const N: usize>(
    calls_per_batch: u32,
    mut contenders: [&mut dyn FnMut(); N],
) -> [Duration; N] {
    const BATCHES: usize = 101;
    let mut times = [[Duration::ZERO; BATCHES]; N];
    for batch in 0..BATCHES {
        for (call, times) in contenders.iter_mut().zip(&mut times) {
            let start = Instant::now();
            (0..calls_per_batch).for_each(|_| call());
            times[batch] = start.elapsed() / calls_per_batch;
        }
    }
    times.map(|mut times| *times.select_nth_unstable(BATCHES / 2).1)
}
