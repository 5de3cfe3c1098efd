//! The task that drives one stream: it connects, reads batches, starts work, acks, and connects again.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::throttle::StreamId;
use evenkeel_runtime::{TaskGroup, now, sleep_until};
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{MissedTickBehavior, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::intake::PROGRESS_ACK;
use super::shared::{FinishedWork, Shared};
use super::source::newest_acks;
use crate::{Ack, Batches, BoxError, Config};

const POLICY_TASK: &str = "throttle-call";
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RECONNECT: Duration = Duration::from_millis(200);
const MAX_RECONNECT: Duration = Duration::from_secs(5);
/// Temporal ends a stream that it refuses with OK and no reason.
pub(crate) const CLOSED_BY_SENDER: &str =
    "the sender closed it; if that repeats, check the cluster ids and the shard count";

pub(super) struct StreamDriver {
    /// The stream's index in the intake.
    index: usize,
    shared: Arc<Shared>,
    /// The work that is under way, whose results the driver collects.
    attempts: JoinSet<FinishedWork>,
    /// The owner of the call to the policy. At most one call is under way.
    policy_calls: TaskGroup,
}

/// The receiver's ends of a connection.
struct OpenConnection {
    /// A sender that is slow to read gets only the newest ack.
    acks: watch::Sender<Ack>,
    batches: Batches,
}

impl StreamDriver {
    pub(super) fn new(index: usize, shared: Arc<Shared>) -> Self {
        Self { index, shared, attempts: JoinSet::new(), policy_calls: TaskGroup::default() }
    }

    /// Keeps the stream connected until `stop` is cancelled.
    pub(super) async fn run(mut self, stop: CancellationToken) {
        let mut backoff = FIRST_RECONNECT;
        while !stop.is_cancelled() {
            let opened = now();
            let cause = match stop.run_until_cancelled(self.run_connection()).await {
                Some(Err(cause)) => cause.to_string(),
                None => "the receiver has stopped".into(),
            };
            self.end_work().await;

            let was_stable = now() - opened > 2 * MAX_RECONNECT;
            if was_stable {
                backoff = FIRST_RECONNECT;
            }
            if !stop.is_cancelled() {
                tracing::warn!(stream = %self.id(), cause, retry_in = ?backoff, "replication stream ended");
            }
            self.shared.update(|intake, now| intake.handle_disconnect(now, self.index, cause));

            stop.run_until_cancelled(sleep(jittered(backoff))).await;
            backoff = MAX_RECONNECT.min(backoff * 2);
        }
        self.policy_calls.join().await;
    }

    fn id(&self) -> StreamId {
        self.shared.streams[self.index].id
    }

    async fn open(&self) -> Result<OpenConnection, BoxError> {
        let source = &self.shared.source;
        let expected = self.shared.config.source_shards();
        if let Some(found) = source.shards().await
            && found != expected
        {
            let problem =
                format!("the source has {found} shards, and not {expected}; set `replication.source_shards`");
            return Err(problem.into());
        }

        let (acks, newest_ack) = watch::channel(Ack::default());
        let batches = source.connect(self.id(), newest_acks(newest_ack)).await?;
        Ok(OpenConnection { acks, batches })
    }

    /// Opens a connection and serves it. Returns why it ended.
    async fn run_connection(&mut self) -> Result<Infallible, BoxError> {
        let shared = self.shared.clone();
        let index = self.index;
        let Config { tick, liveness_timeout, max_lifetime, .. } = *shared.config;
        let silence_error = || format!("the sender was silent for {liveness_timeout:?}");

        let opening = timeout(liveness_timeout, self.open());
        let OpenConnection { acks, mut batches } = opening.await.map_err(|_| silence_error())??;
        let digest = shared.streams[index].hook.digest();
        shared.update(|intake, now| intake.handle_answer(now, index, digest, None));

        let opened = now();
        let lifetime = max_lifetime.map(jittered);
        let mut last_heard = opened;
        let mut ticks = interval_at((opened + tick).into(), tick);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let NextSteps { ack, has_room, mut deadline } = self.poll_intake();
            if let Some(ack) = ack {
                acks.send_replace(ack);
            }
            self.start_work();
            if !has_room {
                // A sender that is not being read does not count as silent.
                last_heard = now();
                // Another stream may make room.
                deadline = deadline.min(now() + PROGRESS_ACK);
            }

            // Room is checked again at the read, as other streams may have taken it while this one waited.
            let next_batch = poll_fn(|context| {
                let has_room = shared.read(|intake| intake.has_room(index));
                if has_room { batches.poll_next_unpin(context).map(Some) } else { Poll::Ready(None) }
            });
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    self.ask_policy();
                    if now() - last_heard >= liveness_timeout {
                        return Err(silence_error().into());
                    }
                    if lifetime.is_some_and(|lifetime| now() - opened >= lifetime) {
                        return Err("it reached its maximum lifetime".into());
                    }
                }
                () = self.next_event() => {}
                read = next_batch, if has_room => {
                    let Some(message) = read else { continue };
                    let batch = message.ok_or(CLOSED_BY_SENDER)??;
                    last_heard = now();
                    shared.update(|intake, now| intake.handle_batch(now, SystemTime::now(), index, batch))?;
                }
                () = sleep_until(Some(deadline)) => {}
            }
        }
    }

    fn poll_intake(&self) -> NextSteps {
        self.shared.update(|intake, now| {
            let ack = intake.poll_ack(now, self.index);
            NextSteps {
                ack,
                has_room: intake.has_room(self.index),
                deadline: intake.poll_deadline(self.index),
            }
        })
    }

    /// Gives the work of a connection that has ended some time to finish, and then cancels the rest.
    async fn end_work(&mut self) {
        let under_way = self.shared.read(|intake| intake.running(self.index));
        // Temporal resends a task without its payload, so what has arrived is worth applying.
        let _ = timeout(DRAIN_TIMEOUT, self.drain()).await;

        // No task of the next connection may overtake one that is still being applied.
        self.shared.update(|intake, now| {
            intake.handle_overdue(now, self.index, &under_way, DRAIN_TIMEOUT);
            intake.handle_stop(now, self.index);
        });
        self.start_work();
        self.attempts.shutdown().await;
    }

    async fn drain(&mut self) {
        while self.shared.update(|intake, _| intake.is_busy(self.index)) {
            self.start_work();
            self.next_event().await;
        }
    }

    /// Takes an outcome, or returns when there is new work or a new list.
    async fn next_event(&mut self) {
        tokio::select! {
            biased;
            Some(Ok(FinishedWork { id, took, outcome })) = self.attempts.join_next() => {
                self.shared.update(|intake, now| intake.handle_outcome(now, self.index, id, took, outcome));
            }
            () = self.shared.streams[self.index].wake_driver.notified() => {}
        }
    }

    fn start_work(&mut self) {
        for work in self.shared.take_granted(self.index) {
            self.attempts.spawn(self.shared.clone().attempt(self.id(), work));
        }
    }

    /// Asks the policy, unless the last call is still under way. It runs on another thread, so that no ack
    /// waits for it.
    fn ask_policy(&self) {
        if self.policy_calls.count(POLICY_TASK) > 0 {
            return;
        }

        let shared = self.shared.clone();
        let index = self.index;
        let asked_at = now();
        let call = spawn_blocking(move || shared.ask_policy(asked_at, index));
        self.policy_calls.spawn(POLICY_TASK, async {
            // A call that panics gives no answer, and the next tick asks again.
            let _ = call.await;
        });
    }
}

/// What the intake wants of a stream's driver now.
struct NextSteps {
    ack: Option<Ack>,
    /// Whether the stream may be read.
    has_room: bool,
    /// When to ask the intake again.
    deadline: Instant,
}

/// Shortens a duration by up to a tenth, so that the streams of a host do not all act at once.
fn jittered(duration: Duration) -> Duration {
    duration.mul_f64(0.9 + 0.1 * fastrand::f64())
}
