//! Groups a namespace's heartbeats into fleets.

use std::collections::BTreeMap;
use std::time::SystemTime;

use evenkeel_policy::poller::PoolKind;
use evenkeel_wire::workflow::worker_heartbeat::Status;
use evenkeel_wire::workflow::{PollerInfo, WorkerHeartbeat};
use serde::Serialize;

use crate::temporal::workers;

/// Temporal keeps a crashed worker for some minutes. One that is this far behind the newest heartbeat is left out.
const STALE_SECONDS: i64 = 130;

/// One fleet of a cluster.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SurveyedFleet {
    /// The Temporal namespace.
    pub namespace: String,
    /// The task queue.
    pub queue: String,
    /// The kind of the pools.
    pub kind: PoolKind,
    /// The version as `deployment.build-id`, if the workers report one.
    pub deployment: Option<String>,
    /// The largest autoscaling pool over the smallest. It is `None` with fewer than two such pools.
    pub max_over_min: Option<f64>,
    /// The autoscaling pools' targets, largest first. A pool that reports none is given by its open polls.
    pub targets: Vec<u32>,
    /// How many pools ignore suggestions.
    pub fixed_pools: usize,
    /// How many autoscaling pools report no target, so that a policy cannot level them.
    pub pools_without_target: usize,
}

/// What tells the fleets of one namespace apart.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FleetKey {
    queue: String,
    kind: PoolKind,
    deployment: Option<String>,
}

/// Returns the fleets of the workers that are alive.
pub(super) fn group(namespace: &str, beats: &[WorkerHeartbeat]) -> Vec<SurveyedFleet> {
    let mut pools_by_fleet = BTreeMap::<FleetKey, Vec<PollerInfo>>::new();
    for beat in live_heartbeats(beats) {
        for pool in workers::pools(beat) {
            let is_in_use = pool.pollers.target_pollers > 0 || pool.pollers.current_pollers > 0;
            if is_in_use {
                let key = FleetKey {
                    queue: beat.task_queue.clone(),
                    kind: pool.kind,
                    deployment: deployment(beat),
                };
                pools_by_fleet.entry(key).or_default().push(pool.pollers);
            }
        }
    }
    pools_by_fleet.into_iter().map(|(key, pools)| summarise(namespace, key, &pools)).collect()
}

fn live_heartbeats(beats: &[WorkerHeartbeat]) -> impl Iterator<Item = &WorkerHeartbeat> {
    // Neither a worker's fast clock nor ours may make the others look stale.
    let now = prost_types::Timestamp::from(SystemTime::now()).seconds;
    let newest = beats.iter().map(sent_at).max().unwrap_or(0).min(now);

    beats.iter().filter(move |beat| {
        let age_seconds = newest.saturating_sub(sent_at(beat));
        beat.status() == Status::Running && age_seconds < STALE_SECONDS
    })
}

fn sent_at(beat: &WorkerHeartbeat) -> i64 {
    beat.heartbeat_time.map_or(0, |time| time.seconds)
}

fn deployment(beat: &WorkerHeartbeat) -> Option<String> {
    let version = beat.deployment_version.as_ref().filter(|version| !version.deployment_name.is_empty())?;
    Some(workers::deployment(&version.deployment_name, &version.build_id))
}

fn summarise(namespace: &str, key: FleetKey, pools: &[PollerInfo]) -> SurveyedFleet {
    let mut targets = Vec::new();
    let mut fixed_pools = 0;
    let mut pools_without_target = 0;
    for pool in pools {
        if !pool.is_autoscaling {
            fixed_pools += 1;
        } else if pool.target_pollers > 0 {
            targets.push(pool.target_pollers as u32);
        } else {
            pools_without_target += 1;
            targets.push(pool.current_pollers as u32);
        }
    }

    targets.sort_unstable_by(|a, b| b.cmp(a));
    let max_over_min = match targets[..] {
        [largest, .., smallest] => Some(f64::from(largest) / f64::from(smallest)),
        _ => None,
    };
    SurveyedFleet {
        namespace: namespace.into(),
        queue: key.queue,
        kind: key.kind,
        deployment: key.deployment,
        max_over_min,
        targets,
        fixed_pools,
        pools_without_target,
    }
}
