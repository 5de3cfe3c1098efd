//! Runs as rows. Nothing about a run is kept in memory between calls.

use std::time::SystemTime;

use bytes::Bytes;
use evenkeel_runtime::sqlite::Schema;
use evenkeel_runtime::{from_micros, to_micros};
use evenkeel_wire::workflow::StartRequest;
use prost::Message;
use rusqlite::{Connection, OptionalExtension, Result, Row};
use uuid::Uuid;

use super::run::Run;

pub(super) const SCHEMA: Schema = Schema {
    name: "activity database",
    id: *b"EKac",
    steps: &["
        CREATE TABLE runs (
            row         INTEGER PRIMARY KEY,
            namespace   TEXT NOT NULL,
            activity_id TEXT NOT NULL,
            run_id      BLOB NOT NULL,
            due_us      INTEGER,
            request     BLOB NOT NULL,
            progress    BLOB NOT NULL
        ) STRICT;
        CREATE INDEX runs_by_id ON runs (namespace, activity_id);
        CREATE INDEX runs_by_due ON runs (due_us) WHERE due_us IS NOT NULL;
        CREATE TABLE inputs (row INTEGER PRIMARY KEY, input BLOB NOT NULL) STRICT;"],
};

/// The first byte of `progress`, so that a later release can read old rows as they are.
/// SQL cannot rewrite them.
const PROGRESS_FORMAT: u8 = 1;

pub(super) struct Table<'a> {
    pub(super) connection: &'a Connection,
}

/// A row of the table of runs.
pub(super) enum StoredRun {
    Sound(Box<Run>),
    Damaged { row: i64, cause: BoxError },
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct DueRows {
    pub(super) rows: Vec<i64>,
    /// When the first of the other rows is due.
    pub(super) next_due: Option<SystemTime>,
}

impl Table<'_> {
    pub(super) fn get(&self, row: i64) -> Result<Option<StoredRun>> {
        self.connection
            .prepare_cached("SELECT row, run_id, request, progress FROM runs WHERE row = ?")?
            .query_row([row], decode_run)
            .optional()
    }

    /// Returns the run with this id, or the newest run if no id is given.
    pub(super) fn find(
        &self,
        namespace: &str,
        activity_id: &str,
        id: Option<Uuid>,
    ) -> Result<Option<StoredRun>> {
        let query = "SELECT row, run_id, request, progress FROM runs
                     WHERE namespace = ?1 AND activity_id = ?2 AND (?3 IS NULL OR run_id = ?3) ORDER BY row DESC";
        self.connection
            .prepare_cached(query)?
            .query_row((namespace, activity_id, id.map(Uuid::into_bytes)), decode_run)
            .optional()
    }

    /// Returns up to `limit` rows that are due, earliest first.
    pub(super) fn due(&self, now: SystemTime, limit: usize) -> Result<DueRows> {
        let mut query = self
            .connection
            .prepare_cached("SELECT row, due_us FROM runs WHERE due_us IS NOT NULL ORDER BY due_us")?;
        let mut found = query.query([])?;

        let mut rows = Vec::new();
        while let Some(entry) = found.next()? {
            let due_us: i64 = entry.get(1)?;
            if due_us > to_micros(now) || rows.len() == limit {
                return Ok(DueRows { rows, next_due: Some(from_micros(due_us)) });
            }
            rows.push(entry.get(0)?);
        }
        Ok(DueRows { rows, next_due: None })
    }

    /// Returns the new row. The input is apart, so that a heartbeat does not rewrite it.
    pub(super) fn insert(&self, run: &Run, input: Option<&[u8]>, due: Option<SystemTime>) -> Result<i64> {
        let StartRequest { namespace, activity_id, .. } = &run.request;
        let values = (
            namespace,
            activity_id,
            run.id.into_bytes(),
            due.map(due_micros),
            run.request.encode_to_vec(),
            encode_progress(run),
        );
        let row = self
            .connection
            .prepare_cached("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)")?
            .insert(values)?;
        if let Some(input) = input {
            self.connection.prepare_cached("INSERT INTO inputs VALUES (?, ?)")?.execute((row, input))?;
        }
        Ok(row)
    }

    pub(super) fn update(&self, run: &Run, due: Option<SystemTime>) -> Result<()> {
        let mut update =
            self.connection.prepare_cached("UPDATE runs SET due_us = ?, progress = ? WHERE row = ?")?;
        update.execute((due.map(due_micros), encode_progress(run), run.row)).map(drop)
    }

    /// Takes a row that cannot be read off the timers, and leaves it otherwise as it is.
    pub(super) fn set_aside(&self, row: i64) -> Result<()> {
        self.connection.execute("UPDATE runs SET due_us = NULL WHERE row = ?", [row]).map(drop)
    }

    pub(super) fn input(&self, row: i64) -> Result<Option<Bytes>> {
        let mut query = self.connection.prepare_cached("SELECT input FROM inputs WHERE row = ?")?;
        query.query_row([row], |row| row.get::<_, Vec<u8>>(0).map(Bytes::from)).optional()
    }

    pub(super) fn delete(&self, row: i64) -> Result<()> {
        self.connection.prepare_cached("DELETE FROM inputs WHERE row = ?")?.execute([row])?;
        self.connection.prepare_cached("DELETE FROM runs WHERE row = ?")?.execute([row]).map(drop)
    }
}

/// The time is rounded up, so that a row is never due before its run is.
fn due_micros(due: SystemTime) -> i64 {
    to_micros(due).saturating_add(1)
}

fn encode_progress(run: &Run) -> Vec<u8> {
    postcard::to_extend(&run.progress, vec![PROGRESS_FORMAT]).expect("times after 1970 always encode")
}

/// Damage is not returned as an error, which would fail every call that shares the transaction.
fn decode_run(row: &Row) -> Result<StoredRun> {
    let decode = || -> std::result::Result<_, BoxError> {
        let request = StartRequest::decode(row.get_ref(2)?.as_blob()?)?;
        let stored = row.get_ref(3)?.as_blob()?;
        let encoded = stored.strip_prefix(&[PROGRESS_FORMAT]).ok_or("its format is unknown")?;
        let progress = postcard::from_bytes(encoded).map_err(|error| error.to_string())?;
        let id = Uuid::from_bytes(row.get(1)?);
        Ok(Run::new(row.get(0)?, id, request, progress)?)
    };
    Ok(match decode() {
        Ok(run) => StoredRun::Sound(Box::new(run)),
        Err(cause) => StoredRun::Damaged { row: row.get(0)?, cause },
    })
}
