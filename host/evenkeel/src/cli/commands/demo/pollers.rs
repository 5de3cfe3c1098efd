//! Samples the demo's workers, and shows how the pollers are shared among them.

use evenkeel::engine::Builtin;
use evenkeel::fleet::FleetSnapshot;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::report::FleetFigures;
use super::{QUEUE, SAMPLE_EVERY, WORKERS};
use crate::support::client::Client;
use crate::support::output::Output;

/// Shares are averaged over this many samples.
const WINDOW: usize = 6;
/// A phase ends after this many samples even if the fleet is not yet skewed, or not yet level.
const MAX_SAMPLES: usize = 24;
const BAR_WIDTH: usize = 12;

pub(super) struct PollerWatcher {
    pub(super) admin: Client,
    pub(super) out: Output,
    /// Each sample is shown with the time since this.
    pub(super) began: Instant,
}

struct Sample {
    at: Instant,
    /// Each worker's target, which is 0 until the worker has polled.
    targets: [f64; WORKERS],
    /// How many tasks the fleet has taken so far.
    tasks: u64,
}

impl PollerWatcher {
    /// Shows the fleet until `is_settled` accepts the max/min of every sample in a window.
    pub(super) async fn watch(
        &self,
        policy: Builtin,
        is_settled: impl Fn(f64) -> bool,
    ) -> anyhow::Result<FleetFigures> {
        let mut samples = Vec::new();
        let mut settled_in_a_row = 0;
        while settled_in_a_row < WINDOW && samples.len() < MAX_SAMPLES {
            sleep(SAMPLE_EVERY).await;
            let sample = self.sample().await?;
            self.out.progress(&self.show(&sample))?;

            let ratio = max_over_min(&sample.targets);
            settled_in_a_row = if ratio.is_finite() && is_settled(ratio) { settled_in_a_row + 1 } else { 0 };
            samples.push(sample);
        }

        Ok(summarize(policy, &samples[samples.len() - WINDOW..]))
    }

    async fn sample(&self) -> anyhow::Result<Sample> {
        let admin = self.admin.clone();
        let fleets: Vec<FleetSnapshot> = spawn_blocking(move || admin.get("/v1/fleets")).await??;

        let mut sample = Sample { at: Instant::now(), targets: [0.0; WORKERS], tasks: 0 };
        if let Some(fleet) = fleets.iter().find(|fleet| fleet.id.queue == QUEUE) {
            sample.tasks = fleet.counts.tasks;
            for (target, pool) in sample.targets.iter_mut().zip(&fleet.pools) {
                *target = pool.target.into();
            }
        }
        Ok(sample)
    }

    fn show(&self, sample: &Sample) -> String {
        let total = sample.targets.iter().sum::<f64>().max(1.0);
        let columns = sample.targets.map(|target| {
            let bar = "█".repeat((target / total * BAR_WIDTH as f64).round() as usize);
            format!("  {target:>3} {:>3.0}% {bar:BAR_WIDTH$}", 100.0 * target / total)
        });

        let seconds = (sample.at - self.began).as_secs_f64();
        format!("{seconds:>5.1} s{}", columns.concat().trim_end())
    }
}

fn summarize(policy: Builtin, window: &[Sample]) -> FleetFigures {
    let mean_target =
        |worker: usize| window.iter().map(|sample| sample.targets[worker]).sum::<f64>() / WINDOW as f64;
    let means: Vec<_> = (0..WORKERS).map(mean_target).collect();
    let pollers: f64 = means.iter().sum();

    let first = &window[0];
    let last = &window[WINDOW - 1];
    let tasks_per_second = (last.tasks - first.tasks) as f64 / (last.at - first.at).as_secs_f64();

    FleetFigures {
        policy: policy.name(),
        poller_shares: means.iter().map(|mean| to_hundredths(100.0 * mean / pollers)).collect(),
        pollers: to_hundredths(pollers),
        max_over_min: to_hundredths(max_over_min(&means)),
        tasks_per_second: to_hundredths(tasks_per_second),
    }
}

fn to_hundredths(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

fn max_over_min(values: &[f64]) -> f64 {
    let max = values.iter().copied().fold(0.0, f64::max);
    let min = values.iter().copied().fold(f64::MAX, f64::min);
    max / min
}
