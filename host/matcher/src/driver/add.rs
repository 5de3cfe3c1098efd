//! A task's way in.

use std::time::Instant;

use evenkeel_runtime::sleep_until;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::loaded_queue::{Offer, QueueLogic, deliver};
use super::{Entered, Matcher};
use crate::logic::{MAX_WAITING_ADDS, Pairing, Record};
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

/// Where a task went when it entered its queue.
enum Admission {
    /// A poll has it. The record is kept in case that poll does not start it.
    Offered {
        started: oneshot::Receiver<()>,
        record: Record,
    },
    Storing(WriteResult),
}

/// Resolves once the write that holds a task has ended.
type WriteResult = oneshot::Receiver<Result<(), Error>>;

impl Matcher {
    /// Hands the task to the oldest waiting poll, or else stores it. It returns once a poll has started
    /// the task or the store has it; if the future is dropped before, the task may be delivered or not.
    pub async fn add(&self, queue: &QueueId, task: impl Into<Task>) -> Result<Added, Error> {
        let task = task.into();
        task.check()?;
        if queue.is_sticky && self.find_loaded(queue).is_none() {
            return Err(Error::NoPoller);
        }
        if queue.kind == TaskKind::Nexus {
            return self.add_nexus(queue, task).await;
        }

        // The closure runs at most once, but its type cannot say so.
        let mut task = Some(task);
        let admit = |queue: &mut QueueLogic, now| {
            let record = queue.admit_task(now, task.take().unwrap_or_default())?;
            match offer(queue, now, &record) {
                Some(started) => Ok(Admission::Offered { started, record }),
                None => store(queue, record).map(Admission::Storing),
            }
        };
        let Entered { loaded, value: admission } = self.enter(queue, admit).await?;

        let storing = match admission {
            Admission::Storing(written) => Entered { loaded, value: written },
            Admission::Offered { started, record } => {
                if started.await.is_ok() {
                    return Ok(Added::Taken);
                }
                self.enter(queue, |queue, _| store(queue, record.clone())).await?
            }
        };
        match storing.value.await {
            Ok(written) => written.map(|()| Added::Stored),
            Err(_) => Err(storing.loaded.closing_error()),
        }
    }

    /// Waits for a poll to take the task, until the task expires or a long poll's time has passed.
    async fn add_nexus(&self, id: &QueueId, task: Task) -> Result<Added, Error> {
        let longest_wait = self.context.config.long_poll_timeout;
        let wait = task.expires_after.map_or(longest_wait, |expiry| expiry.min(longest_wait));

        let offering = timeout(wait, self.offer_until_taken(id, task));
        match self.context.stopping.run_until_cancelled(offering).await {
            Some(Ok(result)) => result,
            Some(Err(_elapsed)) => Err(Error::NoPoller),
            None => Err(Error::ShuttingDown),
        }
    }

    async fn offer_until_taken(&self, id: &QueueId, task: Task) -> Result<Added, Error> {
        let _permit = self.nexus_permits.try_acquire().map_err(|_| Error::TooManyAdds(MAX_WAITING_ADDS))?;
        let mut polled = self.nexus_adders.register(id.clone());
        let record = self.enter(id, |queue, now| queue.admit_task(now, task.clone())).await?.value;

        loop {
            let try_offer =
                |queue: &mut QueueLogic, now| Ok(offer(queue, now, &record).ok_or(queue.unblocks_at()));
            let offered = self.enter(id, try_offer).await?.value;
            match offered {
                Ok(started) => {
                    if started.await.is_ok() {
                        return Ok(Added::Taken);
                    }
                }
                Err(unblocks_at) => tokio::select! {
                    () = polled.woken() => {}
                    () = sleep_until(unblocks_at) => {}
                },
            }
        }
    }
}

/// Offers a task to the polls. If one takes it, the result resolves when it has started, and fails if it has
/// not.
fn offer(queue: &mut QueueLogic, now: Instant, record: &Record) -> Option<oneshot::Receiver<()>> {
    let Pairing { poll, matched } = queue.offer(now, record)?;
    let (adder, started) = oneshot::channel();
    deliver(poll, Offer { matched, adder: Some(adder) });
    Some(started)
}

fn store(queue: &mut QueueLogic, record: Record) -> Result<WriteResult, Error> {
    let (adder, stored) = oneshot::channel();
    queue.store(record, adder).map(|()| stored)
}
