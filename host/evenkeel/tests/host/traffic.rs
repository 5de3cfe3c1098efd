//! The traffic as an operator sees it: in `/metrics`, the admin API, `evenkeel fleet` and the log.

use std::collections::BTreeSet;
use std::process::Stdio;

use evenkeel::metrics::{Metric, Report};
use evenkeel::{GatewayConfig, Host};
use evenkeel_testbed::{
    Peer, Server, Stub, Temporal, WORKFLOW_SERVICE, frame, http, python, repository, succeed,
};
use serde_json::{Value, json};

use crate::support::{evenkeel, eventually, start_server};

const SECRET: &str = "hunter2-secret";
const HOSTILE_NAME: &str = "shop\n\x1b[2J\"quoted\"";

/// Encodes one field of a protobuf message.
pub(crate) fn field(number: u32, value: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &value.into(), &mut bytes);
    bytes
}

fn get(server: &Server, path: &str) -> String {
    let request = http().get(format!("http://{}{path}", server.admin));
    let mut response =
        request.header("authorization", format!("Bearer {}", server.token("read"))).call().unwrap();
    response.body_mut().read_to_string().unwrap()
}

fn traffic_of(server: &Server) -> Value {
    serde_json::from_str(&get(server, "/v1/traffic")).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_shows_the_state_of_its_upstream_in_the_api_and_the_fleet_command() {
    let stub = Stub::start().await;
    let address = stub.address.clone();
    let server = start_server(&["--upstream", &address]);
    let state = || traffic_of(&server)["upstreams"][0]["state"].take();
    eventually("it is healthy", || state() == "healthy").await;

    stub.stop().await;
    eventually("it is unreachable", || state() == "unreachable").await;
    assert!(
        succeed(&mut server.command(&["fleet"])).contains(&format!("Upstream {address} is unreachable: "))
    );
}

#[tokio::test]
async fn the_embedded_server_shows_its_calls_in_metrics_the_api_and_the_fleet_command() {
    let server = start_server(&[]);
    let peer = Peer::connect(&server.listen).await;
    let large_result = [field(1, "no token"), field(2, vec![7; 100_000]), field(4, "shop")].concat();
    for (method, message, status) in [
        ("DescribeNamespace", field(1, "shop"), 0),
        ("DescribeNamespace", field(1, HOSTILE_NAME), 0),
        ("RespondActivityTaskCompleted", large_result, 3),
        ("StartWorkflowExecution", field(1, "shop"), 12),
        ("StartWorkflowExecution", field(1, "never-accepted"), 12),
    ] {
        let call = peer.call(&format!("{WORKFLOW_SERVICE}{method}"), &[], frame(false, &message));
        assert_eq!(call.reply().await.status(), status, "{method}");
    }

    let metrics = get(&server, "/metrics");
    let timed = r#"method="DescribeNamespace",namespace="shop",long_poll="false""#;
    for line in [
        r#"evenkeel_rpc_calls_total{method="DescribeNamespace",namespace="shop",code="OK"} 1"#,
        r#"evenkeel_rpc_calls_total{method="RespondActivityTaskCompleted",namespace="shop",code="INVALID_ARGUMENT"} 1"#,
        r#"evenkeel_rpc_calls_total{method="StartWorkflowExecution",namespace="(unknown)",code="UNIMPLEMENTED"} 1"#,
        "# TYPE evenkeel_rpc_duration_seconds histogram",
        &format!(r#"evenkeel_rpc_duration_seconds_bucket{{{timed},le="60"}} 1"#),
        &format!(r#"evenkeel_rpc_duration_seconds_bucket{{{timed},le="+Inf"}} 1"#),
        &format!("evenkeel_rpc_duration_seconds_count{{{timed}}} 1"),
        "evenkeel_client_connections 1",
        &format!(r#"evenkeel_build_info{{version="{}"}} 1"#, env!("CARGO_PKG_VERSION")),
    ] {
        assert_eq!(metrics.lines().filter(|found| *found == line).count(), 1, "{line} in {metrics}");
    }

    let traffic = traffic_of(&server);
    let refused = &traffic["methods"][3];
    assert_eq!([&refused["namespace"], &refused["method"]], ["shop", "StartWorkflowExecution"], "{traffic}");
    assert_eq!(refused["failures"], json!({"UNIMPLEMENTED": 1}));
    assert!(refused["latency"]["p99_seconds"].as_f64() > Some(0.0) && traffic["client_connections"] == 1);

    let text = succeed(&mut server.command(&["fleet"]));
    let worst = text.lines().skip_while(|line| !line.starts_with("NAMESPACE")).nth(1).unwrap();
    assert_eq!(Vec::from_iter(worst.split_whitespace().take(3)), ["shop", "3", "2"], "{text}");
    assert!(worst.ends_with("1 INVALID_ARGUMENT, 1 UNIMPLEMENTED") && !text.contains('\x1b'), "{text}");
    assert_eq!(server.json(&["fleet"]), json!([]));
}

/// Makes two calls that carry secrets and hostile names. Returns the server's log, and its upstream's address.
async fn log_of_calls(is_gateway: bool, settings: &[&str]) -> (String, String) {
    let mut stub = Stub::start().await;
    let upstream = format!("--upstream={}", stub.address);
    let mut flags = [settings, &["--set=gateway.drain_delay=0s"]].concat();
    flags.extend(is_gateway.then_some(upstream.as_str()));
    let mut command = evenkeel();
    command.stderr(Stdio::piped());
    let mut server = Server::start_with(command, tempfile::tempdir().unwrap(), &flags);

    let peer = Peer::connect(&server.listen).await;
    let metadata = [("authorization", SECRET), ("x-api-key", SECRET)];
    for path in [format!("{WORKFLOW_SERVICE}DescribeNamespace"), format!("/made.Up/Method?key={SECRET}")] {
        let message = [field(1, HOSTILE_NAME), field(9, SECRET)].concat();
        let call = peer.call(&path, &metadata, frame(false, &message));
        if is_gateway {
            stub.next().await.fail(&[("grpc-status", "16"), ("grpc-message", SECRET)]);
        }
        call.reply().await;
    }
    traffic_of(&server);

    drop(peer);
    server.process.0.kill().unwrap();
    let log = std::io::read_to_string(server.process.0.stderr.take().unwrap()).unwrap();
    assert!(!log.contains(SECRET) && !log.contains(&server.token("read")) && !log.contains('\x1b'), "{log}");
    (log, stub.address.clone())
}

#[tokio::test]
async fn the_debug_level_adds_one_line_for_each_call_and_never_a_credential() {
    let (log, upstream) = log_of_calls(true, &["--set=log.level=debug", "--set=log.format=json"]).await;
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let calls: Vec<_> = events.filter(|event| event["level"] == "DEBUG").collect();
    let [known, unknown] = &calls[..] else { panic!("{log}") };
    assert_eq!(
        ["method", "namespace", "code", "upstream"].map(|key| known[key].as_str().unwrap()),
        ["DescribeNamespace", HOSTILE_NAME, "UNAUTHENTICATED", &upstream]
    );
    assert!(known["peer"].as_str().unwrap().starts_with("127.0.0.1:") && known["duration_ms"].is_number());
    assert_eq!(unknown["method"], "/made.Up/Method");

    let (log, _) = log_of_calls(false, &["--set=log.level=debug", "--set=listener.call_metrics=false"]).await;
    let calls: Vec<_> = log.lines().filter(|line| line.contains("DEBUG")).collect();
    let expected = format!(r#"namespace={HOSTILE_NAME:?} code="OK""#);
    assert!(
        calls.len() == 2 && calls[0].contains(&expected) && calls[0].contains("peer=127.0.0.1:"),
        "{log}"
    );

    let (log, _) = log_of_calls(false, &[]).await;
    assert!(!log.contains("DescribeNamespace"), "{log}");
}

/// Returns the `Roles` cell of the row that names this metric in the docs' table.
fn documented_roles<'a>(docs: &'a str, metric: &str) -> &'a str {
    let name = format!("`{}`", metric.trim_start_matches("evenkeel_"));
    let rows = docs.lines().skip_while(|line| !line.starts_with("| Metric | Roles |"));
    let mut cells = rows.map(|row| Vec::from_iter(row.split('|').skip(1).map(str::trim)));
    let row = cells.find(|cells| cells.first().is_some_and(|names| names.contains(&name)));
    row.unwrap_or_else(|| panic!("add {name} to the table in docs/operations.md"))[1]
}

#[tokio::test]
async fn a_role_exports_only_the_series_that_the_docs_give_it() {
    let docs = std::fs::read_to_string(repository().join("docs/operations.md")).unwrap();
    let stub = Stub::start().await;
    let gateway = Host::builder().gateway(GatewayConfig::new([&stub.address]));

    for (role, builder, own_series) in [
        ("embedded", Host::builder(), "evenkeel_partitions_loaded"),
        ("gateway", gateway, "evenkeel_gateway_calls_total"),
    ] {
        let host = builder.listen("127.0.0.1:0").start().await.unwrap();
        let mut names = BTreeSet::new();
        host.report(&mut |metric: &Metric, _: &[&str], _| {
            names.insert(metric.name);
        });

        assert!(names.contains(own_series), "{role}: {names:?}");
        for name in names {
            let roles = documented_roles(&docs, name);
            assert!(roles == "all" || roles.contains(role), "{role} exports {name}, which is for {roles}");
        }
        assert_eq!(host.metric("evenkeel_background_tasks", &["queue"]).is_some(), role == "embedded");
        let decisions = |hook| host.metric("evenkeel_policy_decisions_total", &[hook]);
        assert_eq!([decisions("poller"), decisions("throttle")], [Some(0.0), None]);
    }
}

#[test]
#[ignore = "needs the Temporal CLI and the Python SDK"]
fn the_sdks_and_the_clis_calls_are_counted_in_their_namespace() {
    let temporal = Temporal::start(&[]);
    let gateway = start_server(&["--upstream", &temporal.address]);
    succeed(python("host/evenkeel/tests/python/workflows.py").arg(&gateway.listen));
    succeed(&mut Temporal::cli(&gateway.listen, &["workflow", "show", "--workflow-id=order"]));
    succeed(&mut Temporal::cli(&gateway.listen, &["operator", "search-attribute", "list"]));
    let in_missing =
        Temporal::cli(&gateway.listen, &["workflow", "list", "--namespace=missing"]).output().unwrap();
    assert!(!in_missing.status.success());

    let traffic = traffic_of(&gateway);
    let rows = traffic["methods"].as_array().unwrap();
    let row = |method: &str, long_poll: bool| {
        let found = rows.iter().find(|row| row["method"] == method && row["long_poll"] == long_poll);
        found.unwrap_or_else(|| panic!("no {method} in {traffic}"))
    };
    for row in rows {
        let expected = match row["method"].as_str().unwrap() {
            "GetSystemInfo" | "GetClusterInfo" | "Check" => "",
            "ListWorkflowExecutions" => "(unknown)",
            _ => "default",
        };
        assert_eq!(row["namespace"], expected, "{row}");
    }
    assert_eq!(row("DescribeWorkflowExecution", false)["failures"], json!({"NOT_FOUND": 1}));
    assert_eq!(row("ListWorkflowExecutions", false)["failures"], json!({"NOT_FOUND": 1}));
    for (method, long_poll) in [
        ("GetWorkflowExecutionHistory", true),
        ("GetWorkflowExecutionHistory", false),
        ("RespondActivityTaskCompleted", false),
        ("RespondWorkflowTaskCompleted", false),
        ("ListSearchAttributes", false),
    ] {
        assert!(row(method, long_poll)["calls"].as_u64() > Some(0));
    }
}

#[tokio::test]
#[ignore = "needs the Temporal Python SDK"]
async fn every_method_in_the_sdks_descriptors_is_counted_under_its_name_and_namespace() {
    let listing = succeed(&mut python("host/evenkeel/tests/python/methods.py"));
    let methods: Vec<(String, Option<u32>)> = serde_json::from_str(&listing).unwrap();
    assert!(methods.len() > 100, "{listing}");

    let mut stub = Stub::start().await;
    let builder = Host::builder().listen("127.0.0.1:0").gateway(GatewayConfig::new([&stub.address]));
    let host = builder.start().await.unwrap();
    let peer = Peer::connect(host.listen_address().unwrap()).await;
    for (path, namespace_field) in methods {
        let call = peer.call(&path, &[], frame(false, &field(namespace_field.unwrap_or(1), "shop")));
        stub.next().await.answer(&[], frame(false, &[]));
        call.reply().await;

        let labels = [path.rsplit('/').next().unwrap(), namespace_field.map_or("", |_| "shop")];
        assert_eq!(host.metric("evenkeel_rpc_calls_total", &labels), Some(1.0), "{path}");
    }
}
