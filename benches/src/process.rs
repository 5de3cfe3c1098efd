//! What a process uses, from Linux's `/proc`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

const NEEDS_LINUX: &str = "this benchmark needs Linux";
const THREADS: &str = "threads";
const OPEN_FILES: &str = "file descriptors";

/// An allocator that counts the live heap. It does not see SQLite's cache, which is in C.
pub type Heap = cap::Cap<std::alloc::System>;

/// What this process holds.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    gauges: [Gauge; 5],
}

#[derive(Clone, Copy, Debug)]
struct Gauge {
    name: &'static str,
    value: usize,
}

impl Footprint {
    /// Measures what the process holds now.
    pub fn now(heap: &Heap) -> Self {
        let entries = |directory| fs::read_dir(directory).expect(NEEDS_LINUX).count();
        let mappings = || fs::read_to_string("/proc/self/maps").expect(NEEDS_LINUX).lines().count();
        let gauges = [
            Gauge { name: "resident KiB", value: resident_bytes() >> 10 },
            Gauge { name: "live heap KiB", value: heap.allocated() >> 10 },
            Gauge { name: "mappings", value: mappings() },
            Gauge { name: THREADS, value: entries("/proc/self/task") },
            Gauge { name: OPEN_FILES, value: entries("/proc/self/fd") },
        ];
        Self { gauges }
    }

    /// How many threads the process had.
    pub fn threads(self) -> usize {
        self.value_of(THREADS)
    }

    /// How many files and sockets it had open.
    pub fn open_files(self) -> usize {
        self.value_of(OPEN_FILES)
    }

    fn value_of(self, name: &str) -> usize {
        self.gauges.iter().find(|gauge| gauge.name == name).expect("it is one of the gauges").value
    }

    /// Prints each figure beside the earlier one, and returns those that have grown by more than 5 %.
    pub fn grown_since(self, earlier: Self) -> Vec<&'static str> {
        let mut grown = Vec::new();
        for (Gauge { name, value }, before) in self.gauges.into_iter().zip(earlier.gauges) {
            let ratio = value as f64 / before.value as f64;
            println!("  {name:18}{:>9} -> {value:<9}{ratio:.3}x", before.value);
            if ratio > 1.05 {
                grown.push(name);
            }
        }
        grown
    }
}

/// This process's resident memory.
pub fn resident_bytes() -> usize {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").expect(NEEDS_LINUX);
    let kib = |line: &str| line.strip_prefix("Rss:")?.trim_end_matches("kB").trim().parse::<usize>().ok();
    1024 * rollup.lines().find_map(kib).expect(NEEDS_LINUX)
}

/// Returns the CPU time of all the threads that the process has now, in user space and in the kernel.
pub fn cpu_time(process: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{process}/task")).expect(NEEDS_LINUX).flatten();
    let nanoseconds = |thread: fs::DirEntry| {
        let statistics = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        statistics.split(' ').next()?.parse::<u64>().ok()
    };
    Duration::from_nanos(threads.filter_map(nanoseconds).sum())
}

/// Builds the `evenkeel` binary for release, and returns its path. `EVENKEEL_BINARY` names one to use in its place.
pub fn release_binary() -> PathBuf {
    if let Some(chosen) = std::env::var_os("EVENKEEL_BINARY") {
        return chosen.into();
    }

    // A benchmark is built too, for its features, so that wasmtime is not built twice.
    let targets = ["--package=evenkeel", "--package=evenkeel-benches", "--bin=evenkeel", "--bench=compare"];
    let built = Command::new(env!("CARGO")).args(["build", "--release", "--locked"]).args(targets).status();
    assert!(built.is_ok_and(|status| status.success()), "cannot build the binary");

    let this = std::env::current_exe().expect("a benchmark has a path");
    this.ancestors().nth(2).expect("it is in target/release/deps").join("evenkeel")
}
