//! Finding and reading the scenarios that a command names.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use evenkeel_sim::{SHIPPED, Scenario};

use super::contest::{Entrant, hook_of};
use crate::support::output::nearest;
use crate::support::text_file;

/// Stands for every shipped scenario that fits.
const ALL_SHIPPED: &str = "shipped";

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
