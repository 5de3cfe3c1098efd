//! What the hosts hold when they are idle, and how two such readings differ.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use evenkeel::metrics::{Metric, Report};
use evenkeel_benches::{Footprint, Heap};
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;

/// This is longer than the test profile keeps an idle queue or worker.
const SETTLE: Duration = Duration::from_secs(45);
/// The readings span two reconnects of each stream.
const READINGS: usize = 100;
const READ_EVERY: Duration = Duration::from_millis(310);
const RECUR_WITHIN: Duration = Duration::from_secs(120);

pub(crate) struct Holdings {
    footprint: Footprint,
    tasks: usize,
    /// How many series each metric has, over all hosts.
    series: BTreeMap<&'static str, usize>,
}

/// The counts that flicker in idle hosts, as streams and connections are reopened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Counts {
    threads: usize,
    open_files: usize,
    tasks: usize,
    series: usize,
}

impl Holdings {
    /// Lets the hosts settle, and reads them at a moment when their counts are the usual ones.
    pub(crate) async fn when_idle(cluster: &Cluster, heap: &Heap) -> Self {
        sleep(SETTLE).await;
        let usual = usual_counts(cluster, heap).await;

        let deadline = Instant::now() + RECUR_WITHIN;
        loop {
            let holdings = Self::now(cluster, heap);
            let counts = holdings.counts();
            if counts == usual {
                return holdings;
            }
            assert!(Instant::now() < deadline, "the idle hosts have gone from {usual:?} to {counts:?}");
            sleep(READ_EVERY).await;
        }
    }

    fn now(cluster: &Cluster, heap: &Heap) -> Self {
        let footprint = Footprint::now(heap);
        let mut tasks = 0;
        let mut series = BTreeMap::new();
        cluster.for_each_host(|host| {
            tasks += host.metric("evenkeel_background_tasks", &[]).unwrap_or(0.0) as usize;
            host.report(&mut |metric: &'static Metric, labels: &[&str], _: f64| {
                if !comes_by_chance(metric, labels) {
                    *series.entry(metric.name).or_insert(0) += 1;
                }
            });
        });
        Self { footprint, tasks, series }
    }

    fn counts(&self) -> Counts {
        Counts {
            threads: self.footprint.threads(),
            open_files: self.footprint.open_files(),
            tasks: self.tasks,
            series: self.series.values().sum(),
        }
    }

    /// Prints each figure beside the baseline's. Returns those of the footprint that have grown, and the tasks and the
    /// metrics whose number differs at all.
    pub(crate) fn departures_from(&self, baseline: &Self) -> Vec<String> {
        println!("  {:18}{:>9} -> {}", "background tasks", baseline.tasks, self.tasks);
        println!("  {:18}{:>9} -> {}", "series", baseline.counts().series, self.counts().series);
        let grown = self.footprint.grown_since(baseline.footprint);

        let mut departures: Vec<String> = grown.into_iter().map(String::from).collect();
        if self.tasks != baseline.tasks {
            departures.push("background tasks".into());
        }
        let names: BTreeSet<_> = baseline.series.keys().chain(self.series.keys()).collect();
        for name in names {
            let before = baseline.series.get(name).copied().unwrap_or(0);
            let after = self.series.get(name).copied().unwrap_or(0);
            if before != after {
                departures.push(format!("{name}, from {before} to {after} series"));
            }
        }
        departures
    }
}

async fn usual_counts(cluster: &Cluster, heap: &Heap) -> Counts {
    let mut times_seen = BTreeMap::<Counts, usize>::new();
    for _ in 0..READINGS {
        *times_seen.entry(Holdings::now(cluster, heap).counts()).or_default() += 1;
        sleep(READ_EVERY).await;
    }
    let (usual, _) = times_seen.into_iter().max_by_key(|(_, times)| *times).unwrap();
    usual
}

/// The counts of calls last as long as their host, and a lost member can bring the first call with some status, or the
/// first that is cut off before its namespace, at any time. Both are bounded by the methods and the status codes. A new
/// method or namespace still shows, in the series of the durations.
fn comes_by_chance(metric: &Metric, labels: &[&str]) -> bool {
    let has_no_namespace = metric.name.starts_with("evenkeel_rpc_") && labels.contains(&"(unknown)");
    has_no_namespace || metric.name == "evenkeel_rpc_calls_total"
}
