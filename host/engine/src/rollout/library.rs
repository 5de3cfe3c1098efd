//! Stored components, and the compiled code of those that may be needed at once.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use crate::live::ConfiguredPolicy;
use crate::rollout::state::State;
use crate::sandbox::{Program, Sandbox};
use crate::{Budgets, Builtin, Digest, Error, Hook, PolicyStore, Settings, Version, signing};

pub(crate) struct Library {
    sandbox: Arc<Sandbox>,
    store: Box<dyn PolicyStore>,
    /// The code of the defaults, the candidates, and each scope's active version and the one before it.
    compiled: HashMap<Digest, Arc<Program>>,
}

impl Library {
    pub(crate) fn new(sandbox: Arc<Sandbox>, store: Box<dyn PolicyStore>) -> Self {
        Self { sandbox, store, compiled: HashMap::new() }
    }

    pub(crate) fn load_state(&mut self) -> Result<State, Error> {
        match self.store.load_state().map_err(Error::Store)? {
            Some(bytes) => State::decode(&bytes),
            None => Ok(State::default()),
        }
    }

    pub(crate) fn compiled(&self, digest: Digest) -> Option<Arc<Program>> {
        self.compiled.get(&digest).cloned()
    }

    pub(crate) fn add(&mut self, program: &Arc<Program>) -> Result<(), Error> {
        self.store.save_component(program.digest, &program.component).map_err(Error::Store)?;
        self.compiled.insert(program.digest, program.clone());
        Ok(())
    }

    pub(crate) fn load_default(&mut self, hook: Hook) -> Result<ConfiguredPolicy, Error> {
        let component = Builtin::default_for(hook).component();
        let program = self.compile(Digest::of(component), |_| Ok(component.to_vec()))?;
        Ok(ConfiguredPolicy::start(program, hook, Settings::default(), Budgets::default_for(hook))?)
    }

    /// Starts a stored version. It gets no trial, as it had one when it was uploaded.
    pub(crate) fn load(&mut self, hook: Hook, version: &Version) -> Result<ConfiguredPolicy, Error> {
        let program = self.compile(version.digest, |library| library.read(hook, version))?;
        Ok(ConfiguredPolicy::start(program, hook, version.settings.clone(), version.budgets)?)
    }

    fn read(&mut self, hook: Hook, version: &Version) -> Result<Vec<u8>, Error> {
        let Version { number, digest, builtin, .. } = *version;
        let component = self.store.load_component(digest).map_err(Error::Store)?;
        if Digest::of(&component) != digest {
            let problem = format!("the component {digest} has been altered");
            return Err(Error::Store(io::Error::new(ErrorKind::InvalidData, problem)));
        }
        if !builtin && signing::verify(&component, &self.sandbox.options.trusted_keys).is_err() {
            return Err(Error::Conflict(format!(
                "version {number} of the {hook} hook is not signed by a trusted key; \
                 trust its key, or run without keys once and upload a signed version"
            )));
        }
        Ok(component)
    }

    fn compile(
        &mut self,
        digest: Digest,
        read: impl FnOnce(&mut Self) -> Result<Vec<u8>, Error>,
    ) -> Result<Arc<Program>, Error> {
        if let Some(program) = self.compiled(digest) {
            return Ok(program);
        }
        let component = read(self)?;
        let program = Arc::new(self.sandbox.compile(&component, digest)?);
        self.compiled.insert(digest, program.clone());
        Ok(program)
    }

    pub(crate) fn save(&mut self, state: &State) -> Result<(), Error> {
        state.encode().and_then(|bytes| self.store.save_state(&bytes)).map_err(Error::Store)
    }

    /// Drops the components that no rollback can reach. The state must have been saved first.
    pub(crate) fn prune(&mut self, state: &State) {
        let at_hand: HashSet<_> = newest_digests(state, 2).collect();
        self.compiled.retain(|digest, program| at_hand.contains(digest) || Builtin::is(&program.component));

        let reachable: Vec<_> = newest_digests(state, usize::MAX).collect();
        if let Err(error) = self.store.retain_components(&reachable) {
            tracing::warn!(%error, "cannot delete an old component");
        }
    }
}

/// The components of every candidate, and of this many of the newest versions of each scope.
fn newest_digests(state: &State, count: usize) -> impl Iterator<Item = Digest> {
    let versions = Hook::ALL.into_iter().flat_map(move |hook| state.hooks[hook].newest_versions(count));
    versions.map(|version| version.digest)
}
