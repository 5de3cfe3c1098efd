//! The workers that an operator has taken out of service, and the file that keeps them through a restart.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evenkeel_fleet::dispatch::DrainStatus;
use evenkeel_fleet::{Fleets, MAX_NAME_BYTES};
use evenkeel_runtime::now;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ConfigError;

const FORMAT: u32 = 1;
const MAX_DRAINS: usize = 10_000;
const MAX_REMEMBERED_CHANGES: usize = 256;
/// No host has made this many changes, and a count that is below it cannot overflow.
const MAX_REVISION: u64 = 1 << 53;

/// The drains of a host. Its methods write to disk, so they may block.
pub struct Drains {
    fleets: Arc<Fleets>,
    path: Option<PathBuf>,
    /// The lock is held through a change, so that the file and the dispatcher see changes in one order.
    stored: Mutex<StoredDrains>,
    /// This host's newest changes, which it makes again if one at another member of its group overrules them.
    own_changes: Mutex<VecDeque<OwnChange>>,
}

struct OwnChange {
    id: u64,
    revision: u64,
    identity: String,
    is_drained: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredDrains {
    format: u32,
    /// The number of changes so far, by which a group tells the newest.
    #[serde(default)]
    pub(crate) revision: u64,
    /// The ids of the newest changes.
    #[serde(default)]
    changes: VecDeque<u64>,
    #[serde(default)]
    identities: BTreeSet<String>,
}

/// Why a drain did not begin or end. Nothing has changed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DrainError {
    #[error("an identity has 1 to {MAX_NAME_BYTES} bytes; give the worker's own name for itself")]
    BadIdentity,
    #[error("{MAX_DRAINS} identities are drained already; resume those whose workers have gone")]
    TooMany,
    #[error("cannot save the drains, so nothing has changed: {0}")]
    NotSaved(#[from] io::Error),
}

impl Drains {
    /// Puts the drains in the file into effect. With no file, a restart forgets them.
    pub fn open(path: Option<PathBuf>, fleets: Arc<Fleets>) -> Result<Self, ConfigError> {
        let stored = path.as_deref().map(read).transpose()?.unwrap_or_default();
        for identity in &stored.identities {
            fleets.dispatcher().set_drained(now(), identity, true);
        }
        Ok(Self { fleets, path, stored: Mutex::new(stored), own_changes: Mutex::default() })
    }

    pub(crate) fn statuses(&self) -> Vec<DrainStatus> {
        self.fleets.dispatcher().drains(now())
    }

    /// Begins or ends a drain, and returns whether that was a change. It is stored first, or does not happen.
    pub(crate) fn set(&self, identity: &str, is_drained: bool) -> Result<bool, DrainError> {
        if !is_identity(identity) {
            return Err(DrainError::BadIdentity);
        }

        let mut stored = self.stored.lock();
        if stored.identities.contains(identity) == is_drained {
            return Ok(false);
        }
        if is_drained && stored.identities.len() >= MAX_DRAINS {
            return Err(DrainError::TooMany);
        }

        let change = OwnChange {
            id: fastrand::u64(..),
            revision: stored.revision,
            identity: identity.into(),
            is_drained,
        };
        let mut next = stored.clone();
        next.apply(&change);
        self.replace(&mut stored, next)?;
        remember(&mut self.own_changes.lock(), change);
        Ok(true)
    }

    pub(crate) fn revision(&self) -> u64 {
        self.stored.lock().revision
    }

    pub(crate) fn stored(&self) -> StoredDrains {
        self.stored.lock().clone()
    }

    /// Replaces the drains at revision `replacing` with a group's, and those changes of this host that they lack.
    pub(crate) fn adopt(&self, mut shared: StoredDrains, replacing: u64) -> io::Result<()> {
        if !shared.is_sound() {
            return Err(io::Error::other("they are damaged, or of a later release"));
        }

        let mut stored = self.stored.lock();
        if stored.revision != replacing {
            return Err(io::Error::other("this host's drains have changed meanwhile"));
        }

        let mut own_changes = self.own_changes.lock();
        own_changes.retain(|change| shared.revision < change.revision + MAX_REMEMBERED_CHANGES as u64);
        for change in
            own_changes.iter_mut().filter(|change| !shared.changes.contains(&change.id)).collect::<Vec<_>>()
        {
            change.revision = shared.revision;
            shared.apply(change);
        }
        self.replace(&mut stored, shared)
    }

    fn replace(&self, stored: &mut StoredDrains, next: StoredDrains) -> io::Result<()> {
        if let Some(path) = &self.path {
            evenkeel_engine::replace_file(path, &serde_json::to_vec_pretty(&next)?)?;
        }
        for identity in stored.identities.symmetric_difference(&next.identities) {
            self.fleets.dispatcher().set_drained(now(), identity, next.identities.contains(identity));
        }
        *stored = next;
        Ok(())
    }
}

impl StoredDrains {
    fn is_sound(&self) -> bool {
        self.format == FORMAT
            && self.revision < MAX_REVISION
            && self.changes.len() <= MAX_REMEMBERED_CHANGES
            && self.identities.len() <= MAX_DRAINS
            && self.identities.iter().all(|identity| is_identity(identity))
    }

    fn apply(&mut self, change: &OwnChange) {
        if !change.is_drained {
            self.identities.remove(&change.identity);
        } else if self.identities.len() < MAX_DRAINS {
            self.identities.insert(change.identity.clone());
        }
        // The count stops at its bound, so that what is saved can always be read again.
        self.revision = (self.revision + 1).min(MAX_REVISION - 1);
        remember(&mut self.changes, change.id);
    }
}

fn remember<T>(newest: &mut VecDeque<T>, change: T) {
    if newest.len() >= MAX_REMEMBERED_CHANGES {
        newest.pop_front();
    }
    newest.push_back(change);
}

impl Default for StoredDrains {
    fn default() -> Self {
        Self { format: FORMAT, revision: 0, changes: VecDeque::new(), identities: BTreeSet::new() }
    }
}

fn is_identity(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
}

/// A file that cannot be read stops the start, as the workers in it would otherwise get tasks.
fn read(path: &Path) -> Result<StoredDrains, ConfigError> {
    let refusal =
        |problem: String| ConfigError(format!("cannot read the drains in {}: {problem}", path.display()));
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(StoredDrains::default()),
        read => read.map_err(|error| refusal(error.to_string()))?,
    };

    let damaged =
        |problem: &str| refusal(format!("{problem}; repair the file, or delete it to end every drain"));
    let stored: StoredDrains = serde_json::from_slice(&bytes).map_err(|error| damaged(&error.to_string()))?;
    if stored.format > FORMAT {
        return Err(refusal(format!("it has format {}; upgrade Evenkeel", stored.format)));
    }
    if !stored.is_sound() {
        return Err(damaged("an identity is empty or too long, or a number or a list is out of range"));
    }
    Ok(stored)
}

#[cfg(test)]
mod tests {
    use evenkeel_engine::Engine;
    use evenkeel_fleet::FleetConfig;

    use super::*;

    #[test]
    fn drains_are_bounded_and_only_a_file_that_is_understood_is_opened() {
        let hook = Engine::in_memory().unwrap().poller_hook();
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("drains.json");
        let open = |text: String| {
            std::fs::write(&path, text).unwrap();
            Drains::open(Some(path.clone()), Arc::new(Fleets::new(hook.clone(), FleetConfig::default())))
        };

        let identities = (0..MAX_DRAINS).map(|number| number.to_string()).collect();
        let full =
            open(serde_json::to_string(&StoredDrains { identities, ..Default::default() }).unwrap()).unwrap();
        assert!(matches!(full.set("one more", true), Err(DrainError::TooMany)));
        assert!(matches!(full.set("", false), Err(DrainError::BadIdentity)));
        assert!(full.set("0", false).unwrap() && full.set("one more", true).unwrap());

        for (text, remedy) in [("{", "delete it"), (r#"{"format": 2}"#, "upgrade")] {
            assert!(open(text.into()).err().unwrap().to_string().contains(remedy));
        }

        let at_revision = |revision: u64| format!(r#"{{"format": 1, "revision": {revision}}}"#);
        for text in [at_revision(u64::MAX), r#"{"format": 1, "identities": [""]}"#.into()] {
            assert!(open(text).err().unwrap().to_string().contains("delete it"));
        }
        assert!(open(at_revision(MAX_REVISION - 1)).unwrap().set("worker", true).unwrap());
        assert!(read(&path).is_ok());
    }

    fn fleets() -> Arc<Fleets> {
        let hook = Engine::in_memory().unwrap().poller_hook();
        Arc::new(Fleets::new(hook, FleetConfig::default()))
    }

    #[test]
    fn drains_past_a_bound_are_taken_neither_from_a_group_nor_from_a_file() {
        let fleets = fleets();
        let drains = Drains::open(None, fleets.clone()).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("drains.json");

        let identities = (0..=MAX_DRAINS).map(|number| number.to_string()).collect();
        for past_a_bound in [
            StoredDrains { identities, ..Default::default() },
            StoredDrains {
                identities: BTreeSet::from(["x".repeat(MAX_NAME_BYTES + 1)]),
                ..Default::default()
            },
            StoredDrains { changes: VecDeque::from([0; MAX_REMEMBERED_CHANGES + 1]), ..Default::default() },
            StoredDrains { revision: MAX_REVISION, ..Default::default() },
        ] {
            std::fs::write(&path, serde_json::to_vec(&past_a_bound).unwrap()).unwrap();
            let refusal = Drains::open(Some(path.clone()), fleets.clone()).err().unwrap();
            assert!(refusal.to_string().contains("repair the file"), "{refusal}");
            assert!(drains.adopt(past_a_bound, 0).is_err());
        }
        assert!(drains.statuses().is_empty());
    }

    #[test]
    fn only_the_newest_changes_are_made_again_when_a_group_overrules_them() {
        let fleets = fleets();
        let drains = Drains::open(None, fleets.clone()).unwrap();
        for number in 0..=MAX_REMEMBERED_CHANGES {
            drains.set(&number.to_string(), true).unwrap();
        }
        assert_eq!(drains.stored().changes.len(), MAX_REMEMBERED_CHANGES);

        drains.adopt(StoredDrains::default(), drains.revision()).unwrap();
        assert_eq!(drains.statuses().len(), MAX_REMEMBERED_CHANGES);
        assert!(!fleets.dispatcher().is_drained("0"));
    }
}
