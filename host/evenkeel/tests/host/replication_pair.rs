//! One binary replicating to another, as an operator sees it.

use evenkeel_testbed::{Server, assert_fails, succeed};
use serde_json::{Value, json};

use crate::support::{eventually, post, start_server};

const SENDER: [&str; 2] =
    ["--set=replication.cluster_id=1", "--set=replication.receivers=[{cluster_id=2, shards=1}]"];

fn append(sender: &Server, workflows: &[&str]) {
    let task = |workflow| json!({ "namespace_id": "shop", "workflow_id": workflow, "payload": "aGk=" });
    assert_eq!(post(sender, "/v1/replication/tasks", &Value::from_iter(workflows.iter().map(task))).0, 200);
}

fn count(server: &Server, command: &[&str]) -> usize {
    server.json(command).as_array().unwrap().len()
}

#[tokio::test]
async fn tasks_cross_mutual_tls_between_different_shard_counts_into_the_journal() {
    let (files, key) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let [cert, key] =
        [("cert", key.cert.pem()), ("key", key.signing_key.serialize_pem())].map(|(name, pem)| {
            std::fs::write(files.path().join(name), pem).unwrap();
            files.path().join(name).display().to_string()
        });
    let listener_tls = format!("--set=listener.tls={{cert='{cert}', key='{key}', client_ca='{cert}'}}");
    let sender = start_server(&[&SENDER[..], &["--set=replication.shards=4", &listener_tls]].concat());
    append(&sender, &["a", "b", "c", "d", "e\n"]);
    assert_eq!(post(&sender, "/v1/replication/tasks", &json!([{ "payload": "?" }])).0, 400);

    let tls = format!("--set=replication.tls={{cert='{cert}', key='{key}', ca='{cert}'}}");
    let receiver = start_server(&["--replicate-from", &sender.listen, &tls]);
    let status = |server: &Server| succeed(&mut server.command(&["replication", "status"]));
    eventually("the count is refused", || status(&receiver).contains("the source has 4 shards, and not 1"))
        .await;
    let flags = ["--replicate-from", &sender.listen, &tls, "--set=replication.source_shards=4"];
    let receiver = receiver.kill_and_restart(&flags);
    eventually("the tasks arrive", || count(&receiver, &["journal"]) == 5).await;

    assert_eq!(receiver.json(&["journal", "--after=4"])[0]["task"]["payload"], "aGk=");
    let page = succeed(&mut receiver.command(&["journal", "--limit=2"]));
    assert!(page.lines().count() == 4 && page.ends_with("--after 2\n"), "{page}");
    assert!(
        status(&sender).contains("Sending 4>2/1: with lanes")
            && sender.metrics().contains("evenkeel_sender_lane_state{")
    );
    assert_fails(&mut sender.command(&["journal"]), 2, "--replicate-from");

    let receiver = receiver.kill_and_restart(&[
        "--replicate-from",
        &sender.listen,
        "--set=replication.journal_retention=1ms",
    ]);
    eventually("the journal is pruned", || count(&receiver, &["journal"]) == 0).await;
}

#[tokio::test]
async fn a_task_that_keeps_failing_is_shown_then_set_aside_and_can_be_retried_or_purged() {
    let first = start_server(&SENDER);
    let receiver = start_server(&["--replicate-from", &first.listen]);
    append(&first, &["a", "b"]);
    eventually("the tasks arrive", || count(&receiver, &["journal"]) == 2).await;

    // A new source uses those ids again.
    let second = start_server(&SENDER);
    append(&second, &["x", "y"]);
    let receiver =
        receiver.kill_and_restart(&["--replicate-from", &second.listen, "--set=replication.max_attempts=1"]);
    let is_shown = || {
        succeed(&mut receiver.command(&["replication", "status"]))
            .contains("waits for task 1 of shop, which has")
    };
    eventually("status says what holds the ack", is_shown).await;
    assert!(
        receiver.metrics().contains("evenkeel_replication_ack_held_failures{")
            && count(&receiver, &["dlq", "list"]) == 0
    );
    append(&second, &["z"]);
    eventually("both are set aside", || count(&receiver, &["dlq", "list"]) == 2).await;
    eventually("the ack passes", || second.json(&["replication", "status"])["sending"][0]["saved"] == 4)
        .await;

    let receiver = receiver.kill_and_restart(&["--replicate-from", &second.listen]);
    assert!(succeed(&mut receiver.command(&["dlq", "list"])).contains("another task with this id"));
    assert_fails(&mut receiver.command(&["dlq", "retry", "--all"]), 1, "2 failed again");
    assert_fails(&mut receiver.command(&["dlq", "purge"]), 2, "--all");
    assert_eq!(receiver.json(&["dlq", "purge", "1"])["purged"], 1);
    rusqlite::Connection::open(receiver.data.path().join("journal.db"))
        .unwrap()
        .execute("DELETE FROM tasks", [])
        .unwrap();
    assert_eq!(receiver.json(&["dlq", "retry", "--namespace=shop"])["applied"], 1);
    assert_eq!((count(&receiver, &["dlq", "list"]), count(&receiver, &["journal"])), (0, 1));
}
