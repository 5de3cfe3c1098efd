//! The contract of a task log, and what a sender does with one that breaks it or is damaged.

use async_trait::async_trait;
use bytes::Bytes;
use evenkeel_metrics::Report;
use evenkeel_replication::BoxError;
use evenkeel_replication::sender::{Page, Read, Remote, Sender, shard_of};
use evenkeel_replication::testing::check_log;
use futures_util::{StreamExt, stream};

use super::*;

/// Says that it has two shards, and keeps every task in the first.
#[derive(Clone)]
struct UnshardedLog(MemoryLog);

#[async_trait]
impl TaskLog for UnshardedLog {
    fn shards(&self) -> u32 {
        2
    }

    async fn append(&self, tasks: Vec<Task>) -> Result<Vec<(u32, i64)>, BoxError> {
        self.0.append(tasks).await
    }

    async fn end_above(&self, shard: u32, known: i64) -> Result<i64, BoxError> {
        self.0.end_above(shard, known).await
    }

    async fn read(&self, shard: u32, read: &Read) -> Result<Page, BoxError> {
        self.0.read(shard, read).await
    }

    async fn delete_below(&self, _: u32, _: i64) -> Result<(), BoxError> {
        Ok(())
    }

    async fn cursors(&self, receiver: ReceiverId) -> Result<Option<Bytes>, BoxError> {
        self.0.cursors(receiver).await
    }

    async fn save_cursors(&self, receiver: ReceiverId, cursors: Bytes) -> Result<(), BoxError> {
        self.0.save_cursors(receiver, cursors).await
    }
}

#[tokio::test(start_paused = true)]
async fn the_memory_log_conforms() {
    for shards in [1, 4] {
        let log: Arc<dyn TaskLog> = Arc::new(MemoryLog::new(shards).unwrap());
        check_log(async || log.clone()).await;
    }
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "tasks outlast the connection")]
async fn a_log_that_forgets_does_not_conform() {
    check_log(async || MemoryLog::new(1).unwrap()).await;
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "the shard that `shard_of` gives it")]
async fn a_log_that_misplaces_tasks_does_not_conform() {
    let log = UnshardedLog(MemoryLog::new(1).unwrap());
    check_log(async || log.clone()).await;
}

#[tokio::test(start_paused = true)]
async fn a_misplaced_task_ends_the_stream_unless_the_stream_can_still_carry_it() {
    for (receiving_shards, expected_tasks, expected_end) in
        [(2, 0, "belongs in shard 2"), (1, 1, "did not ack")]
    {
        let log = UnshardedLog(MemoryLog::new(1).unwrap());
        let mut tasks = (0..99).map(|number| Task::new(0, "shop", number.to_string(), ""));
        log.append(Vec::from_iter(tasks.find(|task| shard_of(task, 2) == 2))).await.unwrap();
        let mut config = Config::default();
        config.receivers = vec![Remote::new(2, receiving_shards)];
        let sender = Sender::start(config, log).unwrap();

        let tier = TierAck { watermark: Watermark { id: 1, time: None }, pause: false };
        let mut ack = Ack::default();
        ack.tiers = Some(Tiers { high: tier, low: tier });
        let acks = stream::iter([Ok(ack)]).chain(stream::pending()).boxed();
        let mut sent: Vec<_> = sender.open(1, RECEIVER, acks).unwrap().collect().await;

        let end = sent.pop().unwrap().unwrap_err().to_string();
        assert!(end.contains(expected_end), "{end}");
        assert_eq!(sent.iter().flatten().map(|batch| batch.tasks.len()).sum::<usize>(), expected_tasks);
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_cursor_record_is_counted() {
    let log = MemoryLog::new(1).unwrap();
    log.save_cursors(RECEIVER, "torn".into()).await.unwrap();
    let sender = Sender::start(Config::default(), log).unwrap();
    tokio::time::sleep(20 * SECOND).await;
    assert_eq!(sender.metric("evenkeel_damaged_rows_total", &["task-log"]), Some(1.0));
}

#[cfg(feature = "sqlite")]
mod sqlite {
    use evenkeel_replication::sender::SqliteLog;

    use super::*;

    #[tokio::test]
    async fn the_log_conforms() {
        let directory = tempfile::tempdir().unwrap();
        check_log(async || SqliteLog::open(directory.path().join("log.db"), 4).await.unwrap()).await;
    }

    #[tokio::test]
    async fn a_damaged_task_is_left_out_counted_and_not_deleted() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log.db");
        let log = SqliteLog::open(&path, 2).await.unwrap();
        let mut candidates = (0..99).map(|number| Task::new(0, "shop", number.to_string(), ""));
        let [own, foreign] = [1, 2].map(|shard| candidates.find(|task| shard_of(task, 2) == shard).unwrap());
        log.append(vec![own; 5]).await.unwrap();

        let file = rusqlite::Connection::open(&path).unwrap();
        file.execute("UPDATE tasks SET run_id = CAST(x'ff' AS TEXT) WHERE task_id = 1", []).unwrap();
        file.execute("UPDATE tasks SET task_type = 1 << 40 WHERE task_id = 3", []).unwrap();
        file.execute("UPDATE tasks SET workflow_id = ? WHERE task_id = 5", [foreign.workflow_id]).unwrap();

        let page = log.read(1, &Read::new(1, 99, 1 << 20)).await.unwrap();
        assert_eq!(Vec::from_iter(page.tasks.iter().map(|task| task.id)), [2, 4]);
        assert_eq!(page.end, 6);

        log.delete_below(1, 6).await.unwrap();
        let kept =
            file.query_one("SELECT group_concat(task_id) FROM tasks WHERE shard = -1", [], |row| row.get(0));
        assert_eq!(kept, Ok(String::from("1,3,5")));
        let sender = Sender::start(Config::default(), Arc::new(log)).unwrap();
        assert_eq!(sender.metric("evenkeel_damaged_rows_total", &["task-log"]), Some(3.0));
    }
}
