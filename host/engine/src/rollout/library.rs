//! Stored components, and the compiled code of those that may be needed at once.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use crate::live::Runnable;
use crate::rollout::state::State;
use crate::sandbox::{Program, Sandbox};
use crate::{Budgets, Builtin, Digest, Error, Hook, PolicyStore, Settings, Version, signing};

pub(crate) struct Library {
    sandbox: Arc<Sandbox>,
    store: Box<dyn PolicyStore>,
    /// The defaults, the candidates, and each scope's active version and the one before it.
    compiled: HashMap<Digest, Arc<Program>>,
}

impl Library {
    pub(crate) fn open(
        sandbox: Arc<Sandbox>,
        mut store: Box<dyn PolicyStore>,
    ) -> Result<(Self, State), Error> {
        let state = store
            .load_state()
            .map_err(Error::Store)?
            .map_or_else(|| Ok(State::default()), |bytes| State::decode(&bytes))?;
        Ok((Self { sandbox, store, compiled: HashMap::new() }, state))
    }

    pub(crate) fn compiled(&self, digest: Digest) -> Option<Arc<Program>> {
        self.compiled.get(&digest).cloned()
    }

    pub(crate) fn add(&mut self, program: &Arc<Program>) -> Result<(), Error> {
        self.store.save_component(program.digest, &program.component).map_err(Error::Store)?;
        self.compiled.insert(program.digest, program.clone());
        Ok(())
    }

    pub(crate) fn load_default(&mut self, hook: Hook) -> Result<Runnable, Error> {
        let component = Builtin::default_for(hook).component();
        let program = self.compile(Digest::of(component), |_| Ok(component.to_vec()))?;
        Ok(Runnable::start(program, hook, Settings::default(), Budgets::default_for(hook))?)
    }

    /// It has had its trial.
    pub(crate) fn load(&mut self, hook: Hook, version: &Version) -> Result<Runnable, Error> {
        let program = self.compile(version.digest, |library| library.read(hook, version))?;
        Ok(Runnable::start(program, hook, version.settings.clone(), version.budgets)?)
    }

    fn read(&mut self, hook: Hook, version: &Version) -> Result<Vec<u8>, Error> {
        let Version { number, digest, builtin, .. } = *version;
        let component = self.store.load_component(digest).map_err(Error::Store)?;
        if Digest::of(&component) != digest {
            return Err(Error::Store(io::Error::new(
                ErrorKind::InvalidData,
                format!("the component {digest} has been altered"),
            )));
        } else if !builtin && signing::verify(&component, &self.sandbox.options.trusted_keys).is_err() {
            let problem = format!("version {number} of the {hook} hook is not signed by a trusted key");
            return Err(Error::Conflict(
                problem + "; trust its key, or run without keys once and upload a signed version",
            ));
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

    /// Keeps whatever a rollback can reach. The state has been saved.
    pub(crate) fn prune(&mut self, state: &State) {
        let newest = |count| Hook::ALL.into_iter().flat_map(move |hook| state.hooks[hook].digests(count));
        let at_hand: HashSet<_> = newest(2).collect();
        self.compiled.retain(|digest, program| at_hand.contains(digest) || Builtin::is(&program.component));
        if let Err(error) = self.store.retain_components(&newest(usize::MAX).collect::<Vec<_>>()) {
            tracing::warn!(%error, "cannot delete an old component");
        }
    }
}
