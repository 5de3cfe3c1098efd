//! Stored components, and the compiled code of those that may be needed at once.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use super::live_versions::LiveVersions;
use super::loader::{Code, Wanted};
use super::state::State;
use crate::sandbox::Program;
use crate::{Builtin, Digest, Error, Hook, PolicyStore};

pub(super) struct Library {
    store: Box<dyn PolicyStore>,
    /// The components that the stored state names.
    stored: Vec<Digest>,
    /// The code of the defaults, the candidates, and each scope's active version and the one before it.
    pub(super) compiled: HashMap<Digest, Arc<Program>>,
}

impl Library {
    /// Reads the state, and deletes the components that a crash has left without a version.
    pub(super) fn open(mut store: Box<dyn PolicyStore>) -> Result<(Self, State), Error> {
        let bytes = store.load_state().map_err(Error::Store)?;
        let mut library = Self { store, stored: Vec::new(), compiled: HashMap::new() };
        // With no state, nothing is deleted yet: an operator may be about to restore it.
        let Some(bytes) = bytes else { return Ok((library, State::default())) };

        let state = State::decode(&bytes)?;
        library.stored = newest_digests(&state, usize::MAX).collect();
        library.delete_unnamed_components();
        Ok((library, state))
    }

    pub(super) fn code(&mut self, wanted: &Wanted) -> Code {
        if let Some(program) = self.compiled.get(&wanted.digest()) {
            return Code::Compiled(program.clone());
        }
        Code::Component(match &wanted.version {
            Some(version) => self.store.load_component(version.digest),
            None => Ok(Builtin::default_for(wanted.hook).component().to_vec()),
        })
    }

    pub(super) fn save_component(&mut self, program: &Program) -> Result<(), Error> {
        self.store.save_component(program.digest, &program.component).map_err(Error::Store)
    }

    pub(super) fn load_component(&mut self, digest: Digest) -> io::Result<Vec<u8>> {
        self.store.load_component(digest)
    }

    pub(super) fn save_copy(&mut self, component: &[u8]) -> Result<(), Error> {
        self.store.save_component(Digest::of(component), component).map_err(Error::Store)
    }

    pub(super) fn save_state(&mut self, state: &State) -> io::Result<()> {
        self.store.save_state(&state.encode()?)?;
        self.stored = newest_digests(state, usize::MAX).collect();
        Ok(())
    }

    /// Deletes the components that no rollback from the stored state can reach.
    pub(super) fn delete_unnamed_components(&mut self) {
        if let Err(error) = self.store.retain_components(&self.stored) {
            tracing::warn!(%error, "cannot delete an old component");
        }
    }

    /// Keeps the code of what runs and of what one rollback would run, and drops the rest.
    pub(super) fn keep_at_hand(&mut self, state: &State, versions: &LiveVersions) {
        for live in versions.all() {
            self.compiled.insert(live.version.digest, live.policy.program.clone());
        }
        let at_hand: HashSet<_> = newest_digests(state, 2).collect();
        self.compiled.retain(|digest, program| at_hand.contains(digest) || Builtin::is(&program.component));
    }
}

/// The components of every candidate, and of this many of the newest versions of each scope.
pub(super) fn newest_digests(state: &State, count: usize) -> impl Iterator<Item = Digest> {
    let versions = Hook::ALL.into_iter().flat_map(move |hook| state.hooks[hook].newest_versions(count));
    versions.map(|version| version.digest)
}
