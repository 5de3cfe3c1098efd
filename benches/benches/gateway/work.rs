//! The calls of an activity's life, and a stub that answers them at once.

use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use evenkeel_testbed::activities::start_request;
use evenkeel_testbed::protobuf::{field, find};
use evenkeel_testbed::{Peer, Server, Stub, WORKFLOW_SERVICE, frame, succeed};
use evenkeel_wire::workflow::{ActivityTask, PollRequest, PoolInfo, ScalingDecision, TaskQueue};
use prost::Message;

pub(crate) const START: &str = "StartActivityExecution";
pub(crate) const POLL: &str = "PollActivityTaskQueue";
pub(crate) const RESULT: &str = "RespondActivityTaskCompleted";
pub(crate) const USUAL_PAYLOAD_BYTES: usize = 200;
pub(crate) const LARGE_PAYLOAD_BYTES: usize = 1_000_000;
/// The stub gives this worker tasks with a large payload.
pub(crate) const LARGE_WORKER: usize = 999_999;
pub(crate) const METADATA: [(&str, &str); 4] = [
    ("grpc-timeout", "70000m"),
    ("client-name", "temporal-python"),
    ("client-version", "1.38.0"),
    ("temporal-namespace", "default"),
];

/// Starts a gateway on which the poller, dispatch and admission policies all decide.
pub(crate) fn start_gateway(binary: &Path, upstream: &str) -> Server {
    let gateway = Server::start(binary, &["--upstream", upstream]);
    for policy in ["builtin:least-loaded", "builtin:fair-tenants"] {
        succeed(&mut gateway.command(&["policy", "upload", policy]));
    }
    gateway
}

pub(crate) fn start(payload_bytes: usize) -> Vec<u8> {
    let mut request = start_request("order-4711");
    request.input = Some(vec![2; payload_bytes].into());
    request.encode_to_vec()
}

pub(crate) fn poll(worker: usize) -> Vec<u8> {
    let request = PollRequest {
        namespace: "default".into(),
        task_queue: Some(TaskQueue { name: "orders".into(), ..TaskQueue::default() }),
        identity: format!("{worker}@host"),
        worker_instance_key: format!("{worker:036}"),
        poller_pool_info: Some(PoolInfo { target_pollers: 10 + worker as i32 % 3 }),
        ..PollRequest::default()
    };
    request.encode_to_vec()
}

/// The namespace comes after the token and the payload.
pub(crate) fn result(token: &[u8], payload: &[u8]) -> Vec<u8> {
    [field(1, token), field(2, payload), field(4, "default")].concat()
}

/// Starts, takes and completes activities one after the other, and returns the latency of each of those calls.
pub(crate) async fn run_activities(peer: &Peer, worker: usize, count: usize) -> Vec<Duration> {
    let payload_bytes = if worker == LARGE_WORKER { LARGE_PAYLOAD_BYTES } else { USUAL_PAYLOAD_BYTES };
    let payload = vec![3; payload_bytes];
    let [start, poll] = [start(payload_bytes), poll(worker)].map(|request| frame(false, &request));

    let mut latencies = Vec::new();
    let mut call = async |method: &str, request: Bytes| {
        let path = format!("{WORKFLOW_SERVICE}{method}");
        let began = Instant::now();
        let reply = peer.call(&path, &METADATA, request).reply().await;
        latencies.push(began.elapsed());
        assert_eq!(reply.status(), 0);
        reply.body
    };
    for _ in 0..count {
        call(START, start.clone()).await;
        let task = call(POLL, poll.clone()).await;
        assert!(task.len() > payload_bytes);
        call(RESULT, frame(false, &result(find(&task[5..], &[1])[0], &payload))).await;
    }
    latencies
}

/// Answers each poll with a new task and a +1, from a thread that lasts as long as the benchmark.
pub(crate) fn start_stub() -> String {
    #[tokio::main(flavor = "current_thread")]
    async fn serve(address: mpsc::Sender<String>) {
        let mut stub = Stub::start().await;
        address.send(stub.address.clone()).unwrap();
        let large_poll = frame(false, &poll(LARGE_WORKER));

        for number in 0u64.. {
            let Some(mut call) = stub.calls.recv().await else { return };
            let request = call.body().await;
            if !call.request.uri().path().ends_with(POLL) {
                call.answer(&[], frame(false, &[]));
                continue;
            }
            let payload_bytes = if request == large_poll { LARGE_PAYLOAD_BYTES } else { USUAL_PAYLOAD_BYTES };
            let task = ActivityTask {
                task_token: format!("{number:0150}").into(),
                activity_id: number.to_string(),
                input: Some(vec![2; payload_bytes].into()),
                poller_scaling_decision: Some(ScalingDecision { poll_request_delta_suggestion: 1 }),
                ..Default::default()
            };
            call.answer(&[], frame(false, &task.encode_to_vec()));
        }
    }

    let (sender, address) = mpsc::channel();
    std::thread::spawn(move || serve(sender));
    address.recv().unwrap()
}
