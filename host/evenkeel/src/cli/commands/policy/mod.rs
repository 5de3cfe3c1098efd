//! `evenkeel policy`.

mod build;
mod new;
mod rust;
mod show;
mod sign;
mod upload;

use evenkeel::engine::{HistoryEntry, Scope};
use evenkeel_server::admin::ChangeRequest;

use crate::args::{Candidate, Patterns, Policy, Server};
use crate::distribution::source::{self, Source, read_settings};
use crate::support::client::Client;
use crate::support::output::Output;

pub(crate) fn run(command: Policy, out: Output) -> anyhow::Result<()> {
    let change = |server: Server, path: &str, scope, revision| {
        let entries: Vec<HistoryEntry> = Client::connect(server)?
            .post(&format!("/v1/policies/{path}"), &ChangeRequest { scope, revision })?;
        out.result(&entries, |entries| show::changes(entries))
    };
    match command {
        Policy::New { dir, hook, lang, from } => new::run(&dir, hook, lang, from.as_deref(), out),
        Policy::Build { dir, output, budget } => build::run(&dir, output, budget, out),
        Policy::Inspect(Candidate { policy, hook, settings, budget }) => {
            let terms = budget.with(read_settings(settings.as_deref())?).hook(hook);
            let policy = source::compile(&Source::parse(&policy)?.fetch()?.component)?;
            out.result(&policy.inspect(&terms).map_err(source::refused)?, show::inspection)
        }
        Policy::Keygen { key } => sign::keygen(&key, out),
        Policy::Sign { component, key, output } => {
            sign::sign(&component, &key, output.as_deref().unwrap_or(&component), out)
        }
        Policy::Upload { candidate: Candidate { policy, hook, settings, budget }, rollout } => upload::run(
            Some(Source::parse(&policy)?),
            hook,
            read_settings(settings.as_deref())?,
            budget,
            rollout,
            out,
        ),
        Policy::Configure { hook, settings, budget, rollout } => {
            upload::run(None, Some(hook), read_settings(settings.as_deref())?, budget, rollout, out)
        }
        Policy::Status(server) => out.result(&Client::connect(server)?.get("/v1/policies")?, show::status),
        Policy::History(server) => out
            .result::<Vec<_>>(&Client::connect(server)?.get("/v1/policies/history")?, |history| {
                show::history(history)
            }),
        Policy::Audit(server) => {
            out.result::<Vec<_>>(&Client::connect(server)?.get("/v1/audit")?, |audit| show::audit(audit))
        }
        Policy::Explain { worker, namespace, limit, server } => {
            let asked = [("worker", worker), ("namespace", namespace), ("limit", Some(limit.to_string()))];
            let found = Client::connect(server)?.query(
                "/v1/policies/explain",
                asked.into_iter().filter_map(|(key, value)| Some((key, value?))),
            )?;
            out.result::<Vec<_>>(&found, |found| show::explanations(found))
        }
        Policy::Promote(of) => {
            change(of.server, &format!("{}/promote", of.hook), Scope::default(), of.if_revision)
        }
        Policy::Rollback { of, patterns } => {
            change(of.server, &format!("{}/rollback", of.hook), patterns.into(), of.if_revision)
        }
        Policy::Unbind { patterns, server } => change(server, "poller/unbind", patterns.into(), None),
        Policy::Pause(server) => change(server, "pause", Scope::default(), None),
        Policy::Resume(server) => change(server, "resume", Scope::default(), None),
    }
}

impl From<Patterns> for Scope {
    fn from(Patterns { namespace, queue }: Patterns) -> Self {
        Self::new(namespace, queue)
    }
}
