//! Durability, ownership and unloading.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use evenkeel_matcher::Error;
use evenkeel_matcher::store::{BacklogId, Format, Write};
use evenkeel_matcher::testing::{Call, Fault, FaultyStore, check_store};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::*;

fn faulty() -> FaultyStore {
    FaultyStore::new(MemoryStore::default())
}

fn on_writes(fault: Fault) -> impl FnMut(Call) -> Fault {
    move |call| if matches!(call, Call::Write(..)) { fault } else { Fault::None }
}

#[tokio::test]
async fn the_memory_store_conforms() {
    let store = MemoryStore::default();
    check_store(async || store.clone()).await;
}

#[tokio::test]
async fn a_store_that_is_chosen_at_run_time_conforms() {
    let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
    check_store(async || Box::new(store.clone()) as Box<dyn Store>).await;
}

#[tokio::test]
#[should_panic(expected = "tasks outlast the connection")]
async fn a_store_that_forgets_does_not_conform() {
    check_store(async || MemoryStore::default()).await;
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn the_sqlite_store_conforms_and_refuses_a_newer_file_by_name() {
    use evenkeel_matcher::store::SqliteStore;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("matcher.db");
    check_store(async || SqliteStore::open(&path).unwrap()).await;
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    assert!(SqliteStore::open(&path).err().unwrap().to_string().contains("matcher.db is in format 2"));
}

#[tokio::test(start_paused = true)]
async fn an_add_waits_for_its_write_and_only_so_many_wait() {
    let store = faulty();
    let queue = orders();
    let matcher = matcher_on(&store, |config| config.partitions = 1);
    store.set_rule(on_writes(Fault::Delay(Duration::from_secs(1))));
    let first = waiting(matcher.add(&queue, "first")).await;
    let crowd = join_all((0..1001).map(|_| matcher.add(&queue, ""))).await;
    assert_eq!(crowd.into_iter().filter_map(Result::err).collect::<Vec<_>>(), [Error::TooManyAdds(1000)]);
    assert!(first.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_crash_redelivers_what_was_not_saved_and_a_shutdown_does_not() {
    for (is_clean, expected) in [(false, numbered(10)), (true, numbered(10).split_off(4))] {
        let store = MemoryStore::default();
        let matcher = matcher_on(&store, |_| ());
        add_all(&matcher, numbered(10)).await;
        take(&matcher, 4).await;
        if is_clean {
            matcher.shutdown().await;
            assert_eq!(
                (alive(&matcher, &[]), matcher.add(&orders(), "").await),
                (0, Err(Error::ShuttingDown))
            );
        }
        drop(matcher);
        assert_eq!(take(&matcher_on(&store, |_| ()), 99).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_store_refuses_adds_loses_nothing_and_recovers_as_tasks_are_deleted() {
    let matcher = matcher_on(&MemoryStore::with_capacity(100_000), |config| config.partitions = 1);
    let mut accepted = 0;
    let error = loop {
        match matcher.add(&orders(), accepted.to_string()).await {
            Ok(_) => accepted += 1,
            Err(error) => break error,
        }
    };
    assert!(accepted > 1000 && error.to_string().contains("store is full"), "{error}");
    assert!(take(&matcher, usize::MAX).await == numbered(accepted));
    add_all(&matcher, numbered(accepted - 100)).await;
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_cannot_load_says_why_and_leaves_nothing() {
    let store = faulty();
    let matcher = matcher_on(&store, |_| ());
    store.set_rule(|call| match call {
        Call::Acquire(BacklogId { partition: 2, .. }) => Fault::Fail,
        Call::Acquire(BacklogId { partition: 3, .. }) => Fault::Hang,
        _ => Fault::None,
    });
    assert_eq!(matcher.add(&orders(), "").await, Err(Error::Store("an injected failure".into())));
    assert_eq!((matcher.status().queues, alive(&matcher, &["fairness-manager"])), (0, 0));
    store.set_rule(|_| Fault::None);
    add_all(&matcher, ["later"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_cannot_be_read_holds_up_no_other_and_is_read_again() {
    let store = faulty();
    add_all(&matcher_on(&store, |_| ()), numbered(4)).await;
    store.set_rule(|call| {
        if matches!(call, Call::Read(BacklogId { partition: 0, .. })) { Fault::Fail } else { Fault::None }
    });
    let matcher = matcher_on(&store, |_| ());
    assert_eq!(take(&matcher, 9).await, ["1", "2", "3"]);
    store.set_rule(|_| Fault::None);
    assert_eq!(take(&matcher, 9).await, ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_second_owner_makes_the_first_unload_and_skip_its_last_write() {
    let memory = MemoryStore::default();
    let poll = poll();
    let store = FaultyStore::new(memory.clone());
    let writes = Arc::new(AtomicUsize::new(0));
    let first = matcher_on(&store, |config| config.partitions = 1);
    let second = matcher_on(&memory, |config| config.partitions = 1);
    add_all(&first, ["a", "b"]).await;
    add_all(&second, ["c"]).await;
    assert_eq!(next(&first).await.unwrap(), "a");

    let counted = writes.clone();
    store.set_rule(move |call| {
        (counted.fetch_add(usize::from(matches!(call, Call::Write(..))), SeqCst), Fault::None).1
    });
    assert_eq!(first.add(&orders(), "refused").await, Err(Error::OwnershipLost));
    sleep(MOMENT).await;
    assert_eq!((first.status().queues, alive(&first, &[]), writes.load(SeqCst)), (0, 1, 1));
    assert_eq!(take(&second, 9).await, ["a", "b", "c"]);

    // An owner that only serves polls finds out too.
    assert!(first.poll(&poll).await.is_ok());
    for _ in 0..14 {
        assert!(second.status().queues == 0 || second.poll(&poll).await.is_ok());
    }
    assert_eq!(second.status().queues, 0);
}

#[tokio::test(start_paused = true)]
async fn fewer_partitions_take_the_writes_and_strand_nothing() {
    let store = MemoryStore::default();
    add_all(&matcher_on(&store, |_| ()), numbered(8)).await;
    let matcher = matcher_on(&store, |config| {
        config.partitions = 2;
        config.write_partitions = Some(1);
    });
    assert_eq!((take(&matcher, 99).await, matcher.status().partitions), (numbered(8), 4));
    add_all(&matcher, numbered(8)).await;
    matcher.shutdown().await;
    let matcher = matcher_on(&store, |config| config.partitions = 1);
    assert_eq!((take(&matcher, 99).await, matcher.status().partitions), (numbered(8), 1));
}

#[tokio::test(start_paused = true)]
async fn metadata_from_a_newer_release_is_refused() {
    let store = MemoryStore::default();
    let id = BacklogId { queue: orders(), partition: 0, format: Format::Fairness };
    let mut write = Write::default();
    write.expected_range = store.acquire(&id).await.unwrap().range;
    write.range = 1;
    write.metadata = vec![2].into();
    store.write(&id, write).await.unwrap();
    let error = matcher_on(&store, |_| ()).add(&orders(), "").await.unwrap_err();
    assert!(error.to_string().contains("format 2"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_one_use_queues_unload_and_keep_their_backlogs() {
    let matcher = matcher(|_| ());
    let series = || {
        let mut count = 0;
        matcher.report(&mut |_: &_, _: &[&str], _| count += 1);
        count
    };
    let baseline = (alive(&matcher, &[]), series());
    let names = numbered(10_000);
    let queue = |name: &str| QueueId::new("default", name, TaskKind::Activity);
    for name in &names {
        matcher.add(&queue(name), name.clone()).await.unwrap();
    }
    assert_eq!((matcher.status().partitions, alive(&matcher, &[])), (40_000, baseline.0 + 50_000));
    sleep(testing::config().idle_timeout + MOMENT).await;
    assert_eq!((alive(&matcher, &[]), series()), baseline);
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), baseline.0);
    for name in &names {
        assert_eq!(matcher.describe(&queue(name)).await.unwrap().total().backlog, 1);
    }
    assert_eq!(
        matcher.poll(&Poll::activity(Worker::new("default", "77", "w"))).await.unwrap().unwrap().task,
        "77"
    );
}

#[tokio::test(start_paused = true)]
async fn a_day_later_the_store_has_only_the_backlogs_with_tasks() {
    let store = MemoryStore::default();
    let sticky = QueueId::sticky("default", "own");
    let matcher = matcher_on(&store, |_| ());
    matcher.poll(&Poll::sticky(worker(), "own")).await.unwrap();
    matcher.add(&sticky, "abandoned").await.unwrap();
    add_all(&matcher, ["kept"]).await;
    sleep(Duration::from_secs(26 * 3600)).await;
    let left = [store.backlogs(&sticky).await.unwrap().len(), store.backlogs(&orders()).await.unwrap().len()];
    assert_eq!((left, take(&matcher, 9).await), ([0, 1], vec!["kept".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_added_after_others_have_expired_outlasts_a_restart() {
    let store = MemoryStore::default();
    let matcher = matcher_on(&store, |config| {
        config.partitions = 1;
        config.idle_timeout = Duration::from_secs(300);
    });
    let fleeting = Task::new("fleeting").fairness("a", 1.0).expires_after(MOMENT);
    add_all(&matcher, vec![fleeting; 5]).await;

    // The queue's tick drops the expired tasks, which takes the ack level past their turns.
    sleep(Duration::from_secs(61)).await;
    add_all(&matcher, [Task::new("lasting").fairness("b", 1.0)]).await;
    matcher.shutdown().await;
    assert_eq!(take(&matcher_on(&store, |_| ()), 9).await, ["lasting"]);
}
