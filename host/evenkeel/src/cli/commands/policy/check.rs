//! `--check`: simulates a new version beside the active one before it is uploaded.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::bail;
use evenkeel::engine::{Hook, Status, Upload};
use evenkeel_server::admin::UploadRequest;

use crate::CheckFailed;
use crate::commands::simulate::{self, CheckedPolicy};
use crate::support::client::Client;
use crate::support::output::Output;

const SEEDS: Range<u64> = 1..6;
const NEW_LABEL: &str = "new: ";
const ACTIVE_LABEL: &str = "active: ";

/// What a request is to make a version of.
#[derive(Clone, Copy)]
pub(super) enum NewVersion<'a> {
    Component(&'a [u8]),
    /// The component that is active on this hook, with other settings or budgets.
    Reconfigured(Hook),
}

/// Fails if the new version does clearly worse than the active one in any of the scenarios.
pub(super) fn run(
    client: &Client,
    status: &Status,
    version: NewVersion<'_>,
    request: &UploadRequest,
    scenarios: &[PathBuf],
    out: Output,
) -> anyhow::Result<()> {
    let new = match version {
        NewVersion::Component(component) => load_component(component, request)?,
        NewVersion::Reconfigured(hook) => load_active(client, status, hook, request, NEW_LABEL)?,
    };
    let hooks = Vec::from_iter(new.hooks());

    let unchanged = UploadRequest { scope: request.scope.clone(), ..UploadRequest::default() };
    let mut policies = Vec::new();
    for &hook in &hooks {
        policies.push(load_active(client, status, hook, &unchanged, ACTIVE_LABEL)?);
    }
    policies.push(new);

    let scenarios = simulate::load_scenarios(scenarios, &hooks)?;
    let mut regressions = String::new();
    simulate::compare(&scenarios, &policies, SEEDS, true, |named, comparison| {
        let [.., active, new] = &comparison.rows[..] else {
            unreachable!("each hook has one active version")
        };
        for regression in new.regressions_from(active) {
            regressions += &format!("\n  {}: {regression}", named.name);
        }
        out.progress(&format!("{}\n{}", named.name, simulate::table(&comparison)))
    })?;

    if !regressions.is_empty() {
        bail!(CheckFailed(format!(
            "not uploaded, as it does clearly worse than the active policy:{regressions}\nfix it, or leave out --check"
        )));
    }
    Ok(())
}

fn load_component(component: &[u8], request: &UploadRequest) -> anyhow::Result<CheckedPolicy> {
    let terms = Upload::default()
        .hook(request.hook)
        .scope(request.scope.clone())
        .fuel(request.fuel)
        .memory_bytes(request.memory_bytes);
    let settings = request.settings.clone().unwrap_or_default();
    CheckedPolicy::new(component, terms, Some(settings), NEW_LABEL)
}

/// Downloads the version that is active in the request's scope. The request's settings and budgets replace its own.
fn load_active(
    client: &Client,
    status: &Status,
    hook: Hook,
    request: &UploadRequest,
    label: &str,
) -> anyhow::Result<CheckedPolicy> {
    let active = status[hook].active_in(&request.scope);
    let component = client.download(&format!("/v1/components/{}", active.digest))?;

    let terms = Upload::default()
        .hook(hook)
        .fuel(request.fuel.unwrap_or(active.budgets.fuel))
        .memory_bytes(request.memory_bytes.unwrap_or(active.budgets.memory_bytes));
    let settings = request.settings.as_ref().unwrap_or(&active.settings);
    CheckedPolicy::new(&component, terms, Some(settings.clone()), label)
}
