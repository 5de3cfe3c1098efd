//! Finding and reading the scenarios that a command names.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use evenkeel::engine::{Builtin, Hook};
use evenkeel_sim::{SHIPPED, Scenario};

use crate::hooks;
use crate::support::output::{nearest, printable};
use crate::support::text_file;

/// This name stands for every shipped scenario that fits.
const ALL_SHIPPED: &str = "shipped";

pub(crate) struct NamedScenario {
    /// The path of the scenario's file, or the name that it is shipped under.
    pub(crate) name: String,
    pub(crate) scenario: Scenario,
}

impl NamedScenario {
    /// Refuses a `[settings.NAME]` that misspells a policy, and warns of any other that no policy will get.
    ///
    /// The others are not refused, as one scenario may hold settings for policies that run at different times.
    pub(super) fn check_settings_names(&self, policies: &[&str]) -> anyhow::Result<()> {
        let builtins = Builtin::ALL.iter().map(|builtin| builtin.name());
        let known = Vec::from_iter(builtins.chain(policies.iter().copied()));
        let lacks_settings = |name: &&str| self.scenario.settings_for(name).is_none();

        for unknown in self.scenario.policies_with_settings().filter(|name| !known.contains(name)) {
            let problem = format!("in {}: `[settings.{unknown}]` names no policy of this run", self.name);
            match nearest(unknown, known.iter().copied().filter(lacks_settings)) {
                Some(meant) => bail!("{problem}; did you mean `{meant}`?"),
                None => eprintln!("{}", printable(&format!("warning: {problem}, so it is not used"))),
            }
        }
        Ok(())
    }
}

/// Loads the scenarios that are named, or with no name, the shipped ones. It keeps those that are for these hooks.
pub(crate) fn load_scenarios(paths: &[PathBuf], for_hooks: &[Hook]) -> anyhow::Result<Vec<NamedScenario>> {
    let all_shipped = [PathBuf::from(ALL_SHIPPED)];
    let paths = if paths.is_empty() { &all_shipped } else { paths };

    let mut scenarios = Vec::new();
    for path in paths {
        let mut found = find(path)?;
        found.retain(|named| for_hooks.contains(&hooks::of_scenario(&named.scenario)));
        ensure!(
            !found.is_empty(),
            "{} has no scenario for this policy's hook; {}",
            path.display(),
            hooks::SCENARIO_NEEDS
        );
        scenarios.extend(found);
    }
    Ok(scenarios)
}

/// Takes a path as a directory of scenarios, as one file, or else as the name of a shipped scenario.
fn find(path: &Path) -> anyhow::Result<Vec<NamedScenario>> {
    if path.is_dir() {
        read_directory(path)
    } else if path.extension().is_some_and(|extension| extension == "wasm") {
        bail!("{0} is a policy and not a scenario; write `--policy {0}`", path.display())
    } else if path.exists() {
        Ok(vec![read_file(path)?])
    } else {
        find_shipped(&path.to_string_lossy())
    }
}

fn read_directory(directory: &Path) -> anyhow::Result<Vec<NamedScenario>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(directory)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            files.push(file);
        }
    }

    files.sort();
    files.iter().map(|file| read_file(file)).collect()
}

fn read_file(file: &Path) -> anyhow::Result<NamedScenario> {
    parse(&file.display().to_string(), &text_file::read(file)?)
}

fn find_shipped(wanted: &str) -> anyhow::Result<Vec<NamedScenario>> {
    let mut found = Vec::new();
    for &(name, text) in SHIPPED {
        if wanted == name || wanted == ALL_SHIPPED {
            found.push(parse(name, text)?);
        }
    }
    if !found.is_empty() {
        return Ok(found);
    }

    let names = Vec::from_iter(SHIPPED.iter().map(|&(name, _)| name));
    match nearest(wanted, names.iter().copied()) {
        Some(nearest) => bail!("there is no file or shipped scenario `{wanted}`; did you mean `{nearest}`?"),
        None => bail!("there is no file `{wanted}`; the shipped scenarios are {}", names.join(", ")),
    }
}

fn parse(name: &str, text: &str) -> anyhow::Result<NamedScenario> {
    let scenario =
        text.parse().map_err(|error: String| anyhow!(error)).with_context(|| format!("in {name}"))?;
    Ok(NamedScenario { name: name.into(), scenario })
}
