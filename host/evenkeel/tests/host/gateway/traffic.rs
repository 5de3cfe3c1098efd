//! What a gateway counts of its calls, and under which names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use evenkeel::ListenerOptions;
use evenkeel::metrics::{MAX_SERIES_PER_METRIC, Metric};

use super::*;
use crate::traffic::field;

const START: &str = "StartWorkflowExecution";
const UNKNOWN: &str = "(unknown)";

fn in_namespace(name: &str) -> Bytes {
    frame(false, &field(1, name))
}

impl Rig {
    async fn accepted(&mut self, method: &str, request: Bytes) {
        self.exchange(method, &[], request, plain(&())).await;
    }

    async fn failed(&mut self, method: &str, headers: &[(&str, &str)], request: Bytes, code: &str) {
        let OpenCall { call, incoming } = self.send(method, headers, request).await;
        incoming.fail(&[("grpc-status", code)]);
        call.reply().await;
    }

    fn calls(&self, labels: &[&str]) -> f64 {
        self.metric("rpc_calls_total", labels)
    }

    /// Every value that the counter has for its label at this index.
    fn label_values(&self, index: usize) -> Vec<String> {
        let mut values = BTreeSet::new();
        self.host.report(&mut |metric: &Metric, labels: &[&str], _| {
            if metric.name == "evenkeel_rpc_calls_total" {
                values.insert(labels[index].to_owned());
            }
        });
        values.into_iter().collect()
    }
}

#[tokio::test]
async fn only_upstreams_ok_adds_a_label_and_later_failures_keep_it() {
    let mut rig = Rig::start().await;
    for (name, code) in [("stranger", "16"), ("forbidden", "7"), ("missing", "5"), ("shop", "14")] {
        rig.failed(START, &[("temporal-namespace", name)], in_namespace(name), code).await;
    }
    rig.accepted("MadeUp", in_namespace("made-up")).await;
    rig.accepted("GetSystemInfo", in_namespace("unchecked")).await;
    rig.exchange(START, &[("temporal-namespace", "header")], frame(true, b"unreadable"), plain(&())).await;
    assert_eq!(rig.label_values(0), [UNKNOWN, "GetSystemInfo", START]);
    assert_eq!(rig.label_values(1), ["", UNKNOWN]);
    assert_eq!(rig.calls(&[START, UNKNOWN, "UNAUTHENTICATED"]), 1.0);

    rig.accepted(START, frame(false, &[field(1, "overwritten"), field(1, "shop")].concat())).await;
    rig.failed("DescribeWorkflowExecution", &[("temporal-namespace", "")], in_namespace("shop"), "5").await;
    assert_eq!(rig.label_values(1), ["", UNKNOWN, "shop"]);
    assert_eq!(rig.calls(&["DescribeWorkflowExecution", "shop", "NOT_FOUND"]), 1.0);

    let Rig { peer, host, stub } = rig;
    stub.stop().await;
    assert_eq!(peer.call(&path(START), &[], in_namespace("shop")).reply().await.status(), UNAVAILABLE);
    assert_eq!(host.metric("evenkeel_rpc_calls_total", &[START, "shop", "UNAVAILABLE"]), Some(1.0));
}

#[tokio::test]
async fn a_namespace_is_found_behind_a_large_result_whatever_the_header_says() {
    let mut rig = Rig::start().await;
    rig.accepted(START, in_namespace("header")).await;

    let mut rng = fastrand::Rng::with_seed(1);
    let result: Vec<u8> = (0..400_000).map(|_| rng.u8(..)).collect();
    let message = [field(1, "token"), field(2, result), field(4, "shop")].concat();
    let headers = [("grpc-encoding", "gzip"), ("temporal-namespace", "header")];
    for request in [frame(false, &message), gzipped(&message)] {
        rig.exchange("RespondActivityTaskCompleted", &headers, request, plain(&())).await;
    }
    assert_eq!(rig.calls(&["RespondActivityTaskCompleted", "shop", "OK"]), 2.0);
    eventually("the readers' room is given back", || rig.metric("gateway_buffered_bytes", &[]) == 0.0).await;
}

#[tokio::test]
async fn long_polls_are_timed_apart_and_a_reset_has_the_clients_code() {
    const HISTORY: &str = "GetWorkflowExecutionHistory";
    let mut rig = Rig::start().await;
    let wait_new_event = vec![5 << 3, 1];
    rig.accepted(HISTORY, in_namespace("default")).await;
    rig.accepted(HISTORY, frame(false, &[field(1, "default"), wait_new_event].concat())).await;

    for deadline in ["1H", "20m"] {
        let OpenCall { call, incoming } =
            rig.send(POLL, &[("grpc-timeout", deadline)], plain(&poll("w", 1))).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        drop(call);
        incoming.cancelled().await;
    }
    eventually("both polls are counted", || rig.calls(&[POLL]) == 2.0).await;

    let timed = |method, long_poll| rig.metric("rpc_duration_seconds_count", &[method, "default", long_poll]);
    assert_eq!([timed(HISTORY, "false"), timed(HISTORY, "true"), timed(POLL, "true")], [1.0, 1.0, 2.0]);
    assert_eq!(rig.metric("rpc_duration_seconds_bucket", &[POLL, "0.01"]), 0.0);
    assert_eq!(rig.calls(&[HISTORY]), 2.0);
    assert_eq!(["CANCELLED", "DEADLINE_EXCEEDED"].map(|code| rig.calls(&[POLL, code])), [1.0, 1.0]);
}

#[tokio::test]
async fn namespaces_past_the_bounds_share_a_label_and_no_histogram_is_cut() {
    let mut rig = Rig::start().await;
    let mut calls = Vec::new();
    for number in 0..1010 {
        calls.push(rig.peer.call(&path(START), &[], in_namespace(&format!("tenant-{number}"))));
    }
    for _ in &calls {
        let mut incoming = rig.stub.next().await;
        incoming.body().await;
        incoming.answer(&[], plain(&()));
    }
    for call in calls {
        call.reply().await;
    }

    assert_eq!([rig.calls(&[]), rig.calls(&["(other)"])], [1010.0, 10.0]);
    assert_eq!(rig.metric("rpc_duration_seconds_bucket", &["+Inf"]), 1010.0);
    assert_eq!(rig.metric("rpc_duration_seconds_count", &["(other)"]), 510.0);

    let mut series = BTreeMap::<_, usize>::new();
    rig.host.report(&mut |metric: &Metric, _: &[&str], _| *series.entry(metric.name).or_default() += 1);
    assert!(series.values().all(|&count| count < MAX_SERIES_PER_METRIC), "{series:?}");
}

#[tokio::test]
async fn connections_are_counted_even_with_call_metrics_off() {
    let mut options = ListenerOptions::default();
    options.call_metrics = false;
    let mut rig = Rig::with(|stub| gateway(&[stub], |_| ()).listener_options(options)).await;
    rig.accepted(START, in_namespace("shop")).await;
    assert_eq!(rig.host.metric("evenkeel_rpc_calls_total", &[]), None);

    let second = connect(&rig.host).await;
    eventually("two connections", || rig.metric("client_connections", &[]) == 2.0).await;
    drop(second);
    eventually("one connection", || rig.metric("client_connections", &[]) == 1.0).await;
}
