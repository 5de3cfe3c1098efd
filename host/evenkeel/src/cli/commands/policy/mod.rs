//! `evenkeel policy`.

mod build;
mod check;
mod following;
mod new;
mod path_remaps;
mod rust;
mod script;
mod show;
mod sign;
mod status;
mod templates;
mod upload;

use evenkeel::engine::{Explanation, HistoryEntry, Hook, Scope, Status};
use evenkeel_server::admin::{AuditEntry, CanaryRequest, ChangeRequest, UnbarRequest};

use crate::args::{Candidate, GuardFlags, OfHook, Patterns, Policy, Server};
use crate::distribution::source::{self, Source, read_settings};
use crate::support::client::Client;
use crate::support::output::Output;

pub(crate) fn run(command: Policy, out: Output) -> anyhow::Result<()> {
    match command {
        Policy::New { dir, hook, lang, from } => new::run(&dir, hook, lang, from.as_deref(), out),
        Policy::Build { dir, output, settings, budget } => {
            let terms = budget.terms(read_settings(settings.as_deref())?);
            build::run(&dir, output, &terms, out)
        }
        Policy::Inspect(candidate) => inspect(candidate, out),
        Policy::Keygen { key } => sign::keygen(&key, out),
        Policy::Sign { component, key, output } => {
            sign::sign(&component, &key, output.as_deref().unwrap_or(&component), out)
        }
        Policy::Upload { candidate, rollout } => upload::upload(candidate, rollout, out),
        Policy::Configure { hook, settings, budget, rollout } => {
            upload::configure(hook, settings.as_deref(), budget, rollout, out)
        }
        Policy::Status(server) => following::print_status(&Client::connect(server)?, out),
        Policy::History(server) => {
            let history: Vec<HistoryEntry> = Client::connect(server)?.get("/v1/policies/history")?;
            out.result(&history, |history| show::history(history))
        }
        Policy::Audit(server) => {
            let entries: Vec<AuditEntry> = Client::connect(server)?.get("/v1/audit")?;
            out.result(&entries, |entries| show::audit(entries))
        }
        Policy::Explain { worker, namespace, limit, server } => {
            explain(server, worker, namespace, limit, out)
        }
        Policy::Canary { percent, of, guards } => {
            let guards = (guards != GuardFlags::default()).then(|| upload::guards(&guards));
            let request = CanaryRequest { percent, guards, revision: of.if_revision };
            post_to_hook(of, "canary", &request, out)
        }
        Policy::Promote { of, patterns } => change_hook(of, "promote", patterns.into(), out),
        Policy::Unbar { digest, of } => {
            let request = UnbarRequest { digest, revision: of.if_revision };
            post_to_hook(of, "unbar", &request, out)
        }
        Policy::Rollback { of, patterns } => change_hook(of, "rollback", patterns.into(), out),
        Policy::Unbind { hook, patterns, server } => unbind(hook, patterns.into(), server, out),
        Policy::Pause(server) => change_all_hooks(server, "pause", out),
        Policy::Resume(server) => change_all_hooks(server, "resume", out),
    }
}

fn inspect(candidate: Candidate, out: Output) -> anyhow::Result<()> {
    let settings = read_settings(candidate.settings.as_deref())?;
    let terms = candidate.budget.terms(settings).hook(candidate.hook);

    let fetched = Source::parse(&candidate.policy)?.fetch()?;
    let policy = source::compile(&fetched.component)?;
    let inspection = policy.inspect(&terms).map_err(source::refused)?;
    out.result(&inspection, show::inspection)
}

fn explain(
    server: Server,
    worker: Option<String>,
    namespace: Option<String>,
    limit: u16,
    out: Output,
) -> anyhow::Result<()> {
    let mut query = Vec::new();
    query.extend(worker.map(|worker| ("worker", worker)));
    query.extend(namespace.map(|namespace| ("namespace", namespace)));
    query.push(("limit", limit.to_string()));

    let found: Vec<Explanation> = Client::connect(server)?.query("/v1/policies/explain", query)?;
    out.result(&found, |found| show::explanations(found))
}

fn unbind(hook: Option<Hook>, scope: Scope, server: Server, out: Output) -> anyhow::Result<()> {
    let client = Client::connect(server)?;
    let status: Status = client.get("/v1/policies")?;
    let is_bound = |hook: &Hook| status[*hook].bindings.iter().any(|binding| binding.scope == scope);
    let mut hooks = hook.map_or_else(|| Hook::ALL.into_iter().filter(is_bound).collect(), |hook| vec![hook]);
    // The host says best why there is nothing to end.
    if hooks.is_empty() {
        hooks.push(Hook::IMPLIED);
    }

    let request = ChangeRequest { scope, revision: None };
    let mut entries = Vec::new();
    for hook in hooks {
        entries.extend(client.post::<Vec<HistoryEntry>>(&format!("/v1/policies/{hook}/unbind"), &request)?);
    }
    out.result(&entries, |entries| show::changes(entries))
}

fn change_hook(of: OfHook, action: &str, scope: Scope, out: Output) -> anyhow::Result<()> {
    let request = ChangeRequest { scope, revision: of.if_revision };
    post_to_hook(of, action, &request, out)
}

fn post_to_hook(
    of: OfHook,
    action: &str,
    request: &impl serde::Serialize,
    out: Output,
) -> anyhow::Result<()> {
    let route = format!("/v1/policies/{}/{action}", of.hook);
    post_change(&Client::connect(of.server)?, &route, request, out)
}

fn change_all_hooks(server: Server, action: &str, out: Output) -> anyhow::Result<()> {
    let request = ChangeRequest { scope: Scope::default(), revision: None };
    post_change(&Client::connect(server)?, &format!("/v1/policies/{action}"), &request, out)
}

/// Asks the host for a change, and prints what changed.
fn post_change(
    client: &Client,
    route: &str,
    request: &impl serde::Serialize,
    out: Output,
) -> anyhow::Result<()> {
    let entries: Vec<HistoryEntry> = client.post(route, request)?;
    out.result(&entries, |entries| show::changes(entries))
}

impl From<Patterns> for Scope {
    fn from(Patterns { namespace, queue }: Patterns) -> Self {
        Self::new(namespace, queue)
    }
}
