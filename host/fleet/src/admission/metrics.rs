//! The metrics of admission.

use evenkeel_metrics::{Metric, Report, Sink};

use super::Admitter;

/// Only the tenants with the most calls lately have series of their own.
const MAX_TENANTS_REPORTED: usize = 200;
const BY_TENANT: &[&str] = &["tenant"];

static DECIDED: Metric =
    Metric::counter("evenkeel_admission_calls_total", "Calls that the policy gave a tenant.", &["outcome"]);
static UNLIMITED: Metric = Metric::counter(
    "evenkeel_admission_overflows_total",
    "Calls that had no limit, as the table of tenants was full.",
    &[],
);
static TENANT_CALLS: Metric =
    Metric::counter("evenkeel_tenant_calls_total", "A tenant's calls, admitted or not.", BY_TENANT);
static TENANT_REFUSALS: Metric =
    Metric::counter("evenkeel_tenant_refusals_total", "A tenant's calls that were refused.", BY_TENANT);
static TENANT_DEMOTIONS: Metric = Metric::counter(
    "evenkeel_tenant_demotions_total",
    "A tenant's calls that were over its limit, and went on at a lower priority.",
    BY_TENANT,
);
static TENANT_TASKS: Metric =
    Metric::counter("evenkeel_tenant_tasks_total", "A tenant's tasks that went to a worker.", BY_TENANT);
static TENANT_WAIT: Metric =
    Metric::counter("evenkeel_tenant_task_wait_seconds_total", "The sum of those tasks' waits.", BY_TENANT);

impl Report for Admitter {
    fn report(&self, sink: &mut dyn Sink) {
        let state = self.state.lock();
        let (admitted, refused, overflows) = (state.admitted, state.refused, state.tenants.overflows);
        drop(state);
        if admitted + refused == 0 && self.is_idle() {
            return;
        }
        sink.sample(&DECIDED, &["admitted"], admitted as f64);
        sink.sample(&DECIDED, &["refused"], refused as f64);
        sink.sample(&UNLIMITED, &[], overflows as f64);

        for tenant in self.snapshot(evenkeel_runtime::now()).iter().take(MAX_TENANTS_REPORTED) {
            let labels = [tenant.tenant.as_str()];
            sink.sample(&TENANT_CALLS, &labels, tenant.calls as f64);
            sink.sample(&TENANT_REFUSALS, &labels, tenant.refused as f64);
            sink.sample(&TENANT_DEMOTIONS, &labels, tenant.demoted as f64);
            sink.sample(&TENANT_TASKS, &labels, tenant.tasks as f64);
            sink.sample(&TENANT_WAIT, &labels, tenant.wait_seconds);
        }
    }
}
