use evenkeel_metrics::{Metric, Report, Sink};
use evenkeel_policy::poller::PoolKind;

use crate::{FleetId, Fleets, Heartbeat};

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
        let (heartbeats, overflows) = self.heartbeats();
        sink.sample(&OVERFLOWS, &[], overflows as f64);
        for Heartbeat { worker, pools } in heartbeats {
            for (kind, pool) in PoolKind::ALL.into_iter().zip(pools) {
                if let Some(pool) = pool.filter(|pool| pool.target > 0) {
                    let labels =
                        [&worker.namespace, &worker.queue, kind.as_str(), &worker.identity, worker.member()];
                    sink.sample(&TARGET, &labels, pool.target.into());
                }
            }
        }
        for fleet in self.snapshot() {
            let FleetId { namespace, queue, kind, deployment } = &fleet.id;
            let (kind, deployment, counts) =
                (kind.as_str(), deployment.as_deref().unwrap_or(""), fleet.counts);
            sink.sample(
                &GUARD_OVERRIDES,
                &[namespace, queue, kind, deployment],
                fleet.guard_overrides as f64,
            );
            for (outcome, count) in [
                ("forwarded", counts.forwarded),
                ("withheld", counts.withheld),
                ("replaced", counts.replaced),
            ] {
                sink.sample(&SUGGESTIONS, &[namespace, queue, kind, deployment, outcome], count as f64);
            }
        }
    }
}
