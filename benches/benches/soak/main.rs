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
use workers::Activities;

#[global_allocator]
static HEAP: Heap = Heap::new(std::alloc::System, usize::MAX);

const SEED: u64 = 1;
const WARM_UP: Duration = Duration::from_secs(120);
const DRAIN_WITHIN: Duration = Duration::from_secs(300);
/// Longer than the test profile keeps an idle queue, and than tokio keeps an idle thread.
const SETTLE: Duration = Duration::from_secs(45);

#[tokio::main]
async fn main() {
    if !is_benchmarking() {
        return;
    }
    let seconds = std::env::var("EVENKEEL_SOAK_SECONDS")
        .map_or(1200, |text| text.parse().expect("a number of seconds"));
    let (directory, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(SEED));
    let (cluster, activities) = (Cluster::start(directory.path()).await, Activities::default());
    println!("Seed {SEED}.");

    let (footprint, tasks_and_series) =
        stir(&cluster, &activities, &mut rng, WARM_UP.min(Duration::from_secs(seconds))).await;
    let (last_footprint, last_tasks_and_series) =
        stir(&cluster, &activities, &mut rng, Duration::from_secs(seconds)).await;
    println!("  tasks and series  {tasks_and_series:?} -> {last_tasks_and_series:?}");
    let grown = last_footprint.grown_since(footprint);
    assert!(grown.is_empty() && last_tasks_and_series == tasks_and_series, "these grew: {grown:?}");
    cluster.shutdown().await;
}

/// Runs everything at once, checks that nothing is lost, and returns what the hosts hold when they are idle again.
async fn stir(
    cluster: &Cluster,
    activities: &Activities,
    rng: &mut Rng,
    length: Duration,
) -> (Footprint, (f64, usize)) {
    let (until, mut withdrawn) = (tokio::time::Instant::now() + length, 0);
    let loads = async {
        let (started, appended, changes) = tokio::join!(
            activities.keep_starting(cluster, until),
            tenants::keep_appending(cluster, until),
            operator::keep_changing(cluster, rng.fork(), until, &mut withdrawn),
        );
        let drained = async {
            tokio::join!(workers::check_results(cluster, started.clone()), cluster.applier.drained())
        };
        timeout(DRAIN_WITHIN, drained).await.expect("a task is lost");
        (started.count(), appended, changes)
    };
    let (started, appended, changes) = tokio::select! {
        () = activities.churn(cluster, Rng::with_seed(SEED)) => unreachable!("workers come and go for good"),
        totals = loads => totals,
    };
    let total = |name| cluster.hosts().iter().filter_map(|host| host.metric(name, &[])).sum::<f64>();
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
    let mut series = 0;
    cluster.hosts().iter().for_each(|host| host.report(&mut |_: &Metric, _: &[&str], _| series += 1));
    (Footprint::now(&HEAP), (total("evenkeel_background_tasks"), series))
}
