//! `policy upload` and `policy configure`, with their check.

use std::path::PathBuf;

use evenkeel::engine::{Guards, HistoryEntry, Hook, Settings, Stage, Status, Upload, Version};
use evenkeel_server::admin::UploadRequest;

use super::show;
use crate::CheckFailed;
use crate::args::{Budget, Rollout};
use crate::commands::simulate::{self, Entrant};
use crate::distribution::source::Source;
use crate::support::client::Client;
use crate::support::output::Output;

const CHECK_SEEDS: u64 = 5;

/// With no source, the hook's active component is meant.
pub(super) fn run(
    source: Option<Source>,
    hook: Option<Hook>,
    settings: Option<Settings>,
    budget: Budget,
    rollout: Rollout,
    out: Output,
) -> anyhow::Result<()> {
    let fetched = source.as_ref().map(Source::fetch).transpose()?;
    let (client, mut guards) = (Client::connect(rollout.server)?, Guards::default());
    let status: Status = client.get("/v1/policies")?;
    (guards.max_faults, guards.max_imbalance, guards.max_wait, guards.max_lag) =
        (rollout.max_faults, rollout.max_imbalance, rollout.max_wait, rollout.max_lag);
    let (path, policy) = match (&source, &fetched) {
        // It is named and not sent, so that the server runs its own.
        (Some(Source::Builtin(builtin)), _) => (
            String::new(),
            UploadRequest { builtin: Some(builtin.name().into()), ..UploadRequest::default() },
        ),
        (_, Some(fetched)) => (
            String::new(),
            UploadRequest { source: fetched.origin.clone(), ..UploadRequest::of(&fetched.component) },
        ),
        _ => (format!("/{}/configure", hook.unwrap_or(Hook::Poller)), UploadRequest::default()),
    };
    let request = UploadRequest {
        hook,
        settings,
        fuel: budget.fuel,
        memory_bytes: budget.memory_bytes(),
        scope: rollout.patterns.into(),
        stage: rollout.canary.map(Stage::Canary).or(rollout.shadow.then_some(Stage::Shadow)),
        guards,
        revision: rollout.if_revision.or(Some(status.revision)),
        ..policy
    };
    if !rollout.check.is_empty() {
        check(
            &client,
            &status,
            &request,
            fetched.as_ref().map(|fetched| &fetched.component[..]),
            &rollout.check,
            out,
        )?;
    }
    out.result::<Vec<HistoryEntry>>(&client.post(&format!("/v1/policies{path}"), &request)?, |entries| {
        show::changes(entries)
    })
}

fn check(
    client: &Client,
    status: &Status,
    request: &UploadRequest,
    component: Option<&[u8]>,
    scenarios: &[PathBuf],
    out: Output,
) -> anyhow::Result<()> {
    let running = |hook: Hook, label, request: &UploadRequest| {
        let Version { digest, settings, budgets, .. } = status[hook].active_in(&request.scope);
        let terms = Upload::default()
            .hook(hook)
            .fuel(request.fuel.or(Some(budgets.fuel)))
            .memory_bytes(request.memory_bytes.or(Some(budgets.memory_bytes)));
        Entrant::new(
            &client.download(&format!("/v1/components/{digest}"))?,
            terms,
            request.settings.clone().or(Some(settings.clone())),
            label,
        )
    };
    let hook = request.hook.or((!request.scope.is_default()).then_some(Hook::Poller));
    let new = match component {
        Some(component) => Entrant::new(
            component,
            Upload::default().hook(hook).fuel(request.fuel).memory_bytes(request.memory_bytes),
            Some(request.settings.clone().unwrap_or_default()),
            "new: ",
        )?,
        None => running(hook.unwrap_or(Hook::Poller), "new: ", request)?,
    };
    let unchanged = UploadRequest { scope: request.scope.clone(), ..UploadRequest::default() };
    let mut entrants =
        new.hooks().map(|hook| running(hook, "active: ", &unchanged)).collect::<anyhow::Result<Vec<_>>>()?;
    let scenarios = simulate::load_scenarios(scenarios, &[&new])?;
    entrants.push(new);

    let mut regressions = Vec::new();
    simulate::compare(&scenarios, &entrants, 1..1 + CHECK_SEEDS, true, |name, _, comparison| {
        let [_, active, new] = &comparison.rows[..] else { unreachable!("each hook has one active version") };
        regressions.extend(
            new.regressions_from(active).into_iter().map(|regression| format!("\n  {name}: {regression}")),
        );
        out.progress(&format!("{name}\n{}", simulate::table(&comparison)))
    })?;
    match regressions.concat() {
        none if none.is_empty() => Ok(()),
        found => Err(CheckFailed(format!("not uploaded, as it does clearly worse than the active policy:{found}\nfix it, or leave out --check")).into()),
    }
}
