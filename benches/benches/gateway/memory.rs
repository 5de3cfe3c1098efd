//! The gateway's resident memory for a poll that waits at upstream.

use std::fs;
use std::path::Path;

use evenkeel_testbed::{Peer, Server, Stub, WORKFLOW_SERVICE, frame};

use crate::work::{METADATA, POLL, poll};

const POLLS_PER_CONNECTION: usize = 100;

pub(crate) async fn measure(binary: &Path, open_polls: usize) {
    let mut stub = Stub::start().await;
    let path = format!("{WORKFLOW_SERVICE}{POLL}");
    let gateway = Server::start(binary, &["--upstream", &stub.address]);
    let resident_kb = || {
        let status = fs::read_to_string(format!("/proc/{}/status", gateway.process.0.id())).unwrap();
        let kib = |line: &str| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok();
        status.lines().find_map(kib).unwrap() * 1.024
    };

    // One answered poll admits the caller to the fleet view.
    let first = Peer::connect(&gateway.listen).await;
    let call = first.call(&path, &METADATA, frame(false, &poll(0)));
    stub.next().await.answer(&[], frame(false, &[]));
    call.reply().await;

    let idle = resident_kb();
    let mut workers = Vec::new();
    let mut open = Vec::new();
    for worker in 0..open_polls / POLLS_PER_CONNECTION {
        let peer = Peer::connect(&gateway.listen).await;
        for _ in 0..POLLS_PER_CONNECTION {
            let at_worker = peer.call(&path, &METADATA, frame(false, &poll(worker)));
            let at_stub = stub.next().await;
            open.push((at_worker, at_stub));
        }
        workers.push(peer);
    }
    println!(
        "{} open polls on {} connections: {:.2} kB each, above {:.0} MB when idle.",
        open.len(),
        workers.len(),
        (resident_kb() - idle) / open.len() as f64,
        idle / 1000.0
    );
}
