//! `evenkeel simulate`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use evenkeel::engine::{Builtin, Hook, Policy, Settings, Upload};
use evenkeel_sim::{self as sim, Comparison, Contender, Row, SHIPPED, Scenario};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;

use crate::args::Simulate;
use crate::output::{Output, grid, nearest, printable};
use crate::source::{self, Source, read_settings, refused};
use crate::{CheckFailed, Reported, text_file};

/// Stands for every shipped scenario that fits.
const ALL_SHIPPED: &str = "shipped";
const SHOW_PROGRESS_AFTER: Duration = Duration::from_millis(700);

/// A policy that has passed its trial.
pub(crate) struct Entrant {
    policy: Policy,
    terms: Upload,
    /// With none, a scenario's own apply.
    settings: Option<Settings>,
    label: String,
    /// Its name for itself, on each hook.
    names: Vec<(Hook, String)>,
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

fn hook_of(scenario: &Scenario) -> Hook {
    if scenario.is_for_pollers() { Hook::Poller } else { Hook::Throttle }
}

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
    out.result(&verdicts, |_| {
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

/// Those that are named, or with no name, the shipped ones. Each fits one of these policies.
pub(crate) fn load_scenarios(
    named: &[PathBuf],
    entrants: &[&Entrant],
) -> anyhow::Result<Vec<(String, Scenario)>> {
    let fits = |scenario: &Scenario| {
        entrants.iter().flat_map(|entrant| entrant.hooks()).any(|hook| hook == hook_of(scenario))
    };
    let mut scenarios = Vec::new();
    for path in named.iter().map(PathBuf::as_path).chain(named.is_empty().then_some(Path::new(ALL_SHIPPED))) {
        let parse = |(name, text): (String, String)| {
            Ok((
                name.clone(),
                text.parse().map_err(|error: String| anyhow!(error)).with_context(|| format!("in {name}"))?,
            ))
        };
        let mut found = read_scenarios(path)?
            .into_iter()
            .map(parse)
            .collect::<anyhow::Result<Vec<(String, Scenario)>>>()?;
        found.retain(|(_, scenario)| fits(scenario));
        ensure!(
            !found.is_empty(),
            "{} has no scenario for this policy's hook; a poller policy needs workers, and a throttle policy namespaces",
            path.display()
        );
        scenarios.extend(found);
    }
    Ok(scenarios)
}

/// The name and the text of each.
fn read_scenarios(path: &Path) -> anyhow::Result<Vec<(String, String)>> {
    let read = |file: &Path| Ok((file.display().to_string(), text_file::read(file)?));
    if path.is_dir() {
        let mut files =
            std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
        files.sort();
        return files
            .iter()
            .filter(|file| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")))
            .map(|file| read(file))
            .collect();
    } else if path.extension().is_some_and(|extension| extension == "wasm") {
        bail!("{0} is a policy and not a scenario; write `--policy {0}`", path.display());
    } else if path.exists() {
        return read(path).map(|scenario| vec![scenario]);
    }
    let wanted = path.to_string_lossy();
    let shipped = SHIPPED.iter().filter(|(name, _)| [*name, ALL_SHIPPED].contains(&&*wanted));
    let (shipped, names) = (Vec::from_iter(shipped.map(|&(name, text)| (name.into(), text.into()))), || {
        SHIPPED.iter().map(|(name, _)| *name)
    });
    match nearest(&wanted, names()) {
        _ if !shipped.is_empty() => Ok(shipped),
        Some(nearest) => bail!("there is no file or shipped scenario `{wanted}`; did you mean `{nearest}`?"),
        None => bail!(
            "there is no file `{wanted}`; the shipped scenarios are {}",
            Vec::from_iter(names()).join(", ")
        ),
    }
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
