//! The metrics of workers and fleets.
//!
//! The cap on series applies to each metric by itself, so no number of workers crowds out a fleet's figures.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use evenkeel_metrics::{Metric, Report, Sink};
use evenkeel_policy::poller::PoolKind;

use crate::{FleetId, FleetSnapshot, Fleets, Heartbeat, PoolSnapshot};

const WORKER_LABELS: &[&str] = &["namespace", "queue", "pool", "identity", "worker"];
static TARGET: Metric =
    Metric::gauge("evenkeel_poller_target", "How many polls a pool means to keep open.", WORKER_LABELS);
static OPEN_POLLS: Metric =
    Metric::gauge("evenkeel_poller_open_polls", "A pool's polls that wait for a task.", WORKER_LABELS);

const FLEET_LABELS: &[&str] = &["namespace", "queue", "pool", "deployment"];
static WORKERS: Metric = Metric::gauge("evenkeel_fleet_workers", "Workers that are polling.", FLEET_LABELS);
static FLEET_OPEN_POLLS: Metric =
    Metric::gauge("evenkeel_fleet_open_polls", "A fleet's polls that wait for a task.", FLEET_LABELS);
static TOTAL_TARGET: Metric =
    Metric::gauge("evenkeel_fleet_target", "The sum of the targets that can be levelled.", FLEET_LABELS);
static LOWEST_TARGET: Metric =
    Metric::gauge("evenkeel_fleet_lowest_target", "The lowest target that can be levelled.", FLEET_LABELS);
static HIGHEST_TARGET: Metric =
    Metric::gauge("evenkeel_fleet_highest_target", "The highest target that can be levelled.", FLEET_LABELS);
static TASKS: Metric = Metric::counter("evenkeel_fleet_tasks_total", "Tasks that polls got.", FLEET_LABELS);
static TIMED_TASKS: Metric =
    Metric::counter("evenkeel_fleet_timed_tasks_total", "Tasks whose wait is known.", FLEET_LABELS);
static TOTAL_WAIT: Metric = Metric::counter(
    "evenkeel_fleet_wait_seconds_total",
    "The time that tasks waited, from being scheduled to being started.",
    FLEET_LABELS,
);
static LONGEST_WAIT: Metric = Metric::gauge(
    "evenkeel_fleet_longest_wait_seconds",
    "The longest wait of a task that started in the last minute.",
    FLEET_LABELS,
);
static SUGGESTIONS: Metric = Metric::counter(
    "evenkeel_poller_suggestions_total",
    "Suggestions forwarded, withheld and replaced.",
    &["namespace", "queue", "pool", "deployment", "outcome"],
);
static GUARD_OVERRIDES: Metric = Metric::counter(
    "evenkeel_poller_guard_overrides_total",
    "Decisions overridden for taking a fleet too far from the server's suggestions.",
    FLEET_LABELS,
);
static OVERFLOWS: Metric = Metric::counter(
    "evenkeel_fleet_overflows_total",
    "Polls and heartbeats left outside the fleet view by one of its limits.",
    &[],
);

impl Report for Fleets {
    fn report(&self, sink: &mut dyn Sink) {
        sink.sample(&OVERFLOWS, &[], self.overflows() as f64);

        // The cap keeps what comes first, so it leaves out the smallest fleets.
        let mut fleets = self.snapshot_without_loads();
        fleets.sort_by_key(|fleet| Reverse(fleet.pools.len()));
        for fleet in &fleets {
            report_pollers(fleet, sink);
            report_tasks(fleet, sink);
            report_decisions(fleet, sink);
        }

        report_workers(&fleets, &self.heartbeats_without_polls(), sink);
        self.dispatcher().report(sink);
    }
}

fn fleet_labels(fleet: &FleetSnapshot) -> [&str; 4] {
    let FleetId { namespace, queue, kind, deployment } = &fleet.id;
    [namespace, queue, kind.as_str(), deployment.as_deref().unwrap_or("")]
}

fn report_pollers(fleet: &FleetSnapshot, sink: &mut dyn Sink) {
    let labels = fleet_labels(fleet);
    sink.sample(&WORKERS, &labels, fleet.workers.into());
    sink.sample(&FLEET_OPEN_POLLS, &labels, fleet.open_polls.into());

    let targets = || fleet.pools.iter().filter(|pool| pool.left_out.is_none()).map(|pool| pool.target);
    if let Some((lowest, highest)) = targets().min().zip(targets().max()) {
        sink.sample(&TOTAL_TARGET, &labels, targets().map(f64::from).sum());
        sink.sample(&LOWEST_TARGET, &labels, lowest.into());
        sink.sample(&HIGHEST_TARGET, &labels, highest.into());
    }
}

fn report_tasks(fleet: &FleetSnapshot, sink: &mut dyn Sink) {
    let labels = fleet_labels(fleet);
    sink.sample(&TASKS, &labels, fleet.counts.tasks as f64);

    if fleet.total.timed_tasks > 0 {
        sink.sample(&TIMED_TASKS, &labels, fleet.total.timed_tasks as f64);
        sink.sample(&TOTAL_WAIT, &labels, fleet.total.total_wait.as_secs_f64());
    }
    if let Some(wait) = fleet.wait {
        sink.sample(&LONGEST_WAIT, &labels, wait.max_ms / 1000.0);
    }
}

fn report_decisions(fleet: &FleetSnapshot, sink: &mut dyn Sink) {
    let labels = fleet_labels(fleet);
    sink.sample(&GUARD_OVERRIDES, &labels, fleet.guard_overrides as f64);

    let [namespace, queue, kind, deployment] = labels;
    let outcomes = [
        ("forwarded", fleet.counts.forwarded),
        ("withheld", fleet.counts.withheld),
        ("replaced", fleet.counts.replaced),
    ];
    for (outcome, count) in outcomes {
        sink.sample(&SUGGESTIONS, &[namespace, queue, kind, deployment, outcome], count as f64);
    }
}

/// Workers with no instance key can share an identity across deployment versions, and so share their labels.
/// Their figures are added up, as a series may appear only once.
fn report_workers(fleets: &[FleetSnapshot], heartbeats: &[Heartbeat], sink: &mut dyn Sink) {
    let mut open_polls = BTreeMap::<_, f64>::new();
    let mut targets = BTreeMap::<_, f64>::new();
    for fleet in fleets {
        for pool in &fleet.pools {
            let labels = worker_labels(fleet, pool);
            *open_polls.entry(labels).or_default() += f64::from(pool.open_polls);
            // A silent pool may have moved to another host, which knows its target better.
            if !pool.silent {
                *targets.entry(labels).or_default() += f64::from(pool.target);
            }
        }
    }

    for Heartbeat { worker, pools } in heartbeats {
        for (kind, pool) in PoolKind::ALL.into_iter().zip(pools) {
            let Some(pool) = pool else { continue };
            let labels: [&str; 5] =
                [&worker.namespace, &worker.queue, kind.as_str(), &worker.identity, worker.distinct_name()];
            targets.entry(labels).or_insert(pool.target.into());
        }
    }

    for (labels, count) in open_polls {
        sink.sample(&OPEN_POLLS, &labels, count);
    }
    for (labels, target) in targets {
        if target > 0.0 {
            sink.sample(&TARGET, &labels, target);
        }
    }
}

fn worker_labels<'a>(fleet: &'a FleetSnapshot, pool: &'a PoolSnapshot) -> [&'a str; 5] {
    let [namespace, queue, kind, _] = fleet_labels(fleet);
    [namespace, queue, kind, &pool.identity, pool.distinct_name()]
}
