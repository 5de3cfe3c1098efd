//! The dashboard in a real browser. The steps are in `tests/browser`.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use evenkeel_test_guests::Guest;
use evenkeel_testbed::{Process, Server, Temporal, assert_fails, python, repository, succeed};
use rcgen::{CertificateParams, KeyPair};
use serde_json::{Value, json};

use crate::support::{eventually, keep_busy, post, start_server, write};

fn browser(script: &str) -> Command {
    let mut node = Command::new("node");
    node.arg(repository().join("host/evenkeel/tests/browser").join(script));
    node
}

fn browser_at(script: &str, server: &Server) -> Command {
    let mut node = browser(script);
    node.arg(format!("http://{}/", server.admin)).arg(server.token("admin"));
    node
}

#[test]
fn the_status_names_the_version_that_a_rollback_would_make_active() {
    let server = start_server(&[]);
    let upload = |queue: &str| {
        let body = json!({"builtin": "fair-share", "scope": {"namespace": "*", "queue": queue}});
        assert_eq!(post(&server, "/v1/policies", &body).0, 200);
        server.json(&["policy", "status"])["poller"].take()
    };

    assert_eq!(upload("*")["previous"], Value::Null);
    assert_eq!(upload("*")["previous"]["number"], 1);
    assert_eq!(upload("orders")["bindings"][0]["previous"], Value::Null);
    assert_eq!(upload("orders")["bindings"][0]["previous"]["number"], 3);
}

#[test]
#[ignore = "needs Node and Chromium"]
fn the_worst_comes_first_in_the_incidents_of_a_mock_host() {
    succeed(&mut browser("incidents.js"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node and Chromium"]
async fn an_operator_makes_each_kind_of_change_and_a_name_stays_text() {
    let server = start_server(&[]);
    let identity = "<script>alert(1)</script>";
    let _load = keep_busy(&server, identity).await;
    let policy = write(&server.data, "policy.wasm", Guest::poller("from-the-browser").build());
    let store = server.data.path().join("policies");

    succeed(browser_at("dashboard.js", &server).arg(policy).arg(identity).arg(store));

    let history = server.json(&["policy", "history"]);
    let of_poller = history.as_array().unwrap().iter().filter(|entry| entry["hook"] == "poller");
    let changes = Vec::from_iter(of_poller.map(|entry| &entry["change"]));
    assert_eq!(
        changes,
        ["staged", "promoted", "rolled_back", "uploaded", "staged", "staged", "paused", "resumed", "paused"]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node, Chromium, the Temporal CLI and the Python SDK"]
async fn a_gateway_shows_real_traffic_a_broken_upstream_and_the_loss_of_temporal() {
    let temporal = Temporal::with_one_partition(&[]);
    // This port is ours, and never speaks.
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let broken = mute.local_addr().unwrap().to_string();
    let gateway = start_server(&["--upstream", &format!("{},{broken}", temporal.address)]);

    let mut fleet = python("scripts/fleet.py");
    fleet.args(["--address", &gateway.listen, "--workers=2", "--rate=5", "--duration=600"]);
    let workers = Process(fleet.stdout(Stdio::null()).spawn().unwrap());
    let has_decided = || gateway.json(&["policy", "status"])["poller"]["decisions"].as_u64() > Some(0);
    eventually("a task for a real worker", has_decided).await;

    // The page shows only recent failures, so they go on for as long as it is open.
    let mut page = browser_at("gateway.js", &gateway);
    let mut page = Process(page.args(["serving", &temporal.address, &broken]).spawn().unwrap());
    while page.0.try_wait().unwrap().is_none() {
        let mut bad_query = Temporal::cli(&gateway.listen, &["workflow", "count", "--query=NoSuchField = 1"]);
        assert_fails(&mut bad_query, 1, "NoSuchField");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert!(page.0.wait().unwrap().success());

    drop(workers);
    drop(temporal);
    succeed(browser_at("gateway.js", &gateway).arg("cutOff"));
}

#[test]
#[ignore = "needs Node and Chromium"]
fn an_absent_followed_file_and_a_certificate_near_its_end_are_shown() {
    let key = KeyPair::generate().unwrap();
    let mut certificate = CertificateParams::new(["evenkeel.test".to_owned()]).unwrap();
    certificate.not_after = (SystemTime::now() + Duration::from_secs(3 * 24 * 3600)).into();

    let files = tempfile::tempdir().unwrap();
    let cert_file = write(&files, "cert.pem", certificate.self_signed(&key).unwrap().pem());
    let key_file = write(&files, "key.pem", key.serialize_pem());
    let server = start_server(&[
        &format!("--set=listener.tls.cert={}", cert_file.display()),
        &format!("--set=listener.tls.key={}", key_file.display()),
        &format!("--follow={}", files.path().join("absent.toml").display()),
    ]);
    succeed(browser_at("gateway.js", &server).arg("neglected"));
}
