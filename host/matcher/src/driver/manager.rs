//! A backlog manager: the one task that reads and writes a backlog, in either format, and its stop.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::{TaskGroup, sleep_until};
use tokio::sync::{Mutex, Notify, OnceCell, watch};
use tokio::time::timeout;

use super::loaded_queue::LoadedQueue;
use super::set_aside::{Damaged, SetAside};
use crate::logic::{DecodeError, Metadata, Need, Page, Side, newer_format};
use crate::store::{BacklogId, Format, Lease, Position, Read, Store, StoreError, Write};

/// A stop waits no longer than this for a store.
const FINAL_SAVE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn task_kind(format: Format) -> &'static str {
    match format {
        Format::Priority => "priority-manager",
        Format::Fairness => "fairness-manager",
    }
}

pub(super) struct Manager {
    io: Arc<BacklogIo>,
    tasks: TaskGroup,
    stopped: OnceCell<()>,
}

/// The store calls of one backlog. The manager shares it with its task.
struct BacklogIo {
    loaded: Arc<LoadedQueue>,
    store: Arc<dyn Store>,
    set_aside: Arc<SetAside>,
    id: BacklogId,
    side: Side,
    /// This lock is held through each store call, so that no write overtakes another.
    turn: Mutex<()>,
    /// How acquiring the backlog went, once that is known.
    initialised: watch::Sender<Option<Result<(), StoreError>>>,
}

impl Manager {
    /// Starts to take ownership of a backlog, in a child of the partition's task group.
    pub(super) fn start(
        partition: &TaskGroup,
        loaded: Arc<LoadedQueue>,
        store: Arc<dyn Store>,
        set_aside: Arc<SetAside>,
        side: Side,
    ) -> Self {
        let id =
            BacklogId { queue: loaded.id.clone(), partition: side.partition as u32, format: side.format };
        let io = Arc::new(BacklogIo {
            loaded,
            store,
            set_aside,
            id,
            side,
            turn: Mutex::new(()),
            initialised: watch::Sender::new(None),
        });

        let tasks = partition.child();
        tasks.spawn(task_kind(side.format), io.clone().run());
        Self { io, tasks, stopped: OnceCell::new() }
    }

    /// Waits until the backlog is acquired, or that has failed.
    pub(super) async fn initialised(&self) -> Result<(), StoreError> {
        let mut outcome = self.io.initialised.subscribe();
        let outcome = outcome.wait_for(Option::is_some).await.expect("the manager holds the sender");
        outcome.clone().unwrap_or(Ok(()))
    }

    /// Returns once the store has this value. If that fails, the old one stands.
    pub(super) async fn save_other_side_has_tasks(&self, has_tasks: bool) -> Result<(), StoreError> {
        let BacklogIo { loaded, side, turn, .. } = &*self.io;
        let _turn = turn.lock().await;
        let before = loaded.other_side_has_tasks(*side);
        loaded.set_other_side_has_tasks(*side, has_tasks);

        let result = self.io.write().await;
        if result.is_err() {
            loaded.set_other_side_has_tasks(*side, before);
        }
        result
    }

    /// Deletes up to every ack level, also where an earlier owner left something.
    pub(super) async fn collect_garbage(&self) -> Result<(), StoreError> {
        let _turn = self.io.turn.lock().await;
        let begun = self.io.loaded.update(|queue, now| {
            let write = queue.begin_write(now, self.io.side)?;
            Some(Write { delete_through: queue.backlog(self.io.side)?.acks(), ..write })
        });
        self.io.finish_write(begun).await
    }

    /// Tries the final save, then cancels the manager's task and waits for it. Every call returns only
    /// once that is done, and it is done once.
    pub(super) async fn stop(&self) {
        self.stopped.get_or_init(|| self.save_and_close()).await;
    }

    async fn save_and_close(&self) {
        let no_answer = |_| Err(StoreError::Failed("the store did not answer".into()));
        let saved = timeout(FINAL_SAVE_TIMEOUT, self.io.save_news()).await.unwrap_or_else(no_answer);
        if let Err(error) = saved {
            let BacklogId { queue, partition, .. } = &self.io.id;
            tracing::warn!(queue = ?queue.name, partition, "a backlog's final save failed, so finished tasks may come again: {error}");
        }

        self.tasks.close().await;
        self.io.loaded.update(|queue, _| queue.detach(self.io.side));
    }
}

impl BacklogIo {
    async fn run(self: Arc<Self>) {
        let attached = self.acquire().await;
        self.initialised.send_replace(Some(attached));

        let woken = Arc::new(Notify::new());
        let mut was_failing = false;
        loop {
            let turn = self.turn.lock().await;
            let result = match self.loaded.need(self.side, &woken) {
                // The backlog did not load, or it is lost.
                None => break,
                Some(Need::Write) => self.write().await,
                Some(Need::Read(read)) => {
                    let page = self.read(read).await;
                    self.loaded.update(|queue, now| queue.end_read(now, self.side, read, page))
                }
                Some(Need::NothingUntil(until)) => {
                    drop(turn);
                    tokio::select! {
                        () = woken.notified() => continue,
                        () = sleep_until(Some(until)) => continue,
                    }
                }
            };

            // Only the first of a run of failures is logged.
            if !was_failing && let Err(StoreError::Failed(cause)) = &result {
                tracing::warn!(queue = ?self.id.queue.name, partition = self.id.partition, "{cause}");
            }
            was_failing = result.is_err();
        }

        // Only a stop ends a manager, so that there is one way out.
        std::future::pending().await
    }

    async fn acquire(&self) -> Result<(), StoreError> {
        let lease = self.store.acquire(&self.id).await?;
        let metadata = self.metadata_of(&lease).await?;
        self.loaded.update(|queue, now| queue.attach(now, self.side, &lease, &metadata));
        Ok(())
    }

    /// Decodes a lease's metadata. If that is damaged it is set aside, and the tasks are found by reading.
    async fn metadata_of(&self, lease: &Lease) -> Result<Metadata, StoreError> {
        match Metadata::decode(&lease.metadata) {
            // An earlier owner either never wrote, or what it wrote is gone.
            Ok(_) if lease.metadata.is_empty() && lease.range > 1 => Ok(Metadata::unknown()),
            Ok(metadata) => Ok(metadata),
            Err(DecodeError::NewerFormat(found)) => Err(newer_format(found)),
            Err(DecodeError::Damaged) => {
                let values = [(Position::default(), lease.metadata.clone())];
                self.set_aside.keep(&self.id.queue, Damaged::Metadata, &self.id, &values).await?;
                Ok(Metadata::unknown())
            }
        }
    }

    /// Reads a page, and sets its damaged rows aside before the ack level can pass and delete them.
    async fn read(&self, read: Read) -> Result<Page, StoreError> {
        let page = Page::decode(self.store.read(&self.id, read).await?);
        self.set_aside.keep(&self.id.queue, Damaged::Task, &self.id, &page.damaged).await?;
        Ok(page)
    }

    /// Makes the final save, unless the backlog never loaded, is lost, or has nothing new. A failure loses no
    /// task: finished ones are delivered again.
    async fn save_news(&self) -> Result<(), StoreError> {
        let _turn = self.turn.lock().await;
        let has_news = self.loaded.update(|queue, _| {
            queue.backlog(self.side).is_some_and(|backlog| backlog.has_news() && !backlog.is_lost())
        });
        if has_news { self.write().await } else { Ok(()) }
    }

    /// Makes the backlog's next write. The caller holds the turn.
    async fn write(&self) -> Result<(), StoreError> {
        let begun = self.loaded.update(|queue, now| queue.begin_write(now, self.side));
        self.finish_write(begun).await
    }

    /// Takes a write that was begun to the store. There is none if the backlog is lost.
    async fn finish_write(&self, begun: Option<Write>) -> Result<(), StoreError> {
        let write = begun.ok_or(StoreError::Conflict)?;
        let mut guard = WriteGuard {
            io: self,
            result: Err(StoreError::Failed("the matcher stopped during a write".into())),
        };
        guard.result = self.store.write(&self.id, write).await;
        guard.result.clone()
    }
}

/// Ends a write on every path. One that is dropped midway counts as failed, so that it is fenced.
struct WriteGuard<'a> {
    io: &'a BacklogIo,
    result: Result<(), StoreError>,
}

impl Drop for WriteGuard<'_> {
    fn drop(&mut self) {
        let BacklogIo { loaded, side, .. } = self.io;
        let adders = loaded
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
