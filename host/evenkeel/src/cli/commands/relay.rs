//! What `evenkeel replication status` shows of a relay.

use std::cmp::Reverse;

use evenkeel::replication::relay::{Backlog, RelayStatus, RelayedStream};

use crate::support::output::{printable, table};

/// A cluster has up to 16,384 streams, and an outage troubles them all alike.
const MAX_TROUBLES: usize = 10;
const MIB: f64 = (1 << 20) as f64;

pub(super) fn show(status: &RelayStatus) -> String {
    if status.streams.is_empty() {
        return "The relay has no stream. Give the target cluster the relay's address as its source's, and see the \
                relay's log if that is done."
            .into();
    }

    let troubles: Vec<_> = status.streams.iter().filter_map(trouble_of).collect();
    let mut lines = vec![format!(
        "Relaying: {} of {} streams flow; {} tasks finished; buffer {:.1} of {:.0} MiB",
        status.streams.len() - troubles.len(),
        status.streams.len(),
        status.finished,
        status.buffer_bytes as f64 / MIB,
        status.max_buffer_bytes as f64 / MIB,
    )];
    if status.is_full {
        lines.push(
            "The buffer is full, so quiet tenants wait behind the flood. Raise `relay.max_buffer_bytes`."
                .into(),
        );
    }
    lines.extend(troubles.iter().take(MAX_TROUBLES).map(|trouble| printable(trouble)));
    if troubles.len() > MAX_TROUBLES {
        lines.push(format!(
            "{} more streams are in trouble; --json has them all",
            troubles.len() - MAX_TROUBLES
        ));
    }

    let rows = rows(status);
    if !rows.is_empty() {
        lines.push(table(["NAMESPACE", "BUFFERED", "IN FLIGHT", "LAG", "GOES"], rows));
    }
    lines.join("\n")
}

fn trouble_of(stream: &RelayedStream) -> Option<String> {
    let trouble = match stream {
        RelayedStream { target_connected: false, .. } => "the target is not connected".into(),
        RelayedStream { source_connected: false, last_error, .. } => {
            last_error.clone().unwrap_or_else(|| "the source has not answered yet".into())
        }
        RelayedStream { stuck_task: Some(task), stuck_namespace: Some(namespace), .. } => {
            format!("the target's ack has stopped at task {task} of {namespace}")
        }
        _ => return None,
    };
    Some(format!("Stream {}: {trouble}", stream.id))
}

fn rows(status: &RelayStatus) -> Vec<[String; 5]> {
    let mut namespaces: Vec<_> = status.namespaces.iter().collect();
    namespaces.sort_by_key(|namespace| Reverse((namespace.backlog.buffered, namespace.backlog.lag_ms)));

    let mut rows = Vec::new();
    for namespace in namespaces {
        let goes = if namespace.throttled { "last: throttled" } else { "first" };
        rows.push(row(namespace.name.as_ref().unwrap_or(&namespace.id), namespace.backlog, goes));
    }
    if status.low.buffered + status.low.in_flight > 0 {
        rows.push(row("(all)", status.low, "last: LOW priority"));
    }
    rows
}

fn row(name: &str, backlog: Backlog, goes: &str) -> [String; 5] {
    let Backlog { buffered, in_flight, lag_ms, .. } = backlog;
    [name.into(), buffered.to_string(), in_flight.to_string(), format!("{lag_ms} ms"), goes.into()]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_first_streams_in_trouble_are_shown() {
        let without_a_source = |shard| {
            let stream = json!({
                "source_cluster": 1, "source_shard": shard, "local_shard": shard,
                "source_connected": false, "target_connected": true, "tiered": false,
            });
            serde_json::from_value(stream).unwrap()
        };
        let mut status = RelayStatus::default();
        status.streams = (0..MAX_TROUBLES + 3).map(without_a_source).collect();

        let shown = show(&status);
        assert!(shown.contains("3 more streams are in trouble"), "{shown}");
        assert_eq!(shown.lines().count(), 1 + MAX_TROUBLES + 1, "{shown}");
    }
}
