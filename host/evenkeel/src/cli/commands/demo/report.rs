//! The demo's result: its figures before and after each swap.

use serde::Serialize;

use crate::support::output::table;

#[derive(Serialize)]
pub(super) struct Report {
    /// The sentences that say how the workers start.
    pub(super) start: String,
    pub(super) before: Phase,
    pub(super) after: Phase,
}

#[derive(Serialize)]
pub(super) struct Phase {
    #[serde(flatten)]
    pub(super) latency: LatencyFigures,
    #[serde(flatten)]
    pub(super) fleet: FleetFigures,
    #[serde(flatten)]
    pub(super) flood: FloodFigures,
}

/// How the tasks fared beside a slow worker, under one dispatch policy.
#[derive(Serialize)]
pub(super) struct LatencyFigures {
    pub(super) dispatch_policy: &'static str,
    /// A task's latency runs from when it is scheduled until its result.
    pub(super) mean_task_latency_ms: u64,
}

/// How the workers fared under one poller policy.
#[derive(Serialize)]
pub(super) struct FleetFigures {
    pub(super) policy: &'static str,
    /// Each worker's target, in percent of their sum.
    pub(super) poller_shares: Vec<f64>,
    pub(super) pollers: f64,
    pub(super) max_over_min: f64,
    pub(super) tasks_per_second: f64,
}

/// How the quiet tenants fared during a flood, under one throttle policy.
#[derive(Serialize)]
pub(super) struct FloodFigures {
    pub(super) throttle_policy: &'static str,
    /// A task's lag runs from when it is appended until it is applied.
    pub(super) quiet_lag_p99_ms: u64,
}

impl Report {
    pub(super) fn show(&self) -> String {
        let row = |label: &str, policy: &str, show: fn(&Phase) -> String| {
            [label.into(), show(&self.before), show(&self.after), policy.into()]
        };
        let Phase { latency, fleet, flood } = &self.after;
        let rows = [
            row("mean latency beside a slow worker", latency.dispatch_policy, |phase| {
                format!("{} ms", phase.latency.mean_task_latency_ms)
            }),
            row("shares of the pollers", fleet.policy, |phase| {
                let shares = phase.fleet.poller_shares.iter().map(|share| format!("{share:.0}"));
                format!("{} %", Vec::from_iter(shares).join(" / "))
            }),
            row("  max/min", "", |phase| format!("{:.2}", phase.fleet.max_over_min)),
            row("  pollers", "", |phase| format!("{:.0}", phase.fleet.pollers)),
            row("  tasks a second", "", |phase| format!("{:.0}", phase.fleet.tasks_per_second)),
            row("quiet tenants' p99 lag in a flood", flood.throttle_policy, |phase| {
                format!("{} ms", phase.flood.quiet_lag_p99_ms)
            }),
        ];
        format!("\n{}", table(["", "STOCK", "AFTER", "WITH"], rows))
    }
}
