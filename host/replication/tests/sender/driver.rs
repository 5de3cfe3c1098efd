use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::Native;
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::sender::{Remote, Sender};
use evenkeel_replication::{
    Applier, ApplyError, BoxError, DeadLetter, DeadLetterChoice, DeadLetters, Receiver,
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::*;

/// Refuses the tasks of namespace `x` until it is mended, and is its own dead-letter queue.
#[derive(Clone, Default)]
struct Recorder {
    applied: Arc<Mutex<Vec<(StreamId, Task)>>>,
    letters: Arc<Mutex<Vec<DeadLetter>>>,
    is_mended: Arc<AtomicBool>,
}

#[async_trait]
impl Applier for Recorder {
    async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError> {
        if task.namespace_id == "x" && !self.is_mended.load(SeqCst) {
            return Err(ApplyError::Invalid("broken".into()));
        }
        self.applied.lock().push((stream, task.clone()));
        Ok(())
    }
}

#[async_trait]
impl DeadLetters for Recorder {
    async fn put(&self, stream: StreamId, task: &Task, reason: &str) -> Result<(), BoxError> {
        self.letters.lock().push(DeadLetter::new(
            task.id,
            stream,
            task.clone(),
            reason,
            std::time::SystemTime::now(),
        ));
        Ok(())
    }

    async fn list(&self, after: i64) -> Result<Vec<DeadLetter>, BoxError> {
        Ok(self
            .letters
            .lock()
            .iter()
            .filter(|letter| letter.number > after)
            .min_by_key(|letter| letter.number)
            .into_iter()
            .cloned()
            .collect())
    }

    async fn remove(&self, numbers: Vec<i64>) -> Result<(), BoxError> {
        self.letters.lock().retain(|letter| !numbers.contains(&letter.number));
        Ok(())
    }
}

fn sender(log: &MemoryLog, receivers: &[(u32, u32)]) -> Arc<Sender> {
    let mut config = Config::default();
    config.receivers =
        receivers.iter().map(|&(cluster_id, shards)| Remote::new(cluster_id, shards)).collect();
    Arc::new(Sender::start(config, log.clone()).unwrap())
}

/// Runs a receiver for 20 s.
async fn receive(
    sender: &Arc<Sender>,
    configure: impl FnOnce(&mut evenkeel_replication::Config),
) -> (Receiver, Recorder) {
    let (mut config, recorder, stop) =
        (evenkeel_replication::Config::default(), Recorder::default(), CancellationToken::new());
    config.dead_letters = Some(Arc::new(recorder.clone()));
    configure(&mut config);
    let source = sender.source_for(config.cluster_id);
    let receiver = Receiver::new(config, source, recorder.clone(), Arc::new(Native(PassThrough))).unwrap();
    tokio::join!(receiver.run(stop.clone()), async {
        sleep(20 * SECOND).await;
        stop.cancel();
    });
    (receiver, recorder)
}

#[tokio::test(start_paused = true)]
async fn each_task_arrives_once_whichever_side_has_more_shards() {
    for (source, receiving) in [(1, 4), (6, 2)] {
        let log = MemoryLog::new(source).unwrap();
        log.append(tasks(&"ab".repeat(50))).await.unwrap();
        let sender = sender(&log, &[(2, receiving)]);
        let (_, recorder) =
            receive(&sender, |config| (config.shards, config.source_shards) = (receiving, Some(source)))
                .await;
        let applied = recorder.applied.lock().clone();
        assert_eq!(
            (applied.len(), BTreeSet::from_iter(applied.iter().map(|(_, task)| &task.workflow_id)).len()),
            (100, 100)
        );
        assert_eq!(
            BTreeSet::from_iter(applied.iter().map(|(stream, _)| stream)).len() as u32,
            source.max(receiving)
        );
        sender.shutdown().await;
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_count_or_cluster_is_refused_with_the_remedy() {
    let sender = sender(&MemoryLog::new(2).unwrap(), &[(2, 2)]);
    type Mistake = fn(&mut evenkeel_replication::Config);
    let mistakes: [(Mistake, &str); 4] = [
        (|_| (), "the source has 2 shards, and not 1"),
        (|config| (config.shards, config.cluster_id) = (2, 7), "cluster 7 is not in"),
        (|config| (config.shards, config.source_cluster_id) = (2, 7), "the sender is cluster 1"),
        (|config| config.source_shards = Some(2), "check both sides' shard counts"),
    ];
    for (mistake, expected) in mistakes {
        let (mut config, (stop, recorder)) =
            (evenkeel_replication::Config::default(), (CancellationToken::new(), Recorder::default()));
        mistake(&mut config);
        let source = sender.source_for(config.cluster_id);
        let receiver = Receiver::new(config, source, recorder, Arc::new(Native(PassThrough))).unwrap();
        let _ = tokio::time::timeout(SECOND, receiver.run(stop)).await;
        let error = receiver.status().pop().unwrap().last_error.unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_is_kept_until_every_receiver_has_it_and_a_new_receiver_starts_at_the_oldest_kept() {
    let log = MemoryLog::new(1).unwrap();
    log.append(tasks("abc")).await.unwrap();
    let both = sender(&log, &[(2, 1), (3, 1)]);
    for cluster in [2, 3] {
        assert_eq!(receive(&both, |config| config.cluster_id = cluster).await.1.applied.lock().len(), 3);
    }
    assert!(both.status().iter().all(|stream| stream.ready_through == Some(3)));
    both.shutdown().await;

    log.append(tasks("d")).await.unwrap();
    let restarted = sender(&log, &[(2, 1), (4, 1)]);
    for cluster in [2, 4] {
        let applied = receive(&restarted, |config| config.cluster_id = cluster).await.1.applied;
        assert_eq!(Vec::from_iter(applied.lock().iter().map(|(_, task)| task.id)), [4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_ends_when_it_is_not_acked_or_is_replaced_even_with_a_send_blocked() {
    let sender = sender(&MemoryLog::new(1).unwrap(), &[(2, 1)]);
    let open = || sender.open(1, RECEIVER, stream::pending().boxed()).unwrap();
    let unread = open();
    sleep(3 * SECOND).await;
    let began = tokio::time::Instant::now();
    let last = open().collect::<Vec<_>>().await.pop().unwrap();
    assert!(last.unwrap_err().to_string().contains("did not ack") && began.elapsed() == 10 * SECOND);
    assert!(unread.count().await <= 2);
}

#[tokio::test(start_paused = true)]
async fn saved_lanes_that_are_over_the_receivers_cap_go_back_into_the_shared_lane() {
    let log = MemoryLog::new(1).unwrap();
    log.append(tasks("abcabc")).await.unwrap();
    log.save_cursors(RECEIVER, cursors(7, &[("a", 1), ("b", 1), ("c", 1)]).encode()).await.unwrap();
    let (_, recorder) = receive(&sender(&log, &[(2, 1)]), |config| config.max_lanes = 1).await;
    assert_eq!(BTreeSet::from_iter(recorder.applied.lock().iter().map(|(_, task)| task.id)).len(), 6);
}

#[tokio::test(start_paused = true)]
async fn dead_letters_let_the_ack_pass_and_can_be_retried_or_purged() {
    let log = MemoryLog::new(1).unwrap();
    log.append(tasks("xaxx")).await.unwrap();
    let sender = sender(&log, &[(2, 1)]);
    let (receiver, recorder) = receive(&sender, |_| ()).await;
    assert_eq!(sender.status()[0].saved, Some(5));

    let retried = receiver.retry_dead_letters(&DeadLetterChoice::All).await.unwrap();
    assert_eq!((retried.applied, retried.failed, retried.last_error.as_deref()), (0, 3, Some("broken")));
    assert_eq!(receiver.purge_dead_letters(&DeadLetterChoice::Numbers([3, 99].into())).await.unwrap(), 1);
    recorder.is_mended.store(true, SeqCst);
    assert_eq!(
        receiver.retry_dead_letters(&DeadLetterChoice::Namespace("x".into())).await.unwrap().applied,
        2
    );
    assert!(recorder.letters.lock().is_empty());
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn the_sqlite_log_gives_ids_in_commit_order_never_reuses_one_and_keeps_its_shard_count() {
    use evenkeel_replication::sender::SqliteLog;

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log.db");
    let log = SqliteLog::open(&path, 1).await.unwrap();
    let (end, first, second) =
        tokio::try_join!(log.end_above(1, 1), log.append(tasks("ab")), log.append(tasks("a"))).unwrap();
    assert_eq!((end > 1, first, second), (true, vec![(1, 1), (1, 2)], vec![(1, 3)]));
    assert!(log.append(vec![Task::default(), Task::new(0, "n".repeat(256), "", "")]).await.is_err());
    log.save_cursors(RECEIVER, "saved".into()).await.unwrap();
    log.delete_below(1, 4).await.unwrap();
    drop(log);

    assert!(SqliteLog::open(&path, 2).await.err().unwrap().to_string().contains("has 1 shards, and not 2"));
    let log = SqliteLog::open(&path, 1).await.unwrap();
    assert_eq!(
        (log.append(tasks("a")).await.unwrap(), log.cursors(RECEIVER).await.unwrap()),
        (vec![(1, 4)], Some("saved".into()))
    );
}
