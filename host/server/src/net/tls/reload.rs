//! A value that is built from files and follows them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::ConfigError;

const CHECK_EVERY: Duration = Duration::from_secs(2);

type Build<T> = Arc<dyn Fn() -> Result<T, ConfigError> + Send + Sync>;

pub(super) struct Reloading<T> {
    current: Mutex<Arc<T>>,
    paths: Vec<PathBuf>,
    first_contents: Vec<Option<Vec<u8>>>,
    build: Build<T>,
}

impl<T: Send + 'static> Reloading<T> {
    pub(super) fn load(
        paths: Vec<PathBuf>,
        build: impl Fn() -> Result<T, ConfigError> + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let first_contents = contents(&paths);
        Ok(Self { current: Mutex::new(Arc::new(build()?)), paths, first_contents, build: Arc::new(build) })
    }

    pub(super) fn current(&self) -> Arc<T> {
        self.current.lock().clone()
    }

    /// Never returns. Contents are compared, as Kubernetes replaces a Secret by moving a symbolic link
    /// above the files. While they do not load, as halfway through a rotation, the last good value stays.
    pub(super) async fn keep_fresh(&self) {
        let mut known = self.first_contents.clone();
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let (paths, build, before) = (self.paths.clone(), self.build.clone(), known.clone());
            let check = move || Some(contents(&paths)).filter(|now| *now != before).map(|now| (now, build()));
            let Ok(Some((now, built))) = tokio::task::spawn_blocking(check).await else { continue };
            known = now;
            match built {
                Ok(value) => {
                    *self.current.lock() = Arc::new(value);
                    tracing::info!(files = ?self.paths, "reloaded TLS files");
                }
                Err(error) => tracing::error!(%error, "keeping the previous TLS files"),
            }
        }
    }
}

fn contents(paths: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
    paths.iter().map(|path| std::fs::read(path).ok()).collect()
}
