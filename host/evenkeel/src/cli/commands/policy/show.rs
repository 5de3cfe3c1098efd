//! Inspections, changes, the audit log and explanations, as text.

use evenkeel::engine::{Change, Digest, Explanation, HistoryEntry, InspectedHook, Inspection, Version};
use evenkeel_server::admin::AuditEntry;
use humantime::format_rfc3339_seconds;

use crate::hooks;
use crate::support::output::{printable, table};

const MIB: u64 = 1 << 20;

/// Returns `sha256:` and the first twelve digits.
pub(super) fn short_digest(digest: Digest) -> String {
    format!("{digest:.19}")
}

/// Returns the text as one line, whatever a user has put in it.
pub(super) fn line(text: &str) -> String {
    printable(text) + "\n"
}

pub(super) fn changes(entries: &[HistoryEntry]) -> String {
    if entries.is_empty() {
        return "Nothing changed: it was so already.".into();
    }
    entries.iter().map(|entry| line(&describe_change(entry))).collect()
}

fn describe_change(entry: &HistoryEntry) -> String {
    let HistoryEntry { hook, scope, change, active, .. } = entry;
    let place = if scope.is_default() { hook.to_string() } else { format!("{hook} on {scope}") };

    match change {
        Change::Staged { .. } => {
            format!("{place}: {change}; see `evenkeel policy status`, then promote it or roll it back")
        }
        Change::Unbound
        | Change::Superseded { .. }
        | Change::Withdrawn { .. }
        | Change::Unbarred { .. }
        | Change::Paused
        | Change::Resumed => format!("{place}: {change}"),
        _ => {
            let Version { name, number, settings, .. } = active;
            let digest = short_digest(active.digest);
            format!("{place} now runs {name} (version {number}, {digest}) with settings {settings}")
        }
    }
}

pub(super) fn inspection(inspection: &Inspection) -> String {
    let rows = inspection.hooks.iter().map(|inspected| {
        [
            inspected.hook.to_string(),
            inspected.name.clone(),
            inspected.memory_layout.clone(),
            describe_trial(inspected),
        ]
    });
    let hooks = table(["HOOK", "POLICY", "MEMORY LAYOUT", "TRIAL"], rows);
    format!("{}, {} bytes\n\n{hooks}", inspection.digest, inspection.size_bytes)
}

fn describe_trial(inspected: &InspectedHook) -> String {
    let Some((fuel, memory_bytes)) = inspected.trial_fuel.zip(inspected.trial_memory_bytes) else {
        let reason = inspected.needs_settings.as_deref().unwrap_or_default();
        return format!("not run: give --settings ({reason})");
    };
    format!(
        "passed, using up to {fuel} of {} fuel and {} of {} MiB",
        inspected.budgets.fuel,
        memory_bytes.div_ceil(MIB),
        inspected.budgets.memory_bytes / MIB
    )
}

pub(super) fn history(history: &[HistoryEntry]) -> String {
    if history.is_empty() {
        return format!("Nothing has been uploaded; {} run their built-in default.", hooks::ALL_IN_WORDS);
    }

    let rows = history.iter().map(|HistoryEntry { at, hook, scope, by, change, active, .. }| {
        let place = if scope.is_default() { hook.to_string() } else { format!("{hook} {scope}") };
        [
            format_rfc3339_seconds(*at).to_string(),
            place,
            active.name.clone(),
            active.number.to_string(),
            short_digest(active.digest),
            by.clone().unwrap_or("-".into()),
            change.to_string(),
        ]
    });
    table(["TIME", "HOOK", "ACTIVE", "VERSION", "DIGEST", "BY", "CHANGE"], rows)
}

pub(super) fn audit(entries: &[AuditEntry]) -> String {
    if entries.is_empty() {
        return "No token has changed anything.".into();
    }

    let rows = entries.iter().map(|entry| {
        [
            format_rfc3339_seconds(entry.at).to_string(),
            entry.token.clone(),
            entry.call.clone(),
            entry.status.map_or("-".into(), |status| status.to_string()),
            entry.outcome.clone(),
        ]
    });
    table(["TIME", "TOKEN", "CALL", "STATUS", "OUTCOME"], rows)
}

pub(super) fn explanations(explanations: &[Explanation]) -> String {
    if explanations.is_empty() {
        return "There is no recent decision about that. `evenkeel fleet` shows the workers, and which of them the policy is not asked about.".into();
    }

    let rows = explanations.iter().map(|explanation| {
        let observed = explanation.observed.iter().map(|(name, value)| format!("{name}={value}"));
        let overridden = if explanation.overridden { ", overridden by the guard" } else { "" };
        [
            format!("{:.1} s", explanation.age_ms as f64 / 1000.0),
            explanation.subject.clone(),
            explanation.about.clone(),
            format!("{} {}", explanation.policy, explanation.version),
            format!("{}{overridden}", explanation.answered),
            Vec::from_iter(observed).join(" "),
        ]
    });
    table(["AGO", "IN", "ABOUT", "VERSION", "ANSWERED", "OBSERVED"], rows)
}
