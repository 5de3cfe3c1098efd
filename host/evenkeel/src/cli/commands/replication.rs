//! `evenkeel replication`.

use evenkeel::replication::{HeldBy, Lane, LaneStatus, StreamStatus, sender};
use evenkeel_server::admin::ReplicationStatus;

use crate::args::Replication;
use crate::support::client::Client;
use crate::support::output::{Output, printable, table};

pub(crate) fn run(Replication::Status(server): Replication, out: Output) -> anyhow::Result<()> {
    out.result(&Client::connect(server)?.get("/v1/replication")?, |ReplicationStatus { receiving, sending }| {
        let streams: Vec<_> = receiving.iter().map(show_receiving).chain(sending.iter().map(show_sending)).collect();
        match &streams[..] {
            [] => "This host has no replication; start it with --replicate-from, or set `replication.receivers`.".into(),
            _ => streams.join("\n"),
        }
    })
}

fn show_receiving(stream: &StreamStatus) -> String {
    let state = state(
        stream.connected.then_some(if stream.tiered { "tiered" } else { "single-stack" }),
        &stream.last_error,
    );
    let StreamStatus { id, applied, dead_letters, .. } = stream;
    let mut notes = vec![format!("Receiving {id}: {state}; {applied} applied, {dead_letters} set aside")];
    let throttled: Vec<_> =
        stream.throttled.iter().map(|listed| listed.name.as_deref().unwrap_or(&listed.id)).collect();
    notes.extend((!throttled.is_empty()).then(|| format!("Throttled: {}", throttled.join(", "))));
    notes.extend(stream.held_by.as_ref().map(show_hold));
    let row = |LaneStatus { lane, namespace, acked, pending, lag_ms, paused, retiring, .. }: &LaneStatus| {
        let flow = paused.map_or(if *retiring { "retiring" } else { "open" }.into(), |cause| {
            format!("paused: {}", cause.as_str())
        });
        [
            name(lane, namespace.as_deref()),
            acked.to_string(),
            pending.to_string(),
            format!("{lag_ms} ms"),
            flow,
        ]
    };
    section(&notes, ["LANE", "ACKED", "BACKLOG", "LAG", "FLOW"], stream.lanes.iter().map(row).collect())
}

fn show_hold(HeldBy { task, namespace_id, namespace, failures, last_error, .. }: &HeldBy) -> String {
    let why = last_error
        .as_ref()
        .map_or("is not yet applied".into(), |error| format!("has {failures} failures, the last: {error}"));
    format!("The ack waits for task {task} of {}, which {why}", namespace.as_ref().unwrap_or(namespace_id))
}

fn show_sending(stream: &sender::StreamStatus) -> String {
    let state = state(
        stream.connected.then_some(if stream.isolation { "with lanes" } else { "no lanes" }),
        &stream.last_error,
    );
    let ready =
        stream.ready_through.map(|id| format!("; ready for failover through task {id}")).unwrap_or_default();
    let row = |sender::LaneStatus { lane, sent, acked, behind, lag_ms, state, .. }: &sender::LaneStatus| {
        [
            name(lane, None),
            acked.to_string(),
            sent.to_string(),
            behind.to_string(),
            format!("{lag_ms} ms"),
            state.as_str().into(),
        ]
    };
    section(
        &[format!("Sending {}: {state}{ready}", stream.id)],
        ["LANE", "ACKED", "SENT", "IDS BEHIND", "LAG", "FLOW"],
        stream.lanes.iter().map(row).collect(),
    )
}

fn state(mode: Option<&str>, last_error: &Option<String>) -> String {
    match (mode, last_error) {
        (Some(mode), _) => mode.into(),
        (None, Some(error)) => format!("not connected ({error})"),
        (None, None) => "not connected".into(),
    }
}

fn name(lane: &Lane, namespace: Option<&str>) -> String {
    namespace.or(lane.namespace_id()).map_or(lane.kind().into(), |namespace| format!("isolated: {namespace}"))
}

fn section<const N: usize>(notes: &[String], header: [&str; N], rows: Vec<[String; N]>) -> String {
    let lanes = if rows.is_empty() { String::new() } else { table(header, rows) };
    notes
        .iter()
        .map(|note| printable(note) + "\n")
        .chain(lanes.lines().map(|line| format!("  {line}\n")))
        .collect()
}
