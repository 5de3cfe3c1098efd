//! `evenkeel simulate`.

mod checked_policy;
mod comparison;
mod scenarios;

use std::collections::BTreeMap;

use anyhow::bail;
use evenkeel::engine::Hook;
use evenkeel_sim::{self as sim, Comparison};
use serde::Serialize;

use crate::args::Simulate;
use crate::distribution::source::{Source, read_settings};
use crate::support::output::{Output, printable};
use crate::support::text_file;
use crate::{Reported, hooks};
pub(crate) use checked_policy::CheckedPolicy;
pub(crate) use comparison::{compare, table};
use scenarios::NamedScenario;
pub(crate) use scenarios::load_scenarios;

pub(crate) fn run(args: Simulate, out: Output) -> anyhow::Result<()> {
    let policies = load_policies(&args)?;
    let hooks = Vec::from_iter(policies.iter().flat_map(CheckedPolicy::hooks));
    let scenarios = load_scenarios(&args.scenarios, &hooks)?;
    let policy_names = Vec::from_iter(policies.iter().flat_map(CheckedPolicy::own_names));
    for named in &scenarios {
        named.check_settings_names(&policy_names)?;
    }

    let first_seed = u64::from(args.first_seed);
    let seeds = first_seed..first_seed + u64::from(args.seeds);
    let mut results = Vec::new();
    compare(&scenarios, &policies, seeds, !args.no_guard, |named, comparison| {
        let result = ScenarioResult::new(named, comparison);
        if !out.json {
            out.progress(&result.to_text())?;
        }
        results.push(result);
        Ok(())
    })?;

    if let Some(path) = &args.html {
        let sections = results.iter().map(|result| (result.name, result.description, &result.comparison));
        let page = sim::page::html(args.seeds.into(), sections);
        text_file::replace(path, page.as_bytes())?;
    }

    let verdicts = Vec::from_iter(results.iter().flat_map(ScenarioResult::verdicts));
    let passed = results.iter().filter(|result| result.has_passed()).count();
    out.findings(&verdicts, |_| {
        format!("Scenarios passed: {passed} of {}. Seeds: {}.", results.len(), args.seeds)
    })?;

    if passed < results.len() {
        let mut lines = vec!["a policy missed an expectation; see FAILED above".to_owned()];
        lines.extend(policies.iter().filter_map(CheckedPolicy::first_fault));
        bail!(Reported(lines.join("\n")));
    }
    Ok(())
}

/// Loads the policies that are named, or with none, each hook's main built-in.
fn load_policies(args: &Simulate) -> anyhow::Result<Vec<CheckedPolicy>> {
    let sources = if args.policy.is_empty() {
        Vec::from(Hook::ALL.map(|hook| Source::Builtin(hooks::main_builtin(hook))))
    } else {
        args.policy.iter().map(|policy| Source::parse(policy)).collect::<anyhow::Result<_>>()?
    };
    let settings = read_settings(args.settings.as_deref())?;

    let mut policies = Vec::<CheckedPolicy>::new();
    let mut first_refusal = None;
    for source in &sources {
        let component = source.fetch()?.component;
        let check = |settings| CheckedPolicy::new(&component, args.budget.terms(None), settings, "");
        let mut policy = match check(settings.clone()) {
            // A built-in that is there for comparison need not know another policy's settings.
            Err(refusal) if settings.is_some() && matches!(source, Source::Builtin(_)) => {
                first_refusal.get_or_insert(refusal);
                check(None)?
            }
            checked => checked?,
        };

        if policies.iter().any(|earlier| earlier.names == policy.names) {
            policy.label = format!("#{} ", policies.len() + 1);
        }
        policies.push(policy);
    }

    let are_settings_used = policies.iter().any(|policy| policy.settings.is_some());
    match first_refusal {
        Some(refusal) if !are_settings_used => Err(refusal),
        _ => Ok(policies),
    }
}

/// How the policies did in one scenario.
struct ScenarioResult<'a> {
    name: &'a str,
    description: &'a str,
    comparison: Comparison,
}

/// How one policy did in one scenario, as `--json` prints it.
#[derive(Serialize)]
struct Verdict<'a> {
    scenario: &'a str,
    policy: &'a str,
    /// The figure for something that never happened is null.
    figures: BTreeMap<&'static str, f64>,
    failures: &'a [String],
}

impl<'a> ScenarioResult<'a> {
    fn new(named: &'a NamedScenario, comparison: Comparison) -> Self {
        Self { name: &named.name, description: &named.scenario.description, comparison }
    }

    fn has_passed(&self) -> bool {
        self.comparison.rows.iter().all(|row| row.failures.is_empty())
    }

    fn verdicts(&self) -> impl Iterator<Item = Verdict<'_>> {
        self.comparison.rows.iter().map(|row| Verdict {
            scenario: self.name,
            policy: &row.policy,
            figures: row.figures.iter().map(|(figure, &value)| (figure.name(), value)).collect(),
            failures: &row.failures,
        })
    }

    fn to_text(&self) -> String {
        let title = format!("{}: {}", self.name, self.description);
        let mut text = printable(title.trim_end_matches([':', ' '])) + "\n";
        text += &table(&self.comparison);
        for row in &self.comparison.rows {
            for failure in &row.failures {
                text += &printable(&format!("FAILED {}: {failure}", row.policy));
                text += "\n";
            }
        }
        text
    }
}
