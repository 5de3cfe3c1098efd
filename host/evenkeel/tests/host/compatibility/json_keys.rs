//! Every key that a released command printed with `--json` stays, at the same place.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use evenkeel_testbed::{Process, Server, repository, succeed};
use serde_json::{Value, json};

use super::listing::assert_nothing_is_gone;
use super::{copy_of, serve};
use crate::support::{evenkeel, eventually, keep_busy, start_server};

/// The keys of these objects count what happened, so they differ between runs.
const TALLIES: [&str; 2] = ["differences", "disagreements"];

#[test]
fn commands_on_files_keep_their_keys() {
    let folder = copy_of(&release("0.1.0"));
    let in_folder = || {
        let mut command = evenkeel();
        command.current_dir(&folder);
        command
    };

    let mut keys = Keys::default();
    for line in [
        "config check",
        "policy inspect poller.wasm",
        "policy keygen new.key",
        "policy new my-policy --hook=poller",
        "policy sign poller.wasm --key=new.key --output=signed.wasm",
        "replay poller.recording --export=1",
        "replay poller.recording --policy=builtin:pass-through",
        "replay throttle.recording",
        "simulate poller-scenario.toml --seeds=1",
        "simulate throttle-scenario.toml --seeds=1",
    ] {
        keys.run(in_folder(), line);
    }

    for hook in ["dispatch", "admission"] {
        for line in [format!("replay {hook}.recording"), format!("simulate {hook}-scenario.toml --seeds=1")] {
            let mut command = evenkeel();
            command.current_dir(release("0.2.0"));
            keys.run(command, &line);
        }
    }

    let failure = in_folder().args(["replay", "no-such-file", "--json"]).output().unwrap();
    keys.add("a failure", &serde_json::from_slice(&failure.stdout).unwrap());

    let mut serve = in_folder();
    serve.args(["serve", "--json", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", "--data-dir=new-data"]);
    let mut server = Process(serve.stdout(Stdio::piped()).spawn().unwrap());
    let announcement = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    keys.add("serve", &serde_json::from_str(&announcement).unwrap());

    assert_nothing_is_gone("json-files.txt", &keys.lines);
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_on_a_busy_host_keep_their_keys() {
    let server = start_server(&[]);
    let _load = keep_busy(&server, "worker").await;
    let mut keys = Keys::default();

    keys.run_until(&server, "fleet", "/0/pools/0").await;
    keys.run_until(&server, "policy explain", "/0").await;
    keys.run(server.command(&[]), "policy upload builtin:pass-through --hook=poller --shadow");
    keys.run_until(&server, "policy status", "/poller/candidate/shadow").await;
    keys.run(server.command(&[]), "policy promote --hook=poller");
    keys.run(server.command(&[]), "policy upload builtin:fair-share --canary=100");
    keys.run_until(&server, "policy status", "/poller/candidate/canary/selected/0").await;
    keys.run(server.command(&[]), "policy upload builtin:fair-tenants");
    keys.run_until(&server, "tenants", "/0").await;
    for line in [
        "policy rollback --hook=poller",
        "policy configure --hook=poller --fuel=1000000",
        "policy upload builtin:fair-share --namespace=batch",
        "policy unbind --namespace=batch",
        "record --hook=throttle --seconds=1 --output=recording",
        "policy pause",
        "policy resume",
        "policy history",
        "policy audit",
        "matcher status",
        "matcher fairness off",
        "worker drain 7@retired",
        "worker resume 7@retired",
    ] {
        let mut command = server.command(&[]);
        command.current_dir(&server.data);
        keys.run(command, line);
    }

    assert_nothing_is_gone("json-host.txt", &keys.lines);
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_on_replication_keep_their_keys() {
    let folder = copy_of(&release("0.1.0"));
    let silent_source = TcpListener::bind("127.0.0.1:0").unwrap();
    let sender = serve(folder.path(), copy_of(&folder.path().join("data")), &silent_source, &[]);
    let receiver = start_server(&["--replicate-from", &sender.listen]);
    let is_saved = || sender.json(&["replication", "status"])["sending"][0]["saved"] == 4;
    eventually("the log is sent and applied", is_saved).await;

    let mut keys = Keys::default();
    keys.run_until(&sender, "replication status", "/sending/0/lanes/0").await;
    keys.run_until(&receiver, "replication status", "/receiving/0/lanes/0").await;
    for line in ["journal", "dlq list", "dlq retry --all", "dlq purge --all"] {
        keys.run(sender.command(&[]), line);
    }

    drop(receiver);
    let relay = start_server(&["--relay-from", &sender.listen]);
    let _target = start_server(&["--replicate-from", &relay.listen]);
    keys.run_until(&relay, "replication status", "/relay/streams/0").await;

    assert_nothing_is_gone("json-replication.txt", &keys.lines);
}

#[test]
#[ignore = "needs Rust's Wasm target"]
fn a_build_keeps_its_keys() {
    let folder = tempfile::tempdir().unwrap();
    let mut build = evenkeel();
    build
        .args(["policy", "build", "examples/custom-policy", "--json", "-o"])
        .arg(folder.path().join("built.wasm"));

    let mut keys = Keys::default();
    keys.add("policy build", &serde_json::from_str(&succeed(&mut build)).unwrap());
    assert_nothing_is_gone("json-build.txt", &keys.lines);
}

/// The demo runs in real time, so its own test passes its report here.
pub(crate) fn assert_demo_keeps_its_keys(report: &Value) {
    let mut keys = Keys::default();
    keys.add("demo", report);
    assert_nothing_is_gone("json-demo.txt", &keys.lines);
}

#[test]
fn keys_are_listed_by_their_paths() {
    let mut keys = Keys::default();
    keys.add("show", &json!({ "pools": [{ "target": 1 }, { "weight": null }], "differences": { "few": 1 } }));
    assert_eq!(
        Vec::from_iter(keys.lines),
        ["show: .differences", "show: .pools", "show: .pools[].target", "show: .pools[].weight"]
    );
}

fn release(version: &str) -> PathBuf {
    repository().join("host/evenkeel/tests/releases").join(version)
}

/// The keys that commands have printed, each as a line like `fleet: [].pools[].target`.
#[derive(Default)]
struct Keys {
    lines: BTreeSet<String>,
}

impl Keys {
    /// Runs the command with the words of `line`, and adds the keys of its result.
    fn run(&mut self, mut command: Command, line: &str) {
        let output = succeed(command.args(line.split(' ')).arg("--json"));
        self.add(line, &serde_json::from_str(&output).unwrap());
    }

    /// Repeats a command until its result has a value at this JSON pointer, and adds the keys of that result.
    async fn run_until(&mut self, server: &Server, line: &str, pointer: &str) {
        let words: Vec<_> = line.split(' ').collect();
        let mut result = Value::Null;
        eventually(&format!("`{line}` shows {pointer}"), || {
            result = server.json(&words);
            result.pointer(pointer).is_some_and(|value| !value.is_null())
        })
        .await;
        self.add(line, &result);
    }

    fn add(&mut self, command: &str, result: &Value) {
        self.add_below(&format!("{command}: "), result);
    }

    fn add_below(&mut self, path: &str, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add_below(&format!("{path}[]"), item)),
            Value::Object(entries) => {
                for (key, value) in entries {
                    let path = format!("{path}.{key}");
                    if !TALLIES.contains(&key.as_str()) {
                        self.add_below(&path, value);
                    }
                    self.lines.insert(path);
                }
            }
            _ => {}
        }
    }
}
