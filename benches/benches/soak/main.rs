//! Twenty minutes of worker churn, floods, reconnects, swaps and faulty policies, on a server, a relay, two receivers
//! and a group of gateways that loses members and its store.
//!
//! It fails if a task is lost, if some kind of trouble never came, or if the hosts end with more than they held after a
//! warm-up of the same kind. `EVENKEEL_SOAK_SECONDS` changes its length.

mod baseline;
mod clients;
mod cluster;
mod connection;
mod group;
mod holdings;
mod operator;
mod policies;
mod tenants;
mod trouble;
mod workers;

use std::time::Duration;

use evenkeel_benches::{Heap, is_benchmarking};
use fastrand::Rng;
use tokio::time::{Instant, timeout};

use clients::Clients;
use cluster::Cluster;
use holdings::Holdings;
use trouble::{Counters, Trouble};
use workers::Workers;

#[global_allocator]
static HEAP: Heap = Heap::new(std::alloc::System, usize::MAX);

const SEED: u64 = 1;
const WARM_UP: Duration = Duration::from_secs(120);
const DRAIN_WITHIN: Duration = Duration::from_secs(300);
/// An idle member gives a blocking thread work twice a second, and tokio's threads take it in turns. With tokio's usual
/// 10 s, the pool would never shrink from its peak.
const KEEP_IDLE_THREAD: Duration = Duration::from_millis(20);

fn main() {
    if !is_benchmarking() {
        return;
    }

    let seconds = std::env::var("EVENKEEL_SOAK_SECONDS")
        .map_or(1200, |text| text.parse().expect("a number of seconds"));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.enable_all().thread_keep_alive(KEEP_IDLE_THREAD);
    runtime.build().unwrap().block_on(Box::pin(soak(Duration::from_secs(seconds))));
}

async fn soak(length: Duration) {
    let directory = tempfile::tempdir().unwrap();
    let mut rng = Rng::with_seed(SEED);
    let cluster = Cluster::start(directory.path()).await;
    let clients = Clients::default();
    let workers = Workers::default();
    println!("Seed {SEED}.");

    let mut run_and_rest = async |length: Duration| {
        Box::pin(run_phase(&cluster, &clients, &workers, &mut rng, length)).await;
        baseline::restore(&cluster).await;
        Holdings::when_idle(&cluster, &HEAP).await
    };
    let first = run_and_rest(WARM_UP.min(length)).await;
    let last = run_and_rest(length).await;

    let departures = last.departures_from(&first);
    assert!(departures.is_empty(), "these are not at their baseline: {departures:?}");
    cluster.shutdown().await;
}

/// Runs everything at once, and checks that nothing is lost and that each kind of trouble came.
async fn run_phase(cluster: &Cluster, clients: &Clients, workers: &Workers, rng: &mut Rng, length: Duration) {
    operator::set_limits(&cluster.group).await;
    let before = Counters::now(cluster);
    let until = Instant::now() + length;

    let loads = async {
        let (starts, appended, changes, members_lost, stores_lost, most_polls_held) = tokio::join!(
            clients.keep_starting(&cluster.group, until),
            tenants::keep_appending(cluster, until),
            operator::keep_changing(cluster, rng.fork(), until),
            trouble::keep_losing_members(&cluster.group, rng.fork(), until),
            trouble::keep_losing_store(&cluster.group, rng.fork(), until),
            trouble::most_polls_held(&cluster.group, until),
        );
        let drained = async {
            tokio::join!(clients::check_results(cluster, starts.ids.clone()), tenants::await_applied(cluster))
        };
        timeout(DRAIN_WITHIN, drained).await.expect("a task is lost");
        println!(
            "{length:?}: all {} activities have their result, and all {appended} replicated tasks are applied by both \
             receivers. So far {} workers have joined.",
            starts.ids.len(),
            workers.joined(),
        );

        let counters = Counters::now(cluster).since(before);
        Trouble { members_lost, stores_lost, refusals: starts.refusals, most_polls_held, changes, counters }
    };
    let trouble = tokio::select! {
        () = workers.churn(cluster, Rng::with_seed(SEED)) => unreachable!("workers come and go for good"),
        trouble = loads => trouble,
    };
    trouble.print_and_check(length);
}
