//! The data directory: its lock and its tokens.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};

use super::text_file;

pub(crate) const ADMIN_TOKEN: &str = "admin-token";
pub(crate) const READ_TOKEN: &str = "read-token";

/// A data directory that this process holds, until it is dropped or the process dies.
pub(crate) struct DataDir {
    pub(crate) path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub(crate) fn open(path: PathBuf) -> anyhow::Result<Self> {
        let unusable =
            || format!("cannot use {} as the data directory; choose another with --data-dir", path.display());
        fs::create_dir_all(&path).with_context(unusable)?;
        let lock = File::create(path.join("lock")).with_context(unusable)?;

        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!("another evenkeel is using {}; stop it, or choose another --data-dir", path.display())
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    /// Returns the token in the file of this name, and generates it on first use.
    pub(crate) fn token(&self, name: &str) -> anyhow::Result<String> {
        let path = self.path.join(name);
        if let Some(token) = stored_token(&path)? {
            return Ok(token);
        }

        let mut secret = [0; 32];
        getrandom::fill(&mut secret)
            .map_err(|error| anyhow!("cannot generate a token ({error}); set EVENKEEL_TOKEN"))?;
        let token = hex::encode(secret);

        // A temporary file is created with mode 0600.
        let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
        writeln!(file, "{token}")?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(token)
    }
}

/// Returns the chosen data directory, or else the user's.
pub(crate) fn or_default(chosen: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    chosen
        .or_else(|| user_directory("XDG_DATA_HOME", ".local/share"))
        .context("there is no home directory; give --data-dir")
}

/// Returns Evenkeel's folder in the directory that `variable` names, or else in this part of the home directory.
pub(crate) fn user_directory(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let parent = match named {
        Some(path) => path,
        None => std::env::home_dir()?.join(in_home),
    };
    Some(parent.join("evenkeel"))
}

pub(crate) fn token_from_environment() -> Option<String> {
    std::env::var("EVENKEEL_TOKEN").ok().and_then(trimmed)
}

/// Reads the token in a file. A file that is missing or empty holds none.
pub(crate) fn stored_token(path: &Path) -> anyhow::Result<Option<String>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        _ => text_file::read(path).map(trimmed),
    }
}

fn trimmed(token: String) -> Option<String> {
    let token = token.trim();
    (!token.is_empty()).then(|| token.to_owned())
}
