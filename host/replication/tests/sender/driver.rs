//! Whole senders and receivers in one process, on paused time.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::SystemTime;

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

type ReceiverConfig = evenkeel_replication::Config;

/// Refuses the tasks of namespace `x` until it is mended, and is its own dead-letter queue.
#[derive(Clone, Default)]
struct Recorder {
    applied: Arc<Mutex<Vec<Applied>>>,
    letters: Arc<Mutex<Vec<DeadLetter>>>,
    is_mended: Arc<AtomicBool>,
}

#[derive(Clone)]
struct Applied {
    stream: StreamId,
    task: Task,
}

impl Recorder {
    fn applied_ids(&self) -> Vec<i64> {
        self.applied.lock().iter().map(|applied| applied.task.id).collect()
    }
}

#[async_trait]
impl Applier for Recorder {
    async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError> {
        if task.namespace_id == "x" && !self.is_mended.load(SeqCst) {
            return Err(ApplyError::Invalid("broken".into()));
        }
        self.applied.lock().push(Applied { stream, task: task.clone() });
        Ok(())
    }
}

#[async_trait]
impl DeadLetters for Recorder {
    async fn put(&self, stream: StreamId, task: &Task, reason: &str) -> Result<(), BoxError> {
        let letter = DeadLetter::new(task.id, stream, task.clone(), reason, SystemTime::now());
        self.letters.lock().push(letter);
        Ok(())
    }

    /// Returns one letter at a time, so that the caller must page.
    async fn list(&self, after: i64) -> Result<Vec<DeadLetter>, BoxError> {
        let letters = self.letters.lock();
        let later = letters.iter().filter(|letter| letter.number > after);
        let next = later.min_by_key(|letter| letter.number);
        Ok(Vec::from_iter(next.cloned()))
    }

    async fn remove(&self, numbers: Vec<i64>) -> Result<(), BoxError> {
        self.letters.lock().retain(|letter| !numbers.contains(&letter.number));
        Ok(())
    }
}

fn sender(log: &MemoryLog, receivers: &[Remote]) -> Arc<Sender> {
    let mut config = Config::default();
    config.receivers = receivers.to_vec();
    Arc::new(Sender::start(config, log.clone()).unwrap())
}

/// A receiver that has run and stopped, and what it did.
struct Received {
    receiver: Receiver,
    recorder: Recorder,
}

/// Runs a receiver for 20 s.
async fn receive(sender: &Arc<Sender>, configure: impl FnOnce(&mut ReceiverConfig)) -> Received {
    let mut config = ReceiverConfig::default();
    let recorder = Recorder::default();
    let stop = CancellationToken::new();
    config.dead_letters = Some(Arc::new(recorder.clone()));
    configure(&mut config);
    let source = sender.source_for(config.cluster_id);
    let receiver = Receiver::new(config, source, recorder.clone(), Arc::new(Native(PassThrough))).unwrap();

    tokio::join!(receiver.run(stop.clone()), async {
        sleep(20 * SECOND).await;
        stop.cancel();
    });
    Received { receiver, recorder }
}

#[tokio::test(start_paused = true)]
async fn each_task_arrives_once_whichever_side_has_more_shards() {
    for (source, receiving) in [(1, 4), (6, 2)] {
        let log = MemoryLog::new(source).unwrap();
        log.append(tasks(&"ab".repeat(50))).await.unwrap();
        let sender = sender(&log, &[Remote::new(2, receiving)]);
        let configure = |config: &mut ReceiverConfig| {
            config.shards = receiving;
            config.source_shards = Some(source);
        };
        let applied = receive(&sender, configure).await.recorder.applied.lock().clone();

        let workflows: BTreeSet<_> = applied.iter().map(|applied| &applied.task.workflow_id).collect();
        assert_eq!((applied.len(), workflows.len()), (100, 100));
        let streams: BTreeSet<_> = applied.iter().map(|applied| applied.stream).collect();
        assert_eq!(streams.len() as u32, source.max(receiving));

        sender.shutdown().await;
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_count_or_cluster_is_refused_with_the_remedy() {
    let sender = sender(&MemoryLog::new(2).unwrap(), &[Remote::new(2, 2)]);
    type Mistake = fn(&mut ReceiverConfig);
    let mistakes: [(Mistake, &str); 4] = [
        (|_| (), "the source has 2 shards, and not 1"),
        (
            |config| {
                config.shards = 2;
                config.cluster_id = 7;
            },
            "cluster 7 is not in",
        ),
        (
            |config| {
                config.shards = 2;
                config.source_cluster_id = 7;
            },
            "the sender is cluster 1",
        ),
        (|config| config.source_shards = Some(2), "check both sides' shard counts"),
    ];
    for (mistake, expected) in mistakes {
        let mut config = ReceiverConfig::default();
        let stop = CancellationToken::new();
        let recorder = Recorder::default();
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
    let both = sender(&log, &[Remote::new(2, 1), Remote::new(3, 1)]);
    for cluster in [2, 3] {
        let recorder = receive(&both, |config| config.cluster_id = cluster).await.recorder;
        assert_eq!(recorder.applied_ids().len(), 3);
    }
    assert!(both.status().iter().all(|stream| stream.ready_through == Some(3)));
    both.shutdown().await;

    log.append(tasks("d")).await.unwrap();
    let restarted = sender(&log, &[Remote::new(2, 1), Remote::new(4, 1)]);
    for cluster in [2, 4] {
        let recorder = receive(&restarted, |config| config.cluster_id = cluster).await.recorder;
        assert_eq!(recorder.applied_ids(), [4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_ends_when_it_is_not_acked_or_is_replaced_even_with_a_send_blocked() {
    let sender = sender(&MemoryLog::new(1).unwrap(), &[Remote::new(2, 1)]);
    let open = || sender.open(1, RECEIVER, stream::pending().boxed()).unwrap();
    let unread = open();
    sleep(3 * SECOND).await;
    let began = tokio::time::Instant::now();
    let last = open().collect::<Vec<_>>().await.pop().unwrap();
    assert!(last.unwrap_err().to_string().contains("did not ack"));
    assert_eq!(began.elapsed(), 10 * SECOND);
    assert!(unread.count().await <= 2);
}

#[tokio::test(start_paused = true)]
async fn saved_lanes_that_are_over_the_receivers_cap_go_back_into_the_shared_lane() {
    let log = MemoryLog::new(1).unwrap();
    log.append(tasks("abcabc")).await.unwrap();
    log.save_cursors(RECEIVER, cursors(7, &[("a", 1), ("b", 1), ("c", 1)]).encode()).await.unwrap();
    let Received { recorder, .. } =
        receive(&sender(&log, &[Remote::new(2, 1)]), |config| config.max_lanes = 1).await;
    assert_eq!(BTreeSet::from_iter(recorder.applied_ids()).len(), 6);
}

#[tokio::test(start_paused = true)]
async fn dead_letters_let_the_ack_pass_and_can_be_retried_or_purged() {
    let log = MemoryLog::new(1).unwrap();
    log.append(tasks("xaxx")).await.unwrap();
    let sender = sender(&log, &[Remote::new(2, 1)]);
    let Received { receiver, recorder } = receive(&sender, |_| ()).await;
    assert_eq!(sender.status()[0].saved, Some(5));

    let retried = receiver.retry_dead_letters(&DeadLetterChoice::All).await.unwrap();
    assert_eq!((retried.applied, retried.failed, retried.last_error.as_deref()), (0, 3, Some("broken")));
    assert_eq!(receiver.purge_dead_letters(&DeadLetterChoice::Numbers([3, 99].into())).await.unwrap(), 1);

    recorder.is_mended.store(true, SeqCst);
    let retried = receiver.retry_dead_letters(&DeadLetterChoice::Namespace("x".into())).await.unwrap();
    assert_eq!(retried.applied, 2);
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
    assert_eq!(log.append(tasks("a")).await.unwrap(), [(1, 4)]);
    assert_eq!(log.cursors(RECEIVER).await.unwrap(), Some("saved".into()));
}
