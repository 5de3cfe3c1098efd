//! Reads and checks the followed file.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use evenkeel::engine::{Builtin, Guards, Hook, Scope, Settings, Stage, Upload};
use serde::Deserialize;

use super::pause;
use crate::args::Budget;
use crate::distribution::source::Source;
use crate::support::text_file;

const PAUSE_IN_ENTRY: &str = "`paused = true` is inside a `[[policy]]`, but pauses the whole host; \
    move it to the top of the file";
const PAUSE_IN_COMMENT: &str = "`paused = true` has joined the file's last comment, where it does nothing; move it to the top of the file";
const RESUME_IN_ENTRY: &str =
    "`paused = false` is inside a `[[policy]]`, where it does nothing; move it to the top of the file";
const PAUSE_IN_SETTINGS: &str = "the file ends in `paused = true`, which pauses the whole host although it is \
    among a policy's settings; move it to the top, or if it is the policy's own key, put the key in quotes";

/// What the file asks for.
pub(super) struct FollowedFile {
    /// Whether the host is to be paused. A file with a mistake can start a pause, but cannot end one.
    pub(super) paused: Option<bool>,
    pub(super) warnings: Vec<String>,
    /// The policies, or the mistake in the file.
    pub(super) policies: anyhow::Result<Vec<WantedPolicy>>,
}

/// A policy that should be active for a hook and a scope, or on trial there.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct WantedPolicy {
    pub(super) hook: Hook,
    pub(super) scope: Scope,
    pub(super) source: Source,
    pub(super) settings: Settings,
    pub(super) fuel: Option<u64>,
    pub(super) memory_bytes: Option<u64>,
    /// A policy with a stage is the hook's candidate.
    pub(super) stage: Option<Stage>,
    pub(super) guards: Guards,
}

/// The file as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    paused: Option<bool>,
    policy: Option<Vec<Entry>>,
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
    #[serde(default)]
    shadow: bool,
    canary: Option<f64>,
    #[serde(default)]
    guards: Guards,
    /// This is where TOML puts a `paused` that is appended to the file.
    paused: Option<bool>,
}

pub(super) fn read(path: &Path) -> FollowedFile {
    // The file is read once, so that its pause and its policies are of the same version.
    let bytes = match text_file::read_at_most(path, text_file::MAX_TEXT_BYTES) {
        Ok(bytes) => bytes,
        Err(error) => return FollowedFile { paused: None, warnings: Vec::new(), policies: Err(error) },
    };

    parse(path, &bytes).unwrap_or_else(|mistake| FollowedFile {
        paused: pause::is_in_broken_file(&bytes).then_some(true),
        warnings: Vec::new(),
        policies: Err(mistake),
    })
}

fn parse(path: &Path, bytes: &[u8]) -> anyhow::Result<FollowedFile> {
    let place = || format!("in {}", path.display());
    let text = text_file::to_text(path, bytes)?;
    let file: File = toml::from_str(&text).with_context(place)?;
    // An empty file may be one that has been truncated and not yet written.
    ensure!(
        file.paused.is_some() || file.policy.is_some(),
        "{} is empty; for the built-in defaults, write `paused = false`",
        path.display()
    );

    let entries = file.policy.unwrap_or_default();
    let mut is_paused = file.paused == Some(true);
    let mut warnings = Vec::new();
    if entries.iter().any(|entry| entry.paused == Some(true)) {
        is_paused = true;
        warnings.push(PAUSE_IN_ENTRY.into());
    } else if !is_paused && pause::is_last_statement(&text) {
        is_paused = true;
        warnings.push(PAUSE_IN_SETTINGS.into());
    } else if !is_paused && pause::is_joined_to_last_comment(&text) {
        warnings.push(PAUSE_IN_COMMENT.into());
    }
    if entries.iter().any(|entry| entry.paused == Some(false)) {
        warnings.push(RESUME_IN_ENTRY.into());
    }

    let directory = path.parent().unwrap_or(path);
    let policies = wanted_policies(directory, entries).with_context(place)?;
    Ok(FollowedFile { paused: Some(is_paused), warnings, policies: Ok(policies) })
}

/// Checks the entries, and adds the built-in default of each hook that they leave out.
fn wanted_policies(directory: &Path, entries: Vec<Entry>) -> anyhow::Result<Vec<WantedPolicy>> {
    let mut policies = Vec::<WantedPolicy>::new();
    for entry in entries {
        let policy = WantedPolicy::from_entry(directory, entry)?;
        let WantedPolicy { hook, scope, .. } = &policy;
        if policy.stage.is_some() {
            let is_second = policies.iter().any(|earlier| earlier.is_candidate_of(*hook));
            ensure!(!is_second, "two {hook} policies are a shadow or a canary; a hook tries one at a time");
        } else {
            let is_repeated = policies.iter().any(|earlier| earlier.is_for(*hook, scope));
            ensure!(
                !is_repeated,
                "two {hook} policies are for {scope}; remove one, or make it a `shadow` or a `canary`"
            );
        }
        policies.push(policy);
    }

    for hook in Hook::ALL {
        if !policies.iter().any(|policy| policy.is_for(hook, &Scope::default())) {
            policies.push(WantedPolicy::default_for(hook));
        }
    }
    // A candidate comes last, as a new active version in its scope would end it.
    policies.sort_by_key(|policy| policy.stage.is_some());
    Ok(policies)
}

impl WantedPolicy {
    /// A component's path is relative to `directory`.
    fn from_entry(directory: &Path, entry: Entry) -> anyhow::Result<Self> {
        let Entry {
            hook,
            source,
            namespace,
            queue,
            settings,
            fuel,
            memory_mib,
            shadow,
            canary,
            guards,
            paused: _,
        } = entry;
        let stage = match (shadow, canary) {
            (true, Some(_)) => {
                bail!("the {hook} policy is both a `shadow` and a `canary`; remove one of the two")
            }
            (true, None) => Some(Stage::Shadow),
            (false, canary) => canary.map(Stage::Canary),
        };
        ensure!(
            stage.is_some() || guards == Guards::default(),
            "the {hook} policy has `guards`, and is no `shadow` or `canary`; remove them"
        );
        let source = match Source::parse(&source)? {
            Source::File(path) => Source::File(directory.join(path)),
            other => other,
        };

        let scope = Scope::new(namespace, queue);
        ensure!(
            scope.is_default() || hook.can_be_bound(),
            "a {hook} policy has no `namespace` and no `queue`; remove them"
        );

        let memory_bytes = Budget { fuel, memory_mib }.memory_bytes();
        Ok(Self { hook, scope, source, settings, fuel, memory_bytes, stage, guards })
    }

    pub(super) fn default_for(hook: Hook) -> Self {
        Self {
            hook,
            scope: Scope::default(),
            source: Source::Builtin(Builtin::default_for(hook)),
            settings: Settings::default(),
            fuel: None,
            memory_bytes: None,
            stage: None,
            guards: Guards::default(),
        }
    }

    /// Gives an upload this policy's hook, scope, settings and budgets.
    pub(super) fn terms(&self, upload: Upload) -> Upload {
        upload
            .hook(self.hook)
            .scope(self.scope.clone())
            .settings(self.settings.clone())
            .fuel(self.fuel)
            .memory_bytes(self.memory_bytes)
    }

    /// Returns whether this is what a host runs before anything is uploaded.
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default_for(self.hook)
    }

    /// Whether this is to be the active version of the hook in the scope.
    pub(super) fn is_for(&self, hook: Hook, scope: &Scope) -> bool {
        self.hook == hook && self.scope == *scope && self.stage.is_none()
    }

    pub(super) fn is_candidate_of(&self, hook: Hook) -> bool {
        self.hook == hook && self.stage.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRY: &str = "[[policy]]\nhook = 'poller'\nsource = 'builtin:fair-share'";

    fn read_bytes(bytes: impl AsRef<[u8]>) -> FollowedFile {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&path, bytes).unwrap();
        read(&path)
    }

    #[test]
    fn a_pause_in_the_wrong_table_pauses_with_a_warning_and_keeps_the_policies() {
        for (text, warning) in [
            (format!("{ENTRY}\npaused = true\n"), PAUSE_IN_ENTRY),
            (format!("paused = false\n{ENTRY}\npaused = true\n"), PAUSE_IN_ENTRY),
            (format!("{ENTRY}\npaused = true\n{ENTRY}\nqueue = 'a'"), PAUSE_IN_ENTRY),
            (format!("{ENTRY}\n[policy.settings]\na = 1\npaused=true # now\n\n# end"), PAUSE_IN_SETTINGS),
            (format!("{ENTRY}\n[[policy.settings.weights]]\npaused = true"), PAUSE_IN_SETTINGS),
            (format!("paused = true\n{ENTRY}\npaused = false"), RESUME_IN_ENTRY),
        ] {
            let file = read_bytes(&text);
            assert_eq!((file.paused, file.warnings), (Some(true), vec![warning.to_owned()]), "{text}");
            assert!(file.policies.is_ok(), "{text}");
        }
    }

    #[test]
    fn a_pause_that_has_joined_a_comment_gets_a_warning() {
        let file = read_bytes(format!("{ENTRY} # the defaultpaused = true\n"));
        assert_eq!((file.paused, file.warnings), (Some(false), vec![PAUSE_IN_COMMENT.to_owned()]));
    }

    #[test]
    fn no_mistake_hides_a_pause() {
        let utf_16 = "paused = true\r\n".bytes().flat_map(|byte| [byte, 0]);
        let appended_by_powershell = format!("{ENTRY}\n").bytes().chain(utf_16).collect();
        let latin_1 = b"# caf\xe9\npaused = true".to_vec();
        let texts = [
            "paused = false\npaused = true".into(),
            "paused = true\n[[policy".into(),
            "<<<<<<< ours\npaused = true\n=======".into(),
            format!("{ENTRY}paused = true"),
            format!("{ENTRY}\nhok = 1\npaused = true"),
            format!("{ENTRY}\n{ENTRY}\npaused = true"),
            format!("paused = true\n#{}", "x".repeat(text_file::MAX_TEXT_BYTES)),
            "paused = \"true\"".into(),
            "paused = \u{201c}true\u{201d}".into(),
            "Paused = True".into(),
            "paused: yes".into(),
            "pause = true".into(),
            "[policies]\npaused = true".into(),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([appended_by_powershell, latin_1]) {
            let file = read_bytes(&bytes);
            let start = String::from_utf8_lossy(&bytes[..bytes.len().min(200)]);
            assert_eq!((file.paused, file.policies.is_err()), (Some(true), true), "{start}");
        }
    }

    #[test]
    fn only_a_file_with_no_mistake_ends_a_pause() {
        for text in ["", "# paused = true\n[[", "paused = false\n[[", &format!("{ENTRY}\n{ENTRY}")] {
            assert_eq!(read_bytes(text).paused, None, "{text}");
        }
        assert_eq!(read(Path::new("no-such-file.toml")).paused, None);

        for text in [
            "policy = []".into(),
            format!("{ENTRY}\n# paused = true"),
            format!("{ENTRY}\nsettings = {{ paused = true }}"),
            format!("{ENTRY}\n[policy.settings]\n'paused' = true"),
        ] {
            let file = read_bytes(&text);
            assert_eq!((file.paused, file.warnings), (Some(false), vec![]), "{text}");
        }
    }
}
