//! Drains and limits on the embedded server, from the command line.

use std::process::Stdio;

use evenkeel_testbed::{Process, Server, assert_fails, succeed};
use evenkeel_wire::workflow::{ActivityTask, CompleteRequest};
use serde_json::Value;

use crate::support::{Client, connect, eventually, poll_request, start_request, start_server, write};

const IDENTITY: &str = "1@host";

async fn poll(mut client: Client, deadline_seconds: u64) -> ActivityTask {
    client.poll_activity_task_queue(poll_request("w", 5, deadline_seconds)).await.unwrap().into_inner()
}

async fn complete(client: &mut Client, task: ActivityTask) {
    let completion = CompleteRequest { task_token: task.task_token, result: None };
    client.respond_activity_task_completed(completion).await.unwrap();
}

fn load(server: &Server) -> Value {
    server.json(&["fleet"])[0]["pools"][0]["load"].take()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_waits_for_the_last_task_and_outlasts_a_pause_and_a_crash() {
    let server = start_server(&[]);
    let mut client = connect(&server.listen).await;
    for id in ["first", "second"] {
        client.start_activity_execution(start_request(id)).await.unwrap();
    }
    let task = poll(client.clone(), 70).await;

    let mut waiting = server.command(&["worker", "drain", IDENTITY, "--wait"]);
    let mut waiting = Process(waiting.stdout(Stdio::null()).spawn().unwrap());
    let is_shown = || succeed(&mut server.command(&["fleet"])).contains("is draining. Tasks in flight: 1");
    eventually("the drain shows", is_shown).await;
    assert!(waiting.0.try_wait().unwrap().is_none());
    complete(&mut client, task).await;
    assert!(waiting.0.wait().unwrap().success());
    assert_eq!(server.json(&["policy", "audit"])[0]["outcome"], r#"drained "1@host""#);

    succeed(&mut server.command(&["policy", "pause"]));
    let server = server.kill_and_restart(&[]);
    let client = connect(&server.listen).await;
    assert_eq!(poll(client.clone(), 2).await, ActivityTask::default());

    let held = tokio::spawn(poll(client, 70));
    eventually("the poll is held", || load(&server)["held_polls"] == 1).await;
    assert_eq!(server.json(&["worker", "resume", IDENTITY])["changed"], true);
    assert_eq!(held.await.unwrap().activity_id, "second");
}

#[test]
fn a_name_that_no_worker_has_gets_a_warning_and_an_empty_one_is_refused() {
    let server = start_server(&[]);
    let output = server.command(&["worker", "drain", "typo"]).output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("no worker named typo")
    );
    assert_fails(&mut server.command(&["worker", "drain", ""]), 2, "an identity has 1 to");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleets_limit_holds_the_next_poll_until_a_task_ends() {
    let server = start_server(&[]);
    let settings = write(&server.data, "settings.toml", "max_per_fleet = 1");
    succeed(server.command(&["policy", "upload", "builtin:least-loaded", "--settings"]).arg(settings));
    let mut client = connect(&server.listen).await;
    for id in ["first", "second"] {
        client.start_activity_execution(start_request(id)).await.unwrap();
    }

    let task = poll(client.clone(), 70).await;
    let held = tokio::spawn(poll(client.clone(), 70));
    eventually("the poll is held", || load(&server)["held_polls"] == 1).await;
    assert!(succeed(&mut server.command(&["fleet"])).contains("tasks in flight: 1 of at most 1"));

    complete(&mut client, task).await;
    assert_eq!(held.await.unwrap().activity_id, "second");
    assert_eq!(load(&server)["completed"], 1);
}
