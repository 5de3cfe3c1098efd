//! The binary as a child process, and a load for it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use evenkeel_testbed::Server;
pub(crate) use evenkeel_testbed::activities::{Client, channel, connect, poll_request, start_request};
use serde_json::Value;
use tokio::task::JoinSet;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_evenkeel");

pub(crate) fn evenkeel() -> Command {
    evenkeel_testbed::evenkeel(Path::new(BINARY))
}

pub(crate) fn start_server(flags: &[&str]) -> Server {
    Server::start(Path::new(BINARY), flags)
}

/// Waits for something that another process or a socket brings about.
pub(crate) async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), wait)
        .await
        .unwrap_or_else(|_| panic!("never happened: {what}"));
}

/// Posts to the admin API with the host's own token, and returns the status and the body.
pub(crate) fn post(server: &Server, path: &str, body: &Value) -> (u16, Value) {
    let request = evenkeel_testbed::http()
        .post(format!("http://{}{path}", server.admin))
        .header("authorization", format!("Bearer {}", server.token("admin")));
    let mut response = request.content_type("application/json").send(body.to_string()).unwrap();
    let answer = response.body_mut().read_to_string().unwrap();
    (response.status().as_u16(), serde_json::from_str(&answer).unwrap())
}

/// Returns every file below a folder, or the path itself if it is no folder.
pub(crate) fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Writes a file into a test's directory.
pub(crate) fn write(directory: impl AsRef<Path>, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = directory.as_ref().join(name);
    std::fs::write(&path, contents).unwrap();
    path
}

/// Keeps tasks going to a large worker and a small one of this identity, until the result is dropped.
pub(crate) async fn keep_busy(server: &Server, identity: &str) -> JoinSet<()> {
    let mut client = connect(&server.listen).await;
    let identity = identity.to_owned();
    let mut load = JoinSet::new();
    load.spawn(async move {
        for (task, (worker, target)) in [("large", 40), ("small", 2)].into_iter().cycle().enumerate() {
            let mut poll = poll_request(worker, target, 30);
            poll.get_mut().identity.clone_from(&identity);
            client.start_activity_execution(start_request(&task.to_string())).await.unwrap();
            client.poll_activity_task_queue(poll).await.unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });

    let has_decided = || server.json(&["policy", "status"])["poller"]["decisions"].as_u64() > Some(1);
    eventually("a decision", has_decided).await;
    load
}
