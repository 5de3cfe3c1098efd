//! The real Temporal dev server, the Python SDK and the `temporal` command, through the gateway.

use std::process::Command;

use evenkeel_testbed::{FleetRun, Server, Temporal, python, succeed};
use serde_json::Value;

use super::tls::Authority;
use crate::support::{evenkeel, start_server};

/// What a run of the `temporal` command came to.
#[derive(Debug, PartialEq)]
struct CliOutcome {
    exit_code: Option<i32>,
    stdout: Vec<u8>,
    says_not_found: bool,
}

impl CliOutcome {
    fn of(mut command: Command) -> Self {
        let output = command.output().unwrap();
        let says_not_found = String::from_utf8(output.stderr).unwrap().contains("not found");
        Self { exit_code: output.status.code(), stdout: output.stdout, says_not_found }
    }
}

fn in_front_of(temporal: &Temporal) -> Server {
    start_server(&["--upstream", &temporal.address])
}

#[test]
#[ignore = "needs the Temporal CLI and the Python SDK"]
fn a_cold_start_on_four_partitions_ends_level() {
    let temporal = Temporal::start(&[]);
    let gateway = in_front_of(&temporal);
    let run =
        FleetRun::against(&gateway.listen, "--rate 50 --preload 40 --initial 1 --duration 15 --window 5");
    assert!(run.max_over_min <= 1.25 && run.total_pollers >= 15.0, "{:?}", run.pollers_by_second);
}

#[test]
#[ignore = "needs the Temporal CLI and the Python SDK"]
fn a_late_joiner_on_a_quiet_queue_catches_up() {
    // With the default of a second, sixty pollers would be told to shrink.
    let temporal = Temporal::with_one_partition(&[r#"matching.pollerScalingWaitTime="10s""#]);
    let gateway = in_front_of(&temporal);
    let run =
        FleetRun::against(&gateway.listen, "--rate 20 --initial 20 --late-at 10 --duration 40 --window 5");
    let before: f64 = run.pollers_by_second[8].iter().sum();
    println!("{before} pollers before the join");
    assert!(
        run.max_over_min <= 1.25 && (run.total_pollers / before - 1.0).abs() <= 0.1,
        "{:?}",
        run.pollers_by_second
    );
}

#[test]
#[ignore = "needs the Temporal CLI and the Python SDK"]
fn a_capped_worker_does_not_stop_the_others_growing() {
    let temporal = Temporal::with_one_partition(&[]);
    let run = FleetRun::with_a_capped_worker(&in_front_of(&temporal).listen);
    assert!(
        run.pollers_by_second.iter().any(|pollers| pollers[0] >= 10.0 && pollers[1] >= 10.0),
        "{:?}",
        run.pollers_by_second
    );
}

#[test]
#[ignore = "needs the Temporal CLI and the Python SDK"]
fn workflows_and_the_cli_get_the_same_results_as_without_the_gateway() {
    let temporal = Temporal::start(&[]);
    let gateway = in_front_of(&temporal);
    // This runs first, so that the workflows' caller is known and their polls are steered.
    succeed(python("host/evenkeel/tests/python/activities.py").args([
        &gateway.listen,
        &temporal.address,
        "--any-order",
    ]));
    let outcomes = |address: &str| {
        succeed(python("host/evenkeel/tests/python/workflows.py").arg(address))
            .lines()
            .last()
            .unwrap()
            .to_owned()
    };
    let through = outcomes(&gateway.listen);
    let direct = outcomes(&temporal.address);
    println!("{through}");
    assert_eq!(through, direct);

    let metrics = gateway.metrics();
    assert!(
        metrics
            .lines()
            .filter(|line| line.starts_with("evenkeel_gateway_unread"))
            .all(|line| line.ends_with(" 0")),
        "{metrics}"
    );
    assert!(gateway.json(&["policy", "status"])["poller"]["decisions"].as_u64() > Some(0));

    let authority = Authority::new();
    let server = authority.issue("server");
    let client = authority.issue("operator");
    let settings = [("cert", server.cert), ("key", server.key), ("client_ca", authority.ca())];
    let [cert, key, ca] = settings.map(|(key, path)| format!("--set=listener.tls.{key}={}", path.display()));
    let secure = start_server(&[
        "--upstream",
        &temporal.address,
        &cert,
        &key,
        &ca,
        "--set=listener.tls.allowed_subjects=['operator']",
    ]);
    for args in [
        &["operator", "cluster", "health"][..],
        &["operator", "namespace", "describe", "--namespace=default", "--output=json"],
        &["workflow", "show", "--workflow-id=order", "--output=json"],
        &["workflow", "signal", "--workflow-id=missing", "--name=add"],
    ] {
        let mut with_tls = Temporal::cli(&secure.listen, args);
        with_tls.args(["--tls-server-name=server.test", "--tls-ca-path"]).arg(authority.ca());
        with_tls.arg("--tls-cert-path").arg(&client.cert).arg("--tls-key-path").arg(&client.key);
        let [direct, plain, with_tls] =
            [Temporal::cli(&temporal.address, args), Temporal::cli(&gateway.listen, args), with_tls]
                .map(CliOutcome::of);
        assert!(
            direct == plain && direct == with_tls && (direct.exit_code == Some(0)) != direct.says_not_found,
            "{args:?}: {direct:?}, {plain:?}, {with_tls:?}"
        );
    }
}

#[test]
#[ignore = "needs the Temporal CLI and the Python SDK"]
fn a_skewed_queue_is_found_with_no_gateway() {
    let temporal = Temporal::with_one_partition(&[r#"matching.pollerScalingWaitTime="10s""#]);
    let worst = || {
        let output = succeed(evenkeel().args(["fleet", "--json", "--upstream", &temporal.address]));
        let fleets: Value = serde_json::from_str(&output).unwrap();
        fleets[0]["max_over_min"].as_f64().unwrap_or(0.0)
    };
    std::thread::scope(|scope| {
        let workers = scope.spawn(|| {
            FleetRun::against(&temporal.address, "--rate 10 --initial 30 3 3 --duration 5 --window 2")
        });
        while worst() < 3.0 {
            assert!(!workers.is_finished(), "the skew never showed");
        }
    });
}
