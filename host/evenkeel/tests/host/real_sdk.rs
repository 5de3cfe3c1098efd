//! The official Python SDK against the binary. `scripts/test` installs it.

use std::process::Command;

use serde_json::Value;

use crate::support::{Server, repository, succeed};

pub(crate) fn python(script: &str) -> Command {
    let mut command =
        Command::new(std::env::var_os("EVENKEEL_PYTHON").expect("run this through scripts/test"));
    command.current_dir(repository()).arg(script);
    command
}

/// The summary of a run of `fleet.py`.
pub(crate) fn fleet(address: &str, flags: &str) -> Value {
    let output = succeed(python("scripts/fleet.py").args(["--address", address]).args(flags.split(' ')));
    let summary = output.lines().last().unwrap();
    println!("{flags}: {summary}");
    serde_json::from_str(summary).unwrap()
}

/// The max/min and the total of the open polls.
pub(crate) fn pollers(summary: &Value) -> (f64, f64) {
    (
        summary["pollers"]["ratio"].as_f64().unwrap_or(f64::INFINITY),
        summary["pollers"]["total"].as_f64().unwrap(),
    )
}

#[test]
#[ignore = "needs the Temporal Python SDK"]
fn real_workers_are_levelled_by_fair_share_and_not_by_pass_through() {
    let (server, flags) = (Server::start(&[]), "--rate 80 --initial 37 6 7 --duration 20 --window 5");
    let (ratio, total) = pollers(&fleet(&server.listen, flags));
    assert!(ratio <= 1.25 && (35.0..=80.0).contains(&total));
    succeed(&mut server.command(&["policy", "upload", "builtin:pass-through"]));
    assert!(pollers(&fleet(&server.listen, flags)).0 > 3.0);
    assert_eq!(server.json(&["policy", "status"])["poller"]["faults"], 0);
}

#[test]
#[ignore = "needs the Temporal Python SDK"]
fn standalone_activities_work_from_the_sdk() {
    let server = Server::start(&[]);
    println!("{}", succeed(python("host/evenkeel/tests/python/activities.py").arg(&server.listen)));
}

#[test]
#[ignore = "needs the Temporal Python SDK"]
fn our_schema_matches_the_sdks_descriptors() {
    let descriptors = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&descriptors, evenkeel_wire::DESCRIPTORS).unwrap();
    println!("{}", succeed(python("host/evenkeel/tests/python/schema.py").arg(&descriptors)));
}
