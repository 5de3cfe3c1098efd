use std::time::UNIX_EPOCH;

use evenkeel_metrics::{Metric, Report, Sink};

use crate::{Binding, CandidateStatus, Change, Engine, Hook, Stage};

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

static BOUND: Metric = Metric::gauge(
    "evenkeel_policy_bound",
    "The number of a bound poller version.",
    &["namespace", "queue", "name", "digest"],
);
static CANDIDATE: Metric = Metric::gauge(
    "evenkeel_policy_candidate",
    "The number of the candidate.",
    &["hook", "stage", "name", "digest"],
);
static WITHDRAWN: Metric = Metric::gauge(
    "evenkeel_policy_last_withdrawal_timestamp_seconds",
    "When the host last gave up a version, or 0.",
    &["hook"],
);
static PAUSED: Metric = Metric::gauge("evenkeel_policy_paused", "1 while stock behaviour is forced.", &[]);

impl Report for Engine {
    fn report(&self, sink: &mut dyn Sink) {
        let (status, history) = (self.status(), self.history());
        sink.sample(&PAUSED, &[], u8::from(!status.paused_by.is_empty()).into());
        for Binding { scope, active } in &status.poller.bindings {
            sink.sample(
                &BOUND,
                &[&scope.namespace, &scope.queue, &active.name, &active.digest.to_string()],
                active.number as f64,
            );
        }
        for hook in Hook::ALL {
            let withdrawal = history
                .iter()
                .rfind(|entry| entry.hook == hook && matches!(entry.change, Change::Withdrawn { .. }));
            let (status, hook) = (&status[hook], hook.as_str());
            sink.sample(
                &WITHDRAWN,
                &[hook],
                withdrawal
                    .and_then(|entry| entry.at.duration_since(UNIX_EPOCH).ok())
                    .unwrap_or_default()
                    .as_secs_f64(),
            );
            if let Some(CandidateStatus { version, stage, .. }) = &status.candidate {
                let stage = if *stage == Stage::Shadow { "shadow" } else { "canary" };
                sink.sample(
                    &CANDIDATE,
                    &[hook, stage, &version.name, &version.digest.to_string()],
                    version.number as f64,
                );
            }
            let active = &status.active;
            sink.sample(&ACTIVE, &[hook, &active.name, &active.digest.to_string()], active.number as f64);
            sink.sample(&DECISIONS, &[hook], status.decisions as f64);
            sink.sample(&FAULTS, &[hook], status.faults as f64);
            sink.sample(&FALLBACKS, &[hook], status.fallbacks as f64);
            sink.sample(&MEMORY_DISCARDS, &[hook], status.memory_discards as f64);
        }
    }
}
