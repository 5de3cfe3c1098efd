//! A task's way in.

use std::time::Instant;

use evenkeel_runtime::sleep_until;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Matcher;
use super::shared::{Offer, Queue, deliver};
use crate::logic::{MAX_WAITING_ADDS, Record};
use crate::{Error, QueueId, Task, TaskKind};

/// What became of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Added {
    /// A waiting poll took it, and it was never stored.
    Taken,
    /// It is in the store.
    Stored,
}

enum Way {
    Offered(oneshot::Receiver<()>, Record),
    Storing(oneshot::Receiver<Result<(), Error>>),
}

impl Matcher {
    /// Hands the task to the oldest waiting poll, or else stores it. It returns once a poll has started
    /// the task or the store has it; if the future is dropped before, the task may be delivered or not.
    pub async fn add(&self, queue: &QueueId, task: impl Into<Task>) -> Result<Added, Error> {
        let task = task.into();
        task.check()?;
        if queue.is_sticky && self.loaded(queue).is_none() {
            return Err(Error::NoPoller);
        } else if queue.kind == TaskKind::Nexus {
            let patience = self.context.config.long_poll_timeout;
            let patience = task.expires_after.map_or(patience, |expiry| expiry.min(patience));
            let waited =
                self.context.stopping.run_until_cancelled(timeout(patience, self.add_unstored(queue, task)));
            return waited.await.ok_or(Error::ShuttingDown)?.unwrap_or(Err(Error::NoPoller));
        }

        let mut task = Some(task);
        let admit = |queue: &mut Queue, now| {
            let record = queue.admit_task(now, task.take().unwrap_or_default())?;
            Ok(match offer(queue, now, &record) {
                Some(started) => Way::Offered(started, record),
                None => Way::Storing(store(queue, record)?),
            })
        };
        let (shared, stored) = match self.enter(queue, admit).await? {
            (shared, Way::Storing(stored)) => (shared, stored),
            (_, Way::Offered(started, record)) => {
                if started.await.is_ok() {
                    return Ok(Added::Taken);
                }
                self.enter(queue, |queue, _| store(queue, record.clone())).await?
            }
        };
        stored.await.unwrap_or_else(|_| Err(shared.closing_error())).map(|()| Added::Stored)
    }

    async fn add_unstored(&self, id: &QueueId, task: Task) -> Result<Added, Error> {
        let _seat = self.nexus_seats.try_acquire().map_err(|_| Error::TooManyAdds(MAX_WAITING_ADDS))?;
        let mut polled = self.nexus_adders.register(id.clone());
        let (_, record) = self.enter(id, |queue, now| queue.admit_task(now, task.clone())).await?;
        loop {
            match self
                .enter(id, |queue, now| Ok(offer(queue, now, &record).ok_or(queue.unblocks_at())))
                .await?
                .1
            {
                Ok(started) => match started.await {
                    Ok(()) => return Ok(Added::Taken),
                    Err(_) => continue,
                },
                Err(unblocks_at) => tokio::select! {
                    () = polled.woken() => {}
                    () = sleep_until(unblocks_at) => {}
                },
            }
        }
    }
}

/// If a poll takes the task, the result resolves when it has started, and fails if it has not.
fn offer(queue: &mut Queue, now: Instant, record: &Record) -> Option<oneshot::Receiver<()>> {
    let (poll, matched) = queue.offer(now, record)?;
    let (adder, started) = oneshot::channel();
    deliver(poll, Offer { matched, adder: Some(adder) });
    Some(started)
}

fn store(queue: &mut Queue, record: Record) -> Result<oneshot::Receiver<Result<(), Error>>, Error> {
    let (adder, stored) = oneshot::channel();
    queue.store(record, adder).map(|()| stored)
}
