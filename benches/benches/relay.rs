//! The relay between two real dev servers. Name cases to run only those: `link`, `target`, `free` and `kills`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use evenkeel_benches::{is_benchmarking, release_binary};
use evenkeel_testbed::pair::{Cluster, Pair, PairOptions};
use evenkeel_testbed::succeed;
use futures_util::{StreamExt, stream};
use tokio::time::{MissedTickBehavior, interval, sleep};

const INPUT_BYTES: usize = 8000;
const STARTS_AT_ONCE: usize = 8;
const QUIET_EVERY: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(300);

#[tokio::main]
async fn main() {
    if !is_benchmarking() {
        return;
    }
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_chosen = |case: &str| named.is_empty() || named.iter().any(|name| name == case);
    let binary = &release_binary();

    if is_chosen("link") {
        let options = PairOptions { link_bytes_per_second: Some(80_000), ..PairOptions::default() };
        compare_policies("a link of 80 kB/s", binary, options, 400).await;
    }
    if is_chosen("target") {
        let options =
            PairOptions { target_settings: &["history.persistenceMaxQPS=80"], ..PairOptions::default() };
        compare_policies("a target at 80 database calls a second", binary, options, 600).await;
    }
    if is_chosen("free") {
        compare_with_no_relay(binary).await;
    }
    if is_chosen("kills") {
        kill_in_mid_flood(binary).await;
    }
}

struct Outcome {
    /// With under a hundred samples, this is the worst.
    quiet_p99: Duration,
    quiet_median: Duration,
    drained_in: Duration,
}

async fn compare_policies(case: &str, binary: &Path, options: PairOptions<'_>, workflows: usize) {
    let mut outcomes = Vec::new();
    for policy in ["pass-through", "noisy-neighbor"] {
        let pair = Pair::start(binary, options).await;
        let upload = ["policy", "upload", &format!("builtin:{policy}"), "--hook=throttle"];
        succeed(&mut pair.source.relay.as_ref().unwrap().command(&upload));
        let outcome = measure(&pair, workflows).await;
        let Outcome { quiet_p99, quiet_median, drained_in } = outcome;
        println!(
            "{case}, {policy}: quiet p50 {quiet_median:.2?}, p99 {quiet_p99:.2?}; {workflows} drained in {drained_in:.1?}"
        );
        outcomes.push(outcome);
    }

    let better = outcomes[0].quiet_p99.div_duration_f64(outcomes[1].quiet_p99);
    let longer = outcomes[1].drained_in.div_duration_f64(outcomes[0].drained_in);
    println!("{case}: the quiet p99 is {better:.1}x better, and the flood takes {longer:.2}x as long");
}

async fn compare_with_no_relay(binary: &Path) {
    let workflows = 2000;
    let direct =
        measure(&Pair::start(binary, PairOptions { is_direct: true, ..Default::default() }).await, workflows)
            .await;
    let relayed = measure(&Pair::start(binary, PairOptions::default()).await, workflows).await;
    println!(
        "no bottleneck: {workflows} workflows take {:.1?} with no relay and {:.1?} with one, which is {:.2}x the throughput",
        direct.drained_in,
        relayed.drained_in,
        direct.drained_in.div_duration_f64(relayed.drained_in),
    );
}

async fn start_flood(source: &Cluster, ids: impl Iterator<Item = String>) {
    let start = async |id: String| {
        while !source.try_start("noisy", &id, INPUT_BYTES).await {
            sleep(LOOK_EVERY).await;
        }
    };
    stream::iter(ids).for_each_concurrent(STARTS_AT_ONCE, start).await;
}

/// Lag runs from a workflow's start on the source until it is in the target's database.
async fn measure(pair: &Pair, workflows: usize) -> Outcome {
    let began = Instant::now();
    let flood = start_flood(&pair.source, (0..workflows).map(|number| format!("flood-{number}")));

    let mut waiting = BTreeMap::new();
    let mut lags = Vec::new();
    let mut drained_in = None;
    let watch = async {
        let mut looks = interval(LOOK_EVERY);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while drained_in.is_none() || !waiting.is_empty() {
            assert!(began.elapsed() < PATIENCE, "the flood does not drain");
            looks.tick().await;
            let started = (lags.len() + waiting.len()) as u32;
            let id = format!("quiet-{started}");
            if drained_in.is_none()
                && began.elapsed() > QUIET_EVERY * started
                && pair.source.try_start("quiet", &id, 0).await
            {
                waiting.insert(id, Instant::now());
            }

            let Ok(arrived) = pair.target.query::<String>("SELECT workflow_id FROM current_executions")
            else {
                continue;
            };
            lags.extend(arrived.iter().filter_map(|id| waiting.remove(id)).map(|started| started.elapsed()));
            if arrived.iter().filter(|id| id.starts_with("flood-")).count() == workflows {
                drained_in.get_or_insert(began.elapsed());
            }
        }
    };
    tokio::join!(flood, watch);

    let mut quantile = |share| evenkeel_sim::quantile(&mut lags, share).unwrap();
    Outcome { quiet_p99: quantile(0.99), quiet_median: quantile(0.5), drained_in: drained_in.unwrap() }
}

async fn kill_in_mid_flood(binary: &Path) {
    const KILLS: usize = 20;
    const PER_KILL: usize = 60;
    let mut pair =
        Pair::start(binary, PairOptions { link_bytes_per_second: Some(400_000), ..Default::default() }).await;
    let id = |number| format!("flood-{number}");

    let mut kills_with_a_backlog = 0;
    for kill in 0..KILLS {
        start_flood(&pair.source, (kill * PER_KILL..(kill + 1) * PER_KILL).map(id)).await;
        assert!(pair.source.try_signal("noisy", &id(kill * PER_KILL / 2)).await);
        // The target takes up to two seconds to come back, and a kill before that would prove nothing.
        let status = || pair.source.relay.as_ref().unwrap().json(&["replication", "status"])["relay"].take();
        while status()["finished"] == 0 {
            sleep(LOOK_EVERY).await;
        }
        kills_with_a_backlog += usize::from(status()["buffer_bytes"] != 0);
        pair.source.kill_relay();
    }

    let began = Instant::now();
    for id in (0..KILLS * PER_KILL).map(id) {
        while pair.target.history("noisy", &id).await != pair.source.history("noisy", &id).await {
            assert!(began.elapsed() < PATIENCE, "{id} differs between the two sides");
            sleep(LOOK_EVERY).await;
        }
    }
    assert_eq!(pair.target.dead_letters(), 0);
    println!(
        "{KILLS} kills, {kills_with_a_backlog} with tasks in the buffer: all {} histories are equal, and no task is set aside",
        KILLS * PER_KILL
    );
}
