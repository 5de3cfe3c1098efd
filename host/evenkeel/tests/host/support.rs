//! The binary as a child process, and small gRPC requests.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use evenkeel_wire::workflow::workflow_service_client::WorkflowServiceClient;
use evenkeel_wire::workflow::{ActivityType, PollRequest, PoolInfo, StartRequest, TaskQueue};
use serde_json::Value;
use tempfile::TempDir;
use tonic::Request;
use tonic::transport::Channel;

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub(crate) fn evenkeel() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_evenkeel"));
    command
        .current_dir(repository())
        .env_remove("EVENKEEL_TOKEN")
        .env_remove("EVENKEEL_ADMIN")
        .env_remove("EVENKEEL_DATA_DIR");
    command
}

/// Killed with SIGKILL when dropped.
pub(crate) struct Process(pub(crate) Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `evenkeel serve` on free ports.
pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) listen: String,
    pub(crate) admin: String,
    pub(crate) data: TempDir,
}

impl Server {
    pub(crate) fn start(flags: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), flags)
    }

    fn start_in(data: TempDir, flags: &[&str]) -> Self {
        let mut command = evenkeel();
        command
            .args(["serve", "--json", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", "--data-dir"])
            .arg(data.path())
            .args(flags);
        let mut process = Process(command.stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let places: Value = serde_json::from_str(&line).unwrap();
        let address = |key: &str| places[key].as_str().unwrap_or_else(|| panic!("{line}")).to_owned();
        Self { process, listen: address("listen"), admin: address("admin"), data }
    }

    pub(crate) fn kill_and_restart(self, flags: &[&str]) -> Self {
        drop(self.process);
        Self::start_in(self.data, flags)
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = evenkeel();
        command.args(args).env("EVENKEEL_ADMIN", &self.admin).env("EVENKEEL_DATA_DIR", self.data.path());
        command
    }

    pub(crate) fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&succeed(self.command(args).arg("--json"))).unwrap()
    }

    pub(crate) fn metrics(&self) -> String {
        http()
            .get(format!("http://{}/metrics", self.admin))
            .call()
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap()
    }
}

pub(crate) fn http() -> ureq::Agent {
    ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into()
}

/// Returns standard output.
pub(crate) fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{}", String::from_utf8_lossy(&stderr));
    stdout
}

pub(crate) fn assert_fails(command: &mut Command, code: i32, message: &str) {
    let Output { status, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(status.code() == Some(code) && stderr.contains(message), "{command:?}: {status}\n{stderr}");
}

/// Waits for something that another process or a socket brings about.
pub(crate) async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .unwrap_or_else(|_| panic!("never happened: {what}"));
}

pub(crate) type Client = WorkflowServiceClient<Channel>;

pub(crate) async fn channel(address: impl std::fmt::Display) -> Channel {
    Channel::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap()
}

fn queue() -> Option<TaskQueue> {
    Some(TaskQueue { name: "queue".into(), ..TaskQueue::default() })
}

pub(crate) fn start_request(id: &str) -> StartRequest {
    StartRequest {
        namespace: "default".into(),
        activity_id: id.into(),
        activity_type: Some(ActivityType { name: "work".into() }),
        task_queue: queue(),
        start_to_close_timeout: Duration::from_secs(60).try_into().ok(),
        ..StartRequest::default()
    }
}

pub(crate) fn poll_request(worker: &str, target_pollers: i32, deadline_seconds: u64) -> Request<PollRequest> {
    let mut request = Request::new(PollRequest {
        namespace: "default".into(),
        task_queue: queue(),
        identity: "1@host".into(),
        worker_instance_key: worker.into(),
        poller_pool_info: Some(PoolInfo { target_pollers }),
        deployment_options: None,
    });
    request.set_timeout(Duration::from_secs(deadline_seconds));
    request
}
