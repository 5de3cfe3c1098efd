//! The checks that every store must pass.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::join_all;

use crate::store::{BacklogId, Format, Lease, Position, Read, Store, StoreError, Write};
use crate::{QueueId, TaskKind};

/// Checks a [`Store`] against its contract, and panics at the first rule that it breaks.
///
/// `open` connects to one storage, which is empty at first. It is called again, once the first connection
/// has been dropped, to check what has lasted.
///
/// ```
/// use evenkeel_matcher::store::MemoryStore;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let storage = MemoryStore::default();
/// evenkeel_matcher::testing::check_store(async || storage.clone()).await;
/// # }
/// ```
pub async fn check_store<S: Store>(mut open: impl AsyncFnMut() -> S) {
    let store = open().await;
    check_fencing(&store).await;
    check_reads_and_deletes(&store).await;
    check_backlogs_are_apart(&store).await;
    check_expiry(&store).await;
    check_configs(&store).await;

    let lasting =
        filled_backlog(&store, "lasting", &[at(0, 0, 1)], |write| write.metadata = "kept".into()).await;
    drop(store);
    let store = open().await;
    assert_eq!(stored(&store, &lasting, 0).await, [at(0, 0, 1)], "tasks outlast the connection");
    assert_eq!(
        store.acquire(&lasting).await,
        Ok(Lease { range: 2, metadata: "kept".into() }),
        "so does the lease"
    );
    assert_eq!(store.config(&queue("configured")).await, Ok(Some("second".into())), "and the configuration");
}

fn queue(name: &str) -> QueueId {
    QueueId::new("it's a \"name\"\0é", name, TaskKind::Workflow)
}

fn backlog(name: &str) -> BacklogId {
    BacklogId { queue: queue(name), partition: 0, format: Format::Fairness }
}

fn at(level: u8, pass: i64, id: i64) -> Position {
    Position { level, pass, id }
}

fn bytes_of(at: Position) -> Bytes {
    [[0, 255, at.level, 0, 0, 0, 0, 0], at.pass.to_be_bytes(), at.id.to_be_bytes()].concat().into()
}

fn write(expected_range: i64, tasks: &[Position]) -> Write {
    let tasks = tasks.iter().map(|&at| (at, bytes_of(at))).collect();
    Write { expected_range, range: expected_range, tasks, ..Write::default() }
}

async fn filled_backlog(
    store: &impl Store,
    name: &str,
    tasks: &[Position],
    adjust: impl FnOnce(&mut Write),
) -> BacklogId {
    let id = backlog(name);
    let mut write = write(store.acquire(&id).await.expect("a backlog can be acquired").range, tasks);
    adjust(&mut write);
    assert_eq!(store.write(&id, write).await, Ok(()), "the owner can write");
    id
}

async fn read_page(store: &impl Store, id: &BacklogId, read: Read) -> Vec<Position> {
    let tasks = store.read(id, read).await.expect("a backlog can be read");
    assert!(tasks.iter().all(|(at, bytes)| *bytes == bytes_of(*at)), "a task's bytes come back unchanged");
    tasks.into_iter().map(|(at, _)| at).collect()
}

/// Reads a whole level page by page, as a store may return short pages.
async fn stored(store: &impl Store, id: &BacklogId, level: u8) -> Vec<Position> {
    let mut all = Vec::new();
    loop {
        let after = all.last().copied().unwrap_or(at(level, 0, 0));
        let next = read_page(store, id, Read { after, max_tasks: 1000, max_bytes: 1 << 20 }).await;
        let Some(&first) = next.first() else { return all };
        assert!(first > after, "a read starts after its position");
        all.extend(next);
    }
}

async fn check_fencing(store: &impl Store) {
    let id = backlog("fenced");
    assert_eq!(
        store.write(&id, write(1, &[])).await,
        Err(StoreError::Conflict),
        "a write creates no backlog"
    );
    assert_eq!(
        store.acquire(&id).await,
        Ok(Lease { range: 1, metadata: Bytes::new() }),
        "the first range id is 1"
    );
    let renewal = Write { range: 2, metadata: "first".into(), ..write(1, &[at(0, 0, 1)]) };
    assert_eq!(store.write(&id, renewal).await, Ok(()), "a write can take the next range id");
    assert_eq!(
        store.acquire(&id).await,
        Ok(Lease { range: 3, metadata: "first".into() }),
        "acquiring raises it"
    );

    let stale =
        Write { metadata: "stale".into(), delete_through: vec![at(0, 9, 9)], ..write(2, &[at(1, 0, 2)]) };
    assert_eq!(store.write(&id, stale).await, Err(StoreError::Conflict), "the old owner is fenced");
    let left = (stored(store, &id, 0).await, stored(store, &id, 1).await, store.backlogs(&id.queue).await);
    assert_eq!(
        left,
        (vec![at(0, 0, 1)], vec![], Ok(vec![(id.clone(), "first".into())])),
        "and changes nothing"
    );

    let leases = join_all((0..20).map(|_| store.acquire(&id))).await;
    let mut ranges: Vec<_> = leases.into_iter().flatten().map(|lease| lease.range).collect();
    ranges.sort_unstable();
    assert_eq!(ranges, Vec::from_iter(4..24), "rivals never get the same range id");
    let renewals = join_all((0..20).map(|_| store.write(&id, Write { range: 24, ..write(23, &[]) }))).await;
    assert_eq!(renewals.iter().flatten().count(), 1, "only one of them renews it");
}

async fn check_reads_and_deletes(store: &impl Store) {
    let ordered = [at(1, 0, 9), at(1, 2, 256), at(1, 10, 1), at(1, 10, 2), at(1, i64::MAX, i64::MAX)];
    let shuffled = [ordered[3], at(2, 0, 3), ordered[4], ordered[0], at(0, 5, 4), ordered[2], ordered[1]];
    let id = filled_backlog(store, "ordered", &shuffled, |_| ()).await;
    assert_eq!(stored(store, &id, 1).await, ordered, "a level is read alone, by pass and then by id");
    for (max_tasks, max_bytes, most) in [(2, 1000, 2), (1000, 1, 1), (1000, 25, 2)] {
        let page = read_page(store, &id, Read { after: ordered[0], max_tasks, max_bytes }).await;
        assert!(
            (1..=most).contains(&page.len()) && ordered[1..].starts_with(&page),
            "a read keeps to its bounds"
        );
    }
    let delete = Write { delete_through: vec![ordered[2]], ..write(1, &[at(1, 10, 3)]) };
    assert_eq!(store.write(&id, delete).await, Ok(()), "one write can add and delete");
    assert_eq!(
        stored(store, &id, 1).await,
        [ordered[3], at(1, 10, 3), ordered[4]],
        "a delete includes its position"
    );
    assert_eq!(stored(store, &id, 0).await, [at(0, 5, 4)], "and keeps to its level");
}

async fn check_backlogs_are_apart(store: &impl Store) {
    let first = filled_backlog(store, "apart", &[at(0, 0, 1)], |_| ()).await;
    let of = |queue| BacklogId { queue, ..first.clone() };
    let namespace = &first.queue.namespace;
    let others = [
        BacklogId { partition: 1, ..first.clone() },
        BacklogId { format: Format::Priority, ..first.clone() },
        of(queue("APART")),
        of(QueueId::new("other", "apart", TaskKind::Workflow)),
        of(QueueId::new(namespace, "apart", TaskKind::Activity)),
        of(QueueId::sticky(namespace, "apart")),
    ];
    for other in &others {
        assert_eq!(
            store.acquire(other).await.map(|lease| lease.range),
            Ok(1),
            "{other:?} has its own range id"
        );
        assert_eq!(stored(store, other, 0).await, [], "{other:?} has its own tasks");
    }
    let mut listed: Vec<_> =
        store.backlogs(&first.queue).await.into_iter().flatten().map(|(id, _)| id).collect();
    listed.sort();
    assert_eq!(
        listed,
        [others[1].clone(), first, others[0].clone()],
        "a queue lists all its backlogs, and no other"
    );
}

async fn check_expiry(store: &impl Store) {
    let now = SystemTime::now();
    let hour = Duration::from_secs(3600);
    let until = |time| move |write: &mut Write| write.keep_until = Some(time);
    let due = filled_backlog(store, "due", &[at(0, 0, 1)], until(now + hour)).await;
    let not_due = filled_backlog(store, "not due", &[at(0, 0, 1)], until(now + 3 * hour)).await;
    let acquired = filled_backlog(store, "acquired", &[at(0, 0, 1)], until(now + hour)).await;
    let rewritten = filled_backlog(store, "rewritten", &[at(0, 0, 1)], until(now + hour)).await;

    assert!(store.acquire(&acquired).await.is_ok() && store.write(&rewritten, write(1, &[])).await.is_ok());
    assert_eq!(store.delete_expired(now + 2 * hour).await, Ok(()));
    for kept in [not_due, acquired, rewritten] {
        assert_eq!(stored(store, &kept, 0).await.len(), 1, "{kept:?} is kept");
    }
    assert_eq!(store.backlogs(&due.queue).await, Ok(vec![]), "an expired backlog is deleted");
    assert!(store.acquire(&due).await.is_ok() && stored(store, &due, 0).await.is_empty(), "with its tasks");
}

async fn check_configs(store: &impl Store) {
    let id = queue("configured");
    assert_eq!(store.config(&id).await, Ok(None), "a new queue has no configuration");
    for (version, text, is_next) in [
        (2, "early", false),
        (1, "first", true),
        (1, "rival", false),
        (2, "second", true),
        (2, "rival", false),
    ] {
        let expected = if is_next { Ok(()) } else { Err(StoreError::Conflict) };
        assert_eq!(
            store.set_config(&id, version, text.into()).await,
            expected,
            "only the next version is stored"
        );
    }
    assert_eq!(
        store.config(&QueueId::sticky(&id.namespace, &id.name)).await,
        Ok(None),
        "it is its queue's alone"
    );
}
