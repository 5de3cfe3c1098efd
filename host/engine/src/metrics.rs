//! The engine's metrics.

use std::time::UNIX_EPOCH;

use evenkeel_metrics::{Metric, Report, Sink};

use crate::{Binding, CandidateStatus, Change, Engine, HistoryEntry, Hook, HookStatus, Stage};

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
        let status = self.status();
        let history = self.history();

        let is_paused = !status.paused_by.is_empty();
        sink.sample(&PAUSED, &[], u8::from(is_paused).into());
        // This metric has no label for the hook, so it can cover only one.
        for Binding { scope, active, .. } in &status[Hook::IMPLIED].bindings {
            let digest = active.digest.to_string();
            sink.sample(
                &BOUND,
                &[&scope.namespace, &scope.queue, &active.name, &digest],
                active.number as f64,
            );
        }

        for hook in Hook::ALL {
            sink.sample(&WITHDRAWN, &[hook.as_str()], last_withdrawal_seconds(&history, hook));
            report_hook(sink, hook.as_str(), &status[hook]);
        }
    }
}

fn report_hook(sink: &mut dyn Sink, hook: &str, status: &HookStatus) {
    if let Some(CandidateStatus { version, stage, .. }) = &status.candidate {
        let stage = if *stage == Stage::Shadow { "shadow" } else { "canary" };
        let digest = version.digest.to_string();
        sink.sample(&CANDIDATE, &[hook, stage, &version.name, &digest], version.number as f64);
    }

    let active = &status.active;
    sink.sample(&ACTIVE, &[hook, &active.name, &active.digest.to_string()], active.number as f64);
    sink.sample(&DECISIONS, &[hook], status.decisions as f64);
    sink.sample(&FAULTS, &[hook], status.faults as f64);
    sink.sample(&FALLBACKS, &[hook], status.fallbacks as f64);
    sink.sample(&MEMORY_DISCARDS, &[hook], status.memory_discards as f64);
}

/// The Unix time of the hook's last withdrawal, or 0 if the history has none.
fn last_withdrawal_seconds(history: &[HistoryEntry], hook: Hook) -> f64 {
    let is_withdrawal =
        |entry: &&HistoryEntry| entry.hook == hook && matches!(entry.change, Change::Withdrawn { .. });
    let Some(withdrawal) = history.iter().rfind(is_withdrawal) else { return 0.0 };
    withdrawal.at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
