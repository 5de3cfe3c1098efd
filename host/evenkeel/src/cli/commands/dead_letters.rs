//! `evenkeel dlq` lists, retries and purges the replication tasks that a host has set aside.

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
        Dlq::Purge(letters) => purge(letters, out),
        Dlq::Retry(letters) => retry(letters, out),
    }
}

fn purge(letters: Letters, out: Output) -> anyhow::Result<()> {
    let outcome: Purged = post(letters, "purge")?;
    out.result(&outcome, |Purged { purged }| format!("Purged {purged}."))
}

fn retry(letters: Letters, out: Output) -> anyhow::Result<()> {
    let retried: Retried = post(letters, "retry")?;
    if let Some(error) = &retried.last_error {
        let message =
            format!("applied {}, and {} failed again and stay: {error}", retried.applied, retried.failed);
        return Err(CheckFailed(message).into());
    }

    out.result(&retried, |retried| format!("Applied {}.", retried.applied))
}

fn post<T: DeserializeOwned>(letters: Letters, action: &str) -> anyhow::Result<T> {
    let Letters { numbers, namespace, server, .. } = letters;
    let choice = match namespace {
        Some(namespace) => DeadLetterChoice::Namespace(namespace),
        None if numbers.is_empty() => DeadLetterChoice::All,
        None => DeadLetterChoice::Numbers(numbers.into_iter().collect()),
    };
    Client::connect(server)?.post(&format!("/v1/dead-letters/{action}"), &choice)
}

fn list(client: &Client, page: Page, out: Output) -> anyhow::Result<()> {
    // Reading past the limit tells whether there are more.
    let mut letters: Vec<DeadLetterView> = Vec::new();
    while letters.len() <= page.limit {
        let after = letters.last().map_or(page.after, |last| last.number);
        let more: Vec<_> = client.get(&format!("/v1/dead-letters?after={after}"))?;
        if more.is_empty() {
            break;
        }
        letters.extend(more);
    }

    let footer = page.cut(&mut letters, |letter| letter.number);
    out.result(&letters, |letters| show(letters) + &footer)
}

fn show(letters: &[DeadLetterView]) -> String {
    if letters.is_empty() {
        return "There are no dead letters.".into();
    }

    let header = ["NUMBER", "SET ASIDE", "STREAM", "TASK", "NAMESPACE", "WORKFLOW", "REASON"];
    table(header, letters.iter().map(row))
}

fn row(letter: &DeadLetterView) -> [String; 7] {
    let DeadLetterView { number, stream, task, reason, at } = letter;
    [
        number.to_string(),
        humantime::format_rfc3339_seconds(*at).to_string(),
        stream.to_string(),
        task.id.to_string(),
        task.namespace_id.clone(),
        task.workflow_id.clone(),
        reason.clone(),
    ]
}
