//! The metrics of workers and fleets.

use evenkeel_metrics::{Metric, Report, Sink};
use evenkeel_policy::poller::PoolKind;

use crate::{FleetId, FleetSnapshot, Fleets, Heartbeat};

static TARGET: Metric = Metric::gauge(
    "evenkeel_poller_target",
    "A pool's target, from its worker's newest heartbeat.",
    &["namespace", "queue", "pool", "identity", "worker"],
);
static SUGGESTIONS: Metric = Metric::counter(
    "evenkeel_poller_suggestions_total",
    "Suggestions forwarded, withheld and replaced.",
    &["namespace", "queue", "pool", "deployment", "outcome"],
);
static GUARD_OVERRIDES: Metric = Metric::counter(
    "evenkeel_poller_guard_overrides_total",
    "Decisions overridden for taking a fleet too far from the server's suggestions.",
    &["namespace", "queue", "pool", "deployment"],
);
static OVERFLOWS: Metric = Metric::counter(
    "evenkeel_fleet_overflows_total",
    "Polls and heartbeats left outside the fleet view by one of its limits.",
    &[],
);

impl Report for Fleets {
    fn report(&self, sink: &mut dyn Sink) {
        sink.sample(&OVERFLOWS, &[], self.overflows() as f64);
        for heartbeat in self.heartbeats() {
            report_targets(&heartbeat, sink);
        }
        for fleet in self.snapshot() {
            report_decisions(&fleet, sink);
        }
    }
}

fn report_targets(heartbeat: &Heartbeat, sink: &mut dyn Sink) {
    let worker = &heartbeat.worker;
    for (kind, pool) in PoolKind::ALL.into_iter().zip(heartbeat.pools) {
        if let Some(pool) = pool.filter(|pool| pool.target > 0) {
            let labels =
                [&worker.namespace, &worker.queue, kind.as_str(), &worker.identity, worker.distinct_name()];
            sink.sample(&TARGET, &labels, pool.target.into());
        }
    }
}

fn report_decisions(fleet: &FleetSnapshot, sink: &mut dyn Sink) {
    let FleetId { namespace, queue, kind, deployment } = &fleet.id;
    let kind = kind.as_str();
    let deployment = deployment.as_deref().unwrap_or("");

    sink.sample(&GUARD_OVERRIDES, &[namespace, queue, kind, deployment], fleet.guard_overrides as f64);

    let outcomes = [
        ("forwarded", fleet.counts.forwarded),
        ("withheld", fleet.counts.withheld),
        ("replaced", fleet.counts.replaced),
    ];
    for (outcome, count) in outcomes {
        sink.sample(&SUGGESTIONS, &[namespace, queue, kind, deployment, outcome], count as f64);
    }
}
