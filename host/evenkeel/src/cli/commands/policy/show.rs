//! Policies, their roles and their past, as text.

use evenkeel::engine::{
    CanaryStatus, CandidateStatus, Change, Digest, Explanation, HistoryEntry, Hook, Inspection, Pauser,
    ShadowStatus, Status, Version, Vitals,
};
use evenkeel_server::admin::AuditEntry;
use humantime::format_rfc3339_seconds;

use crate::support::output::{printable, table};

fn short(digest: Digest) -> String {
    format!("{digest:.19}")
}

fn line(text: String) -> String {
    printable(&text) + "\n"
}

pub(super) fn changes(entries: &[HistoryEntry]) -> String {
    let describe = |HistoryEntry { hook, scope, change, active, .. }: &HistoryEntry| {
        let Version { name, number, digest, settings, .. } = active;
        let place = if scope.is_default() { hook.to_string() } else { format!("{hook} on {scope}") };
        line(match change {
            Change::Staged { .. } => {
                format!("{place}: {change}; see `evenkeel policy status`, then promote it or roll it back")
            }
            Change::Unbound
            | Change::Superseded { .. }
            | Change::Withdrawn { .. }
            | Change::Paused
            | Change::Resumed => format!("{place}: {change}"),
            _ => format!(
                "{place} now runs {name} (version {number}, {}) with settings {settings}",
                short(*digest)
            ),
        })
    };
    if entries.is_empty() {
        "Nothing changed: it was so already.".into()
    } else {
        entries.iter().map(describe).collect()
    }
}

pub(super) fn inspection(inspection: &Inspection) -> String {
    let rows = inspection.hooks.iter().map(|hook| {
        let trial = match hook.trial_fuel.zip(hook.trial_memory_bytes) {
            Some((fuel, bytes)) => format!(
                "passed, using up to {fuel} of {} fuel and {} of {} MiB",
                hook.budgets.fuel,
                bytes.div_ceil(1 << 20),
                hook.budgets.memory_bytes >> 20
            ),
            None => {
                format!("not run: give --settings ({})", hook.needs_settings.as_deref().unwrap_or_default())
            }
        };
        [hook.hook.to_string(), hook.name.clone(), hook.memory_layout.clone(), trial]
    });
    format!(
        "{}, {} bytes\n\n{}",
        inspection.digest,
        inspection.size_bytes,
        table(["HOOK", "POLICY", "MEMORY LAYOUT", "TRIAL"], rows)
    )
}

pub(super) fn status(status: &Status) -> String {
    let (mut rows, mut notes) = (Vec::new(), String::new());
    for hook in Hook::ALL {
        let of_hook = &status[hook];
        let bound = of_hook.bindings.iter().map(|binding| (binding.scope.to_string(), &binding.active, None));
        let candidate = of_hook.candidate.iter().map(|candidate| {
            ("candidate".into(), &candidate.version, Some([candidate.decisions, candidate.faults]))
        });
        for (role, version, counts) in
            [("active".into(), &of_hook.active, Some([of_hook.decisions, of_hook.faults]))]
                .into_iter()
                .chain(bound)
                .chain(candidate)
        {
            let [decisions, faults] =
                counts.map(|counts| counts.map(|count| count.to_string())).unwrap_or_default();
            rows.push([
                hook.to_string(),
                role,
                version.name.clone(),
                version.number.to_string(),
                short(version.digest),
                decisions,
                faults,
            ]);
            notes.extend(
                (!version.settings.is_empty()).then(|| {
                    line(format!("{hook} version {} settings: {}", version.number, version.settings))
                }),
            );
            notes.extend(
                version
                    .source
                    .iter()
                    .map(|source| line(format!("{hook} version {} source: {source}", version.number))),
            );
        }
        notes.extend(of_hook.last_fault.iter().map(|fault| line(format!("{hook} last fault: {fault}"))));
    }
    let pause = |pauser: &Pauser| match pauser {
        Pauser::File => {
            "PAUSED by the file that this host follows: both hooks behave as stock Temporal does.\n\n"
        }
        _ => "PAUSED: both hooks behave as stock Temporal does, until `evenkeel policy resume`.\n\n",
    };
    let candidates =
        Hook::ALL.into_iter().filter_map(|hook| Some(candidate(hook, status[hook].candidate.as_ref()?)));
    let versions = table(["HOOK", "ROLE", "POLICY", "VERSION", "DIGEST", "DECISIONS", "FAULTS"], rows);
    format!(
        "{}{versions}\n{notes}revision {}\n{}",
        String::from_iter(status.paused_by.iter().map(pause)),
        status.revision,
        String::from_iter(candidates)
    )
}

fn candidate(
    hook: Hook,
    CandidateStatus { version, scope, stage, mean_fuel, most_fuel, shadow, canary, .. }: &CandidateStatus,
) -> String {
    let place = if scope.is_default() { String::new() } else { format!(" on {scope}") };
    let head = line(format!(
        "The {hook} candidate is {stage}{place}. It uses {mean_fuel} fuel a call, at most {most_fuel} of {}.",
        version.budgets.fuel
    ));
    ["\n".into(), head]
        .into_iter()
        .chain(shadow.iter().map(self::shadow))
        .chain(canary.iter().map(self::canary))
        .collect()
}

fn shadow(ShadowStatus { agreements, disagreements, samples, dropped, .. }: &ShadowStatus) -> String {
    let compared = agreements + disagreements.values().sum::<u64>();
    if compared == 0 {
        return "It has seen no decision yet.\n".into();
    }
    let kinds: String = disagreements.iter().map(|(kind, count)| format!("; {kind}: {count}")).collect();
    let head = format!(
        "It agrees on {agreements} of {compared} ({:.1} %){kinds}; skipped as it fell behind: {dropped}\n",
        100.0 * *agreements as f64 / compared as f64
    );
    [head].into_iter().chain(samples.iter().map(|sample| line(format!("  {sample}")))).collect()
}

fn canary(CanaryStatus { selected, selected_count, rest, rest_count, .. }: &CanaryStatus) -> String {
    let cells = |vitals: &Vitals| {
        let figure =
            |value: Option<f64>, decimals| value.map_or("-".into(), |value| format!("{value:.decimals$}"));
        [
            vitals.faults.to_string(),
            figure(vitals.imbalance, 2),
            figure(vitals.wait_ms, 0),
            figure(vitals.lag_ms, 0),
        ]
    };
    let row =
        |name: String, [faults, imbalance, wait, lag]: [String; 4]| [name, faults, imbalance, wait, lag];
    let own = selected.iter().map(|subject| {
        let (before, now) = (cells(&subject.before), cells(&subject.now));
        row(
            subject.name.clone(),
            std::array::from_fn(|column| format!("{} > {}", before[column], now[column])),
        )
    });
    let rows = own.chain([row(format!("the other {rest_count}"), cells(rest))]);
    table(
        [&format!("IT RULES {selected_count} (BEFORE > NOW)"), "FAULTS", "IMBALANCE", "WAIT MS", "LAG MS"],
        rows,
    )
}

pub(super) fn history(history: &[HistoryEntry]) -> String {
    if history.is_empty() {
        return "Nothing has been uploaded; both hooks run their built-in default.".into();
    }
    let rows = history.iter().map(|HistoryEntry { at, hook, scope, by, change, active, .. }| {
        let place = if scope.is_default() { hook.to_string() } else { format!("{hook} {scope}") };
        [
            format_rfc3339_seconds(*at).to_string(),
            place,
            active.name.clone(),
            active.number.to_string(),
            short(active.digest),
            by.clone().unwrap_or("-".into()),
            change.to_string(),
        ]
    });
    table(["TIME", "HOOK", "ACTIVE", "VERSION", "DIGEST", "BY", "CHANGE"], rows)
}

pub(super) fn audit(entries: &[AuditEntry]) -> String {
    let row = |AuditEntry { at, token, call, status, outcome, .. }: &AuditEntry| {
        [
            format_rfc3339_seconds(*at).to_string(),
            token.clone(),
            call.clone(),
            status.map_or("-".into(), |status| status.to_string()),
            outcome.clone(),
        ]
    };
    if entries.is_empty() {
        "No token has changed anything.".into()
    } else {
        table(["TIME", "TOKEN", "CALL", "STATUS", "OUTCOME"], entries.iter().map(row))
    }
}

pub(super) fn explanations(found: &[Explanation]) -> String {
    if found.is_empty() {
        return "There is no recent decision about that. `evenkeel fleet` shows the workers, and which of them the policy is not asked about.".into();
    }
    let row =
        |Explanation { age_ms, subject, about, version, policy, observed, answered, .. }: &Explanation| {
            let observed =
                Vec::from_iter(observed.iter().map(|(name, value)| format!("{name}={value}"))).join(" ");
            [
                format!("{:.1} s", *age_ms as f64 / 1000.0),
                subject.clone(),
                about.clone(),
                format!("{policy} {version}"),
                answered.clone(),
                observed,
            ]
        };
    table(["AGO", "IN", "ABOUT", "VERSION", "ANSWERED", "OBSERVED"], found.iter().map(row))
}
