use evenkeel_metrics::{Metric, Report, Sink};

use crate::{Engine, Hook};

static ACTIVE: Metric =
    Metric::gauge("evenkeel_policy_active", "The number of the active version.", &["hook", "name", "digest"]);
static DECISIONS: Metric =
    Metric::counter("evenkeel_policy_decisions_total", "Calls that a policy answered.", &["hook"]);
static FAULTS: Metric =
    Metric::counter("evenkeel_policy_faults_total", "Calls that trapped or went past a budget.", &["hook"]);
static FALLBACKS: Metric =
    Metric::counter("evenkeel_policy_fallbacks_total", "Calls that got the safe answer.", &["hook"]);
static MEMORY_DISCARDS: Metric = Metric::counter(
    "evenkeel_policy_memory_discards_total",
    "Calls in which memory did not decode.",
    &["hook"],
);

impl Report for Engine {
    fn report(&self, sink: &mut dyn Sink) {
        let status = self.status();
        for hook in Hook::ALL {
            let (status, hook) = (&status[hook], hook.as_str());
            let active = &status.active;
            sink.sample(&ACTIVE, &[hook, &active.name, &active.digest.to_string()], active.number as f64);
            sink.sample(&DECISIONS, &[hook], status.decisions as f64);
            sink.sample(&FAULTS, &[hook], status.faults as f64);
            sink.sample(&FALLBACKS, &[hook], status.fallbacks as f64);
            sink.sample(&MEMORY_DISCARDS, &[hook], status.memory_discards as f64);
        }
    }
}
