//! What a process uses, from Linux's `/proc`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

const NEEDS_LINUX: &str = "this benchmark needs Linux";

/// An allocator that counts the live heap. It does not see SQLite's cache, which is in C.
pub type Heap = cap::Cap<std::alloc::System>;

/// What this process holds.
#[derive(Clone, Copy, Debug)]
pub struct Footprint(pub [(&'static str, usize); 5]);

impl Footprint {
    /// Measures it.
    pub fn now(heap: &Heap) -> Self {
        let entries = |directory| fs::read_dir(directory).expect(NEEDS_LINUX).count();
        Self([
            ("resident KiB", resident_bytes() >> 10),
            ("live heap KiB", heap.allocated() >> 10),
            ("mappings", fs::read_to_string("/proc/self/maps").expect(NEEDS_LINUX).lines().count()),
            ("threads", entries("/proc/self/task")),
            ("file descriptors", entries("/proc/self/fd")),
        ])
    }

    /// Prints each figure beside the earlier one, and returns those that have grown by more than 5 %.
    pub fn grown_since(self, earlier: Self) -> Vec<&'static str> {
        let compare = |((name, after), (_, before))| {
            let ratio = after as f64 / before as f64;
            println!("  {name:18}{before:>9} -> {after:<9}{ratio:.3}x");
            (ratio > 1.05).then_some(name)
        };
        self.0.into_iter().zip(earlier.0).filter_map(compare).collect()
    }
}

/// This process's resident memory.
pub fn resident_bytes() -> usize {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").expect(NEEDS_LINUX);
    let kib = |line: &str| line.strip_prefix("Rss:")?.trim_end_matches("kB").trim().parse::<usize>().ok();
    1024 * rollup.lines().find_map(kib).expect(NEEDS_LINUX)
}

/// Of all the threads that the process has now, in user space and in the kernel.
pub fn cpu_time(process: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{process}/task")).expect(NEEDS_LINUX).flatten();
    let nanoseconds = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    Duration::from_nanos(threads.filter_map(nanoseconds).sum())
}

/// Builds the `evenkeel` binary for release, and returns its path.
pub fn release_binary() -> PathBuf {
    // With a benchmark's features, so that wasmtime is not built twice.
    let targets = ["--package=evenkeel", "--package=evenkeel-benches", "--bin=evenkeel", "--bench=compare"];
    let built = Command::new(env!("CARGO")).args(["build", "--release", "--locked"]).args(targets).status();
    assert!(built.is_ok_and(|status| status.success()), "cannot build the binary");
    let this = std::env::current_exe().expect("a benchmark has a path");
    this.ancestors().nth(2).expect("it is in target/release/deps").join("evenkeel")
}
