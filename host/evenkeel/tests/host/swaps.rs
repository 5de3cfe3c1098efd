//! Swaps and decisions on many threads at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use evenkeel::Host;
use evenkeel::engine::{Engine, Upload};
use evenkeel::fleet::{FleetConfig, Fleets, Poll, Worker};
use evenkeel::matcher::{QueueId, TaskKind};
use evenkeel_test_guests::Guest;
use tokio::task::{JoinSet, yield_now};

const SWAPS: u64 = 100;
const WORKERS: u64 = 4;

/// Keeps the swaps and the workers in step.
#[derive(Default)]
struct Progress {
    /// Twice the swaps that are done, plus one while a swap is under way.
    phase: AtomicU64,
    /// One more than the last phase in which a worker has checked a suggestion.
    checked: AtomicU64,
}

#[derive(Default)]
struct Tasks {
    added: Vec<String>,
    received: Vec<String>,
}

/// Adds and takes tasks until the swaps end. Each suggestion that no swap overlapped must be the active policy's.
async fn work(host: Arc<Host>, progress: Arc<Progress>, worker: u64) -> Tasks {
    let queue = QueueId::new("default", "queue", TaskKind::Activity);
    // A target this large keeps the guard on departures out of the way.
    let poll = Poll::activity(Worker::new("default", "queue", worker.to_string())).target(100_000_000);
    let mut tasks = Tasks::default();
    loop {
        let phase = progress.phase.load(SeqCst);
        if phase > 2 * SWAPS {
            return tasks;
        }

        let task = format!("{worker}-{}", tasks.added.len());
        tasks.added.push(task.clone());
        host.matcher().add(&queue, task).await.unwrap();
        let dispatch = host.matcher().poll(&poll).await.unwrap().unwrap();
        tasks.received.push(String::from_utf8(dispatch.task.into()).unwrap());

        let is_between_swaps = phase.is_multiple_of(2) && progress.phase.load(SeqCst) == phase;
        if is_between_swaps {
            let swaps = phase / 2;
            assert_eq!(dispatch.suggestion, Some(1 + (swaps % 2) as i32), "after swap {swaps}");
            progress.checked.fetch_max(phase + 1, SeqCst);
        }
        yield_now().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_hundred_swaps_under_load_lose_nothing_and_take_effect_at_once() {
    let host = Arc::new(Host::builder().start().await.unwrap());
    let policies = [1, 2].map(|delta| Guest::poller(&format!("plus-{delta}")).replacing(delta).build());
    host.upload(Upload::new(policies[0].clone())).await.unwrap();

    let progress = Arc::new(Progress::default());
    let mut workers = JoinSet::new();
    for worker in 0..WORKERS {
        workers.spawn(work(host.clone(), progress.clone(), worker));
    }
    for swap in 1..=SWAPS + 1 {
        while progress.checked.load(SeqCst) <= progress.phase.load(SeqCst) {
            assert!(workers.try_join_next().transpose().unwrap().is_none());
            std::thread::yield_now();
        }
        progress.phase.fetch_add(1, SeqCst);
        if swap <= SWAPS {
            host.upload(Upload::new(policies[swap as usize % 2].clone())).await.unwrap();
            progress.phase.fetch_add(1, SeqCst);
        }
    }

    let mut added = Vec::new();
    let mut received = Vec::new();
    for tasks in workers.join_all().await {
        added.extend(tasks.added);
        received.extend(tasks.received);
    }
    added.sort_unstable();
    received.sort_unstable();

    let status = host.engine().status().poller;
    assert!(added == received, "each task is delivered once");
    assert_eq!(
        (status.active.number, status.decisions, status.faults, status.fallbacks),
        (SWAPS + 1, added.len() as u64, 0, 0)
    );
}

#[test]
fn many_threads_deciding_for_one_fleet_lose_no_update_of_its_memory() {
    let engine = Engine::in_memory().unwrap();
    engine.upload(Upload::new(Guest::poller("counter").counting().build())).unwrap();
    let fleets = Fleets::new(engine.poller_hook(), FleetConfig::default());
    let decide = |worker: &str| {
        let poll = Poll::activity(Worker::new("default", "queue", worker)).target(5);
        fleets.open_poll(Instant::now(), &poll).answer(Instant::now(), 0, None);
    };
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || (0..1000).for_each(|_| decide(&format!("worker-{thread}"))));
        }
    });
    decide("last");
    // The guest shows its count as the pool's weight, in thousandths.
    assert_eq!(fleets.snapshot()[0].pools[0].weight, 8.001);
}
