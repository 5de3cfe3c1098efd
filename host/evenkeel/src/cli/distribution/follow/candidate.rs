//! Moves a hook's candidate on, as the followed file says.
//!
//! Every candidate begins as a shadow. A canary needs a fleet to rule, and a new host has none until it is ready.

use anyhow::anyhow;
use evenkeel::engine::{
    Action, CandidateStatus, Change, Engine, Error, Guards, Hook, Refusal, Stage, Upload,
};
use evenkeel_server::admin::OutOfSync;

use super::file::WantedPolicy;
use super::origin;
use super::progress::Problem;

/// Gives the upload of a candidate its first stage.
pub(super) fn as_shadow(wanted: &WantedPolicy, upload: Upload) -> Upload {
    match wanted.stage {
        None => upload,
        Some(Stage::Shadow) => upload.stage(Stage::Shadow).guards(wanted.guards),
        Some(_) => {
            let mut guards = Guards::default();
            guards.max_faults = wanted.guards.max_faults;
            upload.stage(Stage::Shadow).guards(guards)
        }
    }
}

/// Whether the candidate can get the wanted role with no new upload. No canary goes back to being a shadow.
pub(super) fn can_become(running: &CandidateStatus, wanted: &WantedPolicy) -> bool {
    wanted.stage != Some(Stage::Shadow) || (running.stage == Stage::Shadow && running.guards == wanted.guards)
}

/// Makes a canary of the shadow that has just been uploaded, if one is wanted.
pub(super) fn advance_new(engine: &Engine, wanted: &WantedPolicy) -> Result<(), Problem> {
    let status = engine.status();
    match &status[wanted.hook].candidate {
        Some(running) if wanted.stage.is_some() => advance(engine, running, wanted, status.revision),
        _ => Ok(()),
    }
}

/// Promotes the candidate or changes its share, if it does not have the wanted role yet.
pub(super) fn advance(
    engine: &Engine,
    running: &CandidateStatus,
    wanted: &WantedPolicy,
    revision: u64,
) -> Result<(), Problem> {
    let hook = wanted.hook;
    let action = match wanted.stage {
        None => Action::Promote(hook),
        Some(stage) if stage == running.stage && wanted.guards == running.guards => return Ok(()),
        Some(Stage::Canary(percent)) => Action::Canary { hook, percent, guards: Some(wanted.guards) },
        Some(_) => return Ok(()),
    };
    match engine.act(action, &origin().revision(revision)) {
        // It stays as it is, and each later round tries again.
        Ok(_) | Err(Error::Refused(Refusal::EmptyCanary(_))) => Ok(()),
        Err(Error::Refused(refusal)) => Err(Problem::new(OutOfSync::Refused, refusal)),
        Err(error) => Err(Problem::new(OutOfSync::Host, error)),
    }
}

/// Ends a candidate that the file no longer has. One that an operator began is the operator's to end.
pub(super) fn end(engine: &Engine, hook: Hook, running: &CandidateStatus) -> Result<(), Problem> {
    let history = engine.history();
    let staging =
        history.iter().rfind(|entry| entry.hook == hook && matches!(entry.change, Change::Staged { .. }));
    if staging.is_none_or(|entry| entry.by != origin().by) {
        let error = anyhow!(
            "the {hook} candidate is still running; end it with `evenkeel policy rollback --hook {hook}`"
        );
        return Err(Problem::new(OutOfSync::Candidate, error));
    }

    // A rollback bars the version, and the file may want it again.
    for action in
        [Action::RollBack(hook, running.scope.clone()), Action::Unbar(hook, Some(running.version.digest))]
    {
        engine.act(action, &origin()).map_err(|error| Problem::new(OutOfSync::Host, error))?;
    }
    Ok(())
}
