//! Which token changed what, and when: one JSON object a line.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::Request;
use axum::response::Response;
use evenkeel_metrics::Report;
use evenkeel_runtime::sqlite::DamagedRows;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ConfigError;
use crate::damage::StoreDamage;

const FORMAT: u32 = 1;
const MAX_IN_MEMORY: usize = 500;
/// At this size the file is moved aside, over the one that was moved aside before.
const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_TEXT_CHARS: usize = 1000;

/// One call that was not a read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    /// The version of the line's format.
    pub format: u32,
    /// When the call ended.
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    /// The token's name.
    pub token: String,
    /// The method and the path.
    pub call: String,
    /// The HTTP status. `None` if the caller left first, which does not stop a change.
    pub status: Option<u16>,
    /// What changed, or why nothing did.
    pub outcome: String,
}

/// A handler's words for what it did, as an extension of its response.
#[derive(Clone)]
pub(super) struct Outcome(pub(super) String);

/// The audit log of an admin port.
pub struct Audit {
    path: Option<PathBuf>,
    recent: Mutex<VecDeque<AuditEntry>>,
    damage: Arc<StoreDamage>,
}

impl Audit {
    /// Reads the end of the file, or creates it.
    pub fn open(path: Option<PathBuf>) -> Result<Self, ConfigError> {
        let damage = StoreDamage::of("audit");
        let recent = match &path {
            Some(path) => read_recent(path, &damage.rows).map_err(|error| {
                ConfigError(format!("cannot use the audit log {}: {error}", path.display()))
            })?,
            None => VecDeque::new(),
        };
        Ok(Self { path, recent: Mutex::new(recent), damage })
    }

    /// Returns the metrics, which can be read while an admin port has the log.
    pub fn metrics(&self) -> Arc<dyn Report + Send + Sync> {
        self.damage.clone()
    }

    pub(super) fn recent(&self) -> Vec<AuditEntry> {
        self.recent.lock().iter().cloned().collect()
    }

    pub(super) fn begin(&self, token: &str, request: &Request) -> PendingEntry<'_> {
        let entry = AuditEntry {
            format: FORMAT,
            at: SystemTime::now(),
            token: token.into(),
            call: format!("{} {:.MAX_TEXT_CHARS$}", request.method(), request.uri().path()),
            status: None,
            outcome: "the caller left; see the history".into(),
        };
        PendingEntry { audit: self, entry }
    }

    fn write(&self, entry: &AuditEntry) {
        // The lock is held while the file is written, so that both have one order.
        let mut recent = self.recent.lock();
        if recent.len() == MAX_IN_MEMORY {
            recent.pop_front();
        }
        recent.push_back(entry.clone());

        if let Some(path) = &self.path
            && let Err(error) = append_entry(path, entry)
        {
            tracing::error!(%error, ?entry, "cannot write the audit log");
        }
    }
}

/// The entry of a call under way. It is written when it is dropped, and so however the call ends.
pub(super) struct PendingEntry<'a> {
    audit: &'a Audit,
    entry: AuditEntry,
}

impl PendingEntry<'_> {
    pub(super) fn finish(mut self, response: &Response) {
        let outcome = response.extensions().get::<Outcome>().map_or("", |outcome| &outcome.0);
        self.entry.status = Some(response.status().as_u16());
        self.entry.outcome = format!("{outcome:.MAX_TEXT_CHARS$}");
    }
}

impl Drop for PendingEntry<'_> {
    fn drop(&mut self) {
        self.entry.at = SystemTime::now();
        self.audit.write(&self.entry);
    }
}

/// Returns the newest entries, oldest first. A damaged line among them is counted, and stays in its file.
fn read_recent(path: &Path, damaged: &DamagedRows) -> io::Result<VecDeque<AuditEntry>> {
    // This creates the file if there is none, and shows that it can be written.
    append(path, b"")?;
    let mut text = fs::read(rotated_path(path)).unwrap_or_default();
    text.push(b'\n');
    text.extend(fs::read(path)?);

    let newest_first = text.rsplit(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let mut recent = VecDeque::new();
    for (from_end, line) in (1..).zip(newest_first) {
        match serde_json::from_slice(line) {
            Ok(entry) => recent.push_front(entry),
            Err(cause) => damaged.note("audit entry", -from_end, &cause),
        }
        if recent.len() == MAX_IN_MEMORY {
            break;
        }
    }
    Ok(recent)
}

fn append_entry(path: &Path, entry: &AuditEntry) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|file| file.len() >= MAX_FILE_BYTES) {
        fs::rename(path, rotated_path(path))?;
    }
    let line = serde_json::to_string(entry)? + "\n";
    append(path, line.as_bytes())
}

fn rotated_path(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().create(true).read(true).append(true).open(path)?;

    // A line that a crash or a full disk cut short must not swallow the next.
    if file.metadata()?.len() > 0 {
        let mut last = [0];
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
        if last != *b"\n" {
            file.write_all(b"\n")?;
        }
    }
    file.write_all(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_bounded_on_disk_and_in_memory_and_outlasts_a_line_that_was_cut_short() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("audit.log");
        let call = |audit: &Audit, token: &str| drop(audit.begin(token, &Request::default()));
        let audit = Audit::open(Some(path.clone())).unwrap();
        for _ in 0..=MAX_IN_MEMORY {
            call(&audit, "early");
        }
        append(&path, (" ".repeat(MAX_FILE_BYTES as usize) + "\n").as_bytes()).unwrap();
        call(&audit, "rotated");
        append(&path, b"{\"format\": 1, \"a").unwrap();
        call(&audit, "last");

        assert_eq!(audit.recent().len(), MAX_IN_MEMORY);
        assert!(fs::metadata(&path).unwrap().len() < 1000);
        let reopened = Audit::open(Some(path)).unwrap();
        let tokens: Vec<_> = reopened.recent().into_iter().map(|entry| entry.token).collect();
        assert_eq!(tokens.len(), MAX_IN_MEMORY);
        assert_eq!(tokens[MAX_IN_MEMORY - 3..], ["early", "rotated", "last"]);
        assert_eq!(reopened.metrics().metric("evenkeel_damaged_rows_total", &["audit"]), Some(1.0));
    }
}
