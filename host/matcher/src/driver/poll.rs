//! A poll's wait, and its hold on a task until that has started.

use std::future::{pending, ready};
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel_fleet::Poll;
use evenkeel_runtime::now;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Matcher;
use super::shared::{Offer, Queue, Shared};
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
    /// Waits for a task; `None` after the long-poll timeout, or when its queue is unloaded. Dropping the
    /// future loses no task.
    pub async fn poll(&self, poll: &Poll) -> Result<Option<Dispatch>, Error> {
        self.poll_with(poll, pending(), |task| ready(Ok(Some(task)))).await
    }

    /// Like [`Matcher::poll`], but it also stops waiting at `give_up`, and passes each task to `start`.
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
        poll.max_tasks_per_second.map_or(Ok(()), check_rate)?;
        let id = QueueId::polled_by(poll);
        let mut give_up = pin!(timeout(self.context.config.long_poll_timeout, give_up));
        let admit =
            |queue: &mut Queue, now| queue.admit_poll(now, &poll.worker.identity, poll.max_tasks_per_second);
        let (shared, ticket) = tokio::select! {
            biased;
            _ = &mut give_up => return Ok(None),
            admitted = self.enter(&id, admit) => admitted?,
        };
        let open = self.fleets.open_poll(now(), poll);
        loop {
            let Some(mut line) = InLine::join(&shared, ticket) else { return Ok(None) };
            if id.kind == TaskKind::Nexus {
                self.nexus_adders.wake(&id);
            }
            let Offer { matched, adder } = tokio::select! {
                biased;
                _ = &mut give_up => return Ok(None),
                offer = &mut line.offer => match offer {
                    Ok(offer) => offer,
                    Err(_) => return Ok(None),
                },
            };
            let payload = matched.receipt.record.payload.clone();
            let held = Held { shared: &shared, receipt: Some(matched.receipt) };
            let started = start(payload).await?;
            held.finish(started.is_some());
            // The adder may have gone.
            let _ = adder.map(|adder| adder.send(()));
            if let Some(task) = started {
                let suggestion = open.answer(now(), matched.proposed, Some(matched.backlog));
                return Ok(Some(Dispatch { task, suggestion }));
            }
        }
    }
}

/// A poll in a queue. Dropping it leaves the line, and gives back a task that arrived too late.
struct InLine<'a> {
    shared: &'a Arc<Shared>,
    ticket: Ticket,
    offer: oneshot::Receiver<Offer>,
}

impl<'a> InLine<'a> {
    fn join(shared: &'a Arc<Shared>, ticket: Ticket) -> Option<Self> {
        let (poll, offer) = oneshot::channel();
        shared.enter(|queue, _| queue.wait(ticket, poll))?;
        Some(Self { shared, ticket, offer })
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        if self.offer.is_terminated() {
            return;
        }
        self.shared.update(|queue, now| {
            queue.cancel(now, self.ticket);
            if let Ok(unclaimed) = self.offer.try_recv() {
                queue.restore(now, unclaimed.matched.receipt);
            }
        });
    }
}

/// A task that is being started. Dropping it gives the task back.
struct Held<'a> {
    shared: &'a Shared,
    receipt: Option<Receipt>,
}

impl Held<'_> {
    fn finish(mut self, has_started: bool) {
        if let Some(receipt) = self.receipt.take() {
            self.shared.update(|queue, now| queue.finish(now, receipt, has_started));
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if let Some(receipt) = self.receipt.take() {
            self.shared.update(|queue, now| queue.restore(now, receipt));
        }
    }
}
