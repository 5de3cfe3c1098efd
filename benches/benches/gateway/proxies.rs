//! The gateway, with all its policies and metrics on, beside two proxies that read nothing.

use std::path::Path;
use std::time::Duration;

use evenkeel_testbed::Peer;
use futures_util::future::join_all;

use crate::rivals::{Rival, cpu_of_family};
use crate::work::{LARGE_WORKER, run_activities, start_gateway};

/// The contenders take turns, so that a change in the machine's load hits them all alike.
const ROUNDS: usize = 20;
const LONE_ACTIVITIES: usize = 300;
const BUSY_ACTIVITIES: usize = 30;
const LARGE_ACTIVITIES: usize = 10;
const CONCURRENCY: usize = 32;
const COLUMNS: [&str; 5] = ["added p50", "added p99", "CPU, alone", "CPU, 32 at once", "CPU, 1 MB"];

#[derive(Clone, Copy)]
pub(crate) enum Load {
    Lone,
    Busy,
    Large,
}

struct Contender {
    name: &'static str,
    peer: Peer,
    process: Option<u32>,
    latencies: Vec<Duration>,
    lone: Cost,
    busy: Cost,
    large: Cost,
}

#[derive(Default)]
struct Cost {
    cpu: Duration,
    calls: usize,
}

pub(crate) async fn compare(binary: &Path, stub: &str) {
    let nginx = Rival::nginx(stub).await;
    let haproxy = Rival::haproxy(stub).await;
    let gateway = start_gateway(binary, stub);

    let mut contenders = Vec::new();
    for (name, address, process) in [
        ("direct", stub, None),
        ("nginx", &nginx.address, Some(nginx.process_id())),
        ("HAProxy", &haproxy.address, Some(haproxy.process_id())),
        ("gateway", &gateway.listen, Some(gateway.process.0.id())),
    ] {
        let peer = Peer::connect(address).await;
        join_all((0..CONCURRENCY).map(|worker| run_activities(&peer, worker, 5))).await;
        let [lone, busy, large] = Default::default();
        contenders.push(Contender { name, peer, process, latencies: Vec::new(), lone, busy, large });
    }
    for _ in 0..ROUNDS {
        for contender in &mut contenders {
            contender.run_round().await;
        }
    }
    print_table(&mut contenders);

    let status = gateway.json(&["policy", "status"]);
    for hook in ["poller", "dispatch", "admission"] {
        assert!(status[hook]["decisions"] != 0 && status[hook]["faults"] == 0, "{}", status[hook]);
    }
}

impl Load {
    /// Runs one round, and returns the latency of each call.
    pub(crate) async fn run(self, peer: &Peer) -> Vec<Duration> {
        match self {
            Self::Lone => run_activities(peer, 0, LONE_ACTIVITIES).await,
            Self::Busy => {
                let workers = (0..CONCURRENCY).map(|worker| run_activities(peer, worker, BUSY_ACTIVITIES));
                join_all(workers).await.concat()
            }
            Self::Large => run_activities(peer, LARGE_WORKER, LARGE_ACTIVITIES).await,
        }
    }
}

impl Contender {
    async fn run_round(&mut self) {
        let lone = self.lone.add(self.process, Load::Lone.run(&self.peer)).await;
        self.busy.add(self.process, Load::Busy.run(&self.peer)).await;
        self.large.add(self.process, Load::Large.run(&self.peer)).await;
        self.latencies.extend(lone);
    }

    /// Returns the table's columns, in microseconds.
    fn figures(&mut self) -> [f64; 5] {
        self.latencies.sort_unstable();
        let [p50, p99] = [50, 99].map(|percent| self.latencies[self.latencies.len() * percent / 100]);
        let [lone, busy, large] =
            [&self.lone, &self.busy, &self.large].map(|cost| cost.cpu / cost.calls as u32);
        [p50, p99, lone, busy, large].map(|time| time.as_secs_f64() * 1e6)
    }
}

impl Cost {
    async fn add(
        &mut self,
        process: Option<u32>,
        calls: impl Future<Output = Vec<Duration>>,
    ) -> Vec<Duration> {
        let cpu = || process.map_or(Duration::ZERO, cpu_of_family);
        let before = cpu();
        let latencies = calls.await;
        self.cpu += cpu().saturating_sub(before);
        self.calls += latencies.len();
        latencies
    }
}

fn print_table(contenders: &mut [Contender]) {
    let figures = Vec::from_iter(contenders.iter_mut().map(Contender::figures));
    let [p50, p99, ..] = figures[0];
    let added = |row: usize, column: usize| figures[row][column] - figures[0][column];

    println!(
        "A direct call takes {p50:.0} µs (p50) and {p99:.0} µs (p99). Ratios are to the better of the two proxies:"
    );
    println!("{:10}{}", "", COLUMNS.map(|column| format!("{column:>19}")).concat());
    for (row, contender) in contenders.iter().enumerate().skip(1) {
        let cell = |column| {
            let own = added(row, column);
            format!("{own:>8.1} µs {:>6.2}x", own / added(1, column).min(added(2, column)))
        };
        println!("{:10}{}", contender.name, String::from_iter((0..COLUMNS.len()).map(cell)));
    }
}
