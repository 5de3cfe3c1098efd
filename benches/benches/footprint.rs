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

fn matcher(idle_timeout: Duration) -> (Matcher, TempDir) {
    let (directory, mut config) = (tempfile::tempdir().unwrap(), testing::config());
    config.idle_timeout = idle_timeout;
    let store = SqliteStore::open(directory.path().join("matcher.db")).unwrap();
    let fleets = Fleets::new(Arc::new(Native(PassThrough)), FleetConfig::default());
    (Matcher::start(config, Arc::new(store), Arc::new(fleets)).unwrap(), directory)
}

async fn add(matcher: &Matcher, count: usize, queue: impl Fn(usize) -> String) {
    let add = async |number: usize| {
        let task = Task::new(vec![0; 100]).fairness(format!("tenant-{}", number % 20), 1.0);
        matcher.add(&QueueId::new("default", queue(number), TaskKind::Activity), task).await.unwrap();
    };
    stream::iter(0..count).for_each_concurrent(ADDS_AT_ONCE, add).await;
}

async fn take(matcher: &Matcher, queue: &str, count: u32) -> Duration {
    let (poll, began) = (Poll::activity(Worker::new("default", queue, "worker")), Instant::now());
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
        let (heap, resident) = (HEAP.allocated(), resident_bytes());
        let (matcher, directory) = matcher(Duration::from_secs(3600));
        add(&matcher, size, |_| "deep".into()).await;
        take(&matcher, "deep", 1).await;
        let grown = (kib(HEAP.allocated() - heap), kib(resident_bytes().saturating_sub(resident)));
        println!("backlog of {size:>9}: heap +{:.0} KiB, RSS +{:.0} KiB", grown.0, grown.1);
        loaded.push((matcher, grown.0, Duration::ZERO, directory));
    }
    // In turns, so that a change in the machine's load hits both alike.
    for _ in 0..ROUNDS {
        for (matcher, _, per_task, _) in &mut loaded {
            *per_task += take(matcher, "deep", TASKS_PER_ROUND).await / ROUNDS as u32;
        }
    }
    let ((_, small_heap, small_time, _), (_, large_heap, large_time, _)) = (&loaded[0], &loaded[1]);
    println!("a dispatch: {small_time:.1?} and {large_time:.1?}");
    println!(
        "ten times the backlog: {:.2}x the heap, {:.2}x the time\n",
        large_heap / small_heap,
        large_time.div_duration_f64(*small_time)
    );
    for (matcher, ..) in &loaded {
        matcher.shutdown().await;
    }
}

async fn one_use_queues() {
    const QUEUES: usize = 10_000;
    let idle_timeout = testing::config().idle_timeout;
    let (matcher, _directory) = matcher(idle_timeout);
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
        let (before, mut capture) = (HEAP.allocated(), Capture::new(100));
        (0..count)
            .for_each(|value| capture.sample(&BACKGROUND_TASKS, &[["a", "b"][value % 2]], value as f64));
        println!("a capture of {count:>7} samples: {} bytes", HEAP.allocated() - before);
    }
}
