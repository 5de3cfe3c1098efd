//! Compiles and starts the stored versions that a change needs, while no lock is held.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::draft::{Urgency, fresh_epoch};
use super::live_versions::BUILTIN_DEFAULT;
use crate::live::{ConfiguredPolicy, LiveVersion};
use crate::sandbox::{Program, Sandbox};
use crate::{Budgets, Builtin, Digest, Error, Hook, PerHook, Refusal, Settings, Version, signing};

/// Why an attempt at a change stopped. Unless the change was forced, nothing has changed.
pub(super) enum Halt {
    Failed(Error),
    /// The change can be tried again once this version is loaded.
    Needs(Box<Wanted>),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A version that is to get a role, and does not run yet.
pub(super) struct Wanted {
    pub(super) hook: Hook,
    /// `None` stands for the hook's built-in default.
    pub(super) version: Option<Version>,
    /// Whether it takes the place of a version that is withdrawn.
    pub(super) is_fallback: bool,
}

/// What there is of a wanted version.
pub(super) enum Code {
    Compiled(Arc<Program>),
    Component(io::Result<Vec<u8>>),
}

/// Holds what has been loaded for one change, across its attempts.
pub(super) struct Loader<'a> {
    sandbox: &'a Sandbox,
    urgency: Urgency,
    /// Each version by its number, or else the reason why it is withdrawn.
    outcomes: PerHook<HashMap<u64, Result<Arc<LiveVersion>, String>>>,
}

impl Wanted {
    pub(super) fn number(&self) -> u64 {
        self.version.as_ref().map_or(BUILTIN_DEFAULT, |version| version.number)
    }

    pub(super) fn digest(&self) -> Digest {
        match &self.version {
            Some(version) => version.digest,
            None => Digest::of(Builtin::default_for(self.hook).component()),
        }
    }
}

impl<'a> Loader<'a> {
    pub(super) fn new(sandbox: &'a Sandbox, urgency: Urgency) -> Self {
        Self { sandbox, urgency, outcomes: PerHook::default() }
    }

    pub(super) fn outcome(&self, wanted: &Wanted) -> Option<&Result<Arc<LiveVersion>, String>> {
        self.outcomes[wanted.hook].get(&wanted.number())
    }

    /// Gives the version its outcome, or returns the error that ends the change.
    pub(super) fn load(&mut self, wanted: &Wanted, code: Code) -> Result<(), Error> {
        let outcome = match self.start(wanted, code) {
            Ok(live) => Ok(Arc::new(live)),
            Err(error) if self.ends_change(wanted, &error) => return Err(error),
            Err(error) => Err(format!("it does not load: {error}")),
        };
        self.outcomes[wanted.hook].insert(wanted.number(), outcome);
        Ok(())
    }

    /// A stored version gets no trial, as it had one when it was uploaded.
    fn start(&self, wanted: &Wanted, code: Code) -> Result<LiveVersion, Error> {
        let hook = wanted.hook;
        let program = match code {
            Code::Compiled(program) => program,
            Code::Component(read) => self.compile(wanted, &read.map_err(Error::Store)?)?,
        };

        let Some(version) = &wanted.version else {
            let budgets = Budgets::default_for(hook);
            let policy = ConfiguredPolicy::start(program, hook, Settings::default(), budgets)?;
            let version = policy.version(BUILTIN_DEFAULT, None);
            return Ok(LiveVersion::new(policy, version, fresh_epoch()));
        };
        let policy = ConfiguredPolicy::start(program, hook, version.settings.clone(), version.budgets)?;
        Ok(LiveVersion::new(policy, version.clone(), fresh_epoch()))
    }

    fn compile(&self, wanted: &Wanted, component: &[u8]) -> Result<Arc<Program>, Error> {
        let digest = wanted.digest();
        if Digest::of(component) != digest {
            let problem = format!("the component {digest} has been altered");
            return Err(Error::Store(io::Error::new(ErrorKind::InvalidData, problem)));
        }

        let needs_signature = wanted.version.as_ref().is_some_and(|version| !version.builtin);
        if needs_signature && signing::verify(component, &self.sandbox.options.trusted_keys).is_err() {
            return Err(Error::Conflict(format!(
                "version {} of the {} hook is not signed by a trusted key; \
                 trust its key, or run without keys once and upload a signed version",
                wanted.number(),
                wanted.hook
            )));
        }

        // Several hooks and bindings can run one component.
        let loaded = Hook::ALL.into_iter().flat_map(|hook| self.outcomes[hook].values().flatten());
        let mut programs = loaded.map(|live| &live.policy.program);
        match programs.find(|program| program.digest == digest) {
            Some(program) => Ok(program.clone()),
            None => Ok(Arc::new(self.sandbox.compile(component, digest)?)),
        }
    }

    /// Whether the change fails. Otherwise the version is withdrawn, and the one before it is tried.
    fn ends_change(&self, wanted: &Wanted, error: &Error) -> bool {
        if wanted.version.is_none() {
            return true;
        }
        if self.urgency == Urgency::Forced {
            return false;
        }
        // A version is kept if the fault is this host's, as it may load later.
        match error {
            Error::Store(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData),
            Error::Refused(refusal) => matches!(refusal, Refusal::TooCostly(_) | Refusal::NoRoom(_)),
            Error::Conflict(_not_signed) => !wanted.is_fallback,
            _ => true,
        }
    }
}
