//! Twenty minutes of worker churn, floods, reconnects, swaps and faulty policies, on three hosts that talk gRPC.
//!
//! It fails if a task is lost, or if the hosts end with more than they held after a warm-up of the same kind.
//! `EVENKEEL_SOAK_SECONDS` changes its length.

mod cluster;
mod operator;
mod tenants;
mod workers;

use std::time::Duration;

use evenkeel::metrics::{Metric, Report};
use evenkeel_benches::{Footprint, Heap, is_benchmarking};
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use cluster::Cluster;
use operator::Tally;
use workers::Activities;

#[global_allocator]
static HEAP: Heap = Heap::new(std::alloc::System, usize::MAX);

const SEED: u64 = 1;
const WARM_UP: Duration = Duration::from_secs(120);
const DRAIN_WITHIN: Duration = Duration::from_secs(300);
/// This is longer than the test profile keeps an idle queue, and than tokio keeps an idle thread.
const SETTLE: Duration = Duration::from_secs(45);

#[tokio::main]
async fn main() {
    if !is_benchmarking() {
        return;
    }

    let seconds = std::env::var("EVENKEEL_SOAK_SECONDS")
        .map_or(1200, |text| text.parse().expect("a number of seconds"));
    let directory = tempfile::tempdir().unwrap();
    let mut rng = Rng::with_seed(SEED);
    let cluster = Cluster::start(directory.path()).await;
    let activities = Activities::default();
    println!("Seed {SEED}.");

    let length = Duration::from_secs(seconds);
    let first = run_phase(&cluster, &activities, &mut rng, WARM_UP.min(length)).await;
    let last = run_phase(&cluster, &activities, &mut rng, length).await;

    println!(
        "  tasks and series  ({:?}, {}) -> ({:?}, {})",
        first.tasks, first.series, last.tasks, last.series
    );
    let grown = last.footprint.grown_since(first.footprint);
    assert!(
        grown.is_empty() && last.tasks == first.tasks && last.series == first.series,
        "these grew: {grown:?}"
    );
    cluster.shutdown().await;
}

/// What the hosts hold when they are idle.
struct Holdings {
    footprint: Footprint,
    tasks: f64,
    series: usize,
}

/// How much work one phase has done.
struct Totals {
    started: usize,
    appended: usize,
    tally: Tally,
}

/// Runs everything at once, checks that nothing is lost, and returns what the hosts hold when they are idle again.
async fn run_phase(cluster: &Cluster, activities: &Activities, rng: &mut Rng, length: Duration) -> Holdings {
    let until = tokio::time::Instant::now() + length;
    let loads = async {
        let (started, appended, tally) = tokio::join!(
            activities.keep_starting(cluster, until),
            tenants::keep_appending(cluster, until),
            operator::keep_changing(cluster, rng.fork(), until),
        );
        let drained = async {
            tokio::join!(workers::check_results(cluster, started.clone()), cluster.applier.drained())
        };
        timeout(DRAIN_WITHIN, drained).await.expect("a task is lost");
        Totals { started: started.count(), appended, tally }
    };
    let Totals { started, appended, tally: Tally { changes, withdrawn } } = tokio::select! {
        () = activities.churn(cluster, Rng::with_seed(SEED)) => unreachable!("workers come and go for good"),
        totals = loads => totals,
    };

    let faults: u64 = cluster
        .hosts()
        .iter()
        .map(|host| host.engine().status())
        .map(|status| status.poller.faults + status.throttle.faults)
        .sum();
    println!(
        "{length:?}: all {started} activities have their result, and all {appended} replicated tasks are applied, through \
         {changes} changes and {withdrawn} withdrawals. So far: {} workers, {faults} faults, {} stream reconnects.",
        activities.workers(),
        cluster.receiver.receiver().unwrap().status()[0].disconnects,
    );

    operator::restore_defaults(cluster).await;
    sleep(SETTLE).await;
    // A stream that is being reopened has fewer series and sockets.
    cluster.await_fresh_stream().await;
    holdings(cluster)
}

fn holdings(cluster: &Cluster) -> Holdings {
    let mut series = 0;
    for host in cluster.hosts() {
        host.report(&mut |_: &Metric, _: &[&str], _| series += 1);
    }

    let footprint = Footprint::now(&HEAP);
    let tasks = cluster.hosts().iter().filter_map(|host| host.metric("evenkeel_background_tasks", &[])).sum();
    Holdings { footprint, tasks, series }
}
