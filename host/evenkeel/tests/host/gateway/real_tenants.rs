//! `fair-tenants` in front of the real dev server, with real SDK clients.

use std::collections::BTreeSet;
use std::process::Command;

use evenkeel_testbed::protobuf::{field, find};
use evenkeel_testbed::{Peer, Server, Temporal, frame, python, succeed, tool};
use serde_json::Value;

use super::path;
use crate::support::{start_server, write};

const SETTINGS: &str = r#"
tenant_from = "header:x-team"
rules = [
    { tenant = "heavy", weight = 3 },
    { tenant = "limited-*", rate = 5, burst = 5 },
    { tenant = "default", rate = 1, burst = 1 },
    { tenant = "closed", refuse = "ask the platform team" },
]
"#;

fn in_front_of(temporal: &Temporal) -> Server {
    let gateway = start_server(&["--upstream", &temporal.address]);
    let settings = write(&gateway.data, "tenants.toml", SETTINGS);
    succeed(gateway.command(&["policy", "upload", "builtin:fair-tenants", "--settings"]).arg(settings));
    gateway
}

#[test]
#[ignore = "needs the Temporal CLI and the Python SDK"]
fn teams_take_turns_by_weight_and_keep_to_their_rates() {
    let temporal = Temporal::with_one_partition(&["matching.enableFairness=true"]);
    let gateway = in_front_of(&temporal);
    let output = succeed(python("host/evenkeel/tests/python/tenants.py").arg(&gateway.listen));
    println!("{output}");
    let found: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    let figure = |name: &str| found[name].as_f64().unwrap();

    for tasks in ["standalone_activities", "workflow_tasks", "workflow_activities"] {
        assert!(figure(tasks) <= 20.0, "the last quiet one of the {tasks} is number {}", figure(tasks));
    }
    assert!((figure("weight_ratio") / 3.0 - 1.0).abs() <= 0.15);
    assert!((figure("admitted_per_second") / 5.0 - 1.0).abs() <= 0.1);
    assert_eq!([figure("quiet_refusals"), figure("refusals_after_a_stranger")], [0.0, 0.0]);
    assert_eq!(found["keys"], serde_json::json!(["by-signal", "by-update", "by-schedule"]));

    let tenants = gateway.json(&["tenants", "--limit=100"]);
    let waited = |name| {
        tenants.as_array().unwrap().iter().find(|tenant| tenant["tenant"] == name).unwrap()["tasks"].as_u64()
    };
    assert!(waited("heavy") > Some(0) && waited("workflows-quiet") >= Some(5), "{tenants}");
}

#[tokio::test]
#[ignore = "needs the Temporal CLI"]
async fn a_refusal_has_the_form_of_temporals_own() {
    let temporal = Temporal::start(&["frontend.namespaceRPS=1", "frontend.namespaceBurstRatio=1"]);
    let gateway = in_front_of(&temporal);
    let form_at = async |address: &str| {
        let peer = Peer::connect(address).await;
        let signal = frame(false, &[field(1, "default"), field(2, field(1, "any")), field(3, "go")].concat());
        for _ in 0..100 {
            let reply = peer
                .call(&path("SignalWorkflowExecution"), &[("x-team", "closed")], signal.clone())
                .reply()
                .await;
            if reply.status() == 8 {
                let mut headers = reply.headers;
                headers.extend(reply.trailers.unwrap_or_default());
                let details = tonic::Status::from_header_map(&headers).unwrap().details().to_vec();
                let own_headers = headers.iter().filter(|(name, _)| name.as_str().starts_with("x-"));
                return (
                    find(&details, &[3]).concat(),
                    BTreeSet::from_iter(own_headers.map(|header| format!("{header:?}"))),
                );
            }
        }
        panic!("{address} refuses nothing");
    };
    assert_eq!(form_at(&gateway.listen).await, form_at(&temporal.address).await);
}

#[test]
#[ignore = "needs the Temporal CLI, and the Python, Go and Java SDKs"]
fn each_sdk_backs_off_at_a_refusal_and_succeeds_later() {
    let temporal = Temporal::start(&[]);
    let gateway = in_front_of(&temporal);
    let mut java = tool("EVENKEEL_JAVA");
    java.args(["-cp", &std::env::var("EVENKEEL_JAVA_WORKER").unwrap(), "evenkeel.Main"]);
    let clients: [(&str, Command); 3] = [
        ("python", python("host/evenkeel/tests/python/starts.py")),
        ("go", tool("EVENKEEL_GO_WORKER")),
        ("java", java),
    ];

    let mut refused_before = 0;
    for (sdk, mut client) in clients {
        succeed(client.args([
            "--address",
            &gateway.listen,
            "--queue",
            sdk,
            "--identity",
            sdk,
            "--start",
            "3",
        ]));
        let tenant = gateway.json(&["tenants"])[0].take();
        let refused = tenant["refused"].as_u64().unwrap();
        assert!((1..30).contains(&(refused - refused_before)), "{sdk}: {tenant}");
        refused_before = refused;
    }
    assert_eq!(gateway.json(&["tenants"])[0]["calls"], refused_before + 9);
}
