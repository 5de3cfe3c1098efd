//! A value that is built from files and follows them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::expiry::{Certificates, Dates};
use crate::ConfigError;

const CHECK_EVERY: Duration = Duration::from_secs(2);

/// This is for the whole process, like the signal that it stands for.
static CHECK_NOW: Notify = Notify::const_new();

/// Has every host of this process look at its TLS files now, and not at their next check.
pub fn reload_tls_files() {
    CHECK_NOW.notify_waiters();
}

type Build<T> = Arc<dyn Fn() -> Result<Built<T>, ConfigError> + Send + Sync>;

/// A value, and the dates of the certificates in it.
pub(super) struct Built<T> {
    pub(super) value: T,
    pub(super) dates: Dates,
}

/// The bytes of each file, or `None` for one that cannot be read.
type Contents = Vec<Option<Vec<u8>>>;

/// Holds the value that was last built from the files.
pub(super) struct Reloading<T> {
    current: Mutex<Arc<T>>,
    dates: Arc<Mutex<Dates>>,
    paths: Vec<PathBuf>,
    first_contents: Contents,
    build: Build<T>,
}

/// What the files hold after a change, and what came of building from them.
struct Change<T> {
    contents: Contents,
    built: Result<Built<T>, ConfigError>,
}

impl<T: Send + 'static> Reloading<T> {
    pub(super) fn load(
        paths: Vec<PathBuf>,
        build: impl Fn() -> Result<Built<T>, ConfigError> + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let first_contents = contents(&paths);
        let built = build()?;
        let current = Mutex::new(Arc::new(built.value));
        let dates = Arc::new(Mutex::new(built.dates));
        Ok(Self { current, dates, paths, first_contents, build: Arc::new(build) })
    }

    pub(super) fn certificates(&self, role: &'static str) -> Certificates {
        Certificates::of(role, self.dates.clone())
    }

    pub(super) fn current(&self) -> Arc<T> {
        self.current.lock().clone()
    }

    /// Builds the value anew whenever the files change. It never returns.
    ///
    /// Contents are compared, as Kubernetes replaces a Secret by moving a symbolic link above the files. While they
    /// do not load, as halfway through a rotation, the last good value stays. They are tried again each time, as
    /// the clock alone can make a certificate valid.
    pub(super) async fn keep_fresh(&self) {
        let mut in_use = self.first_contents.clone();
        let mut refused = None;
        loop {
            let _ = tokio::time::timeout(CHECK_EVERY, CHECK_NOW.notified()).await;
            let Some(change) = self.look_for_change(in_use.clone()).await else { continue };
            match change.built.and_then(|built| built.dates.check_begun().map(|()| built)) {
                Ok(built) => {
                    in_use = change.contents;
                    refused = None;
                    *self.current.lock() = Arc::new(built.value);
                    *self.dates.lock() = built.dates;
                    tracing::info!(files = ?self.paths, "reloaded TLS files");
                }
                Err(_) if refused.as_ref() == Some(&change.contents) => {}
                Err(error) => {
                    refused = Some(change.contents);
                    tracing::error!(%error, "keeping the previous TLS files");
                }
            }
        }
    }

    async fn look_for_change(&self, known: Contents) -> Option<Change<T>> {
        let paths = self.paths.clone();
        let build = self.build.clone();
        let look = move || {
            let contents = contents(&paths);
            (contents != known).then(|| Change { contents, built: build() })
        };
        tokio::task::spawn_blocking(look).await.ok().flatten()
    }
}

fn contents(paths: &[PathBuf]) -> Contents {
    paths.iter().map(|path| std::fs::read(path).ok()).collect()
}
