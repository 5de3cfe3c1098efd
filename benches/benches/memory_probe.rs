//! What a host still holds after its workers have gone: tasks by kind, partitions, live heap and RSS.
//!
//! Twelve workers on twelve queues each take a workflow task and an activity task across a migration, and
//! stop. The probe then samples without touching a queue. Each scenario has its own process, so that the
//! memory figures are its own. It takes two minutes, and writes `target/memory-probe.svg`.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use evenkeel::Host;
use evenkeel::fleet::{Poll, Worker};
use evenkeel::matcher::store::SqliteStore;
use evenkeel::matcher::testing::{Call, Fault, FaultyStore};
use evenkeel::matcher::{Config, PRIORITY_LEVELS, QueueId, TaskKind};
use evenkeel::metrics::Report;
use evenkeel_benches::{Heap, is_benchmarking, resident_bytes};
use evenkeel_sim::plot::{self, Chart, Line, Point};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

#[global_allocator]
static HEAP: Heap = Heap::new(std::alloc::System, usize::MAX);

const QUEUES: usize = 12;
const SECONDS: usize = 120;
const COLUMNS: [&str; 6] =
    ["partitions", "active managers", "drained managers", "all tasks", "heap MiB", "RSS MiB"];
type Sample = [f64; COLUMNS.len()];

struct Scenario {
    name: &'static str,
    timeouts: Timeouts,
    /// The store refuses each drained side's final GC, so that its manager is never stopped.
    keeps_drained: bool,
}

struct Timeouts {
    idle: Duration,
    long_poll: Duration,
    config_poll: Duration,
}

const PRODUCTION: Timeouts = Timeouts {
    idle: Duration::from_secs(300),
    long_poll: Duration::from_secs(60),
    config_poll: Duration::from_secs(290),
};
const TEST_PROFILE: Timeouts = Timeouts {
    idle: Duration::from_secs(30),
    long_poll: Duration::from_secs(5),
    config_poll: Duration::from_secs(5),
};

const SCENARIOS: [Scenario; 3] = [
    Scenario { name: "production", timeouts: PRODUCTION, keeps_drained: false },
    Scenario { name: "control", timeouts: PRODUCTION, keeps_drained: true },
    Scenario { name: "test profile", timeouts: TEST_PROFILE, keeps_drained: false },
];

fn main() {
    if let Some(scenario) =
        SCENARIOS.iter().find(|scenario| std::env::args().any(|name| name == scenario.name))
    {
        let samples = tokio::runtime::Runtime::new().unwrap().block_on(scenario.run());
        println!("{}", serde_json::to_string(&samples).unwrap());
    } else if is_benchmarking() {
        let start = |scenario: Scenario| {
            Command::new(std::env::current_exe().unwrap()).arg(scenario.name).stdout(Stdio::piped()).spawn()
        };
        let children = SCENARIOS.map(start);
        let outputs = children.map(|child| child.unwrap().wait_with_output().unwrap());
        let runs = outputs.map(|output| serde_json::from_slice(&output.stdout).unwrap());
        print_table(&runs);
        write_plot(&runs);
    }
}

impl Scenario {
    /// Returns the baseline, and then one sample a second from when the workers stop.
    async fn run(&self) -> Vec<Sample> {
        let directory = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        config.idle_timeout = self.timeouts.idle;
        config.long_poll_timeout = self.timeouts.long_poll;
        config.config_poll_timeout = self.timeouts.config_poll;
        config.partitions = 4;
        config.write_partitions = Some(4);
        config.fairness = false;

        let store = FaultyStore::new(SqliteStore::open(directory.path().join("matcher.db")).unwrap());
        if self.keeps_drained {
            store.set_rule(|call| match call {
                Call::Write(_, write) if write.delete_through.len() == PRIORITY_LEVELS => Fault::Fail,
                _ => Fault::None,
            });
        }

        let host = Host::builder().matcher(config).matcher_store(store).start().await.unwrap();
        let mut samples = Vec::with_capacity(SECONDS + 2);
        samples.push(sample(&host));

        work_across_a_migration(&host).await;
        let stopped = Instant::now();
        for second in 0..=SECONDS {
            sleep(Duration::from_secs(second as u64).saturating_sub(stopped.elapsed())).await;
            samples.push(sample(&host));
        }
        host.shutdown().await;
        samples
    }
}

async fn work_across_a_migration(host: &Host) {
    let kinds = [TaskKind::Workflow, TaskKind::Activity];
    let queues: Vec<_> = (0..QUEUES)
        .flat_map(|queue| kinds.map(|kind| QueueId::new("default", format!("queue-{queue}"), kind)))
        .collect();
    for queue in &queues {
        host.matcher().add(queue, "task").await.unwrap();
    }

    host.matcher().set_fairness(true);
    sleep(Duration::from_secs(1)).await;

    let work = async |QueueId { name, kind, .. }: &QueueId| {
        let worker = Worker::new("default", name, format!("worker of {name}"));
        let poll = if *kind == TaskKind::Workflow { Poll::workflow(worker) } else { Poll::activity(worker) }
            .target(5);
        assert!(host.matcher().poll(&poll).await.unwrap().is_some());
        // A worker stops with a poll open.
        assert!(timeout(Duration::from_secs(1), host.matcher().poll(&poll)).await.is_err());
    };
    join_all(queues.iter().map(work)).await;
}

fn sample(host: &Host) -> Sample {
    let tasks = |kind: &[&str]| host.metric("evenkeel_background_tasks", kind).unwrap();
    let mib = |bytes: usize| bytes as f64 / f64::from(1 << 20);
    let partitions = host.metric("evenkeel_partitions_loaded", &[]).unwrap();
    // The migration is to fairness, so a live priority manager is a drained one.
    [
        partitions,
        tasks(&["fairness-manager"]),
        tasks(&["priority-manager"]),
        tasks(&[]),
        mib(HEAP.allocated()),
        mib(resident_bytes()),
    ]
}

fn print_table(runs: &[Vec<Sample>; 3]) {
    println!("{:13} {:>9} {}", "scenario", "time", COLUMNS.map(|column| format!("{column:>17}")).concat());
    for (scenario, samples) in SCENARIOS.iter().zip(runs) {
        for (time, index) in [("baseline", 0), ("0 s", 1), ("40 s", 41), ("120 s", SECONDS + 1)] {
            let cells = samples[index].map(|value| format!("{:>17}", (value * 100.0).round() / 100.0));
            println!("{:13} {time:>9} {}", scenario.name, cells.concat());
        }
        match samples[1..].iter().position(|sample| sample[..4] == samples[0][..4]) {
            Some(second) => {
                println!("{}: tasks and partitions are at baseline after {second} s\n", scenario.name)
            }
            None => println!(),
        }
    }
}

fn write_plot(runs: &[Vec<Sample>; 3]) {
    let row = |what: &str, columns: std::ops::Range<usize>| -> Vec<Chart> {
        let chart = |(scenario, samples): (&Scenario, &Vec<Sample>)| {
            let line = |column: usize| {
                let point = |(second, sample): (usize, &Sample)| Point {
                    seconds: second as f64,
                    value: sample[column],
                };
                let points = samples[1..].iter().enumerate().map(point).collect();
                Line { name: COLUMNS[column].into(), points }
            };
            Chart { title: format!("{}: {what}", scenario.name), lines: columns.clone().map(line).collect() }
        };
        SCENARIOS.iter().zip(runs).map(chart).collect()
    };

    let path = evenkeel_testbed::repository().join("target").canonicalize().unwrap().join("memory-probe.svg");
    let grid = [row("after the workers stop", 0..3), row("live heap", 4..5), row("resident memory", 5..6)];
    std::fs::write(&path, plot::svg(&grid)).unwrap();
    println!("Plot: {}", path.display());
}
