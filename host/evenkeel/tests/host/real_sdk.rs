//! The official Python SDK against the binary. `scripts/test` installs it.

use evenkeel_testbed::{FleetRun, Temporal, python, succeed};

use crate::support::start_server;

#[test]
#[ignore = "needs the Temporal Python SDK"]
fn real_workers_are_levelled_by_fair_share_and_not_by_pass_through() {
    let server = start_server(&[]);
    let flags = "--rate 80 --initial 37 6 7 --duration 20 --window 5";
    let run = FleetRun::against(&server.listen, flags);
    assert!(run.max_over_min <= 1.25 && (35.0..=80.0).contains(&run.total_pollers));
    succeed(&mut server.command(&["policy", "upload", "builtin:pass-through"]));
    assert!(FleetRun::against(&server.listen, flags).max_over_min > 3.0);
    assert_eq!(server.json(&["policy", "status"])["poller"]["faults"], 0);
}

#[test]
#[ignore = "needs the Temporal Python SDK and dev server"]
fn the_sdk_sees_the_same_outcomes_here_and_on_temporal() {
    let ours = start_server(&[]);
    let temporal = Temporal::with_one_partition(&["matching.enableFairness=true"]);
    let mut comparison = python("host/evenkeel/tests/python/activities.py");
    println!("{}", succeed(comparison.args([&ours.listen, &temporal.address])));

    let describe = ["task-queue", "describe", "--task-queue=by-hand"];
    let limit = [
        "task-queue",
        "config",
        "set",
        "--task-queue=by-hand",
        "--task-queue-type=activity",
        "--queue-rps-limit=7",
    ];
    assert!(succeed(&mut Temporal::cli(&ours.listen, &describe)).contains("UNVERSIONED"));
    succeed(&mut Temporal::cli(&ours.listen, &limit));
    let get = ["task-queue", "config", "get", "--task-queue=by-hand", "--task-queue-type=activity"];
    assert!(succeed(&mut Temporal::cli(&ours.listen, &get)).contains("7.00"));
}

#[test]
#[ignore = "needs the Temporal Python SDK"]
fn our_schema_matches_the_sdks_descriptors() {
    let descriptors = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&descriptors, evenkeel_wire::DESCRIPTORS).unwrap();
    println!("{}", succeed(python("host/evenkeel/tests/python/schema.py").arg(&descriptors)));
}
