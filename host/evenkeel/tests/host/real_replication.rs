//! The real dev server as our sender and as our receiver.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use evenkeel_testbed::pair::start_global_cluster;
use evenkeel_testbed::{Server, Temporal, succeed};
use prost::Message;
use rusqlite::Connection;
use serde_json::json;

use crate::support::{eventually, post, start_server};

/// Queries a copy of the database, so as to take no lock. Returns `None` if the copy caught a write halfway.
fn query_copy<T: rusqlite::types::FromSql>(database: &Path, query: &str) -> Option<Vec<T>> {
    let copy = tempfile::tempdir().unwrap();
    for suffix in ["", "-wal"] {
        let original = format!("{}{suffix}", database.display());
        let _ = std::fs::copy(original, copy.path().join(format!("copy{suffix}")));
    }

    let connection = Connection::open(copy.path().join("copy")).ok()?;
    let mut statement = connection.prepare(query).ok()?;
    let rows = statement.query_map([], |row| row.get(0)).ok()?;
    rows.collect::<Result<_, _>>().ok()
}

/// Returns the overall ack that the server has stored for cluster 2, shard 1.
fn stored_ack(database: &Path) -> Option<i64> {
    #[derive(Message)]
    struct Shard {
        #[prost(btree_map = "int32, bytes", tag = 17)]
        queues: BTreeMap<i32, Vec<u8>>,
    }
    #[derive(Message)]
    struct Queue {
        #[prost(btree_map = "int64, bytes", tag = 1)]
        readers: BTreeMap<i64, Vec<u8>>,
    }
    #[derive(Message)]
    struct FirstField {
        #[prost(bytes, repeated, tag = 1)]
        values: Vec<Vec<u8>>,
    }
    #[derive(Message)]
    struct Key {
        #[prost(int64, tag = 2)]
        task_id: i64,
    }
    const REPLICATION_QUEUE: i32 = 3;
    /// A reader's id has the cluster in its high half, and the shard in its low half.
    const OUR_READER: i64 = 2 << 32 | 1;

    let record: Vec<u8> = query_copy(database, "SELECT data FROM shards")?.pop()?;
    let shard = Shard::decode(&record[..]).ok()?;
    let queue = Queue::decode(&shard.queues.get(&REPLICATION_QUEUE)?[..]).ok()?;

    let first_field = |message: &[u8]| FirstField::decode(message).ok()?.values.into_iter().next();
    let scope = first_field(queue.readers.get(&OUR_READER)?)?;
    let range = first_field(&scope)?;
    let range_start = first_field(&range)?;
    Some(Key::decode(&range_start[..]).ok()?.task_id)
}

async fn check_it_receives(our_server: &Server) {
    // Each task is a `SYNC_SHARD_STATUS`, with its empty attributes, which a receiver accepts for any namespace.
    let tasks = json!(vec![json!({ "task_type": 3, "namespace_id": "any", "payload": "KgA=" }); 600]);
    assert_eq!(post(our_server, "/v1/replication/tasks", &tasks).0, 200);

    let stream = || our_server.json(&["replication", "status"])["sending"][0].take();
    eventually("Temporal acks our tasks", || stream()["ready_through"] == 600).await;
    let stream = stream();
    assert_eq!((&stream["connected"], &stream["isolation"]), (&json!(true), &json!(false)), "{stream}");
    assert_eq!(stream["lanes"].as_array().unwrap().len(), 2);
}

#[tokio::test]
#[ignore = "needs the Temporal dev server"]
async fn temporal_takes_our_stream_and_we_take_its_across_a_kill() {
    for is_tiered in [false, true] {
        let directory = tempfile::tempdir().unwrap();
        let database = directory.path().join("temporal.db");
        let tiers = format!("history.EnableReplicationTaskTieredProcessing={is_tiered}");
        let temporal = start_global_cluster(&database, 1, &[&tiers]);
        let cli = |line: &str| Temporal::cli(&temporal.address, &Vec::from_iter(line.split(' ')));

        let flags =
            ["--replicate-from", &temporal.address, "--set=replication.receivers=[{cluster_id=1, shards=1}]"];
        let mut our_server = start_server(&flags);
        succeed(&mut cli(&format!(
            "operator cluster upsert --frontend-address {} --enable-connection --enable-replication",
            our_server.listen
        )));

        let create = "operator namespace create -n global --global --active-cluster active --cluster active --cluster evenkeel";
        eventually("Temporal knows our cluster", || cli(create).output().unwrap().status.success()).await;
        check_it_receives(&our_server).await;

        // Temporal sends a new receiver only what comes after its first ack.
        eventually("Temporal stores a first ack", || stored_ack(&database).is_some()).await;
        assert_eq!(our_server.json(&["replication", "status"])["receiving"][0]["tiered"], is_tiered);

        let mut made = BTreeSet::new();
        for workflow in 0..12 {
            let start =
                format!("workflow start -n global --type any --task-queue any --workflow-id {workflow}");
            eventually("a workflow starts", || cli(&start).output().unwrap().status.success()).await;
            eventually("its task is stored", || {
                let stored = query_copy::<i64>(&database, "SELECT task_id FROM replication_tasks");
                made.extend(stored.unwrap_or_default());
                made.len() > workflow
            })
            .await;
            if workflow == 5 {
                our_server = our_server.kill_and_restart(&flags);
            }
        }
        eventually("Temporal stores our ack of every task", || stored_ack(&database) > made.last().copied())
            .await;

        let journal = our_server.json(&["journal"]);
        let entries = journal.as_array().unwrap();
        let kept: BTreeSet<_> = entries.iter().map(|entry| entry["task"]["id"].as_i64().unwrap()).collect();
        println!("tiered: {is_tiered}; {} tasks made, {} in the journal", made.len(), kept.len());
        assert_eq!(kept, made);
    }
}
