//! One binary replicating to another, as an operator sees it.

use evenkeel_testbed::{Server, assert_fails, succeed};
use serde_json::{Value, json};

use crate::support::{eventually, post, start_server};

const SENDER_FLAGS: [&str; 2] =
    ["--set=replication.cluster_id=1", "--set=replication.receivers=[{cluster_id=2, shards=1}]"];

fn append(sender: &Server, workflows: &[&str]) {
    let task = |workflow| json!({ "namespace_id": "shop", "workflow_id": workflow, "payload": "aGk=" });
    let tasks = Value::from_iter(workflows.iter().map(task));
    assert_eq!(post(sender, "/v1/replication/tasks", &tasks).0, 200);
}

fn count_listed(server: &Server, command: &[&str]) -> usize {
    server.json(command).as_array().unwrap().len()
}

#[tokio::test]
async fn tasks_cross_mutual_tls_between_different_shard_counts_into_the_journal() {
    let files = tempfile::tempdir().unwrap();
    let write_file = |name: &str, pem: String| {
        let path = files.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.display().to_string()
    };
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let cert = write_file("cert", identity.cert.pem());
    let key = write_file("key", identity.signing_key.serialize_pem());

    let listener_tls = format!("--set=listener.tls={{cert='{cert}', key='{key}', client_ca='{cert}'}}");
    let sender = start_server(&[&SENDER_FLAGS[..], &["--set=replication.shards=4", &listener_tls]].concat());
    append(&sender, &["a", "b", "c", "d", "e\n"]);
    assert_eq!(post(&sender, "/v1/replication/tasks", &json!([{ "payload": "?" }])).0, 400);

    let tls = format!("--set=replication.tls={{cert='{cert}', key='{key}', ca='{cert}'}}");
    let receiver = start_server(&["--replicate-from", &sender.listen, &tls]);
    let status = |server: &Server| succeed(&mut server.command(&["replication", "status"]));
    eventually("the count is refused", || status(&receiver).contains("the source has 4 shards, and not 1"))
        .await;
    let flags = ["--replicate-from", &sender.listen, &tls, "--set=replication.source_shards=4"];
    let receiver = receiver.kill_and_restart(&flags);
    eventually("the tasks arrive", || count_listed(&receiver, &["journal"]) == 5).await;

    assert_eq!(receiver.json(&["journal", "--after=4"])[0]["task"]["payload"], "aGk=");
    let page = succeed(&mut receiver.command(&["journal", "--limit=2"]));
    assert!(page.lines().count() == 4 && page.ends_with("--after 2\n"), "{page}");
    assert!(status(&sender).contains("Sending 4>2/1: with lanes"));
    assert!(sender.metrics().contains("evenkeel_sender_lane_state{"));
    assert_fails(&mut sender.command(&["journal"]), 2, "--replicate-from");

    let receiver = receiver.kill_and_restart(&[
        "--replicate-from",
        &sender.listen,
        "--set=replication.journal_retention=1ms",
    ]);
    eventually("the journal is pruned", || count_listed(&receiver, &["journal"]) == 0).await;
}

#[tokio::test]
async fn a_task_that_keeps_failing_is_shown_then_set_aside_and_can_be_retried_or_purged() {
    let first = start_server(&SENDER_FLAGS);
    let receiver = start_server(&["--replicate-from", &first.listen]);
    append(&first, &["a", "b"]);
    eventually("the tasks arrive", || count_listed(&receiver, &["journal"]) == 2).await;

    // A new source uses those ids again.
    let second = start_server(&SENDER_FLAGS);
    append(&second, &["x", "y"]);
    let receiver =
        receiver.kill_and_restart(&["--replicate-from", &second.listen, "--set=replication.max_attempts=1"]);
    let is_shown = || {
        succeed(&mut receiver.command(&["replication", "status"]))
            .contains("waits for task 1 of shop, which has")
    };
    eventually("status says what holds the ack", is_shown).await;
    assert!(receiver.metrics().contains("evenkeel_replication_ack_held_failures{"));
    assert_eq!(count_listed(&receiver, &["dlq", "list"]), 0);

    append(&second, &["z"]);
    eventually("both are set aside", || count_listed(&receiver, &["dlq", "list"]) == 2).await;
    eventually("the status counts both", || receiver.json(&["replication", "status"])["dead_letters"] == 2)
        .await;
    eventually("the ack passes", || second.json(&["replication", "status"])["sending"][0]["saved"] == 4)
        .await;

    let receiver = receiver.kill_and_restart(&["--replicate-from", &second.listen]);
    assert!(succeed(&mut receiver.command(&["dlq", "list"])).contains("another task with this id"));
    assert_fails(&mut receiver.command(&["dlq", "retry", "--all"]), 1, "2 failed again");
    assert_fails(&mut receiver.command(&["dlq", "purge"]), 2, "--all");
    assert_eq!(receiver.json(&["dlq", "purge", "1"])["purged"], 1);

    let journal = rusqlite::Connection::open(receiver.data.path().join("journal.db")).unwrap();
    journal.execute("DELETE FROM tasks", []).unwrap();
    drop(journal);
    assert_eq!(receiver.json(&["dlq", "retry", "--namespace=shop"])["applied"], 1);
    assert_eq!((count_listed(&receiver, &["dlq", "list"]), count_listed(&receiver, &["journal"])), (0, 1));
}
