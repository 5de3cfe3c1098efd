//! Policies side by side in scenarios, for `simulate` and for `policy upload --check`.

use std::ops::Range;
use std::sync::Once;
use std::time::{Duration, Instant};

use evenkeel_sim::{self as sim, Comparison, Contender};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::CheckedPolicy;
use super::scenarios::NamedScenario;
use crate::CheckFailed;
use crate::support::output::{grid, printable};

const SHOW_PROGRESS_AFTER: Duration = Duration::from_millis(700);

/// Runs each scenario with the policies that fit it, under a progress bar once that takes a while.
pub(crate) fn compare<'a>(
    scenarios: &'a [NamedScenario],
    policies: &[CheckedPolicy],
    seeds: Range<u64>,
    guard: bool,
    mut report: impl FnMut(&'a NamedScenario, Comparison) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let runs = scenarios.iter().map(|named| ScenarioRun::new(named, policies));
    let runs = runs.collect::<anyhow::Result<Vec<_>>>()?;

    let seconds_per_seed: u64 = runs.iter().map(ScenarioRun::simulated_seconds).sum();
    let total_seconds = seconds_per_seed * (seeds.end - seeds.start);
    let bar = ProgressBar::with_draw_target(Some(total_seconds), ProgressDrawTarget::hidden());
    bar.set_style(ProgressStyle::with_template("{bar:40} {percent} % {msg}")?);

    let began = Instant::now();
    let show_bar = Once::new();
    let progress = |simulated: Duration| {
        bar.inc(simulated.as_secs());
        if began.elapsed() > SHOW_PROGRESS_AFTER {
            show_bar.call_once(|| bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
    };

    let options = sim::Options { seeds, guard, progress: &progress };
    let result = runs.into_iter().try_for_each(|ScenarioRun { named, contenders }| {
        bar.set_message(printable(&named.name));
        let comparison = named.scenario.compare(&contenders, &options);
        let comparison = comparison.map_err(|error| CheckFailed(format!("{}: {error}", named.name)))?;
        bar.suspend(|| report(named, comparison))
    });
    bar.finish_and_clear();
    result
}

/// A scenario with the policies that fit it.
struct ScenarioRun<'s, 'p> {
    named: &'s NamedScenario,
    contenders: Vec<Contender<'p>>,
}

impl<'s, 'p> ScenarioRun<'s, 'p> {
    fn new(named: &'s NamedScenario, policies: &'p [CheckedPolicy]) -> anyhow::Result<Self> {
        let mut contenders = Vec::new();
        for policy in policies {
            contenders.extend(policy.contender(&named.scenario)?);
        }
        Ok(Self { named, contenders })
    }

    /// Returns the time that one seed simulates. The baselines run beside the contenders.
    fn simulated_seconds(&self) -> u64 {
        self.named.scenario.duration().as_secs()
            * (self.named.scenario.baseline_count() + self.contenders.len()) as u64
    }
}

/// Returns a table with a row for each policy and a column for each figure.
pub(crate) fn table(comparison: &Comparison) -> String {
    let mut header = vec!["POLICY".to_owned()];
    header.extend(comparison.rows[0].figures.keys().map(|figure| figure.label().to_uppercase()));

    let mut rows = vec![header];
    for row in &comparison.rows {
        let mut cells = vec![row.policy.clone()];
        cells.extend(row.figures.iter().map(|(figure, &value)| figure.show(value)));
        rows.push(cells);
    }
    grid(rows)
}
