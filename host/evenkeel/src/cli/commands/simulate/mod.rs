//! `evenkeel simulate`.

mod contest;
mod scenarios;

use std::collections::BTreeMap;

use anyhow::ensure;
use evenkeel::engine::{Builtin, Hook};
use evenkeel_sim::{self as sim, Row};
use serde::Serialize;

use crate::Reported;
use crate::args::Simulate;
use crate::distribution::source::{Source, read_settings};
use crate::support::output::{Output, printable};
use crate::support::text_file;
pub(crate) use contest::{Entrant, compare, table};
pub(crate) use scenarios::load_scenarios;

#[derive(Serialize)]
struct Verdict<'a> {
    scenario: &'a str,
    policy: &'a str,
    /// What never happened is null.
    figures: BTreeMap<&'static str, f64>,
    failures: &'a [String],
}

pub(crate) fn run(args: Simulate, out: Output) -> anyhow::Result<()> {
    let entrants = entrants(&args)?;
    let scenarios = load_scenarios(&args.scenarios, &Vec::from_iter(&entrants))?;
    let (first, mut results) = (u64::from(args.first_seed), Vec::new());
    compare(
        &scenarios,
        &entrants,
        first..first + u64::from(args.seeds),
        !args.no_guard,
        |name, scenario, comparison| {
            let failures = comparison.rows.iter().flat_map(|row| {
                row.failures
                    .iter()
                    .map(|failure| printable(&format!("FAILED {}: {failure}", row.policy)) + "\n")
            });
            let text = format!(
                "{}\n{}{}",
                printable(format!("{name}: {}", scenario.description).trim_end_matches([':', ' '])),
                table(&comparison),
                String::from_iter(failures)
            );
            results.push((name, &scenario.description[..], comparison));
            if out.json { Ok(()) } else { out.progress(&text) }
        },
    )?;
    if let Some(path) = &args.html {
        let page = sim::page::html(
            args.seeds.into(),
            results.iter().map(|(name, description, comparison)| (*name, *description, comparison)),
        );
        text_file::replace(path, page.as_bytes())?;
    }

    let rows =
        results.iter().flat_map(|(name, _, comparison)| comparison.rows.iter().map(move |row| (*name, row)));
    let verdicts = Vec::from_iter(rows.map(|(scenario, Row { policy, figures, failures, .. })| Verdict {
        scenario,
        policy,
        figures: figures.iter().map(|(figure, &value)| (figure.name(), value)).collect(),
        failures,
    }));
    let failed = results
        .iter()
        .filter(|(.., comparison)| comparison.rows.iter().any(|row| !row.failures.is_empty()))
        .count();
    out.findings(&verdicts, |_| {
        format!("Scenarios passed: {} of {}. Seeds: {}.", results.len() - failed, results.len(), args.seeds)
    })?;
    let faults = entrants
        .iter()
        .filter_map(|entrant| Some(format!("\n{} {}", entrant.names[0].1, entrant.policy.first_fault()?)));
    ensure!(
        failed == 0,
        Reported(format!("a policy missed an expectation; see FAILED above{}", String::from_iter(faults)))
    );
    Ok(())
}

fn entrants(Simulate { policy, settings, budget, .. }: &Simulate) -> anyhow::Result<Vec<Entrant>> {
    let mut sources =
        policy.iter().map(|policy| Source::parse(policy)).collect::<anyhow::Result<Vec<_>>>()?;
    if sources.is_empty() {
        sources.extend(Hook::ALL.map(|hook| Source::Builtin(Builtin::default_for(hook))));
    }
    let (settings, mut entrants, mut refusal) =
        (read_settings(settings.as_deref())?, Vec::<Entrant>::new(), None);
    for source in &sources {
        let component = source.fetch()?.component;
        let enter = |settings| Entrant::new(&component, budget.with(None), settings, "");
        // A built-in that is there for comparison need not know another policy's settings.
        let mut entrant = match enter(settings.clone()) {
            Err(error) if settings.is_some() && matches!(source, Source::Builtin(_)) => {
                (refusal.get_or_insert(error), enter(None)?).1
            }
            entered => entered?,
        };
        if entrants.iter().any(|earlier| earlier.names == entrant.names) {
            entrant.label = format!("#{} ", entrants.len() + 1);
        }
        entrants.push(entrant);
    }
    refusal.filter(|_| entrants.iter().all(|entrant| entrant.settings.is_none())).map_or(Ok(entrants), Err)
}
