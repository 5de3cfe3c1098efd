//! Which token changed what, and when: one JSON object a line.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use axum::extract::Request;
use axum::response::Response;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ConfigError;

const FORMAT: u32 = 1;
const MAX_IN_MEMORY: usize = 500;
/// The file is then moved aside, over the one that was moved aside before.
const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_TEXT_CHARS: usize = 1000;

/// One call that was not a read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    /// Of the line.
    pub format: u32,
    /// When it ended.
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
}

impl Audit {
    /// Reads the end of the file, or creates it.
    pub fn open(path: Option<PathBuf>) -> Result<Self, ConfigError> {
        let mut recent = VecDeque::new();
        if let Some(path) = &path {
            let read = || {
                let text = [
                    fs::read(older(path)).unwrap_or_default(),
                    append(path, b"").and_then(|()| fs::read(path))?,
                ]
                .concat();
                // A line that a crash cut short must not swallow the next.
                text.last()
                    .filter(|&&last| last != b'\n')
                    .map(|_| append(path, b"\n"))
                    .transpose()
                    .map(|_| text)
            };
            let text = read().map_err(|error: io::Error| {
                ConfigError(format!("cannot use the audit log {}: {error}", path.display()))
            })?;
            let newest = text
                .rsplit(|&byte| byte == b'\n')
                .filter_map(|line| serde_json::from_slice(line).ok())
                .take(MAX_IN_MEMORY);
            newest.for_each(|entry| recent.push_front(entry));
        }
        Ok(Self { path, recent: Mutex::new(recent) })
    }

    pub(super) fn recent(&self) -> Vec<AuditEntry> {
        self.recent.lock().iter().cloned().collect()
    }

    pub(super) fn begin(&self, token: &str, request: &Request) -> Audited<'_> {
        let call = format!("{} {:.MAX_TEXT_CHARS$}", request.method(), request.uri().path());
        Audited(
            self,
            AuditEntry {
                format: FORMAT,
                at: SystemTime::now(),
                token: token.into(),
                call,
                status: None,
                outcome: "the caller left; see the history".into(),
            },
        )
    }

    fn write(&self, entry: &AuditEntry) {
        let mut recent = self.recent.lock();
        let excess = (recent.len() + 1).saturating_sub(MAX_IN_MEMORY);
        recent.drain(..excess);
        recent.push_back(entry.clone());
        let write = |path: &PathBuf| {
            if fs::metadata(path).is_ok_and(|file| file.len() >= MAX_FILE_BYTES) {
                fs::rename(path, older(path))?;
            }
            append(path, (serde_json::to_string(entry)? + "\n").as_bytes())
        };
        if let Err(error) = self.path.iter().try_for_each(write) {
            tracing::error!(%error, ?entry, "cannot write the audit log");
        }
    }
}

fn older(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    File::options().create(true).append(true).open(path)?.write_all(bytes)
}

/// Writes its entry however the call ends.
pub(super) struct Audited<'a>(&'a Audit, AuditEntry);

impl Audited<'_> {
    pub(super) fn end(mut self, response: Response) -> Response {
        let outcome = response.extensions().get::<Outcome>().map_or("", |outcome| &outcome.0);
        (self.1.status, self.1.outcome) =
            (Some(response.status().as_u16()), format!("{outcome:.MAX_TEXT_CHARS$}"));
        response
    }
}

impl Drop for Audited<'_> {
    fn drop(&mut self) {
        self.1.at = SystemTime::now();
        self.0.write(&self.1);
    }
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
        (0..=MAX_IN_MEMORY).for_each(|_| call(&audit, "early"));
        append(&path, (" ".repeat(MAX_FILE_BYTES as usize) + "\n").as_bytes()).unwrap();
        call(&audit, "rotated");
        append(&path, b"{\"format\": 1, \"a").unwrap();
        call(&Audit::open(Some(path.clone())).unwrap(), "last");

        assert!(audit.recent().len() == MAX_IN_MEMORY && fs::metadata(&path).unwrap().len() < 1000);
        let tokens: Vec<_> =
            Audit::open(Some(path)).unwrap().recent().into_iter().map(|entry| entry.token).collect();
        assert_eq!(
            (tokens.len(), &tokens[MAX_IN_MEMORY - 3..]),
            (MAX_IN_MEMORY, &["early", "rotated", "last"].map(String::from)[..])
        );
    }
}
