//! Stores as an operator and an embedder meet them: damaged, locked, and chosen at run time.

use std::sync::Arc;

use evenkeel::Host;
use evenkeel::engine::{Action, DirectoryStore, Origin, Pauser, PolicyStore};
use evenkeel::matcher::store::{MemoryStore, Store};
use evenkeel::policy::hook::{PollerHook, ThrottleHook};
use evenkeel::policy::throttle::StreamId;
use evenkeel::replication::{Applier, Journal, Task};
use evenkeel_testbed::succeed;

use crate::support::{evenkeel, eventually, start_server};

#[tokio::test]
async fn the_journal_is_listed_beside_a_writer_and_past_a_damaged_entry() {
    let data = tempfile::tempdir().unwrap();
    let path = data.path().join("journal.db");
    let journal = Journal::open(&path).unwrap();
    for (id, workflow) in [(1, "first"), (2, "second"), (3, "third")] {
        journal.apply(StreamId::default(), &Task::new(id, "shop", workflow, "run")).await.unwrap();
    }

    let writer = rusqlite::Connection::open(&path).unwrap();
    writer.execute_batch("UPDATE tasks SET task_type = 1 << 40 WHERE task_id = 2; BEGIN IMMEDIATE").unwrap();
    let listed = succeed(evenkeel().args(["journal", "--data-dir"]).arg(data.path()));
    assert!(listed.contains("first") && listed.contains("third") && !listed.contains("second"), "{listed}");
    assert!(listed.contains("left out: 1"), "{listed}");
}

#[tokio::test]
async fn a_host_reports_the_damage_of_each_store_and_the_size_of_its_dead_letter_queue() {
    let silent_source = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let source = silent_source.local_addr().unwrap().to_string();
    let server = start_server(&[
        "--replicate-from",
        &source,
        "--set=replication.receivers=[{cluster_id=1, shards=1}]",
    ]);
    eventually("the letters are counted", || server.metrics().contains("evenkeel_dead_letters 0")).await;

    let metrics = server.metrics();
    for store in ["matcher", "activities", "task-log", "journal", "dead-letters", "audit"] {
        assert!(metrics.contains(&format!("evenkeel_damaged_rows_total{{store=\"{store}\"}} 0")), "{store}");
    }
}

#[tokio::test]
async fn stores_and_hooks_can_be_chosen_at_run_time() {
    let first = Host::builder().start().await.unwrap();
    let directory = tempfile::tempdir().unwrap();
    let policies: Box<dyn PolicyStore> = Box::new(DirectoryStore::open(directory.path()).unwrap());
    let backlogs: Arc<dyn Store> = Arc::new(MemoryStore::default());
    let poller: Arc<dyn PollerHook> = first.engine().poller_hook();
    let throttle: Box<dyn ThrottleHook> = Box::new(first.engine().throttle_hook());
    assert_eq!(throttle.digest(), first.engine().throttle_hook().digest());
    assert!(throttle.for_stream(StreamId::default()).is_some());

    let builder = Host::builder().policy_store(policies).matcher_store(backlogs);
    let host = builder.poller_hook(poller).throttle_hook(throttle).start().await.unwrap();
    host.engine().act(Action::Pause(Pauser::Operator), &Origin::default()).unwrap();
    assert!(directory.path().join("state.json").exists());
}
