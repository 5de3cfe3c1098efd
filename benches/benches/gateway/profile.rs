//! Whose code the gateway and the relay spend their CPU in, under each load of the comparison. It needs `perf`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use evenkeel_testbed::{Peer, Process, Server, Stub, succeed};

use crate::proxies::Load;
use crate::relay::Stream;
use crate::work::start_gateway;

const ROUNDS: usize = 20;

/// A sample belongs to the first owner that has a mark in its function's name or its file's.
const OWNERS: [(&str, &[&str]); 6] = [
    ("kernel", &["[kernel"]),
    ("libc", &["libc.so", "[vdso]"]),
    ("sandbox", &["wasmtime", "/perf-", "//anon"]),
    ("Evenkeel", &["evenkeel_"]),
    ("HTTP/2", &["h2::", "http::", "hyper::", "tonic::", "tokio_util::codec", "slab::", "indexmap::"]),
    ("tokio", &["tokio", "futures_", "mio::"]),
];

pub(crate) async fn print(binary: &Path, stub: &str) {
    let names = OWNERS.map(|(name, _)| format!("{name:>10}")).concat();
    println!("{:12}{names}{:>10}", "Share of CPU", "other");

    let gateway = start_gateway(binary, stub);
    let peer = Peer::connect(&gateway.listen).await;
    for (name, load) in [("alone", Load::Lone), ("32 at once", Load::Busy), ("1 MB", Load::Large)] {
        print_row(name, &gateway, async || drop(load.run(&peer).await)).await;
    }

    let mut source = Stub::start().await;
    let relay = Server::start(binary, &["--relay-from", &source.address]);
    let mut stream = Stream::open(&relay.listen, &mut source).await;
    print_row("the relay", &relay, async || _ = stream.tasks_per_second().await).await;
}

async fn print_row(name: &str, server: &Server, mut round: impl AsyncFnMut()) {
    round().await;
    let recording = Recording::start(server);
    for _ in 0..ROUNDS {
        round().await;
    }
    let samples = recording.finish();

    let mut counts = [0; OWNERS.len() + 1];
    for sample in samples.lines() {
        let owner = OWNERS.iter().position(|(_, marks)| marks.iter().any(|mark| sample.contains(mark)));
        counts[owner.unwrap_or(OWNERS.len())] += 1;
    }
    let total: usize = counts.iter().sum();
    assert!(total > 0, "perf took no samples; see `kernel.perf_event_paranoid`");
    println!(
        "{name:12}{}",
        counts.map(|count| format!("{:>8.0} %", 100.0 * count as f64 / total as f64)).concat()
    );
}

struct Recording {
    perf: Process,
    folder: tempfile::TempDir,
}

impl Recording {
    /// Returns once perf is sampling. Its own child says so, and lives until its input is closed.
    fn start(server: &Server) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("perf");
        command.args([
            "record",
            "--quiet",
            "--output=perf.data",
            "--freq=5000",
            &format!("--pid={}", server.process.0.id()),
        ]);
        command.args(["--", "sh", "-c", "echo && cat"]);
        command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut perf = Process(command.spawn().expect("this part needs `perf`"));
        BufReader::new(perf.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        Self { perf, folder }
    }

    /// Returns a line for each sample.
    fn finish(mut self) -> String {
        assert!(self.perf.0.wait().unwrap().success());
        succeed(
            Command::new("perf")
                .args(["script", "--input=perf.data", "--fields=ip,sym,dso"])
                .current_dir(&self.folder),
        )
    }
}
