//! The rollout's state as it is stored, in JSON.
//!
//! Format 2 keys the hooks by name, and a hook that is absent runs its built-in default. So a new hook needs no
//! new format.
//!
//! Format 1 had the two fields `poller` and `throttle`, which read as such a map. It wrote each binding and each
//! given-up version as an array, which serde reads into the same fields in their order. So one reader serves
//! both, and the next change saves format 2.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::hook_state::HookState;
use super::state::State;
use crate::{Error, HistoryEntry, Hook, Pauser, PerHook};

const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
struct StoredState {
    format: u32,
    hooks: BTreeMap<String, HookState>,
    #[serde(default)]
    revision: u64,
    #[serde(default)]
    paused_by: BTreeSet<Pauser>,
    history: VecDeque<HistoryEntry>,
}

/// The one key that every format has.
#[derive(Deserialize)]
struct StoredFormat {
    format: u32,
}

#[derive(Deserialize)]
struct StoredHookNames {
    hooks: BTreeMap<String, IgnoredAny>,
}

impl State {
    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let StoredFormat { format } = parse(bytes)?;
        if format > FORMAT {
            return Err(Error::NewerFormat { found: format, supported: FORMAT });
        }

        // To go on without a later release's hook would lose its versions at the next save.
        let StoredHookNames { hooks } = parse(bytes)?;
        if let Some(unknown) = hooks.keys().find(|name| name.parse::<Hook>().is_err()) {
            return Err(Error::Conflict(format!(
                "the stored policies have the hook {unknown:?}, which this release does not know; upgrade Evenkeel"
            )));
        }

        let mut stored: StoredState = parse(bytes)?;
        Ok(Self {
            hooks: PerHook::from_fn(|hook| stored.hooks.remove(hook.as_str()).unwrap_or_default()),
            revision: stored.revision,
            paused_by: stored.paused_by,
            history: stored.history,
        })
    }

    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let stored = StoredState {
            format: FORMAT,
            hooks: Hook::ALL.map(|hook| (hook.to_string(), self.hooks[hook].clone())).into(),
            revision: self.revision,
            paused_by: self.paused_by.clone(),
            history: self.history.clone(),
        };
        Ok(serde_json::to_vec_pretty(&stored)?)
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|error| Error::DamagedState(error.to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Digest, Settings};

    const WRITTEN_BY_0_1_0: &[u8] =
        include_bytes!("../../../evenkeel/tests/releases/0.1.0/data/policies/state.json");

    fn decode(stored: &Value) -> Result<State, Error> {
        State::decode(stored.to_string().as_bytes())
    }

    #[test]
    fn what_release_0_1_0_wrote_is_saved_whole_in_format_2() {
        let old: Value = serde_json::from_slice(WRITTEN_BY_0_1_0).unwrap();
        assert_eq!(old["format"], 1);
        let state = State::decode(WRITTEN_BY_0_1_0).unwrap();
        let new: Value = serde_json::from_slice(&state.encode().unwrap()).unwrap();

        let mut expected = old.clone();
        let binding = &mut expected["hooks"]["poller"]["bindings"][0];
        *binding = json!({ "scope": binding[0], "versions": binding[1] });
        assert_eq!(new["format"], 2);
        for part in ["/hooks/poller", "/hooks/throttle", "/revision", "/paused_by", "/history"] {
            assert_eq!(new.pointer(part).unwrap(), expected.pointer(part).unwrap(), "{part}");
        }
        assert_eq!(decode(&new).unwrap(), state);
    }

    #[test]
    fn what_format_1_had_given_up_stays_given_up() {
        let whole = Digest::of(b"whole");
        let in_part = Digest::of(b"in part");
        let poller = json!({ "given_up": [[whole, null], [in_part, { "x": 1 }]] });
        let stored = json!({ "format": 1, "hooks": { "poller": poller, "throttle": {} }, "history": [] });

        let poller = decode(&stored).unwrap().hooks.poller;
        assert!(poller.has_given_up(whole, &Settings::default()));
        assert!(poller.has_given_up(in_part, &"x = 1".parse().unwrap()));
        assert!(!poller.has_given_up(in_part, &Settings::default()));
    }

    #[test]
    fn an_absent_hook_gets_its_default_and_an_unknown_one_is_refused() {
        let with_only =
            |hook: &str| json!({ "format": 2, "hooks": { hook: { "last_number": 7 } }, "history": [] });

        let state = decode(&with_only("throttle")).unwrap();
        assert_eq!(state.hooks.poller, HookState::default());
        assert_eq!(state.hooks.throttle.next_number(), 8);

        let refusal = decode(&with_only("later")).unwrap_err().to_string();
        assert!(refusal.contains(r#""later""#) && refusal.contains("upgrade Evenkeel"), "{refusal}");
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused() {
        assert!(matches!(
            State::decode(br#"{"format": 3, "x": 1}"#),
            Err(Error::NewerFormat { found: 3, supported: 2 })
        ));
        assert!(matches!(State::decode(br#"{"format": 1"#), Err(Error::DamagedState(_))));
    }
}
