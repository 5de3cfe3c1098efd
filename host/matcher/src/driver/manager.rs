//! A backlog manager: the one task that reads and writes a backlog, in either format, and its stop.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::{TaskGroup, sleep_until};
use tokio::sync::{Mutex, Notify, OnceCell, watch};
use tokio::time::timeout;

use super::shared::Shared;
use crate::logic::{Metadata, Need, Side};
use crate::store::{BacklogId, Format, Store, StoreError, Write};

/// A stop waits no longer than this for a store.
const FINAL_SAVE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn task_kind(format: Format) -> &'static str {
    match format {
        Format::Priority => "priority-manager",
        Format::Fairness => "fairness-manager",
    }
}

pub(super) struct Manager {
    work: Arc<Work>,
    tasks: TaskGroup,
    stopped: OnceCell<()>,
}

struct Work {
    shared: Arc<Shared>,
    store: Arc<dyn Store>,
    id: BacklogId,
    side: Side,
    /// Held through each store call, so that no write overtakes another.
    turn: Mutex<()>,
    initialised: watch::Sender<Option<Result<(), StoreError>>>,
}

impl Manager {
    /// Starts to take ownership of a backlog, in a child of the partition's task group.
    pub(super) fn start(
        partition: &TaskGroup,
        shared: Arc<Shared>,
        store: Arc<dyn Store>,
        side: Side,
    ) -> Self {
        let id =
            BacklogId { queue: shared.id.clone(), partition: side.partition as u32, format: side.format };
        let work = Arc::new(Work {
            shared,
            store,
            id,
            side,
            turn: Mutex::new(()),
            initialised: watch::Sender::new(None),
        });
        let tasks = partition.child();
        tasks.spawn(task_kind(side.format), work.clone().run());
        Self { work, tasks, stopped: OnceCell::new() }
    }

    pub(super) async fn initialised(&self) -> Result<(), StoreError> {
        let mut outcome = self.work.initialised.subscribe();
        let outcome = outcome.wait_for(Option::is_some).await.expect("the manager holds the sender");
        outcome.clone().unwrap_or(Ok(()))
    }

    /// Returns once the store has this value. If that fails, the old one stands.
    pub(super) async fn save_other_side_has_tasks(&self, has_tasks: bool) -> Result<(), StoreError> {
        let Work { shared, side, turn, .. } = &*self.work;
        let _turn = turn.lock().await;
        let set = |has_tasks| {
            shared.update(|queue, _| queue.backlog(*side).map(|it| it.set_other_side_has_tasks(has_tasks)))
        };
        let before =
            shared.update(|queue, _| queue.backlog(*side).is_some_and(|it| it.other_side_has_tasks()));
        set(has_tasks);
        self.work.write(|_| ()).await.inspect_err(|_| set(before).unwrap_or_default())
    }

    /// Deletes up to every ack level, also where an earlier owner left something.
    pub(super) async fn collect_garbage(&self) -> Result<(), StoreError> {
        let _turn = self.work.turn.lock().await;
        let acks = |metadata: Metadata| metadata.levels.map(|level| level.ack).into();
        let widen = |write: &mut Write| {
            write.delete_through = Metadata::decode(&write.metadata).map(acks).unwrap_or_default()
        };
        self.work.write(widen).await
    }

    /// Tries the final save, then cancels the manager's task and waits for it. Every call returns only
    /// once that is done, and it is done once.
    pub(super) async fn stop(&self) {
        self.stopped
            .get_or_init(async || {
                if timeout(FINAL_SAVE_TIMEOUT, self.work.save_news()).await.is_err() {
                    tracing::warn!(queue = ?self.work.id.queue.name, "the store did not answer a backlog's final save");
                }
                self.tasks.close().await;
                self.work.shared.update(|queue, _| queue.detach(self.work.side));
            })
            .await;
    }
}

impl Work {
    async fn run(self: Arc<Self>) {
        let lease = self.store.acquire(&self.id).await;
        let attached =
            lease.and_then(|lease| self.shared.update(|queue, now| queue.attach(now, self.side, &lease)));
        self.initialised.send_replace(Some(attached));

        let (woken, mut was_failing) = (Arc::new(Notify::new()), false);
        loop {
            let turn = self.turn.lock().await;
            let result = match self.shared.need(self.side, &woken) {
                // It did not load, or it is lost. Only a stop ends a manager, so that there is one way out.
                None => break,
                Some(Need::Write) => self.write(|_| ()).await,
                Some(Need::Read(read)) => {
                    let tasks = self.store.read(&self.id, read).await;
                    self.shared.update(|queue, now| queue.end_read(now, self.side, read, tasks))
                }
                Some(Need::NothingUntil(until)) => {
                    drop(turn);
                    tokio::select! {
                        () = woken.notified() => continue,
                        () = sleep_until(Some(until)) => continue,
                    }
                }
            };
            if let (Err(StoreError::Failed(cause)), false) = (&result, was_failing) {
                tracing::warn!(queue = ?self.id.queue.name, partition = self.id.partition, "{cause}");
            }
            was_failing = result.is_err();
        }
        std::future::pending().await
    }

    /// Skipped if the backlog never loaded, is lost, or has nothing new. A failure loses no task: finished
    /// ones are delivered again.
    async fn save_news(&self) {
        let _turn = self.turn.lock().await;
        if self.shared.update(|queue, _| queue.backlog(self.side).is_some_and(|backlog| backlog.has_news())) {
            let _ = self.write(|_| ()).await;
        }
    }

    /// The caller holds the turn.
    async fn write(&self, adjust: impl FnOnce(&mut Write)) -> Result<(), StoreError> {
        let mut write =
            self.shared.update(|queue, now| queue.begin_write(now, self.side)).ok_or(StoreError::Conflict)?;
        adjust(&mut write);
        let mut ending = EndWrite {
            work: self,
            result: Err(StoreError::Failed("the matcher stopped during a write".into())),
        };
        ending.result = self.store.write(&self.id, write).await;
        ending.result.clone()
    }
}

/// Ends a write on every path. One that is dropped midway counts as failed, so that it is fenced.
struct EndWrite<'a> {
    work: &'a Work,
    result: Result<(), StoreError>,
}

impl Drop for EndWrite<'_> {
    fn drop(&mut self) {
        let Work { shared, side, .. } = self.work;
        let adders = shared
            .update(|queue, now| queue.backlog(*side).map(|backlog| backlog.end_write(now, &self.result)));
        for adder in adders.into_iter().flatten() {
            // The adder may have gone.
            let _ = adder.send(self.result.clone().map_err(Into::into));
        }
    }
}

#[cfg(test)]
#[path = "manager_tests.rs"]
mod tests;
