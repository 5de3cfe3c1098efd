//! `policy status` as text.

use evenkeel::engine::{
    Barred, CanaryStatus, CandidateStatus, Hook, HookStatus, Pauser, RefusalCounts, RefusalStatus,
    ShadowStatus, Status, Version, Vitals,
};

use super::show::{line, short_digest};
use crate::hooks;
use crate::support::output::{grid, table};

const MAX_BARRED_SHOWN: usize = 3;
const TENANTS_SHOWN: usize = 10;

pub(super) fn to_text(status: &Status) -> String {
    let mut text = String::from_iter(status.paused_by.iter().map(pause_notice));
    if let Some(error) = &status.unsaved {
        text += &line(&format!("NOT SAVED: a restart would undo a pause or a withdrawal ({error})."));
        text += "\n";
    }

    let rows = Hook::ALL.into_iter().flat_map(|hook| version_rows(hook, &status[hook]));
    text += &table(["HOOK", "ROLE", "POLICY", "VERSION", "DIGEST", "DECISIONS", "FAULTS"], rows);
    text += "\n";

    for hook in Hook::ALL {
        text += &notes(hook, &status[hook]);
    }
    text += &format!("revision {}\n", status.revision);

    for hook in Hook::ALL {
        if let Some(candidate) = &status[hook].candidate {
            text += "\n";
            text += &describe_candidate(hook, candidate);
        }
    }
    text
}

fn pause_notice(pauser: &Pauser) -> String {
    let effect = format!("{} behave as stock Temporal does", hooks::ALL_IN_WORDS);
    match pauser {
        Pauser::File => format!("PAUSED by the file that this host follows: {effect}.\n\n"),
        _ => format!("PAUSED: {effect}, until `evenkeel policy resume`.\n\n"),
    }
}

/// A version with the role that it has on its hook.
struct VersionInRole<'a> {
    role: String,
    version: &'a Version,
    /// A binding has no counts of its own.
    decisions: Option<u64>,
    faults: Option<u64>,
}

/// Lists a hook's active version, then its bindings, and then its candidate.
fn versions(status: &HookStatus) -> Vec<VersionInRole<'_>> {
    let mut versions = vec![VersionInRole {
        role: "active".into(),
        version: &status.active,
        decisions: Some(status.decisions),
        faults: Some(status.faults),
    }];
    versions.extend(status.bindings.iter().map(|binding| VersionInRole {
        role: binding.scope.to_string(),
        version: &binding.active,
        decisions: None,
        faults: None,
    }));
    versions.extend(status.candidate.iter().map(|candidate| VersionInRole {
        role: "candidate".into(),
        version: &candidate.version,
        decisions: Some(candidate.decisions),
        faults: Some(candidate.faults),
    }));
    versions
}

fn version_rows(hook: Hook, status: &HookStatus) -> Vec<[String; 7]> {
    let cell = |count: Option<u64>| count.map(|count| count.to_string()).unwrap_or_default();
    let rows = versions(status).into_iter().map(|VersionInRole { role, version, decisions, faults }| {
        [
            hook.to_string(),
            role,
            version.name.clone(),
            version.number.to_string(),
            short_digest(version.digest),
            cell(decisions),
            cell(faults),
        ]
    });
    rows.collect()
}

/// Returns what is too long for the table: settings, sources, overrides, what is barred and the last fault.
fn notes(hook: Hook, status: &HookStatus) -> String {
    let mut text = String::new();
    for VersionInRole { version, .. } in versions(status) {
        if !version.settings.is_empty() {
            text += &line(&format!("{hook} version {} settings: {}", version.number, version.settings));
        }
        if let Some(source) = &version.source {
            text += &line(&format!("{hook} version {} source: {source}", version.number));
        }
    }

    if status.guard_overrides > 0 {
        text += &format!(
            "{hook} decisions overridden by the guard: {}; `evenkeel fleet` shows where, and `fleet.guard` sets the limits\n",
            status.guard_overrides
        );
    }

    let older = status.barred.len().saturating_sub(MAX_BARRED_SHOWN);
    for Barred { digest, settings, .. } in &status.barred[older..] {
        let only = settings.as_ref().map(|settings| format!(" with settings {settings}")).unwrap_or_default();
        text += &line(&format!("{hook} barred from a followed file: {digest}{only}"));
    }
    if older > 0 {
        text += &format!("{hook} barred before those: {older}, which --json lists\n");
    }

    if let Some(fault) = &status.last_fault {
        text += &line(&format!("{hook} last fault: {fault}"));
    }
    text
}

fn describe_candidate(hook: Hook, candidate: &CandidateStatus) -> String {
    let CandidateStatus { version, scope, stage, mean_fuel, most_fuel, .. } = candidate;
    let place = if scope.is_default() { String::new() } else { format!(" on {scope}") };
    let mut text = line(&format!(
        "The {hook} candidate is {stage}{place}. It uses {mean_fuel} fuel a call, at most {most_fuel} of {}.",
        version.budgets.fuel
    ));

    if let Some(shadow) = &candidate.shadow {
        text += &describe_shadow(shadow);
    }
    match (&candidate.refusals, &candidate.canary) {
        (Some(refusals), _) => text += &describe_refusals(refusals),
        (None, Some(canary)) => text += &describe_canary(canary),
        (None, None) => {}
    }
    text
}

fn describe_shadow(shadow: &ShadowStatus) -> String {
    let ShadowStatus { agreements, disagreements, samples, dropped, .. } = shadow;
    let compared = agreements + disagreements.values().sum::<u64>();
    if compared == 0 {
        return "It has seen no decision yet.\n".into();
    }

    let percent = 100.0 * *agreements as f64 / compared as f64;
    let mut text = format!("It agrees on {agreements} of {compared} ({percent:.1} %)");
    for (kind, count) in disagreements {
        text += &format!("; {kind}: {count}");
    }
    text += &format!("; skipped as it fell behind: {dropped}\n");

    for sample in samples {
        text += &line(&format!("  {sample}"));
    }
    text
}

fn describe_refusals(refusals: &RefusalStatus) -> String {
    let row = |name: &str, counts: RefusalCounts| {
        [name.into(), counts.calls.to_string(), counts.by_active.to_string(), counts.by_candidate.to_string()]
    };
    let tenants = refusals.tenants.iter().take(TENANTS_SHOWN).map(|named| row(&named.tenant, named.counts));
    let header = ["TENANT", "CALLS", "REFUSED BY THE ACTIVE VERSION", "BY THE CANDIDATE"];
    table(header, tenants.chain([row("(all)", refusals.total)]))
}

fn describe_canary(canary: &CanaryStatus) -> String {
    let mut header = vec![format!("IT RULES {} (BEFORE > NOW)", canary.selected_count)];
    header.extend(["FAULTS", "IMBALANCE", "WAIT MS", "LAG MS"].map(String::from));
    let mut rows = vec![header];

    for selected in &canary.selected {
        let mut row = vec![selected.name.clone()];
        for (before, now) in std::iter::zip(vitals_cells(&selected.before), vitals_cells(&selected.now)) {
            row.push(format!("{before} > {now}"));
        }
        rows.push(row);
    }

    let mut rest = vec![format!("the other {}", canary.rest_count)];
    rest.extend(vitals_cells(&canary.rest));
    rows.push(rest);
    grid(rows)
}

fn vitals_cells(vitals: &Vitals) -> [String; 4] {
    let figure =
        |value: Option<f64>, decimals| value.map_or("-".into(), |value| format!("{value:.decimals$}"));
    [
        vitals.faults.to_string(),
        figure(vitals.imbalance, 2),
        figure(vitals.wait_ms, 0),
        figure(vitals.lag_ms, 0),
    ]
}
