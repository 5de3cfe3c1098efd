//! What a gateway tells of each queue's tasks, and of how long they waited.

use std::time::{Duration, SystemTime};

use evenkeel::fleet::{FleetConfig, FleetSnapshot};
use evenkeel_testbed::{Temporal, python, succeed};

use super::*;
use crate::support::{BINARY, start_server};

pub(super) fn task_that_waited(seconds: u64) -> Bytes {
    let started = SystemTime::now();
    plain(&ActivityTask {
        current_attempt_scheduled_time: Some((started - Duration::from_secs(seconds)).into()),
        started_time: Some(started.into()),
        ..task(None)
    })
}

#[tokio::test]
async fn tasks_waits_and_open_polls_are_counted_for_any_worker_steered_or_observed() {
    for observe in [false, true] {
        let mut config = FleetConfig::default();
        config.observe = observe;
        let mut rig = Rig::with(|stub| gateway(&[stub], |_| ()).fleets(config)).await;
        rig.vouch().await;

        for (worker, target, response) in [
            ("autoscaling", 5, task_that_waited(1)),
            ("no-target", 0, task_that_waited(5)),
            ("no-target", 0, plain(&task(None))),
            ("no-target", 0, plain(&())),
        ] {
            rig.exchange(POLL, &[], plain(&poll(worker, target)), response).await;
        }
        let _waiting = rig.send(POLL, &[], plain(&poll("no-target", 0))).await;

        let fleet = rig.host.fleets().snapshot().remove(0);
        let wait = fleet.wait.unwrap();
        assert_eq!((wait.mean_ms, wait.max_ms, fleet.open_polls), (3000.0, 5000.0, 1));
        let totals = ["fleet_tasks_total", "fleet_timed_tasks_total", "fleet_wait_seconds_total"];
        assert_eq!(totals.map(|name| rig.metric(name, &["queue"])), [3.0, 2.0, 6.0]);
        assert_eq!(
            ["autoscaling", "no-target"].map(|worker| rig.metric("poller_open_polls", &[worker])),
            [0.0, 1.0]
        );
    }
}

#[test]
#[ignore = "needs the Temporal CLI and the Python SDK"]
fn a_real_wait_counts_the_time_without_a_worker_and_no_back_off_or_delay() {
    let temporal = Temporal::with_one_partition(&[]);
    let gateway = start_server(&["--upstream", &temporal.address, "--observe"]);
    let mut script = python("host/evenkeel/tests/python/waits.py");
    script.args([&gateway.listen, BINARY, "fleet", "--json", "--admin", &gateway.admin]);
    let output = succeed(script.env("EVENKEEL_TOKEN", gateway.token("read")).env("NO_COLOR", "1"));

    // The SDK's own log lines come before the JSON.
    let json = output.lines().find(|line| line.starts_with('[')).unwrap_or_else(|| panic!("{output}"));
    let fleets: Vec<FleetSnapshot> = serde_json::from_str(json).unwrap();
    for (queue, kind, tasks, seconds) in [
        ("late", "workflow", 1, 3.0..60.0),
        ("late", "activity", 1, 3.0..60.0),
        ("retried", "activity", 2, 0.0..7.0),
        ("standalone", "activity", 2, 0.0..7.0),
        ("delayed", "workflow", 1, 0.0..7.0),
        ("failed", "workflow", 2, 0.0..7.0),
    ] {
        let is_wanted = |fleet: &&FleetSnapshot| fleet.id.queue == queue && fleet.id.kind.as_str() == kind;
        let fleet = fleets.iter().find(is_wanted).unwrap();
        println!("{queue} {kind}: {} tasks, {:?}", fleet.counts.tasks, fleet.wait);
        let longest = fleet.wait.unwrap().max_ms / 1000.0;
        assert!(fleet.counts.tasks >= tasks && seconds.contains(&longest), "{fleet:#?}");
    }
}
