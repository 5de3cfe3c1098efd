//! Reads and checks the followed file.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use evenkeel::engine::{Builtin, Hook, Scope, Settings};
use serde::Deserialize;

use crate::args::Budget;
use crate::distribution::source::Source;
use crate::hooks;
use crate::support::text_file;

/// What the file asks for.
pub(super) struct FollowedFile {
    pub(super) wants_pause: bool,
    /// The policies, or the mistake in them. Such a mistake does not hold up a pause.
    pub(super) policies: anyhow::Result<Vec<WantedPolicy>>,
}

/// A policy that should be active for a hook and a scope.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct WantedPolicy {
    pub(super) hook: Hook,
    pub(super) scope: Scope,
    pub(super) source: Source,
    pub(super) settings: Settings,
    pub(super) fuel: Option<u64>,
    pub(super) memory_bytes: Option<u64>,
}

/// The file as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    paused: Option<bool>,
    #[serde(default)]
    policy: Vec<Entry>,
}

/// One `[[policy]]` table as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    hook: Hook,
    source: PathBuf,
    namespace: Option<String>,
    queue: Option<String>,
    #[serde(default)]
    settings: Settings,
    fuel: Option<u64>,
    memory_mib: Option<u32>,
}

pub(super) fn read(path: &Path) -> anyhow::Result<FollowedFile> {
    let place = || format!("in {}", path.display());
    let text = text_file::read(path)?;
    let table: toml::Table = text.parse().with_context(place)?;
    // An empty file may be one that has been truncated and not yet written.
    ensure!(
        !table.is_empty(),
        "{} is empty; for the built-in defaults, write `paused = false`",
        path.display()
    );

    let file: File = match toml::from_str(&text).with_context(place) {
        Ok(file) => file,
        Err(mistake) if table.get("paused") == Some(&true.into()) => {
            return Ok(FollowedFile { wants_pause: true, policies: Err(mistake) });
        }
        Err(mistake) => return Err(mistake),
    };

    let directory = path.parent().unwrap_or(path);
    let policies = wanted_policies(directory, file.policy).with_context(place);
    Ok(FollowedFile { wants_pause: file.paused == Some(true), policies })
}

/// Checks the entries, and adds the built-in default of each hook that they leave out.
fn wanted_policies(directory: &Path, entries: Vec<Entry>) -> anyhow::Result<Vec<WantedPolicy>> {
    let mut policies = Vec::<WantedPolicy>::new();
    for entry in entries {
        let policy = WantedPolicy::from_entry(directory, entry)?;
        let WantedPolicy { hook, scope, .. } = &policy;
        let is_repeated = policies.iter().any(|earlier| earlier.is_for(*hook, scope));
        ensure!(!is_repeated, "two {hook} policies are for {scope}; remove one");
        policies.push(policy);
    }

    for hook in Hook::ALL {
        if !policies.iter().any(|policy| policy.is_for(hook, &Scope::default())) {
            policies.push(WantedPolicy::default_for(hook));
        }
    }
    Ok(policies)
}

impl WantedPolicy {
    /// A component's path is relative to `directory`.
    fn from_entry(directory: &Path, entry: Entry) -> anyhow::Result<Self> {
        let Entry { hook, source, namespace, queue, settings, fuel, memory_mib } = entry;
        let source = match Source::parse(&source)? {
            Source::File(path) => Source::File(directory.join(path)),
            other => other,
        };

        let scope = Scope::new(namespace, queue);
        ensure!(
            scope.is_default() || hook == hooks::WITH_BINDINGS,
            "only a {} policy has a `namespace` or a `queue`; remove them",
            hooks::WITH_BINDINGS
        );

        let memory_bytes = Budget { fuel, memory_mib }.memory_bytes();
        Ok(Self { hook, scope, source, settings, fuel, memory_bytes })
    }

    fn default_for(hook: Hook) -> Self {
        Self {
            hook,
            scope: Scope::default(),
            source: Source::Builtin(Builtin::default_for(hook)),
            settings: Settings::default(),
            fuel: None,
            memory_bytes: None,
        }
    }

    fn is_for(&self, hook: Hook, scope: &Scope) -> bool {
        self.hook == hook && self.scope == *scope
    }
}
