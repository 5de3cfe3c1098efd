//! The checks that every task log must pass.

use std::time::{Duration, SystemTime};

use futures_util::future::{join, join_all};
use tokio::time::{sleep, timeout};

use crate::sender::{Read, ReceiverId, TaskLog, shard_of};
use crate::{Priority, Task};

/// How long a log may take to tell of an append.
const PATIENCE: Duration = Duration::from_secs(20);
const RECEIVER: ReceiverId = ReceiverId { source_shard: 1, cluster: 2, shard: 1 };

/// Checks a [`TaskLog`] against its contract, and panics at the first rule that it breaks.
///
/// `open` connects to one storage, which is empty at first. It is called again, once the first connection
/// has been dropped, to check what has lasted. Give the log several shards if it can have them.
///
/// ```
/// use evenkeel_replication::sender::MemoryLog;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let storage = MemoryLog::new(4).unwrap();
/// evenkeel_replication::testing::check_log(async || storage.clone()).await;
/// # }
/// ```
pub async fn check_log<L: TaskLog>(mut open: impl AsyncFnMut() -> L) {
    let log = open().await;
    check_appends(&log).await;
    check_pages(&log).await;
    check_waiting(&log).await;
    check_refusal(&log).await;
    check_cursors(&log).await;
    let end = check_deletes(&log).await;
    let lasting = append(&log, vec![task_for(&log, 1, "lasting")]).await;
    assert!(lasting[0].id >= end, "an id is never used again");

    drop(log);
    let log = open().await;
    assert_eq!(stored(&log, 1).await, lasting, "tasks outlast the connection");
    assert_eq!(log.cursors(RECEIVER).await.unwrap(), Some("second".into()), "so do cursors");
    let later = append(&log, vec![task_for(&log, 1, "later")]).await;
    assert!(later[0].id > lasting[0].id, "ids go on rising after a new connection");
}

/// Makes a task with every field set.
fn task(namespace: &str, number: u32) -> Task {
    Task {
        task_type: number as i32,
        priority: Some(if number.is_multiple_of(2) { Priority::High } else { Priority::Low }),
        created: Some(SystemTime::UNIX_EPOCH + Duration::from_secs(number.into())),
        ..Task::new(0, namespace, format!("it's \"é\" {number}"), "run").carrying(vec![0, 255, number as u8])
    }
}

/// Makes a task that belongs to this shard.
fn task_for(log: &dyn TaskLog, shard: u32, namespace: &str) -> Task {
    let mut tasks = (0..u32::MAX).map(|number| task(namespace, number));
    tasks.find(|task| shard_of(task, log.shards()) == shard).expect("every shard has some workflow")
}

/// Appends tasks, and returns them with the ids that they were given.
async fn append(log: &dyn TaskLog, mut tasks: Vec<Task>) -> Vec<Task> {
    let places = log.append(tasks.clone()).await.expect("an append succeeds");
    assert_eq!(places.len(), tasks.len(), "an append returns a place for each task");
    for (task, (shard, id)) in tasks.iter_mut().zip(places) {
        assert_eq!(shard, shard_of(task, log.shards()), "a task goes to the shard that `shard_of` gives it");
        assert!(id > 0, "ids are positive");
        task.id = id;
    }
    tasks
}

async fn end_of(log: &dyn TaskLog, shard: u32) -> i64 {
    let end = timeout(PATIENCE, log.end_above(shard, 0)).await;
    end.expect("even an empty shard's end is above 0").unwrap()
}

/// Follows a read from page to page, up to the shard's end.
async fn pages(log: &dyn TaskLog, shard: u32, mut read: Read) -> Vec<Vec<Task>> {
    let end = end_of(log, shard).await;
    let mut pages = Vec::new();
    while read.from < end {
        let page = log.read(shard, &read).await.expect("a read succeeds");
        read.check(&page).expect("a page is in order, and covers some id");
        assert!(page.end <= end, "a page does not pass the shard's end");
        pages.push(page.tasks.iter().map(|task| Task::clone(task)).collect());
        read.from = page.end;
    }
    pages
}

async fn stored(log: &dyn TaskLog, shard: u32) -> Vec<Task> {
    pages(log, shard, Read::new(1, 1000, 1 << 20)).await.concat()
}

async fn check_appends(log: &dyn TaskLog) {
    let batch = |first: u32| (first..first + 8).map(|number| task("appended", number)).collect();
    let batches = join_all((0..8).map(|index| append(log, batch(8 * index)))).await;

    for shard in 1..=log.shards() {
        let mut expected = Vec::new();
        for batch in &batches {
            let own: Vec<_> = batch.iter().filter(|task| shard_of(task, log.shards()) == shard).collect();
            assert!(own.is_sorted_by(|earlier, later| earlier.id < later.id), "ids rise within an append");
            expected.extend(own.into_iter().cloned());
        }
        expected.sort_by_key(|task| task.id);
        assert_eq!(stored(log, shard).await, expected, "a shard has just its own tasks, with every field");
    }
}

async fn check_pages(log: &dyn TaskLog) {
    let tasks = ["a", "b", "a", "b", "a"].map(|namespace| task_for(log, 1, namespace));
    let tasks = append(log, tasks.into()).await;
    let from = tasks[0].id;

    let by_count = pages(log, 1, Read::new(from, 2, 1 << 20)).await;
    assert!(by_count.iter().all(|page| page.len() <= 2), "a page keeps to `max_tasks`");
    assert_eq!(by_count.concat(), tasks, "a page that is cut short ends before the next task");

    let by_size = pages(log, 1, Read::new(from, 1000, 1)).await;
    assert!(by_size.iter().all(|page| page.len() <= 1), "a page ends with the task that passes `max_bytes`");
    assert_eq!(by_size.concat(), tasks, "a task that is over `max_bytes` is still read");

    let read = Read { namespace_id: Some("a".into()), ..Read::new(from, 2, 1 << 20) };
    let filtered = pages(log, 1, read.clone()).await.concat();
    let wanted = |tasks: Vec<Task>| Vec::from_iter(tasks.into_iter().filter(|task| read.wants(task)));
    assert_eq!(wanted(filtered), wanted(tasks), "a read of one namespace has all of its tasks");
}

async fn check_waiting(log: &dyn TaskLog) {
    let known = end_of(log, 1).await;
    let append_soon = async {
        sleep(Duration::from_millis(50)).await;
        append(log, vec![task_for(log, 1, "awaited")]).await
    };
    let (end, appended) = join(timeout(PATIENCE, log.end_above(1, known)), append_soon).await;
    let end = end.expect("an append wakes `end_above`").unwrap();
    assert!(appended[0].id >= known, "no task appears below an end that has been returned");
    assert!(end > appended[0].id, "`end_above` waits for an end above the known one");
}

async fn check_refusal(log: &dyn TaskLog) {
    let before = stored(log, 1).await;
    let tasks = vec![task_for(log, 1, "good"), task(&"long".repeat(1000), 0)];
    assert!(log.append(tasks).await.is_err(), "a task that fails `Task::check` is refused");
    assert_eq!(stored(log, 1).await, before, "an append stores all of its tasks or none");
}

async fn check_cursors(log: &dyn TaskLog) {
    for record in ["first", "second"] {
        log.save_cursors(RECEIVER, record.into()).await.unwrap();
        assert_eq!(log.cursors(RECEIVER).await.unwrap(), Some(record.into()), "a save replaces the cursors");
    }

    let others = [
        ReceiverId { source_shard: log.shards(), ..RECEIVER },
        ReceiverId { cluster: 3, ..RECEIVER },
        ReceiverId { shard: 2, ..RECEIVER },
    ];
    for other in others.into_iter().filter(|other| *other != RECEIVER) {
        assert_eq!(log.cursors(other).await.unwrap(), None, "each receiver has its own cursors");
    }
}

/// Empties the first shard, and returns its end.
async fn check_deletes(log: &dyn TaskLog) -> i64 {
    let last_shard = log.shards();
    append(log, vec![task_for(log, last_shard, "other")]).await;
    let of_last_shard = stored(log, last_shard).await;

    let tasks = stored(log, 1).await;
    log.delete_below(1, tasks[2].id).await.unwrap();
    assert_eq!(stored(log, 1).await, tasks[2..], "a delete takes just the tasks below its id");

    let end = end_of(log, 1).await;
    log.delete_below(1, end).await.unwrap();
    assert_eq!(end_of(log, 1).await, end, "a delete leaves the shard's end where it was");
    if last_shard > 1 {
        assert_eq!(stored(log, last_shard).await, of_last_shard, "a delete leaves other shards alone");
    }
    end
}
