//! A real Prometheus scrapes a gateway, answers queries about it, and evaluates the shipped alerts.

use std::net::SocketAddr;

use evenkeel_testbed::{Process, Server, free_address, http, repository, tool};
use serde_json::{Value, json};

use super::task_waits::task_that_waited;
use super::*;
use crate::support::{start_server, write};

/// This would forge a series if it were not escaped.
const ODD_IDENTITY: &str = "é\"} 9\nevenkeel_ready 0 \\";

struct Prometheus {
    address: SocketAddr,
    _process: Process,
}

impl Prometheus {
    fn scraping(gateway: &Server) -> Self {
        // JSON is YAML too.
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository().join("examples/alerts.yml")],
            "scrape_configs": [{"job_name": "evenkeel", "static_configs": [{"targets": [gateway.admin]}]}],
        });
        let address = free_address();
        let mut command = tool("EVENKEEL_PROMETHEUS");
        command.arg("--config.file").arg(write(&gateway.data, "prometheus.yml", config.to_string()));
        command.arg("--storage.tsdb.path").arg(gateway.data.path().join("tsdb"));
        command.arg(format!("--web.listen-address={address}")).arg("--log.level=error");
        Self { address, _process: Process(command.spawn().unwrap()) }
    }

    /// Returns the `data` of an answer, which is null while Prometheus starts.
    fn get(&self, route: &str, query: &str) -> Value {
        let request = http().get(format!("http://{}/api/v1/{route}", self.address)).query("query", query);
        let Ok(mut response) = request.call() else { return Value::Null };
        let answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap_or_default();
        answer["data"].clone()
    }

    /// Waits until the query has a result, and returns its first series.
    async fn first_series(&self, query: &str) -> Value {
        let mut series = Value::Null;
        eventually(query, || {
            series = self.get("query", query)["result"][0].clone();
            !series.is_null()
        })
        .await;
        series
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Prometheus"]
async fn prometheus_answers_queries_about_a_gateway_and_raises_its_alerts() {
    let mut stub = Stub::start().await;
    let gateway = start_server(&["--upstream", &stub.address, "--observe"]);
    let peer = Peer::connect(&gateway.listen).await;

    // The first answer only vouches for the caller.
    for (worker, target, waited) in [("large", 40, 9), ("large", 40, 1), ("small", 2, 3)] {
        let call = peer.call(&path(POLL), &[], plain(&poll(worker, target)));
        stub.next().await.answer(&[], task_that_waited(waited));
        call.reply().await;
    }
    let mut open_polls = Vec::new();
    for request in
        [poll("large", 40), poll("small", 2), PollRequest { identity: ODD_IDENTITY.into(), ..poll("odd", 0) }]
    {
        let call = peer.call(&path(POLL), &[], plain(&request));
        open_polls.push(OpenCall { call, incoming: stub.next().await });
    }

    let prometheus = Prometheus::scraping(&gateway);
    for (query, expected) in [
        (r#"up{job="evenkeel"}"#, "1"),
        ("evenkeel_ready", "1"),
        (r#"sum(evenkeel_rpc_calls_total{method="PollActivityTaskQueue", code="OK"})"#, "3"),
        (r#"sum(evenkeel_rpc_duration_seconds_bucket{long_poll="true", le="+Inf"})"#, "3"),
        (r#"evenkeel_fleet_tasks_total{queue="queue"}"#, "2"),
        ("evenkeel_fleet_wait_seconds_total / evenkeel_fleet_timed_tasks_total", "2"),
        ("sum(evenkeel_poller_open_polls)", "3"),
    ] {
        assert_eq!(prometheus.first_series(query).await["value"][1], expected, "{query}");
    }
    let odd = prometheus.first_series(r#"evenkeel_poller_open_polls{worker="odd"}"#).await;
    assert_eq!(odd["metric"]["identity"], ODD_IDENTITY);

    let alert = prometheus.first_series("ALERTS").await;
    assert_eq!(alert["metric"]["alertname"], "EvenkeelFleetSkewed");
    eventually("every rule is evaluated without an error", || {
        let answer = prometheus.get("rules", "");
        let groups = answer["groups"].as_array().unwrap();
        groups.iter().flat_map(|group| group["rules"].as_array().unwrap()).all(|rule| rule["health"] == "ok")
    })
    .await;
    assert_eq!(prometheus.first_series("count(ALERTS)").await["value"][1], "1");
}
