//! How far one namespace's flood delays twenty quiet ones, under each policy.
//!
//! Two hosts talk gRPC on loopback, on the real clock, with the log in SQLite and the policy in Wasm. Each case
//! runs its variants side by side, so that they meet the same machine. It takes about twelve minutes.

use std::time::{Duration, Instant, SystemTime};

use evenkeel::Host;
use evenkeel::engine::{Builtin, Upload};
use evenkeel::replication::sender::{self, SqliteLog};
use evenkeel::replication::{Applier, Config, Task};
use evenkeel_benches::is_benchmarking;
use evenkeel_sim::live::{QuietLag, TimedApplier, offer_flood, offer_quiet};
use evenkeel_sim::quantile;
use futures_util::future::join_all;
use tokio::time::sleep;

const SLOTS: usize = 8;
/// Tokio's timer rounds up to the next millisecond, which makes this about 5 ms.
const APPLY_TIME: Duration = Duration::from_millis(4);
const QUIET_SHARE: f64 = 0.3;
const BASELINE: Duration = Duration::from_secs(20);
const AFTERMATH: Duration = Duration::from_secs(20);
const HELD_UP: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
struct Variant {
    name: &'static str,
    policy: Builtin,
    isolation: bool,
}

const VARIANTS: [Variant; 3] = [
    Variant { name: "pass-through", policy: Builtin::PassThrough, isolation: true },
    Variant { name: "noisy-neighbor", policy: Builtin::NoisyNeighbor, isolation: true },
    Variant { name: "the same, no lanes", policy: Builtin::NoisyNeighbor, isolation: false },
];

/// What happened under one variant. Its times count from the start of the flood.
#[derive(Default)]
struct Outcome {
    isolated: Option<Duration>,
    drained: Duration,
    merged: Option<Duration>,
    splits: u32,
    quiet_tasks: Vec<QuietTask>,
}

struct QuietTask {
    /// This is `None` for a task from before the flood.
    appended: Option<Duration>,
    lag: Duration,
}

#[tokio::main]
async fn main() {
    if !is_benchmarking() {
        return;
    }

    let capacity = SLOTS as f64 / measure_apply_time().await.as_secs_f64();
    println!("The applier takes {capacity:.0} tasks a second.");
    for (case, per_second, count) in [
        ("100,000 tasks at once", f64::INFINITY, 100_000),
        ("five times the capacity for 60 s", 5.0 * capacity, (300.0 * capacity) as u64),
    ] {
        let runs =
            VARIANTS.map(|variant| tokio::spawn(run(variant, QUIET_SHARE * capacity, per_second, count)));
        let outcomes: Vec<_> = join_all(runs).await.into_iter().map(Result::unwrap).collect();
        report(case, &outcomes);
    }
}

async fn measure_apply_time() -> Duration {
    const TIMES: u32 = 400;
    let applier = TimedApplier::new(APPLY_TIME);
    let began = Instant::now();
    for _ in 0..TIMES {
        applier.apply(Default::default(), &Task::default()).await.unwrap();
    }
    began.elapsed() / TIMES
}

async fn run(variant: Variant, quiet_per_second: f64, flood_per_second: f64, count: u64) -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    let applier = TimedApplier::new(APPLY_TIME);
    let log = SqliteLog::open(directory.path().join("log.db"), 1).await.unwrap();
    let mut sending = sender::Config::default();
    let mut receiving = Config::default();
    sending.isolation = variant.isolation;
    receiving.high_concurrency = SLOTS;

    let source = Host::builder().sender(sending, log.clone()).listen("127.0.0.1:0").start().await.unwrap();
    let host = Host::builder()
        .replicate_from(source.listen_address().unwrap().to_string(), receiving, applier.clone())
        .start()
        .await
        .unwrap();
    host.upload(Upload::new(variant.policy.component())).await.unwrap();
    // The other variants need this time to compile their policies.
    sleep(Duration::from_secs(5)).await;

    let flood = async {
        sleep(BASELINE).await;
        let began = SystemTime::now();
        let (offered, mut outcome) =
            tokio::join!(offer_flood(&log, flood_per_second, count), watch(&host, &applier, count));
        offered.unwrap();

        let since_flood =
            |QuietLag { appended, lag }| QuietTask { appended: appended.duration_since(began).ok(), lag };
        outcome.quiet_tasks = applier.take_quiet_lags().into_iter().map(since_flood).collect();
        outcome
    };
    let outcome = tokio::select! {
        failed = offer_quiet(&log, quiet_per_second) => panic!("{failed:?}"),
        outcome = flood => outcome,
    };
    tokio::join!(host.shutdown(), source.shutdown());
    outcome
}

/// Watches the lanes until the flood and every quiet task from that time are applied, and a while longer.
async fn watch(host: &Host, applier: &TimedApplier, count: u64) -> Outcome {
    let began = Instant::now();
    let mut outcome = Outcome::default();
    let mut had_lane = false;
    let mut last_lagging = Instant::now();
    while applier.noisy_applied() < count || last_lagging.elapsed() < AFTERMATH {
        sleep(LOOK_EVERY).await;
        let lanes = host.receiver().unwrap().status().remove(0).lanes;
        let has_lane = lanes.iter().any(|lane| lane.lane.namespace_id().is_some());
        if has_lane && !had_lane {
            outcome.isolated.get_or_insert(began.elapsed());
            outcome.splits += 1;
        } else if had_lane && !has_lane {
            outcome.merged = Some(began.elapsed());
        }
        had_lane = has_lane;

        let is_draining = applier.noisy_applied() < count;
        if is_draining {
            outcome.drained = began.elapsed();
        }
        if is_draining || lanes.iter().any(|lane| Duration::from_millis(lane.lag_ms) > HELD_UP) {
            last_lagging = Instant::now();
        }
    }
    outcome
}

impl Outcome {
    fn p99(&self, is_counted: impl Fn(Option<Duration>) -> bool) -> Duration {
        let counted = self.quiet_tasks.iter().filter(|task| is_counted(task.appended));
        let mut lags: Vec<_> = counted.map(|task| task.lag).collect();
        quantile(&mut lags, 0.99).unwrap_or_default()
    }

    /// Returns when the flood, and the quiet tasks that it had held up, were all applied.
    fn cleared(&self) -> Duration {
        self.quiet_tasks
            .iter()
            .filter(|task| task.lag > HELD_UP)
            .filter_map(|task| Some(task.appended? + task.lag))
            .fold(self.drained, Duration::max)
    }

    /// Returns the p99 lag of the quiet tasks that were appended between `from` and when the flood had drained.
    fn p99_from(&self, from: Duration) -> Duration {
        self.p99(|at| at.is_some_and(|at| (from..self.drained).contains(&at)))
    }
}

fn report(case: &str, outcomes: &[Outcome]) {
    println!("\n{case}");
    let stock = &outcomes[0];
    for (Variant { name, .. }, outcome) in VARIANTS.iter().zip(outcomes) {
        let calm = outcome.p99(|at| at.is_none());
        let whole = outcome.p99_from(Duration::ZERO);
        println!(
            "{name:19} quiet p99 {calm:.1?} with no flood, {whole:.1?} over the whole flood ({:.2}x better); flood applied in {:.1?} ({:.2}x), whole backlog in {:.1?} ({:.2}x)",
            stock.p99_from(Duration::ZERO).div_duration_f64(whole),
            outcome.drained,
            outcome.drained.div_duration_f64(stock.drained),
            outcome.cleared(),
            outcome.cleared().div_duration_f64(stock.cleared()),
        );
        if let Some(isolated) = outcome.isolated {
            let lag = outcome.p99_from(isolated);
            let merged = outcome.merged.map(|merged| merged.saturating_sub(outcome.drained));
            println!(
                "{:19} isolated after {isolated:.2?}; quiet p99 from then {lag:.1?} ({:.2}x that with no flood, {:.0}x better); lanes opened: {}; back on the shared lane {merged:.1?} after draining",
                "",
                lag.div_duration_f64(calm),
                stock.p99_from(isolated).div_duration_f64(lag),
                outcome.splits,
            );
        }
    }
}
