//! The tasks that run beside the demo's script: its loads and its workers.

use evenkeel_runtime::TaskGroup;
use tokio::sync::{Mutex, mpsc};

/// Owns tasks that may fail, and reports the first that does.
pub(super) struct TrafficTasks {
    group: TaskGroup,
    error_sender: mpsc::Sender<anyhow::Error>,
    errors: Mutex<mpsc::Receiver<anyhow::Error>>,
}

impl TrafficTasks {
    pub(super) fn new() -> Self {
        let (error_sender, errors) = mpsc::channel(1);
        Self { group: TaskGroup::default(), error_sender, errors: Mutex::new(errors) }
    }

    pub(super) fn spawn(
        &self,
        kind: &'static str,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        let error_sender = self.error_sender.clone();
        self.group.spawn(kind, async move {
            if let Err(error) = task.await {
                // The first error ends the demo, so a later one may be dropped.
                let _ = error_sender.try_send(error);
            }
        });
    }

    /// Waits until a task returns an error or panics.
    pub(super) async fn failed(&self) -> anyhow::Error {
        let mut errors = self.errors.lock().await;
        let error = tokio::select! {
            Some(error) = errors.recv() => error,
            panic = self.group.failed() => panic.clone().into(),
        };
        error.context("the demo's load or one of its workers failed")
    }

    pub(super) async fn close(&self) {
        self.group.close().await;
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[tokio::test]
    async fn the_first_error_is_reported_and_later_ones_hold_nothing_up() {
        let tasks = TrafficTasks::new();
        tasks.spawn("done", async { Ok(()) });
        tasks.spawn("first", async { Err(anyhow!("first")) });
        tasks.spawn("second", async { Err(anyhow!("second")) });

        tasks.group.join().await;
        assert_eq!(tasks.failed().await.root_cause().to_string(), "first");
    }

    #[tokio::test]
    async fn a_panic_is_reported_as_an_error() {
        let tasks = TrafficTasks::new();
        tasks.spawn("worker", async { panic!("broken") });
        assert!(format!("{:#}", tasks.failed().await).ends_with("`worker` panicked: broken"));
    }
}
