//! `policy upload` and `policy configure`.

use std::path::Path;

use evenkeel::engine::{Guards, Hook, Settings, Stage, Status};
use evenkeel_server::admin::UploadRequest;

use super::check::{self, NewVersion};
use super::post_change;
use crate::args::{Budget, Candidate, GuardFlags, Rollout};
use crate::distribution::source::{Source, read_settings};
use crate::support::client::Client;
use crate::support::output::Output;

pub(super) fn upload(candidate: Candidate, rollout: Rollout, out: Output) -> anyhow::Result<()> {
    let source = Source::parse(&candidate.policy)?;
    let settings = read_settings(candidate.settings.as_deref())?;
    let fetched = source.fetch()?;

    let terms = terms(candidate.hook, settings, candidate.budget);
    let request = match source {
        // A built-in is named and not sent, so that the server runs its own.
        Source::Builtin(builtin) => UploadRequest { builtin: Some(builtin.name().into()), ..terms },
        _ => {
            let component = UploadRequest::of(&fetched.component).component;
            UploadRequest { component, source: fetched.origin, ..terms }
        }
    };
    submit(NewVersion::Component(&fetched.component), request, rollout, out)
}

pub(super) fn configure(
    hook: Hook,
    settings: Option<&Path>,
    budget: Budget,
    rollout: Rollout,
    out: Output,
) -> anyhow::Result<()> {
    let request = terms(Some(hook), read_settings(settings)?, budget);
    submit(NewVersion::Reconfigured(hook), request, rollout, out)
}

/// Returns a request that says how a policy is to run, but not which policy.
fn terms(hook: Option<Hook>, settings: Option<Settings>, budget: Budget) -> UploadRequest {
    UploadRequest {
        hook,
        settings,
        fuel: budget.fuel,
        memory_bytes: budget.memory_bytes(),
        ..UploadRequest::default()
    }
}

/// Adds the rollout's flags to a request, runs the check if one is asked for, and sends the request.
fn submit(
    version: NewVersion<'_>,
    mut request: UploadRequest,
    rollout: Rollout,
    out: Output,
) -> anyhow::Result<()> {
    request.stage = stage(&rollout);
    request.guards = guards(&rollout.guards);
    request.scope = rollout.patterns.into();

    let client = Client::connect(rollout.server)?;
    let status: Status = client.get("/v1/policies")?;
    request.revision = Some(rollout.if_revision.unwrap_or(status.revision));

    if !rollout.check.is_empty() {
        check::run(&client, &status, version, &request, &rollout.check, out)?;
    }

    let route = match version {
        NewVersion::Component(_) => "/v1/policies".to_owned(),
        NewVersion::Reconfigured(hook) => format!("/v1/policies/{hook}/configure"),
    };
    post_change(&client, &route, &request, out)
}

fn stage(rollout: &Rollout) -> Option<Stage> {
    match rollout.canary {
        Some(percent) => Some(Stage::Canary(percent)),
        None => rollout.shadow.then_some(Stage::Shadow),
    }
}

pub(super) fn guards(flags: &GuardFlags) -> Guards {
    let mut guards = Guards::default();
    guards.max_faults = flags.max_faults.unwrap_or(guards.max_faults);
    guards.max_imbalance = flags.max_imbalance;
    guards.max_wait = flags.max_wait;
    guards.max_lag = flags.max_lag;
    guards.max_refusals = flags.max_refusals;
    guards
}
