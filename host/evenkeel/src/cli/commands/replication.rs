//! `evenkeel replication` shows a host's streams and their lanes.

use evenkeel::replication::{HeldBy, Lane, LaneStatus, StreamStatus, sender};
use evenkeel_server::admin::ReplicationStatus;

use crate::args::Replication;
use crate::support::client::Client;
use crate::support::output::{Output, printable, table};

pub(crate) fn run(command: Replication, out: Output) -> anyhow::Result<()> {
    let Replication::Status(server) = command;
    let status = Client::connect(server)?.get("/v1/replication")?;
    out.result(&status, show)
}

fn show(status: &ReplicationStatus) -> String {
    if let Some(relay) = &status.relay {
        return super::relay::show(relay);
    }

    let mut streams: Vec<_> = status.receiving.iter().map(show_receiving).collect();
    streams.extend(status.sending.iter().map(show_sending));

    if streams.is_empty() {
        return "This host has no replication; start it with --relay-from or --replicate-from, or set `replication.receivers`.".into();
    }
    streams.join("\n")
}

fn show_receiving(stream: &StreamStatus) -> String {
    let mode = if stream.tiered { "tiered" } else { "single-stack" };
    let state = if stream.connected { mode.into() } else { show_disconnected(stream.last_error.as_deref()) };
    let StreamStatus { id, applied, dead_letters, .. } = stream;
    let mut notes = vec![format!("Receiving {id}: {state}; {applied} applied, {dead_letters} set aside")];

    let throttled: Vec<_> =
        stream.throttled.iter().map(|listed| listed.name.as_deref().unwrap_or(&listed.id)).collect();
    if !throttled.is_empty() {
        notes.push(format!("Throttled: {}", throttled.join(", ")));
    }
    if let Some(held_by) = &stream.held_by {
        notes.push(show_hold(held_by));
    }

    let rows = stream.lanes.iter().map(receiving_row).collect();
    section(&notes, ["LANE", "ACKED", "BACKLOG", "LAG", "FLOW"], rows)
}

fn receiving_row(status: &LaneStatus) -> [String; 5] {
    let flow = match status.paused {
        Some(cause) => format!("paused: {}", cause.as_str()),
        None if status.retiring => "retiring".into(),
        None => "open".into(),
    };
    [
        lane_name(&status.lane, status.namespace.as_deref()),
        status.acked.to_string(),
        status.pending.to_string(),
        format!("{} ms", status.lag_ms),
        flow,
    ]
}

fn show_hold(held_by: &HeldBy) -> String {
    let HeldBy { task, namespace_id, namespace, failures, last_error, .. } = held_by;
    let namespace = namespace.as_ref().unwrap_or(namespace_id);
    let why = match last_error {
        Some(error) => format!("has {failures} failures, the last: {error}"),
        None => "is not yet applied".into(),
    };
    format!("The ack waits for task {task} of {namespace}, which {why}")
}

fn show_sending(stream: &sender::StreamStatus) -> String {
    let mode = if stream.isolation { "with lanes" } else { "no lanes" };
    let state = if stream.connected { mode.into() } else { show_disconnected(stream.last_error.as_deref()) };
    let mut note = format!("Sending {}: {state}", stream.id);
    if let Some(task) = stream.ready_through {
        note += &format!("; ready for failover through task {task}");
    }

    let rows = stream.lanes.iter().map(sending_row).collect();
    section(&[note], ["LANE", "ACKED", "SENT", "IDS BEHIND", "LAG", "FLOW"], rows)
}

fn sending_row(status: &sender::LaneStatus) -> [String; 6] {
    [
        lane_name(&status.lane, None),
        status.acked.to_string(),
        status.sent.to_string(),
        status.behind.to_string(),
        format!("{} ms", status.lag_ms),
        status.state.as_str().into(),
    ]
}

fn show_disconnected(last_error: Option<&str>) -> String {
    match last_error {
        Some(error) => format!("not connected ({error})"),
        None => "not connected".into(),
    }
}

fn lane_name(lane: &Lane, namespace: Option<&str>) -> String {
    match namespace.or(lane.namespace_id()) {
        Some(namespace) => format!("isolated: {namespace}"),
        None => lane.kind().into(),
    }
}

/// Lays out a stream's notes, with the table of its lanes indented below them.
fn section<const N: usize>(notes: &[String], header: [&str; N], rows: Vec<[String; N]>) -> String {
    let mut text: String = notes.iter().map(|note| printable(note) + "\n").collect();
    if !rows.is_empty() {
        text.extend(table(header, rows).lines().map(|line| format!("  {line}\n")));
    }
    text
}
