//! Policies side by side in scenarios, for `simulate` and for `policy upload --check`.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel::engine::{Hook, Policy, Settings, Upload};
use evenkeel_sim::{self as sim, Comparison, Contender, Row, Scenario};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::CheckFailed;
use crate::distribution::source::{self, refused};
use crate::support::output::{grid, printable};

const SHOW_PROGRESS_AFTER: Duration = Duration::from_millis(700);

/// A policy that has passed its trial.
pub(crate) struct Entrant {
    pub(super) policy: Policy,
    terms: Upload,
    /// With none, a scenario's own apply.
    pub(super) settings: Option<Settings>,
    pub(super) label: String,
    /// Its name for itself, on each hook.
    pub(super) names: Vec<(Hook, String)>,
}

impl Entrant {
    pub(crate) fn new(
        component: &[u8],
        terms: Upload,
        settings: Option<Settings>,
        label: &str,
    ) -> anyhow::Result<Self> {
        let policy = source::compile(component)?;
        let inspection = policy.inspect(&terms.clone().settings(settings.clone())).map_err(refused)?;
        Ok(Self {
            policy,
            terms,
            settings,
            label: label.into(),
            names: inspection.hooks.into_iter().map(|hook| (hook.hook, hook.name)).collect(),
        })
    }

    pub(crate) fn hooks(&self) -> impl Iterator<Item = Hook> {
        self.names.iter().map(|(hook, _)| *hook)
    }

    fn contender(&self, scenario: &Scenario) -> anyhow::Result<Option<Contender<'_>>> {
        let Some((hook, name)) = self.names.iter().find(|(hook, _)| *hook == hook_of(scenario)) else {
            return Ok(None);
        };
        let of_scenario =
            scenario.settings_for(name).map(|text| text.parse()).transpose().map_err(refused)?;
        let terms = self.terms.clone().settings(self.settings.clone().or(of_scenario));
        let start = move || {
            let started = Arc::new(self.policy.start(*hook, &terms).map_err(|refusal| refusal.to_string())?);
            Ok(if *hook == Hook::Poller {
                sim::Policy::Poller(started)
            } else {
                sim::Policy::Throttle(started)
            })
        };
        Ok(Some(Contender { name: format!("{}{name}", self.label), start: Box::new(start) }))
    }
}

pub(super) fn hook_of(scenario: &Scenario) -> Hook {
    if scenario.is_for_pollers() { Hook::Poller } else { Hook::Throttle }
}

/// Runs each scenario with the entrants that fit it, under a progress bar once that takes a while.
pub(crate) fn compare<'a>(
    scenarios: &'a [(String, Scenario)],
    entrants: &[Entrant],
    seeds: Range<u64>,
    guard: bool,
    mut report: impl FnMut(&'a str, &'a Scenario, Comparison) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let contenders = |scenario| {
        entrants
            .iter()
            .filter_map(|entrant| entrant.contender(scenario).transpose())
            .collect::<anyhow::Result<Vec<_>>>()
    };
    let fields =
        scenarios.iter().map(|(_, scenario)| contenders(scenario)).collect::<anyhow::Result<Vec<_>>>()?;
    let seconds = scenarios
        .iter()
        .zip(&fields)
        .map(|((_, scenario), field)| scenario.duration().as_secs() * (1 + field.len() as u64));
    let bar = ProgressBar::with_draw_target(
        Some(seconds.sum::<u64>() * (seeds.end - seeds.start)),
        ProgressDrawTarget::hidden(),
    );
    bar.set_style(ProgressStyle::with_template("{bar:40} {percent} % {msg}")?);
    let (began, shown) = (Instant::now(), std::sync::Once::new());
    let progress = |simulated: Duration| {
        bar.inc(simulated.as_secs());
        if began.elapsed() > SHOW_PROGRESS_AFTER {
            shown.call_once(|| bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
    };
    let result = scenarios.iter().zip(fields).try_for_each(|((name, scenario), field)| {
        bar.set_message(printable(name));
        let comparison =
            scenario.compare(&field, &sim::Options { seeds: seeds.clone(), guard, progress: &progress });
        let comparison = comparison.map_err(|error| CheckFailed(format!("{name}: {error}")))?;
        bar.suspend(|| report(name, scenario, comparison))
    });
    bar.finish_and_clear();
    result
}

pub(crate) fn table(Comparison { rows }: &Comparison) -> String {
    let header = ["POLICY".into()]
        .into_iter()
        .chain(rows[0].figures.keys().map(|figure| figure.label().to_uppercase()))
        .collect();
    let cells = |row: &Row| {
        [row.policy.clone()]
            .into_iter()
            .chain(row.figures.iter().map(|(figure, &value)| figure.show(value)))
            .collect()
    };
    grid([header].into_iter().chain(rows.iter().map(cells)))
}
