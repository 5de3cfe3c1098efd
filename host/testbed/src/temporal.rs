//! The real Temporal dev server and the official Python SDK, which `scripts/tools.sh` installs.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::{Process, free_address, repository, succeed};

/// The program whose path `scripts/tools.sh` has put in this variable.
pub fn tool(variable: &str) -> Command {
    let path = std::env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set; use scripts/test or scripts/bench"));
    let mut command = Command::new(path);
    command.current_dir(repository());
    command
}

/// Returns a command that runs the script at this path in the repository.
pub fn python(script: &str) -> Command {
    let mut command = tool("EVENKEEL_PYTHON");
    command.arg(script);
    command
}

/// A dev server, by default with its state in memory.
pub struct Temporal {
    /// The address of its frontend.
    pub address: String,
    /// The running server.
    pub process: Process,
}

impl Temporal {
    /// The settings for one partition a queue.
    pub const ONE_PARTITION: [&str; 2] =
        ["matching.numTaskqueueReadPartitions=1", "matching.numTaskqueueWritePartitions=1"];

    /// Starts a server. Each setting is `KEY=VALUE` in Temporal's dynamic configuration.
    pub fn start(settings: &[&str]) -> Self {
        Self::start_on(None, settings)
    }

    /// Starts a server with its state in this SQLite file, if one is given.
    pub fn start_on(database: Option<&Path>, settings: &[&str]) -> Self {
        let address = free_address();
        let mut command = tool("EVENKEEL_TEMPORAL");
        command
            .args(["server", "start-dev", "--headless", "--log-level=error", "--ip=127.0.0.1"])
            .arg(format!("--port={}", address.port()));
        command.args(database.map(|path| format!("--db-filename={}", path.display())));
        command.args(settings.iter().map(|setting| format!("--dynamic-config-value={setting}")));
        let process = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());

        let address = address.to_string();
        let is_up = |_| {
            std::thread::sleep(Duration::from_millis(200));
            Self::cli(&address, &["workflow", "count"]).output().unwrap().status.success()
        };
        assert!((0..150).any(is_up), "the dev server did not start");
        Self { address, process }
    }

    /// Stops the server, and returns once it has closed its database.
    pub fn stop(mut self) {
        self.process.terminate();
        self.process.0.wait().unwrap();
    }

    /// Starts a server with one partition for each queue.
    pub fn with_one_partition(settings: &[&str]) -> Self {
        Self::start(&[&Self::ONE_PARTITION, settings].concat())
    }

    /// The `temporal` command, talking to this address.
    pub fn cli(address: &str, args: &[&str]) -> Command {
        let mut command = tool("EVENKEEL_TEMPORAL");
        command.args(args).args(["--address", address]);
        command
    }
}

/// The output of `scripts/fleet.py`.
pub struct FleetRun {
    /// For each second, each worker's open polls.
    pub pollers_by_second: Vec<Vec<f64>>,
    /// The most open polls over the fewest, in the final window.
    pub max_over_min: f64,
    /// The open polls of all workers, in the final window.
    pub total_pollers: f64,
    /// The tasks that workers started, over the whole run.
    pub tasks_started: f64,
    /// The tasks that were submitted, over the whole run.
    pub tasks_submitted: f64,
    /// The warnings and errors that the workers' SDK logged.
    pub worker_log_lines: f64,
    /// The rate of tasks, in the final window.
    pub tasks_per_second: f64,
}

impl FleetRun {
    /// Runs real workers, and prints the summary.
    pub fn against(address: &str, flags: &str) -> Self {
        let output = succeed(python("scripts/fleet.py").args(["--address", address]).args(flags.split(' ')));
        let mut lines: Vec<Value> =
            output.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let summary = lines.pop().unwrap();
        println!("{flags}: {summary}");
        let pollers = |second: &Value| {
            second["pollers"].as_array().unwrap().iter().map(|count| count.as_f64().unwrap_or(0.0)).collect()
        };
        Self {
            pollers_by_second: lines.iter().map(pollers).collect(),
            max_over_min: summary["pollers"]["ratio"].as_f64().unwrap_or(f64::INFINITY),
            total_pollers: summary["pollers"]["total"].as_f64().unwrap(),
            tasks_started: summary["started"].as_f64().unwrap(),
            tasks_submitted: summary["submitted"].as_f64().unwrap(),
            worker_log_lines: summary["worker_log_lines"].as_f64().unwrap(),
            tasks_per_second: summary["tasks_per_s"].as_f64().unwrap(),
        }
    }

    /// Runs a load under which pollers are the bottleneck and the third worker cannot grow, behind a
    /// relay that delays responses by half a second.
    pub fn with_a_capped_worker(address: &str) -> Self {
        let relay = crate::DelayRelay::start(address, Duration::from_millis(500));
        Self::against(
            &relay.address,
            "--rate 30 --preload 60 --initial 1 --maximum 100 100 2 --duration 15 --window 5",
        )
    }
}
