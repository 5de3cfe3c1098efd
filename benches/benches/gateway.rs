//! The gateway, with `fair-share` deciding on every call, beside nginx's `grpc_pass`, in front of one stub.
//!
//! It also shows what the metrics of calls cost. It needs Linux, for `/proc`, and for the comparison `nginx` on `PATH`.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use evenkeel_benches::{cpu_time, is_benchmarking, release_binary};
use evenkeel_testbed::{Peer, Process, Server, Stub, WORKFLOW_SERVICE, evenkeel, frame, free_address};
use evenkeel_wire::workflow::{
    ActivityTask, CompleteRequest, PollRequest, PoolInfo, ScalingDecision, TaskQueue,
};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use prost::Message;

/// The contenders take turns, so that a change in the machine's load hits them all alike.
const ROUNDS: usize = 20;
const METRICS_ROUNDS: usize = 41;
const SINGLE_CALLS: usize = 1000;
const BUSY_CALLS: usize = 100;
const BUSY_CONCURRENCY: usize = 32;
const OPEN_POLLS: usize = 10_000;
const POLLS_PER_CONNECTION: usize = 100;
const METADATA: [(&str, &str); 4] = [
    ("grpc-timeout", "70000m"),
    ("client-name", "temporal-python"),
    ("client-version", "1.38.0"),
    ("temporal-namespace", "default"),
];

struct Contender {
    name: &'static str,
    peer: Peer,
    process: Option<u32>,
    latencies: Vec<Duration>,
    single_cpu: Duration,
    busy_cpu: Duration,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if !is_benchmarking() {
        return;
    }

    let binary = release_binary();
    let stub = start_stub();
    measure_call_metrics(&binary, &stub).await;
    compare_with_nginx(&binary, &stub).await;
    measure_open_polls(&binary).await;
}

fn start_on_one_thread(binary: &Path, flags: &[&str]) -> Server {
    let mut command = evenkeel(binary);
    command.env("TOKIO_WORKER_THREADS", "1");
    Server::start_with(command, tempfile::tempdir().unwrap(), flags)
}

/// Runs two gateways that differ only in `listener.call_metrics`. They are kept busy, which is when a call takes
/// least CPU, and the metrics' share is largest.
async fn measure_call_metrics(binary: &Path, stub: &str) {
    let with = start_on_one_thread(binary, &["--upstream", stub]);
    let without = start_on_one_thread(binary, &["--upstream", stub, "--set=listener.call_metrics=false"]);

    println!(
        "CPU for a call, {BUSY_CONCURRENCY} at once. The ratio is the median of {METRICS_ROUNDS} rounds:"
    );
    println!("{:20}{:>15}{:>15}{:>9}", "", "metrics off", "metrics on", "ratio");
    let completion = completion();
    for (name, method, request) in [
        ("poll", "PollActivityTaskQueue", poll(0)),
        ("result", "RespondActivityTaskCompleted", frame(false, &completion)),
        ("result, gzipped", "RespondActivityTaskCompleted", frame(true, &gzip(&completion))),
    ] {
        let mut off = Vec::new();
        let mut on = Vec::new();
        let mut ratios = Vec::new();
        for _ in 0..METRICS_ROUNDS {
            let micros_off = cpu_micros_for_call(&without, method, &request).await;
            let micros_on = cpu_micros_for_call(&with, method, &request).await;
            off.push(micros_off);
            on.push(micros_on);
            ratios.push(micros_on / micros_off);
        }
        println!("{name:20}{:>12.1} µs{:>12.1} µs{:>8.3}x", median(off), median(on), median(ratios));
    }

    let has_counted = |gateway: &Server| gateway.metrics().contains(r#"namespace="default",code="OK""#);
    assert!(has_counted(&with) && !has_counted(&without));
}

async fn cpu_micros_for_call(gateway: &Server, method: &str, request: &Bytes) -> f64 {
    let peer = &Peer::connect(&gateway.listen).await;
    let path = &format!("{WORKFLOW_SERVICE}{method}");
    let metadata = &[&METADATA[..], &[("grpc-encoding", "gzip")]].concat();
    let worker = |_| async move {
        for _ in 0..BUSY_CALLS {
            assert_eq!(peer.call(path, metadata, request.clone()).reply().await.status(), 0);
        }
    };

    let process = gateway.process.0.id();
    let before = cpu_time(process);
    join_all((0..BUSY_CONCURRENCY).map(worker)).await;
    let used = cpu_time(process).saturating_sub(before);
    used.as_secs_f64() * 1e6 / (BUSY_CALLS * BUSY_CONCURRENCY) as f64
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// An activity's result, in which the namespace comes after the token and the payload.
fn completion() -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = |length: usize| -> Vec<u8> { (0..length).map(|_| rng.alphanumeric() as u8).collect() };
    let request = CompleteRequest { task_token: text(150).into(), result: Some(text(200).into()) };

    let mut message = request.encode_to_vec();
    prost::encoding::string::encode(4, &"default".to_owned(), &mut message);
    message
}

fn gzip(message: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(message).unwrap();
    encoder.finish().unwrap()
}

async fn compare_with_nginx(binary: &Path, stub: &str) {
    let directory = tempfile::tempdir().unwrap();
    let Some(nginx) = start_nginx(stub, directory.path()).await else {
        return println!("Not compared with nginx, which is not on PATH. Debian's package is nginx-light.");
    };
    let one_thread = start_on_one_thread(binary, &["--upstream", stub]);
    let gateway = Server::start(binary, &["--upstream", stub]);

    let mut contenders = Vec::new();
    for (name, address, process) in [
        ("direct", stub, None),
        ("nginx, 1 worker", nginx.address.as_str(), Some(&nginx.process)),
        ("gateway, 1 thread", one_thread.listen.as_str(), Some(&one_thread.process)),
        ("gateway, all cores", gateway.listen.as_str(), Some(&gateway.process)),
    ] {
        let peer = Peer::connect(address).await;
        let process = process.map(|process| process.0.id());
        join_all((0..BUSY_CONCURRENCY).map(|worker| calls(&peer, worker, 10))).await;
        contenders.push(Contender {
            name,
            peer,
            process,
            latencies: Vec::new(),
            single_cpu: Duration::ZERO,
            busy_cpu: Duration::ZERO,
        });
    }

    for _ in 0..ROUNDS {
        for contender in &mut contenders {
            contender.run_round().await;
        }
    }

    print_table(&mut contenders);
    let status = &gateway.json(&["policy", "status"])["poller"];
    println!(
        "The last gateway's policy made {} decisions with {} faults.",
        status["decisions"], status["faults"]
    );
}

impl Contender {
    async fn run_round(&mut self) {
        let cpu = || self.process.map_or(Duration::ZERO, cpu_time);
        let before = cpu();
        let latencies = calls(&self.peer, 0, SINGLE_CALLS).await;
        let between = cpu();
        join_all((0..BUSY_CONCURRENCY).map(|worker| calls(&self.peer, worker, BUSY_CALLS))).await;

        self.busy_cpu += cpu().saturating_sub(between);
        self.single_cpu += between.saturating_sub(before);
        self.latencies.extend(latencies);
    }

    /// Returns the table's columns in microseconds: p50, p99, and CPU for each call alone and under load.
    fn figures(&mut self) -> [f64; 4] {
        self.latencies.sort_unstable();
        let [p50, p99] = [50, 99].map(|percent| self.latencies[self.latencies.len() * percent / 100]);
        let each = |cpu: Duration, calls: usize| cpu / (ROUNDS * calls) as u32;
        [p50, p99, each(self.single_cpu, SINGLE_CALLS), each(self.busy_cpu, BUSY_CALLS * BUSY_CONCURRENCY)]
            .map(|time| time.as_secs_f64() * 1e6)
    }
}

fn print_table(contenders: &mut [Contender]) {
    let figures: Vec<_> = contenders.iter_mut().map(Contender::figures).collect();
    let direct = figures[0];
    let added = |row: usize| std::array::from_fn::<_, 4, _>(|column| figures[row][column] - direct[column]);
    let added_by_nginx = added(1);

    let [p50, p99, ..] = direct;
    println!(
        "Direct to the stub: p50 {p50:.0} µs, p99 {p99:.0} µs. Added to that, and as a multiple of nginx's:"
    );
    println!("{:20}{:>18}{:>18}{:>18}{:>18}", "", "p50", "p99", "CPU, 1 at a time", "CPU, 32 at once");
    for (row, contender) in contenders.iter().enumerate().skip(1) {
        let cells = added(row)
            .into_iter()
            .zip(added_by_nginx)
            .map(|(own, nginx)| format!("{own:>7.1} µs {:>6.2}x", own / nginx));
        println!("{:20}{}", contender.name, cells.collect::<String>());
    }
}

fn poll(worker: usize) -> Bytes {
    let request = PollRequest {
        namespace: "default".into(),
        task_queue: Some(TaskQueue { name: "orders".into(), ..TaskQueue::default() }),
        identity: format!("{worker}@host"),
        worker_instance_key: format!("{worker:036}"),
        poller_pool_info: Some(PoolInfo { target_pollers: 10 + worker as i32 % 3 }),
        ..PollRequest::default()
    };
    frame(false, &request.encode_to_vec())
}

/// Makes calls one after the other, and returns their latencies.
async fn calls(peer: &Peer, worker: usize, count: usize) -> Vec<Duration> {
    let path = format!("{WORKFLOW_SERVICE}PollActivityTaskQueue");
    let request = poll(worker);
    let mut latencies = Vec::new();
    for _ in 0..count {
        let start = Instant::now();
        let reply = peer.call(&path, &METADATA, request.clone()).reply().await;
        latencies.push(start.elapsed());
        assert!(reply.status() == 0 && reply.body.len() > 300);
    }
    latencies
}

/// Answers every call at once with a task and a +1, from a thread that lasts as long as the benchmark.
fn start_stub() -> String {
    #[tokio::main(flavor = "current_thread")]
    async fn serve(address: mpsc::Sender<String>) {
        let decision = Some(ScalingDecision { poll_request_delta_suggestion: 1 });
        let task = ActivityTask {
            task_token: vec![1; 150].into(),
            input: Some(vec![2; 200].into()),
            poller_scaling_decision: decision,
            ..Default::default()
        };
        let mut stub = Stub::start().await;
        let response = frame(false, &task.encode_to_vec());
        address.send(stub.address.clone()).unwrap();
        while let Some(mut call) = stub.calls.recv().await {
            call.body().await;
            call.answer(&[], response.clone());
        }
    }

    let (sender, address) = mpsc::channel();
    std::thread::spawn(move || serve(sender));
    address.recv().unwrap()
}

struct Nginx {
    process: Process,
    address: String,
}

/// Starts nginx with no log, and with upstream connections kept open, which is its fastest way.
async fn start_nginx(stub: &str, directory: &Path) -> Option<Nginx> {
    let address = free_address();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr error; events {{}}
         http {{
           access_log off; keepalive_requests 100000000; {temporary}
           upstream stub {{ server {stub}; keepalive 64; keepalive_requests 100000000; }}
           server {{ listen {address} http2; location / {{ grpc_pass grpc://stub; }} }}
         }}"
    );
    fs::write(directory.join("nginx.conf"), config).unwrap();

    let mut nginx =
        Process(Command::new("nginx").args(["-c", "nginx.conf", "-p"]).arg(directory).spawn().ok()?);
    while tokio::net::TcpStream::connect(address).await.is_err() {
        assert!(nginx.0.try_wait().unwrap().is_none(), "nginx did not start");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Some(Nginx { process: nginx, address: address.to_string() })
}

async fn measure_open_polls(binary: &Path) {
    let mut stub = Stub::start().await;
    let path = format!("{WORKFLOW_SERVICE}PollActivityTaskQueue");
    let gateway = Server::start(binary, &["--upstream", &stub.address]);
    let resident_mb = || {
        let status = fs::read_to_string(format!("/proc/{}/status", gateway.process.0.id())).unwrap();
        let kib = |line: &str| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok();
        status.lines().find_map(kib).unwrap() * 1024.0 / 1e6
    };

    // One answered poll admits the caller to the fleet view.
    let first = Peer::connect(&gateway.listen).await;
    let call = first.call(&path, &METADATA, poll(0));
    stub.next().await.answer(&[], frame(false, &[]));
    call.reply().await;

    let idle = resident_mb();
    let mut workers = Vec::new();
    let mut open = Vec::new();
    for worker in 0..OPEN_POLLS / POLLS_PER_CONNECTION {
        let peer = Peer::connect(&gateway.listen).await;
        for _ in 0..POLLS_PER_CONNECTION {
            let at_worker = peer.call(&path, &METADATA, poll(worker));
            let at_stub = stub.next().await;
            open.push((at_worker, at_stub));
        }
        workers.push(peer);
    }
    println!(
        "{} open polls on {} connections: {:.0} MB resident, from {idle:.0} MB idle.",
        open.len(),
        workers.len(),
        resident_mb()
    );
}
