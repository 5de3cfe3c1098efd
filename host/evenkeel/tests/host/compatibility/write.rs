//! Makes a release's folder with this build. Nothing in it expires within fifty years.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use evenkeel::policy::throttle::StreamId;
use evenkeel::replication::{Applier, DeadLetters, Journal, SqliteDeadLetters, Task};
use evenkeel_testbed::activities::{Client, connect, poll_request, start_request};
use evenkeel_testbed::{Process, Server, succeed};
use evenkeel_wire::workflow::describe_queue_request::Type;
use evenkeel_wire::workflow::*;
use serde_json::json;
use tempfile::TempDir;

use super::{HOOKS, copy, copy_of, listing, reports, serve, surface};
use crate::support::{evenkeel, eventually, post, start_server};

/// The activities that are left waiting, in the order of their priorities. The first is in a backlog of the older format.
pub(super) const WAITING: [&str; 2] = ["waiting-by-age", "waiting-by-key"];
const DECADES: Duration = Duration::from_secs(50 * 365 * 86_400);

/// Returns the new folder. The files that people write are taken from the last release.
pub(super) async fn release(last: &Path) -> TempDir {
    let kept = copy_of(last);
    let folder = kept.path();
    let data = tempfile::tempdir().unwrap();
    let silent_source = TcpListener::bind("127.0.0.1:0").unwrap();
    let _ = fs::remove_dir_all(folder.join("data"));
    sign_components(folder);
    receive_tasks(data.path()).await;

    let server = serve(folder, data, &silent_source, &["--set=matcher.fairness=false"]);
    upload_versions(&server, folder);
    record_throttle_decisions(folder).await;
    send_part_of_a_log(&server).await;
    let mut client = connect(&server.listen).await;
    for hook in ["poller", "dispatch", "admission"] {
        record_decisions_on_tasks(hook, &server, &mut client, folder).await;
    }
    leave_activities_in_each_state(&server, &mut client, folder).await;
    configure_queue(&mut client).await;
    server.json(&["worker", "drain", "7@retired"]);
    assert_eq!(post(&server, "/v1/policies/pause", &json!({})).0, 200);

    // The reports are taken after a restart, which ends the counters.
    let server = serve(folder, stop(server), &silent_source, &[]);
    fs::write(folder.join("expected.json"), serde_json::to_vec_pretty(&reports(&server)).unwrap()).unwrap();
    copy(stop(server).path(), &folder.join("data"));
    // This folder holds machine code, which a host makes again.
    fs::remove_dir_all(folder.join("data/compiled")).unwrap();
    fs::write(folder.join("surface.txt"), listing::to_text(&surface::list())).unwrap();
    kept
}

fn stop(mut server: Server) -> TempDir {
    server.process.terminate();
    assert!(server.process.0.wait().unwrap().success());
    server.data
}

fn sign_components(folder: &Path) {
    let run = |args: &[&str]| succeed(evenkeel().current_dir(folder).arg("policy").args(args));
    let _ = fs::remove_file(folder.join("release.key.pub"));
    run(&["keygen", "release.key"]);
    for (hook, builtin) in HOOKS {
        let name = format!("{hook}.wasm");
        fs::write(folder.join(&name), builtin.component()).unwrap();
        run(&["sign", &name, "--key=release.key"]);
    }
    fs::remove_file(folder.join("release.key")).unwrap();
}

async fn receive_tasks(data: &Path) {
    let stream = StreamId { source_cluster: 3, source_shard: 1, local_shard: 1 };
    let task = |id| Task::new(id, "shop-id", "order", "run").carrying("paid");

    let journal = Journal::open(data.join("journal.db")).unwrap();
    journal.apply(stream, &task(1)).await.unwrap();
    let dead_letters = SqliteDeadLetters::open(data.join("dead-letters.db")).unwrap();
    dead_letters.put(stream, &task(2), "a reason").await.unwrap();

    for name in ["admin-token", "read-token"] {
        fs::write(data.join(name), format!("the-{name}-for-tests\n")).unwrap();
    }
}

/// Leaves an active version with one before it, a binding, a version that was given up, and a candidate with its guard.
fn upload_versions(server: &Server, folder: &Path) {
    for line in [
        "upload poller.wasm",
        "upload poller.wasm --settings=poller-settings.toml --fuel=3000000",
        "upload poller.wasm --namespace=batch-* --queue=slow",
        "upload throttle.wasm",
        "rollback --hook=throttle",
        "upload throttle.wasm --settings=throttle-settings.toml",
        "upload throttle.wasm --shadow --max-faults=3",
        "upload dispatch.wasm --settings=dispatch-settings.toml",
        "upload dispatch.wasm --queue=payments",
        "upload admission.wasm --settings=admission-settings.toml",
        "upload admission.wasm --namespace=shop --canary=10 --max-refusals=0.25",
    ] {
        succeed(server.command(&["policy"]).args(line.split(' ')).current_dir(folder));
    }
}

fn append(server: &Server, workflows: &[&str]) {
    let task = |workflow| json!({ "namespace_id": "shop-id", "workflow_id": workflow, "payload": "aGk=" });
    assert_eq!(post(server, "/v1/replication/tasks", &workflows.iter().map(task).collect()).0, 200);
}

/// Keeps tasks going until a recording of two seconds has ended.
async fn record_decisions_on_tasks(hook: &str, server: &Server, client: &mut Client, folder: &Path) {
    let mut record = server.command(&["record", "--hook", hook, "--seconds=2", "-o"]);
    let mut recorder = Process(record.arg(folder.join(format!("{hook}.recording"))).spawn().unwrap());
    for number in 0.. {
        if recorder.0.try_wait().unwrap().is_some() {
            break;
        }
        let task_token = start_and_take(client, start_request(&format!("{hook}-{number}"))).await;
        client.respond_activity_task_completed(CompleteRequest { task_token, result: None }).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn record_throttle_decisions(folder: &Path) {
    let sender = start_server(&[
        "--set=replication.cluster_id=1",
        "--set=replication.receivers=[{cluster_id=2, shards=1}]",
    ]);
    let receiver = start_server(&["--replicate-from", &sender.listen, "--set=replication.tick=200ms"]);
    append(&sender, &["a"]);
    eventually("a task arrives", || receiver.json(&["journal"]) != json!([])).await;
    succeed(
        receiver
            .command(&["record", "--hook=throttle", "--seconds=2", "-o"])
            .arg(folder.join("throttle.recording")),
    );
}

async fn send_part_of_a_log(server: &Server) {
    let receiver = start_server(&["--replicate-from", &server.listen]);
    append(server, &["sent", "also-sent"]);
    eventually("both are acked", || server.json(&["replication", "status"])["sending"][0]["saved"] == 3)
        .await;
    drop(receiver);
    append(server, &["unsent"]);
}

/// Starts an activity, takes its task as a worker would, and returns the task token.
async fn start_and_take(client: &mut Client, request: StartRequest) -> bytes::Bytes {
    let request = StartRequest { start_to_close_timeout: DECADES.try_into().ok(), ..request };
    client.start_activity_execution(request).await.unwrap();
    client.poll_activity_task_queue(poll_request("w", 5, 70)).await.unwrap().into_inner().task_token
}

async fn leave_activities_in_each_state(server: &Server, client: &mut Client, folder: &Path) {
    let task_token = start_and_take(client, start_request("done")).await;
    client
        .respond_activity_task_completed(CompleteRequest { task_token, result: Some("its result".into()) })
        .await
        .unwrap();

    let retry_policy = Some(RetryPolicy {
        initial_interval: DECADES.try_into().ok(),
        maximum_interval: DECADES.try_into().ok(),
        ..Default::default()
    });
    let task_token =
        start_and_take(client, StartRequest { retry_policy, ..start_request("backing-off") }).await;
    client.respond_activity_task_failed(FailRequest { task_token, ..Default::default() }).await.unwrap();

    fs::write(folder.join("task-token.bin"), start_and_take(client, start_request("running")).await).unwrap();

    for (priority_key, id) in (1..).zip(WAITING) {
        let priority = Some(Priority { priority_key, fairness_key: "tenant".into(), fairness_weight: 2.0 });
        client
            .start_activity_execution(StartRequest { priority, input: Some(id.into()), ..start_request(id) })
            .await
            .unwrap();
        assert_eq!(post(server, "/v1/matcher", &json!({ "fairness": true })).0, 200);
        eventually("the migration begins", || {
            server.json(&["matcher", "status"])["draining"].as_u64() > Some(0)
        })
        .await;
    }
}

async fn configure_queue(client: &mut Client) {
    let limit = |per_second| {
        Some(update_queue_request::Limit {
            rate_limit: Some(RateLimit { requests_per_second: per_second }),
            reason: "a reason".into(),
        })
    };
    let update = UpdateQueueRequest {
        namespace: "default".into(),
        identity: "operator".into(),
        task_queue: "queue".into(),
        task_queue_type: Type::Activity.into(),
        update_queue_rate_limit: limit(100.0),
        update_fairness_key_rate_limit_default: limit(50.0),
        set_fairness_weight_overrides: [("tenant".into(), 3.0)].into(),
        ..Default::default()
    };
    client.update_task_queue_config(update).await.unwrap();
}
