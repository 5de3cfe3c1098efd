//! What Evenkeel's benchmarks share.

use std::path::PathBuf;
use std::process::Command;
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

/// An allocator that counts the live heap. It does not see SQLite's cache, which is in C.
pub type Heap = cap::Cap<std::alloc::System>;

/// This process's resident memory. Linux only.
pub fn resident_bytes() -> usize {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").expect("this benchmark needs Linux");
    let kib =
        rollup.lines().find_map(|line| line.strip_prefix("Rss:")?.trim_end_matches("kB").trim().parse().ok());
    1024 * kib.unwrap_or(0_usize)
}

/// Whether this is `cargo bench`. Test runners also start a benchmark, to list or try it.
pub fn is_benchmarking() -> bool {
    std::env::args().any(|argument| argument == "--bench")
}

/// Builds the `evenkeel` binary for release, and returns its path.
pub fn release_binary() -> PathBuf {
    // With this package's features too, so that no dependency is built twice.
    let packages = ["--package=evenkeel", "--package=evenkeel-benches", "--bin=evenkeel"];
    let built = Command::new(env!("CARGO")).args(["build", "--release", "--locked"]).args(packages).status();
    assert!(built.is_ok_and(|status| status.success()), "cannot build the binary");
    let this = std::env::current_exe().expect("a benchmark has a path");
    this.ancestors().nth(2).expect("it is in target/release/deps").join("evenkeel")
}
