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
    pub(super) fleet: FleetFigures,
    #[serde(flatten)]
    pub(super) flood: FloodFigures,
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
        let header = [
            "",
            "POLLER POLICY",
            "SHARES",
            "MAX/MIN",
            "POLLERS",
            "TASKS/S",
            "THROTTLE POLICY",
            "QUIET LAG P99",
        ];
        let rows = [self.before.row("before"), self.after.row("after")];
        format!("\n{}", table(header, rows))
    }
}

impl Phase {
    fn row(&self, label: &str) -> [String; 8] {
        let Self { fleet, flood } = self;
        let shares: Vec<_> = fleet.poller_shares.iter().map(|share| format!("{share:.0}")).collect();
        [
            label.into(),
            fleet.policy.into(),
            format!("{} %", shares.join(" / ")),
            format!("{:.2}", fleet.max_over_min),
            format!("{:.0}", fleet.pollers),
            format!("{:.0}", fleet.tasks_per_second),
            flood.throttle_policy.into(),
            format!("{} ms", flood.quiet_lag_p99_ms),
        ]
    }
}
