//! The rounds that make the engine run the wanted policies.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::anyhow;
use evenkeel::engine::{
    Action, Budgets, Digest, Engine, Error, Hook, Options, Refusal, Status, Upload, Version,
};
use evenkeel_server::admin::OutOfSync;

use super::candidate;
use super::file::WantedPolicy;
use super::origin;
use super::progress::Problem;
use crate::distribution::oci::{Artifact, Watcher};
use crate::distribution::source::Source;

/// Why the engine refused each upload, by its digest and its terms.
type Refusals = HashMap<String, Problem>;

/// Holds what one round passes on to the next.
pub(super) struct Converger {
    options: Options,
    registries: Watcher,
    /// The refusals of the latest round, so that the next does not pull and compile the same again for nothing.
    refusals: Refusals,
}

impl Converger {
    pub(super) fn new(options: Options) -> Self {
        Self { options, registries: Watcher::default(), refusals: Refusals::new() }
    }

    /// Takes every step that it can, and returns the problems of those that fail.
    pub(super) fn round(&mut self, engine: &Engine, policies: &[WantedPolicy]) -> Vec<Problem> {
        let earlier_refusals = std::mem::take(&mut self.refusals);
        self.registries.begin_round();

        let mut problems = Vec::new();
        for wanted in policies {
            if let Err(Problem { cause, message }) = self.activate(engine, wanted, &earlier_refusals) {
                let message = format!("for {} on {}: {message}", wanted.hook, wanted.scope);
                problems.push(Problem { cause, message });
            }
        }

        let status = engine.status();
        // No binding ends while a new one is missing, as its fleets may be about to get the new one.
        if policies.iter().all(|wanted| wanted.stage.is_some() || has_binding(&status, wanted)) {
            for hook in Hook::ALL {
                let is_wanted = |scope| policies.iter().any(|wanted| wanted.is_for(hook, scope));
                for binding in status[hook].bindings.iter().filter(|binding| !is_wanted(&binding.scope)) {
                    let unbound = engine.act(Action::UnbindFrom(hook, binding.scope.clone()), &origin());
                    problems.extend(unbound.err().map(|error| Problem::new(OutOfSync::Host, error)));
                }
            }
        }

        for hook in Hook::ALL {
            if let Some(running) = &status[hook].candidate
                && !policies.iter().any(|wanted| wanted.is_candidate_of(hook))
            {
                problems.extend(candidate::end(engine, hook, running).err());
            }
        }
        problems
    }

    /// Uploads a policy, unless it is active already or is known to be refused.
    fn activate(
        &mut self,
        engine: &Engine,
        wanted: &WantedPolicy,
        earlier_refusals: &Refusals,
    ) -> Result<(), Problem> {
        let bad_source = |error: anyhow::Error| Problem::new(OutOfSync::Source, error);
        let component = self.find(engine, wanted).map_err(bad_source)?;
        let digest = component.digest();
        let status = engine.status();
        if wanted.stage.is_none() && self.is_active(&status, wanted, digest) {
            return Ok(());
        }
        if let Some(running) = &status[wanted.hook].candidate
            && running.scope == wanted.scope
            && self.is_as_wanted(&running.version, wanted, digest)
            && candidate::can_become(running, wanted)
        {
            return candidate::advance(engine, running, wanted, status.revision);
        }
        if engine.has_given_up(wanted.hook, digest, &wanted.settings) {
            let error = anyhow!(
                "{digest} was withdrawn or rolled back on this host; publish another version, \
                 or run `evenkeel policy unbar --hook {}`",
                wanted.hook
            );
            return Err(Problem::new(OutOfSync::Barred, error));
        }

        let key = format!("{digest} {wanted:?}");
        if let Some(refusal) = earlier_refusals.get(&key) {
            self.refusals.insert(key, refusal.clone());
            return Err(refusal.clone());
        }

        let upload = self.upload_of(engine, component).map_err(bad_source)?;
        let upload = candidate::as_shadow(wanted, wanted.terms(upload));
        match engine.upload(upload.origin(origin().revision(status.revision))) {
            Ok(_) => candidate::advance_new(engine, wanted),
            Err(Error::Refused(refusal)) => {
                // What failed for lack of time or memory is tried again, as the machine may only have been busy.
                let is_final = !matches!(refusal, Refusal::TooCostly(_) | Refusal::NoRoom(_));
                let problem = Problem::new(OutOfSync::Refused, refusal);
                if is_final {
                    self.refusals.insert(key, problem.clone());
                }
                Err(problem)
            }
            Err(error) => Err(Problem::new(OutOfSync::Host, error)),
        }
    }

    fn find(&mut self, engine: &Engine, wanted: &WantedPolicy) -> anyhow::Result<FoundComponent> {
        let Source::Oci(reference) = &wanted.source else {
            return Ok(FoundComponent::Local(wanted.source.fetch()?.component));
        };

        let status = engine.status();
        let on_trial = status[wanted.hook].candidate.as_ref().filter(|_| wanted.stage.is_some());
        let version =
            on_trial.map_or(status[wanted.hook].active_in(&wanted.scope), |candidate| &candidate.version);
        let held = Artifact::of_version(version, reference);
        Ok(FoundComponent::InRegistry(self.registries.find(reference, held, Instant::now())?))
    }

    fn upload_of(&mut self, engine: &Engine, component: FoundComponent) -> anyhow::Result<Upload> {
        let artifact = match component {
            FoundComponent::Local(component) => return Ok(Upload::new(component)),
            FoundComponent::InRegistry(artifact) => artifact,
        };

        // A change of only the settings or the budgets needs no download.
        let component = match engine.component(artifact.component_digest) {
            Some(component) => component,
            None => self.registries.pull(&artifact, Instant::now())?,
        };
        Ok(Upload::new(component).source(artifact.pinned.to_string()))
    }

    fn is_active(&self, status: &Status, wanted: &WantedPolicy, digest: Digest) -> bool {
        has_binding(status, wanted)
            && self.is_as_wanted(status[wanted.hook].active_in(&wanted.scope), wanted, digest)
    }

    fn is_as_wanted(&self, version: &Version, wanted: &WantedPolicy, digest: Digest) -> bool {
        let fuel = wanted.fuel.unwrap_or(default_fuel(wanted.hook, &self.options));
        let memory_bytes = wanted.memory_bytes.unwrap_or(default_memory_bytes(wanted.hook, &self.options));
        let has_budgets = version.budgets.fuel == fuel && version.budgets.memory_bytes == memory_bytes;
        // The limits are for uploads, and so do not apply to the built-in default, which is version 0.
        let is_untouched_default = version.number == 0 && wanted.is_default();

        version.digest == digest
            && version.settings == wanted.settings
            && (has_budgets || is_untouched_default)
    }
}

/// Returns whether the policy's scope has a binding of its own. The default scope always has.
fn has_binding(status: &Status, wanted: &WantedPolicy) -> bool {
    let bindings = &status[wanted.hook].bindings;
    wanted.scope.is_default() || bindings.iter().any(|binding| binding.scope == wanted.scope)
}

/// A budget that is not given is the usual one, or the host's limit if that is lower.
pub(super) fn default_fuel(hook: Hook, options: &Options) -> u64 {
    Budgets::default_for(hook).fuel.min(options.max_fuel[hook])
}

pub(super) fn default_memory_bytes(hook: Hook, options: &Options) -> u64 {
    Budgets::default_for(hook).memory_bytes.min(options.max_memory_bytes)
}

/// A component whose digest is known. One in a registry is pulled only when it is to be uploaded.
enum FoundComponent {
    Local(Vec<u8>),
    InRegistry(Artifact),
}

impl FoundComponent {
    fn digest(&self) -> Digest {
        match self {
            Self::Local(component) => Digest::of(component),
            Self::InRegistry(artifact) => artifact.component_digest,
        }
    }
}
