//! The tasks in flight and the drains, as `evenkeel fleet` shows them.

use evenkeel::fleet::dispatch::DrainStatus;
use evenkeel::fleet::{FleetSnapshot, Load, PoolSnapshot};

use super::fleet::{show_millis, worker_name};
use super::worker;
use crate::support::client::Client;
use crate::support::output::table;

/// Returns a line for each drain. A host that is too old to have drains gives none.
pub(super) fn drains(client: &Client) -> String {
    let drains: Vec<DrainStatus> = client.get(worker::DRAINS_ROUTE).unwrap_or_default();
    let lines: String = drains.iter().map(|drain| worker::describe(drain) + "\n").collect();
    if lines.is_empty() { lines } else { lines + "\n" }
}

/// Returns the table of an activity fleet's tasks, and nothing for any other fleet.
pub(super) fn table_of(fleet: &FleetSnapshot) -> String {
    let Some(total) = fleet.load else { return String::new() };
    let limit = total.limit.map(|limit| format!(" of at most {limit}")).unwrap_or_default();

    let header = ["WORKER", "IN FLIGHT", "LIMIT", "HELD POLLS", "COMPLETED", "FAILED", "TASK TIME", "NOTE"];
    let rows = fleet.pools.iter().filter_map(|pool| Some(row(pool, pool.load?, fleet)));
    format!(
        "tasks in flight: {}{limit}, held polls: {}\n{}",
        total.in_flight,
        total.held_polls,
        table(header, rows)
    )
}

fn row(pool: &PoolSnapshot, load: Load, fleet: &FleetSnapshot) -> [String; 8] {
    let mut notes = Vec::new();
    if pool.drained {
        notes.push("drained".into());
    }
    if load.recent_failures > 1 {
        notes.push(format!("failed its last {}", load.recent_failures));
    }
    if load.timed_out > 0 {
        notes.push(format!("{} timed out", load.timed_out));
    }
    [
        worker_name(pool, fleet),
        load.in_flight.to_string(),
        load.limit.map_or("-".into(), |limit| limit.to_string()),
        load.held_polls.to_string(),
        load.completed.to_string(),
        (load.failed + load.timed_out).to_string(),
        load.mean_task_ms.map_or("-".into(), show_millis),
        notes.join(", "),
    ]
}
