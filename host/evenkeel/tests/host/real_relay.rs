//! Two real dev servers, with a relay in each direction. `scripts/bench relay` measures the same pair.

use std::path::Path;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use evenkeel_testbed::pair::{Cluster, Pair, PairOptions};
use evenkeel_testbed::protobuf::{field, find, number_field};
use evenkeel_wire::admin::TaskInfo;
use prost::Message;
use serde_json::json;
use tokio::time::sleep;

use crate::support::{BINARY, post, start_server};

const FLOOD: usize = 200;

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(120), "never happened: {what}");
        sleep(Duration::from_millis(100)).await;
    }
}

async fn flood(cluster: &Cluster, prefix: &str) -> Vec<String> {
    let ids: Vec<_> = (0..FLOOD).map(|number| format!("{prefix}-{number}")).collect();
    for id in &ids {
        until("a workflow starts", async || cluster.try_start("noisy", id, 8000).await).await;
    }
    ids
}

async fn expect_equal_histories(pair: &Pair, ids: &[String]) {
    for id in ids {
        let are_equal =
            async || pair.target.history("noisy", id).await == pair.source.history("noisy", id).await;
        until(&format!("{id} is the same on both sides"), are_equal).await;
    }
    assert_eq!([pair.source.dead_letters(), pair.target.dead_letters()], [0, 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the Temporal dev server"]
async fn a_real_pair_replicates_through_a_flood_a_kill_and_a_failover() {
    let options =
        PairOptions { tiered: true, link_bytes_per_second: Some(160_000), ..PairOptions::default() };
    let mut pair = Pair::start(Path::new(BINARY), options).await;

    let ids = flood(&pair.source, "flood").await;
    assert!(pair.source.try_start("quiet", "late", 0).await);
    until("the quiet workflow arrives", async || pair.target.history("quiet", "late").await.is_some()).await;
    assert_eq!(
        pair.target.history("noisy", &ids[FLOOD - 1]).await,
        None,
        "the quiet workflow has passed the flood"
    );

    pair.source.kill_relay();
    pair.source.cli("operator namespace update -n noisy --active-cluster standby").await;
    expect_equal_histories(&pair, &ids).await;

    // The workflows go on in the other cluster, and that comes back through the other relay.
    for id in [&ids[0], &ids[FLOOD - 1]] {
        let before = pair.source.history("noisy", id).await;
        until("the new active cluster takes a signal", async || pair.target.try_signal("noisy", id).await)
            .await;
        until("the signal comes back", async || pair.source.history("noisy", id).await != before).await;
    }
    expect_equal_histories(&pair, &ids).await;
    let back = pair.target.relay.as_ref().unwrap();
    until("the other relay has carried them", async || {
        back.json(&["replication", "status"])["relay"]["finished"].as_u64() >= Some(2)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the Temporal dev server"]
async fn a_relay_with_a_backlog_can_be_taken_out_of_a_live_pair() {
    let options = PairOptions { link_bytes_per_second: Some(80_000), ..PairOptions::default() };
    let mut pair = Pair::start(Path::new(BINARY), options).await;
    let ids = flood(&pair.source, "flood").await;
    assert_ne!(
        pair.source.relay.as_ref().unwrap().json(&["replication", "status"])["relay"]["buffer_bytes"],
        0
    );

    pair.take_relay_out().await;
    expect_equal_histories(&pair, &ids).await;
}

/// Temporal's commands for its dead letters ask the source for a task by that id.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the Temporal dev server"]
async fn the_targets_dead_letters_have_the_sources_ids() {
    let settings = [
        "history.EnableReplicationTaskTieredProcessing=true",
        "history.ReplicationExecutableTaskErrorRetryMaxAttempts=1",
    ];
    let target = Cluster::start(None, 1, &settings).await;
    let source = start_server(&["--set=replication.receivers=[{cluster_id=1, shards=1}]"]);
    let relay = start_server(&["--relay-from", &source.listen]);
    let upsert = "operator cluster upsert --enable-connection --enable-replication --frontend-address";
    target.cli(&format!("{upsert} {}", relay.listen)).await;

    // The task's attributes name no namespace. Its id is 1, and the relay's keepalives take the first ids.
    let namespace_id = "00000000-0000-4000-8000-000000000001";
    let type_of_activity_task = number_field(4, 2);
    let attributes = [field(2, "poison"), field(3, namespace_id)].concat();
    let payload = BASE64_STANDARD.encode([field(6, attributes), field(17, type_of_activity_task)].concat());
    let task =
        json!({ "task_type": 4, "namespace_id": namespace_id, "workflow_id": "poison", "payload": payload });
    assert_eq!(post(&source, "/v1/replication/tasks", &json!([task])).0, 200);

    until("the task is set aside", async || target.dead_letters() == 1).await;
    let letter: Vec<u8> = target.query("SELECT message_payload FROM queue_messages").unwrap().remove(0);
    let stored = TaskInfo::decode(find(&letter, &[2, 2])[0]).unwrap();
    assert_eq!((stored.task_id, &stored.workflow_id[..]), (1, "poison"));
    until("the source is acked past it", async || {
        source.json(&["replication", "status"])["sending"][0]["ready_through"] == 1
    })
    .await;
}
