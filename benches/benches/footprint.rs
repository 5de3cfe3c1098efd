//! What the matcher's memory follows: not the backlog, the queues once used, or the samples taken.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel::fleet::{FleetConfig, Fleets, Poll, Worker};
use evenkeel::matcher::store::SqliteStore;
use evenkeel::matcher::{Matcher, QueueId, Task, TaskKind, testing};
use evenkeel::metrics::{BACKGROUND_TASKS, Capture, Metric, Report, Sink};
use evenkeel::policy::hook::Native;
use evenkeel_benches::{Heap, is_benchmarking, resident_bytes};
use evenkeel_pass_through::PassThrough;
use futures_util::{StreamExt, stream};
use tempfile::TempDir;

#[global_allocator]
static HEAP: Heap = Heap::new(std::alloc::System, usize::MAX);

const ADDS_AT_ONCE: usize = 900;
const ROUNDS: usize = 40;
const TASKS_PER_ROUND: u32 = 1000;

#[tokio::main]
async fn main() {
    if is_benchmarking() {
        backlogs().await;
        one_use_queues().await;
        samples();
    }
}

/// A matcher with its store in a directory of its own.
struct OnDisk {
    matcher: Matcher,
    _directory: TempDir,
}

/// A matcher that holds one backlog, and what that costs.
struct Backlog {
    on_disk: OnDisk,
    heap_kib: f64,
    per_task: Duration,
}

fn start_matcher(idle_timeout: Duration) -> OnDisk {
    let directory = tempfile::tempdir().unwrap();
    let mut config = testing::config();
    config.idle_timeout = idle_timeout;
    let store = SqliteStore::open(directory.path().join("matcher.db")).unwrap();
    let fleets = Fleets::new(Arc::new(Native(PassThrough)), FleetConfig::default());
    let matcher = Matcher::start(config, Arc::new(store), Arc::new(fleets)).unwrap();
    OnDisk { matcher, _directory: directory }
}

async fn add(matcher: &Matcher, count: usize, queue: impl Fn(usize) -> String) {
    let add = async |number: usize| {
        let task = Task::new(vec![0; 100]).fairness(format!("tenant-{}", number % 20), 1.0);
        matcher.add(&QueueId::new("default", queue(number), TaskKind::Activity), task).await.unwrap();
    };
    stream::iter(0..count).for_each_concurrent(ADDS_AT_ONCE, add).await;
}

/// Takes this many tasks, and returns the mean time for one.
async fn take(matcher: &Matcher, queue: &str, count: u32) -> Duration {
    let poll = Poll::activity(Worker::new("default", queue, "worker"));
    let began = Instant::now();
    for _ in 0..count {
        matcher.poll(&poll).await.unwrap().expect("the backlog is kept");
    }
    began.elapsed() / count
}

fn kib(bytes: usize) -> f64 {
    bytes as f64 / 1024.0
}

async fn backlogs() {
    let mut loaded = Vec::new();
    for size in [100_000, 1_000_000] {
        let heap = HEAP.allocated();
        let resident = resident_bytes();
        let on_disk = start_matcher(Duration::from_secs(3600));
        add(&on_disk.matcher, size, |_| "deep".into()).await;
        take(&on_disk.matcher, "deep", 1).await;

        let heap_kib = kib(HEAP.allocated() - heap);
        let resident_kib = kib(resident_bytes().saturating_sub(resident));
        println!("backlog of {size:>9}: heap +{heap_kib:.0} KiB, RSS +{resident_kib:.0} KiB");
        loaded.push(Backlog { on_disk, heap_kib, per_task: Duration::ZERO });
    }

    // The backlogs take turns, so that a change in the machine's load hits both alike.
    for _ in 0..ROUNDS {
        for backlog in &mut loaded {
            backlog.per_task += take(&backlog.on_disk.matcher, "deep", TASKS_PER_ROUND).await / ROUNDS as u32;
        }
    }

    let small = &loaded[0];
    let large = &loaded[1];
    println!("a dispatch: {:.1?} and {:.1?}", small.per_task, large.per_task);
    println!(
        "ten times the backlog: {:.2}x the heap, {:.2}x the time\n",
        large.heap_kib / small.heap_kib,
        large.per_task.div_duration_f64(small.per_task)
    );

    for backlog in &loaded {
        backlog.on_disk.matcher.shutdown().await;
    }
}

async fn one_use_queues() {
    const QUEUES: usize = 10_000;
    let idle_timeout = testing::config().idle_timeout;
    let OnDisk { matcher, _directory } = start_matcher(idle_timeout);
    let show = |when: &str| {
        let mut series = 0;
        matcher.report(&mut |_: &Metric, _: &[&str], _| series += 1);
        let tasks = matcher.metric(BACKGROUND_TASKS.name, &[]).unwrap();
        println!("{when:24} {tasks:>6} tasks {series:>6} series {:>8.0} KiB of heap", kib(HEAP.allocated()));
    };

    show("baseline");
    add(&matcher, QUEUES, |number| number.to_string()).await;
    show("10,000 one-use queues");
    tokio::time::sleep(idle_timeout + Duration::from_secs(5)).await;
    show("35 s later");

    stream::iter(0..QUEUES)
        .for_each_concurrent(ADDS_AT_ONCE, async |queue| _ = take(&matcher, &queue.to_string(), 1).await)
        .await;
    println!("each still had its task\n");
    matcher.shutdown().await;
}

fn samples() {
    for count in [1000, 1_000_000] {
        let before = HEAP.allocated();
        let mut capture = Capture::new(100);
        for value in 0..count {
            capture.sample(&BACKGROUND_TASKS, &[["a", "b"][value % 2]], value as f64);
        }
        println!("a capture of {count:>7} samples: {} bytes", HEAP.allocated() - before);
    }
}
