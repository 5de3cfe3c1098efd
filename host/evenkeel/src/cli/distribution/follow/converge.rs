//! One round of making the engine run the wanted policies.

use std::collections::HashMap;

use anyhow::{Context, anyhow, bail, ensure};
use evenkeel::engine::{Action, Budgets, Digest, Engine, Error, Hook, Refusal, Status, Upload};

use super::file::WantedPolicy;
use super::origin;
use crate::distribution::oci::Artifact;
use crate::distribution::source::Source;
use crate::hooks;

/// Why the engine refused each upload of a round, so that the next does not pull and compile it again for nothing.
pub(super) type Refusals = HashMap<String, String>;

pub(super) struct Round {
    pub(super) first_problem: Option<anyhow::Error>,
    pub(super) refusals: Refusals,
}

/// Takes every step that it can, whichever of them fail.
pub(super) fn converge(engine: &Engine, policies: &[WantedPolicy], earlier_refusals: &Refusals) -> Round {
    let mut problems = Vec::new();
    let mut refusals = Refusals::new();
    for wanted in policies {
        let activated = activate(engine, wanted, earlier_refusals, &mut refusals)
            .with_context(|| format!("for {} on {}", wanted.hook, wanted.scope));
        problems.extend(activated.err());
    }

    let status = engine.status();
    // No binding ends while a new one is missing, as its fleets may be about to get the new one.
    if policies.iter().all(|wanted| has_binding(&status, wanted)) {
        for binding in &status[hooks::WITH_BINDINGS].bindings {
            if policies.iter().all(|wanted| wanted.scope != binding.scope) {
                let unbound = engine.act(Action::Unbind(binding.scope.clone()), &origin());
                problems.extend(unbound.err().map(anyhow::Error::from));
            }
        }
    }

    for hook in Hook::ALL {
        if status[hook].candidate.is_some() {
            problems.push(anyhow!(
                "a {hook} candidate is still running; end it with `evenkeel policy rollback --hook {hook}`"
            ));
        }
    }
    Round { first_problem: problems.into_iter().next(), refusals }
}

/// Uploads a policy, unless it is active already or is known to be refused.
fn activate(
    engine: &Engine,
    wanted: &WantedPolicy,
    earlier_refusals: &Refusals,
    refusals: &mut Refusals,
) -> anyhow::Result<()> {
    let component = FoundComponent::at(&wanted.source)?;
    let digest = component.digest();
    let status = engine.status();
    if is_active(&status, wanted, digest) {
        return Ok(());
    }
    ensure!(
        !engine.has_given_up(wanted.hook, digest, &wanted.settings),
        "{digest} was withdrawn or rolled back on this host; publish another version"
    );

    let key = format!("{digest} {wanted:?}");
    if let Some(refusal) = earlier_refusals.get(&key) {
        refusals.insert(key, refusal.clone());
        bail!("{refusal}");
    }

    let upload = component
        .into_upload()?
        .hook(wanted.hook)
        .scope(wanted.scope.clone())
        .settings(wanted.settings.clone())
        .fuel(wanted.fuel)
        .memory_bytes(wanted.memory_bytes)
        .origin(origin().revision(status.revision));
    match engine.upload(upload) {
        Ok(_) => Ok(()),
        // A compile that was too costly is tried again, as the machine may only have been busy.
        Err(Error::Refused(refusal)) if !matches!(refusal, Refusal::TooCostly(_)) => {
            refusals.insert(key, refusal.to_string());
            bail!("{refusal}")
        }
        Err(error) => Err(error.into()),
    }
}

/// Returns whether the policy's scope has a binding of its own. The default scope always has.
fn has_binding(status: &Status, wanted: &WantedPolicy) -> bool {
    let bindings = &status[wanted.hook].bindings;
    wanted.scope.is_default() || bindings.iter().any(|binding| binding.scope == wanted.scope)
}

fn is_active(status: &Status, wanted: &WantedPolicy, digest: Digest) -> bool {
    let active = status[wanted.hook].active_in(&wanted.scope);
    let usual = Budgets::default_for(wanted.hook);

    has_binding(status, wanted)
        && active.digest == digest
        && active.settings == wanted.settings
        && is_budget_met(wanted.fuel, active.budgets.fuel, usual.fuel)
        && is_budget_met(wanted.memory_bytes, active.budgets.memory_bytes, usual.memory_bytes)
}

/// A budget that is not given is the usual one, or the host's limit if that is lower.
fn is_budget_met(wanted: Option<u64>, actual: u64, usual: u64) -> bool {
    match wanted {
        Some(wanted) => actual == wanted,
        None => actual <= usual,
    }
}

/// A component whose digest is known. One in a registry is pulled only when it is to be uploaded.
enum FoundComponent {
    Local(Vec<u8>),
    InRegistry(Box<Artifact>),
}

impl FoundComponent {
    fn at(source: &Source) -> anyhow::Result<Self> {
        match source {
            Source::Oci(reference) => Ok(Self::InRegistry(Box::new(Artifact::find(reference)?))),
            local => Ok(Self::Local(local.fetch()?.component)),
        }
    }

    fn digest(&self) -> Digest {
        match self {
            Self::Local(component) => Digest::of(component),
            Self::InRegistry(artifact) => artifact.component_digest,
        }
    }

    fn into_upload(self) -> anyhow::Result<Upload> {
        match self {
            Self::Local(component) => Ok(Upload::new(component)),
            Self::InRegistry(mut artifact) => {
                let component = artifact.pull()?;
                Ok(Upload::new(component).source(artifact.pinned.to_string()))
            }
        }
    }
}
