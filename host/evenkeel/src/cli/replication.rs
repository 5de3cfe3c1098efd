//! `evenkeel replication`.

use evenkeel::replication::StreamStatus;

use crate::args::Replication;
use crate::client::Client;
use crate::output::{Output, table};

pub(crate) fn run(Replication::Status(server): Replication, out: Output) -> anyhow::Result<()> {
    let streams: Vec<StreamStatus> = Client::connect(server)?.get("/v1/replication")?;
    out.result(&streams, |streams| match &streams[..] {
        [] => "This host receives no replication; start it with --replicate-from.".into(),
        streams => table(
            ["STREAM", "ACKED", "PENDING", "APPLIED", "LANES", "THROTTLED", "STATE"],
            streams.iter().map(row),
        ),
    })
}

fn row(stream: &StreamStatus) -> [String; 7] {
    let throttled: Vec<_> =
        stream.throttled.iter().map(|listed| listed.name.as_deref().unwrap_or(&listed.id)).collect();
    let state = match (stream.connected, stream.tiered, &stream.last_error) {
        (true, true, _) => "tiered".into(),
        (true, false, _) => "single-stack".into(),
        (false, _, Some(error)) => format!("reconnecting: {error}"),
        (false, _, None) => "connecting".into(),
    };
    [
        stream.id.to_string(),
        stream.acked.map_or("-".into(), |id| id.to_string()),
        stream.pending.to_string(),
        stream.applied.to_string(),
        stream.lanes.len().to_string(),
        if throttled.is_empty() { "-".into() } else { throttled.join(", ") },
        state,
    ]
}
