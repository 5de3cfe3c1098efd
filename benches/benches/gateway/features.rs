//! What one feature adds to the CPU for a call. Two gateways differ only in it, and are kept busy, which is when a call
//! takes least CPU and the feature's share is largest.

use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use evenkeel_benches::{cpu_time, medians};
use evenkeel_testbed::{Peer, Server, WORKFLOW_SERVICE, frame, succeed};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;

use crate::work::{self, METADATA, POLL, RESULT, START, USUAL_PAYLOAD_BYTES};

const ROUNDS: usize = 21;
const CALLS: usize = 100;
const CONCURRENCY: usize = 32;

pub(crate) async fn measure(binary: &Path, stub: &str) {
    let usual = Server::start(binary, &["--upstream", stub]);
    let no_metrics = Server::start(binary, &["--upstream", stub, "--set=listener.call_metrics=false"]);
    let admitting = Server::start(binary, &["--upstream", stub]);
    succeed(&mut admitting.command(&["policy", "upload", "builtin:fair-tenants"]));

    let mut rng = fastrand::Rng::with_seed(1);
    let text = Vec::from_iter((0..150 + USUAL_PAYLOAD_BYTES).map(|_| rng.alphanumeric() as u8));
    let result = work::result(&text[..150], &text[150..]);
    let start = work::start(USUAL_PAYLOAD_BYTES);

    println!("CPU for a call, {CONCURRENCY} at once, as the median of {ROUNDS} rounds:");
    println!("{:36}{:>12}{:>12}{:>9}", "", "without", "with", "ratio");
    for (name, without, with, method, request) in [
        ("metrics, for a poll", &no_metrics, &usual, POLL, frame(false, &work::poll(0))),
        ("metrics, for a result", &no_metrics, &usual, RESULT, frame(false, &result)),
        ("metrics, for a gzipped result", &no_metrics, &usual, RESULT, frame(true, &gzip(&result))),
        ("fair-tenants, for a start", &usual, &admitting, START, frame(false, &start)),
        ("fair-tenants, for a gzipped start", &usual, &admitting, START, frame(true, &gzip(&start))),
    ] {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let without = cpu_micros_for_call(without, method, &request).await;
            let with = cpu_micros_for_call(with, method, &request).await;
            rounds.push([without, with, with / without]);
        }
        let [without, with, ratio] = medians(&rounds);
        println!("{name:36}{without:>9.1} µs{with:>9.1} µs{ratio:>8.3}x");
    }

    let has_counted = |gateway: &Server| gateway.metrics().contains(r#"namespace="default",code="OK""#);
    assert!(has_counted(&usual) && !has_counted(&no_metrics));
    assert_eq!(admitting.json(&["tenants"])[0]["calls"], 2 * ROUNDS * CALLS * CONCURRENCY);
}

async fn cpu_micros_for_call(gateway: &Server, method: &str, request: &Bytes) -> f64 {
    let peer = &Peer::connect(&gateway.listen).await;
    let path = &format!("{WORKFLOW_SERVICE}{method}");
    let metadata = &[&METADATA[..], &[("grpc-encoding", "gzip")]].concat();
    let worker = |_| async move {
        for _ in 0..CALLS {
            assert_eq!(peer.call(path, metadata, request.clone()).reply().await.status(), 0);
        }
    };

    let process = gateway.process.0.id();
    let before = cpu_time(process);
    join_all((0..CONCURRENCY).map(worker)).await;
    let used = cpu_time(process).saturating_sub(before);
    used.as_secs_f64() * 1e6 / (CALLS * CONCURRENCY) as f64
}

fn gzip(message: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(message).unwrap();
    encoder.finish().unwrap()
}
