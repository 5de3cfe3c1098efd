//! A stored value that does not decode is kept, is counted, and costs only itself.
#![cfg(feature = "sqlite")]

use evenkeel_matcher::RateLimit;
use evenkeel_matcher::store::SqliteStore;
use evenkeel_matcher::testing::{Call, Fault, FaultyStore};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::*;

/// A store on disk with tasks over four partitions, which no matcher has loaded.
struct Stored {
    store: SqliteStore,
    file: Connection,
    _directory: TempDir,
}

impl Stored {
    async fn new() -> Self {
        Self::with_tasks(40).await
    }

    async fn with_tasks(count: usize) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("matcher.db");
        let store = SqliteStore::open(&path).unwrap();
        let matcher = matcher_on(&store, |_| ());
        add_all(&matcher, numbered(count)).await;
        matcher.shutdown().await;
        Self { store, file: Connection::open(path).unwrap(), _directory: directory }
    }

    /// Overwrites the first task, which is `0`.
    fn damage_first_task(&self, bytes: &[u8]) {
        let update = "UPDATE tasks SET task = ?
                      WHERE id = 1 AND backlog = (SELECT backlog FROM backlogs WHERE partition = 0)";
        assert_eq!(self.file.execute(update, [bytes]).unwrap(), 1);
    }

    fn set_aside(&self) -> Vec<Vec<u8>> {
        let query = "SELECT task FROM tasks JOIN backlogs USING (backlog)
                     WHERE partition = 1000000 AND keep_until_us IS NULL";
        let mut query = self.file.prepare(query).unwrap();
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }
}

fn damaged_rows(matcher: &Matcher) -> f64 {
    matcher.metric("evenkeel_damaged_rows_total", &["matcher"]).unwrap()
}

#[tokio::test]
async fn a_damaged_task_is_kept_once_and_the_others_are_delivered() {
    for bytes in [&b""[..], b"\x01", b"\x02 seems newer", b"\xff\xff"] {
        let stored = Stored::new().await;
        stored.damage_first_task(bytes);

        let crashing = matcher_on(&stored.store, |_| ());
        assert!(crashing.describe(&orders()).await.unwrap().total().backlog_age > Duration::ZERO);
        assert_eq!(take(&crashing, 1).await, ["1"]);
        assert_eq!(damaged_rows(&crashing), 1.0);
        drop(crashing);

        let matcher = matcher_on(&stored.store, |_| ());
        assert_eq!(take(&matcher, 39).await, numbered(40)[1..]);
        matcher.shutdown().await;
        assert_eq!(matcher.describe(&orders()).await.unwrap().total().backlog, 0);
        assert_eq!(stored.set_aside(), [bytes]);
    }
}

#[tokio::test]
async fn the_age_of_a_backlog_is_looked_for_behind_100_damaged_tasks_and_no_more() {
    let stored = Stored::with_tasks(4 * 102).await;
    let matcher = matcher_on(&stored.store, |_| ());
    for (damaged, has_age) in [(100, true), (101, false)] {
        let updated = stored.file.execute("UPDATE tasks SET task = x'ffff' WHERE id <= ?", [damaged]);
        assert_eq!(updated.unwrap(), 4 * damaged as usize);
        let total = matcher.describe(&orders()).await.unwrap().total();
        assert_eq!((total.backlog, total.backlog_age > Duration::ZERO), (4 * 102, has_age));
    }
}

#[tokio::test]
async fn a_damaged_task_is_not_passed_until_its_copy_is_stored() {
    let stored = Stored::new().await;
    stored.damage_first_task(b"torn");
    let store = FaultyStore::new(stored.store.clone());
    store.set_rule(|call| match call {
        Call::Write(backlog, _) if backlog.partition == 1_000_000 => Fault::Fail,
        _ => Fault::None,
    });
    let matcher = matcher_on(&store, |_| ());
    assert_eq!(take(&matcher, 30).await.len(), 30);
    assert_eq!(damaged_rows(&matcher), 0.0);

    store.set_rule(|_| Fault::None);
    assert_eq!(take(&matcher, 9).await.len(), 9);
    assert_eq!(stored.set_aside(), [b"torn"]);
}

#[tokio::test]
async fn damaged_or_missing_metadata_loses_no_task() {
    for (bytes, count) in [(&b"torn"[..], 1), (b"\x01", 1), (b"", 0)] {
        let stored = Stored::new().await;
        stored.file.execute("UPDATE backlogs SET metadata = ? WHERE partition = 2", [bytes]).unwrap();

        let matcher = matcher_on(&stored.store, |_| ());
        assert_eq!(matcher.describe(&orders()).await.unwrap().total().backlog, 30);
        assert_eq!(take(&matcher, 40).await, numbered(40));
        assert_eq!(damaged_rows(&matcher), count as f64);
        assert_eq!(stored.set_aside(), vec![bytes; count]);
    }
}

#[tokio::test]
async fn a_damaged_configuration_gives_way_to_the_default_and_can_be_replaced() {
    let stored = Stored::new().await;
    let matcher = matcher_on(&stored.store, |_| ());
    let limit = async || {
        let queue = orders();
        matcher.update_config(&queue, |config| config.rate_limit = Some(RateLimit::new(1000.0))).await
    };
    for _ in 0..3 {
        limit().await.unwrap();
    }
    stored.file.execute("UPDATE configs SET config = ?", [b"torn"]).unwrap();

    assert_eq!(take(&matcher, 40).await, numbered(40));
    assert_eq!(limit().await.unwrap().version, 4);
    assert_eq!(damaged_rows(&matcher), 1.0);
    assert_eq!(stored.set_aside(), [b"torn"]);
}

#[tokio::test]
async fn a_damaged_configuration_with_over_10_000_updates_has_to_be_deleted() {
    let stored = Stored::new().await;
    let matcher = matcher_on(&stored.store, |_| ());
    let update = async || matcher.update_config(&orders(), |_| ()).await;
    update().await.unwrap();
    stored.file.execute("UPDATE configs SET config = ?, version = 10001", [b"torn"]).unwrap();

    let error = update().await.unwrap_err().to_string();
    assert!(error.contains("delete it from the store"), "{error}");
    stored.file.execute("DELETE FROM configs", []).unwrap();
    assert_eq!(update().await.unwrap().version, 1);
}
