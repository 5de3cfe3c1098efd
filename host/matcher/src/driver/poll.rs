//! A poll's wait, and its hold on a task until that has started.

use std::future::{pending, ready};
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel_fleet::Poll;
use evenkeel_runtime::now;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::loaded_queue::{LoadedQueue, Offer, QueueLogic};
use super::{Entered, Matcher};
use crate::logic::{Receipt, Ticket};
use crate::queue_config::check_rate;
use crate::task::check_names;
use crate::{Error, QueueId, TaskKind};

/// A task for a worker.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dispatch<T = Bytes> {
    /// The task.
    pub task: T,
    /// The poller-scaling suggestion to send with it, as the policy left it.
    pub suggestion: Option<i32>,
}

impl Matcher {
    /// Waits for a task. Returns `None` after the long-poll timeout, or when its queue is unloaded. Dropping
    /// the future loses no task.
    pub async fn poll(&self, poll: &Poll) -> Result<Option<Dispatch>, Error> {
        self.poll_with(poll, pending(), |task| ready(Ok(Some(task)))).await
    }

    /// Works like [`Matcher::poll`], but it also stops waiting at `give_up`, and passes each task to `start`.
    /// That is the place to record that the task has started, and so to catch duplicates.
    ///
    /// | `start` returns | The task | The poll |
    /// |---|---|---|
    /// | `Ok(Some(_))` | is finished | returns it |
    /// | `Ok(None)` | is obsolete, and dropped | keeps its place |
    /// | `Err(_)` | keeps its place | returns the error |
    pub async fn poll_with<T, E: From<Error>, F: Future<Output = Result<Option<T>, E>>>(
        &self,
        poll: &Poll,
        give_up: impl Future<Output = ()>,
        mut start: impl FnMut(Bytes) -> F,
    ) -> Result<Option<Dispatch<T>>, E> {
        check_names(poll.worker.has_valid_names())?;
        if let Some(rate) = poll.max_tasks_per_second {
            check_rate(rate)?;
        }

        let id = QueueId::polled_by(poll);
        let mut give_up = pin!(timeout(self.context.config.long_poll_timeout, give_up));
        let admit = |queue: &mut QueueLogic, now| {
            queue.admit_poll(now, &poll.worker.identity, poll.max_tasks_per_second)
        };
        let Entered { loaded, value: ticket } = tokio::select! {
            biased;
            _ = &mut give_up => return Ok(None),
            admitted = self.enter(&id, admit) => admitted?,
        };

        let open_poll = self.fleets.open_poll(now(), poll);
        loop {
            let Some(mut waiting) = WaitingPoll::join(&loaded, ticket) else { return Ok(None) };
            if id.kind == TaskKind::Nexus {
                self.nexus_adders.wake(&id);
            }
            let Offer { matched, adder } = tokio::select! {
                biased;
                _ = &mut give_up => return Ok(None),
                offer = &mut waiting.offer => match offer {
                    Ok(offer) => offer,
                    Err(_) => return Ok(None),
                },
            };

            let payload = matched.receipt.record.payload.clone();
            let starting = StartingTask { loaded: &loaded, receipt: Some(matched.receipt) };
            let started = start(payload).await?;
            starting.finish(started.is_some());
            if let Some(adder) = adder {
                // The adder may have gone.
                let _ = adder.send(());
            }

            if let Some(task) = started {
                let open_poll = open_poll.task_waited(matched.wait);
                let suggestion = open_poll.answer(now(), matched.proposed, Some(matched.backlog));
                return Ok(Some(Dispatch { task, suggestion }));
            }
        }
    }
}

/// A poll in a queue. Dropping it leaves the line, and gives back a task that arrived too late.
struct WaitingPoll<'a> {
    loaded: &'a Arc<LoadedQueue>,
    ticket: Ticket,
    offer: oneshot::Receiver<Offer>,
}

impl<'a> WaitingPoll<'a> {
    /// Puts the poll in line, unless the queue is closing.
    fn join(loaded: &'a Arc<LoadedQueue>, ticket: Ticket) -> Option<Self> {
        let (poll, offer) = oneshot::channel();
        loaded.enter(|queue, _| queue.wait(ticket, poll))?;
        Some(Self { loaded, ticket, offer })
    }
}

impl Drop for WaitingPoll<'_> {
    fn drop(&mut self) {
        // A poll that has had its answer has left the line already.
        if self.offer.is_terminated() {
            return;
        }
        self.loaded.update(|queue, now| {
            queue.cancel(now, self.ticket);
            if let Ok(unclaimed) = self.offer.try_recv() {
                queue.restore(now, unclaimed.matched.receipt);
            }
        });
    }
}

/// A task that is being started. Dropping it gives the task back.
struct StartingTask<'a> {
    loaded: &'a LoadedQueue,
    receipt: Option<Receipt>,
}

impl StartingTask<'_> {
    fn finish(mut self, has_started: bool) {
        if let Some(receipt) = self.receipt.take() {
            self.loaded.update(|queue, now| queue.finish(now, receipt, has_started));
        }
    }
}

impl Drop for StartingTask<'_> {
    fn drop(&mut self) {
        if let Some(receipt) = self.receipt.take() {
            self.loaded.update(|queue, now| queue.restore(now, receipt));
        }
    }
}
