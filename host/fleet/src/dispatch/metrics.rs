//! The metrics of tasks in flight, held polls and drains.

use std::cmp::Reverse;

use evenkeel_metrics::{Metric, Report, Sink};
use evenkeel_policy::poller::PoolKind;

use super::{Dispatcher, LoadedFleet, LoadedWorker};

const ACTIVITY_FLEET_LABELS: &[&str] = &["namespace", "queue", "deployment"];
static FLEET_IN_FLIGHT: Metric = Metric::gauge(
    "evenkeel_fleet_tasks_in_flight",
    "A fleet's activity tasks that are running.",
    ACTIVITY_FLEET_LABELS,
);
static HELD_POLLS: Metric = Metric::gauge(
    "evenkeel_dispatch_held_polls",
    "A fleet's activity polls that are held back.",
    ACTIVITY_FLEET_LABELS,
);
static FLEET_LIMIT: Metric = Metric::gauge(
    "evenkeel_dispatch_fleet_limit",
    "The dispatch policy's limit on a fleet.",
    ACTIVITY_FLEET_LABELS,
);
static GUARD_OVERRIDES: Metric = Metric::counter(
    "evenkeel_dispatch_guard_overrides_total",
    "Polls forwarded past the dispatch policy's limits, as the fleet was idle.",
    ACTIVITY_FLEET_LABELS,
);

const ACTIVITY_WORKER_LABELS: &[&str] = &["namespace", "queue", "deployment", "identity", "worker"];
static IN_FLIGHT: Metric = Metric::gauge(
    "evenkeel_tasks_in_flight",
    "A worker's activity tasks that are running.",
    ACTIVITY_WORKER_LABELS,
);
static LIMIT: Metric = Metric::gauge(
    "evenkeel_dispatch_worker_limit",
    "The dispatch policy's limit on a worker.",
    ACTIVITY_WORKER_LABELS,
);
static COMPLETED: Metric = Metric::counter(
    "evenkeel_tasks_completed_total",
    "Activity tasks that a worker completed.",
    ACTIVITY_WORKER_LABELS,
);
static COMPLETED_SECONDS: Metric = Metric::counter(
    "evenkeel_tasks_completed_seconds_total",
    "The time that a worker's completed tasks took.",
    ACTIVITY_WORKER_LABELS,
);
static FAILED: Metric = Metric::counter(
    "evenkeel_tasks_failed_total",
    "Activity tasks that a worker failed, or let time out.",
    ACTIVITY_WORKER_LABELS,
);

static OVERFLOWS: Metric = Metric::counter(
    "evenkeel_tasks_unfollowed_total",
    "Activity tasks that were not followed, as too many were in flight.",
    &[],
);
static DRAINS: Metric =
    Metric::gauge("evenkeel_drained_identities", "Worker identities that are drained.", &[]);

impl Report for Dispatcher {
    fn report(&self, sink: &mut dyn Sink) {
        let overflows = self.tasks.lock().overflows;
        sink.sample(&OVERFLOWS, &[], overflows as f64);
        sink.sample(&DRAINS, &[], self.drains(evenkeel_runtime::now()).len() as f64);

        // The cap on series keeps what comes first, so it leaves out the smallest fleets.
        let mut fleets = self.snapshot();
        fleets.retain(|fleet| fleet.id.kind == PoolKind::Activity);
        fleets.sort_by_key(|fleet| Reverse(fleet.workers.len()));
        for fleet in &fleets {
            report_fleet(fleet, sink);
        }
    }
}

fn report_fleet(LoadedFleet { id, load, workers }: &LoadedFleet, sink: &mut dyn Sink) {
    let labels = [&id.namespace, &id.queue, id.deployment.as_deref().unwrap_or("")];
    sink.sample(&FLEET_IN_FLIGHT, &labels, load.in_flight.into());
    sink.sample(&HELD_POLLS, &labels, load.held_polls.into());
    sink.sample(&GUARD_OVERRIDES, &labels, load.guard_overrides as f64);
    if let Some(limit) = load.limit {
        sink.sample(&FLEET_LIMIT, &labels, limit.into());
    }

    for worker in workers {
        report_worker(labels, worker, sink);
    }
}

fn report_worker([namespace, queue, deployment]: [&str; 3], worker: &LoadedWorker, sink: &mut dyn Sink) {
    let labels = [namespace, queue, deployment, &worker.identity, worker.distinct_name()];
    let load = &worker.load;
    sink.sample(&IN_FLIGHT, &labels, load.in_flight.into());
    sink.sample(&COMPLETED, &labels, load.completed as f64);
    sink.sample(&COMPLETED_SECONDS, &labels, load.completed_seconds);
    sink.sample(&FAILED, &labels, (load.failed + load.timed_out) as f64);
    if let Some(limit) = load.limit {
        sink.sample(&LIMIT, &labels, limit.into());
    }
}
