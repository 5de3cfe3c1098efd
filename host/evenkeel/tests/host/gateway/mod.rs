//! The gateway between stub peers, and at the end, between real ones.

mod admission;
mod certificates;
mod dispatch;
mod ejection;
mod failures;
mod odd_clients;
mod prometheus;
mod real;
mod real_tenants;
mod slow_links;
mod steering;
mod survey;
mod task_waits;
mod tls;
mod traffic;
mod transparency;

use std::io::Write;

use bytes::Bytes;
use evenkeel::engine::Upload;
use evenkeel::metrics::Report;
use evenkeel::{Builder, GatewayConfig, Host};
use evenkeel_test_guests::Guest;
use evenkeel_testbed::{Call, Incoming, Peer, Reply, Stub, WORKFLOW_SERVICE, frame};
use evenkeel_wire::workflow::{ActivityTask, HeartbeatRequest, PollRequest, ScalingDecision};
use prost::Message;

use crate::support::{eventually, poll_request};

const POLL: &str = "PollActivityTaskQueue";
const UNAVAILABLE: u8 = 14;

/// A worker's connection, a gateway, and a stub behind it.
struct Rig {
    peer: Peer,
    host: Host,
    stub: Stub,
}

/// The two ends of a call that has not been answered.
struct OpenCall {
    call: Call,
    incoming: Incoming,
}

fn gateway(upstream: &[&str], configure: impl FnOnce(&mut GatewayConfig)) -> Builder {
    let mut config = GatewayConfig::new(upstream.iter().copied());
    configure(&mut config);
    Host::builder().listen("127.0.0.1:0").gateway(config)
}

impl Rig {
    async fn start() -> Self {
        Self::with(|stub| gateway(&[stub], |_| ())).await
    }

    async fn with(build: impl FnOnce(&str) -> Builder) -> Self {
        let stub = Stub::start().await;
        let host = build(&stub.address).start().await.unwrap();
        let peer = connect(&host).await;
        Self { peer, host, stub }
    }

    /// Uploads a policy that sends `delta` with every task, and has upstream vouch for the caller.
    async fn replacing(mut self, delta: i32) -> Self {
        self.host.upload(Upload::new(Guest::poller("constant").replacing(delta).build())).await.unwrap();
        self.vouch().await;
        self
    }

    /// Has upstream answer OK to the caller that sends no credential.
    async fn vouch(&mut self) {
        let heartbeat = HeartbeatRequest { namespace: "default".into(), worker_heartbeat: Vec::new() };
        self.exchange("RecordWorkerHeartbeat", &[], plain(&heartbeat), plain(&())).await;
    }

    /// Sends a request, and waits until all of it has reached the stub.
    async fn send(&mut self, method: &str, headers: &[(&str, &str)], request: Bytes) -> OpenCall {
        let call = self.peer.call(&path(method), headers, request.clone());
        let mut incoming = self.stub.next().await;
        assert!(incoming.body().await == request, "a request goes out byte for byte");
        OpenCall { call, incoming }
    }

    /// Makes a whole call. The request and the response both get `headers`.
    async fn exchange(
        &mut self,
        method: &str,
        headers: &[(&str, &str)],
        request: Bytes,
        response: Bytes,
    ) -> Reply {
        let OpenCall { call, incoming } = self.send(method, headers, request).await;
        incoming.answer(headers, response);
        call.reply().await
    }

    fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        self.host.metric(&format!("evenkeel_{name}"), labels).unwrap_or(0.0)
    }
}

async fn connect(host: &Host) -> Peer {
    Peer::connect(host.listen_address().unwrap()).await
}

fn path(method: &str) -> String {
    format!("{WORKFLOW_SERVICE}{method}")
}

fn plain(message: &impl Message) -> Bytes {
    frame(false, &message.encode_to_vec())
}

fn gzipped(message: &[u8]) -> Bytes {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(message).unwrap();
    frame(true, &encoder.finish().unwrap())
}

fn poll(worker: &str, target: i32) -> PollRequest {
    poll_request(worker, target, 70).into_inner()
}

fn decision(delta: Option<i32>) -> Option<ScalingDecision> {
    delta.map(|poll_request_delta_suggestion| ScalingDecision { poll_request_delta_suggestion })
}

fn task(delta: Option<i32>) -> ActivityTask {
    ActivityTask {
        task_token: "token".into(),
        poller_scaling_decision: decision(delta),
        ..ActivityTask::default()
    }
}
