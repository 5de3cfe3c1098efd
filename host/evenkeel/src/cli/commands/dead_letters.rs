//! `evenkeel dlq`.

use evenkeel::replication::{DeadLetterChoice, Retried};
use evenkeel_server::admin::{DeadLetterView, Purged};
use serde::de::DeserializeOwned;

use crate::CheckFailed;
use crate::args::{Dlq, Letters, Page};
use crate::support::client::Client;
use crate::support::output::{Output, table};

pub(crate) fn run(command: Dlq, out: Output) -> anyhow::Result<()> {
    match command {
        Dlq::List { page, server } => list(&Client::connect(server)?, page, out),
        Dlq::Purge(letters) => {
            out.result(&post(letters, "purge")?, |Purged { purged }| format!("Purged {purged}."))
        }
        Dlq::Retry(letters) => {
            let retried: Retried = post(letters, "retry")?;
            match &retried.last_error {
                Some(error) => Err(CheckFailed(format!(
                    "applied {}, and {} failed again and stay: {error}",
                    retried.applied, retried.failed
                ))
                .into()),
                None => out.result(&retried, |retried| format!("Applied {}.", retried.applied)),
            }
        }
    }
}

fn post<T: DeserializeOwned>(
    Letters { numbers, namespace, server, .. }: Letters,
    action: &str,
) -> anyhow::Result<T> {
    let choice = match namespace {
        Some(namespace) => DeadLetterChoice::Namespace(namespace),
        None if numbers.is_empty() => DeadLetterChoice::All,
        None => DeadLetterChoice::Numbers(numbers.into_iter().collect()),
    };
    Client::connect(server)?.post(&format!("/v1/dead-letters/{action}"), &choice)
}

fn list(client: &Client, page: Page, out: Output) -> anyhow::Result<()> {
    let mut letters: Vec<DeadLetterView> = Vec::new();
    while letters.len() <= page.limit {
        let more: Vec<_> = client.get(&format!(
            "/v1/dead-letters?after={}",
            letters.last().map_or(page.after, |last| last.number)
        ))?;
        if more.is_empty() {
            break;
        }
        letters.extend(more);
    }
    let footer = page.cut(&mut letters, |letter| letter.number);
    let row = |DeadLetterView { number, stream, task, reason, at }: &DeadLetterView| {
        let at = humantime::format_rfc3339_seconds(*at).to_string();
        [
            number.to_string(),
            at,
            stream.to_string(),
            task.id.to_string(),
            task.namespace_id.clone(),
            task.workflow_id.clone(),
            reason.clone(),
        ]
    };
    out.result(&letters, |letters| match &letters[..] {
        [] => "There are no dead letters.".into(),
        _ => {
            table(
                ["NUMBER", "SET ASIDE", "STREAM", "TASK", "NAMESPACE", "WORKFLOW", "REASON"],
                letters.iter().map(row),
            ) + &footer
        }
    })
}
