//! The data directory: its lock and its token.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};

const TOKEN_FILE: &str = "admin-token";

/// A data directory that this process holds, until it is dropped or the process dies.
pub(crate) struct DataDir {
    pub(crate) path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub(crate) fn open(path: PathBuf) -> anyhow::Result<Self> {
        let unusable =
            || format!("cannot use {} as the data directory; choose another with --data-dir", path.display());
        let lock = fs::create_dir_all(&path)
            .and_then(|()| File::create(path.join("lock")))
            .with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!("another evenkeel is using {}; stop it, or choose another --data-dir", path.display())
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    /// The stored token, generated on first use.
    pub(crate) fn token(&self) -> anyhow::Result<String> {
        if let Some(token) = stored_token(&self.path)? {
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
        file.persist(self.path.join(TOKEN_FILE))?;
        Ok(token)
    }
}

pub(crate) fn or_default(chosen: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let default = || {
        let data_home =
            std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Some(data_home.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("evenkeel"))
    };
    chosen.or_else(default).context("there is no home directory; give --data-dir")
}

pub(crate) fn token_from_environment() -> Option<String> {
    std::env::var("EVENKEEL_TOKEN").ok().and_then(trimmed)
}

pub(crate) fn stored_token(directory: &Path) -> anyhow::Result<Option<String>> {
    let path = directory.join(TOKEN_FILE);
    match fs::metadata(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        _ => crate::text_file::read(&path).map(trimmed),
    }
}

fn trimmed(token: String) -> Option<String> {
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}
