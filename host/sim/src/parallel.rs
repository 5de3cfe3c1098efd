//! Runs independent jobs on all cores.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Returns the results in the order of the jobs.
pub(crate) fn in_parallel<J: Sync, R: Send>(jobs: &[J], run: impl Fn(&J) -> R + Sync) -> Vec<R> {
    let next_index = AtomicUsize::new(0);
    let work = || {
        let mut results = BTreeMap::new();
        loop {
            let index = next_index.fetch_add(1, Relaxed);
            let Some(job) = jobs.get(index) else { return results };
            results.insert(index, run(job));
        }
    };

    let thread_count = thread::available_parallelism().map_or(1, NonZero::get).min(jobs.len());
    let mut results = BTreeMap::new();
    thread::scope(|scope| {
        let threads: Vec<_> = (0..thread_count).map(|_| scope.spawn(work)).collect();
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
    });
    results.into_values().collect()
}
