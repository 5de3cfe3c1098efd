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

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_hundred_swaps_under_load_lose_nothing_and_take_effect_at_once() {
    let host = Arc::new(Host::builder().start().await.unwrap());
    let policies = [1, 2].map(|delta| Guest::poller(&format!("plus-{delta}")).replacing(delta).build());
    host.upload(Upload::new(policies[0].clone())).await.unwrap();
    // Twice the swaps done, and odd while one is under way.
    let (phase, checked) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));

    let mut workers = JoinSet::new();
    for worker in 0..WORKERS {
        let (host, phase, checked) = (host.clone(), phase.clone(), checked.clone());
        workers.spawn(async move {
            let queue = QueueId::new("default", "queue", TaskKind::Activity);
            // A target this large keeps the guard on departures out of the way.
            let poll =
                Poll::activity(Worker::new("default", "queue", worker.to_string())).target(100_000_000);
            let (mut added, mut received) = (Vec::new(), Vec::new());
            while let Some(began) = Some(phase.load(SeqCst)).filter(|&phase| phase <= 2 * SWAPS) {
                added.push(format!("{worker}-{}", added.len()));
                host.matcher().add(&queue, added[added.len() - 1].clone()).await.unwrap();
                let dispatch = host.matcher().poll(&poll).await.unwrap().unwrap();
                received.push(String::from_utf8(dispatch.task.into()).unwrap());
                if began % 2 == 0 && phase.load(SeqCst) == began {
                    assert_eq!(
                        dispatch.suggestion,
                        Some(1 + (began / 2 % 2) as i32),
                        "after swap {}",
                        began / 2
                    );
                    checked.fetch_max(began + 1, SeqCst);
                }
                yield_now().await;
            }
            (added, received)
        });
    }
    for swap in 1..=SWAPS + 1 {
        while checked.load(SeqCst) <= phase.load(SeqCst) {
            assert!(workers.try_join_next().transpose().unwrap().is_none());
            std::thread::yield_now();
        }
        phase.fetch_add(1, SeqCst);
        if swap <= SWAPS {
            host.upload(Upload::new(policies[swap as usize % 2].clone())).await.unwrap();
            phase.fetch_add(1, SeqCst);
        }
    }

    let (added, received): (Vec<_>, Vec<_>) = workers.join_all().await.into_iter().unzip();
    let [added, received] = [added, received].map(|tasks| {
        let mut tasks = tasks.concat();
        tasks.sort_unstable();
        tasks
    });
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
