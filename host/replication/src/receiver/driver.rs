//! The tokio driver around the intake.

use std::convert::Infallible;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::StreamId;
use evenkeel_runtime::{now, sleep_until};
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::intake::{Intake, PROGRESS_ACK};
use super::runs::{Step, Work, WorkId};
use crate::{Ack, Applier, ApplyError, Batches, BoxError, Config, DeadLetters, Source, StreamStatus, Task};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RECONNECT: Duration = Duration::from_millis(200);
const MAX_RECONNECT: Duration = Duration::from_secs(5);

/// Keeps a stream open for each pair of shards, and applies what arrives.
pub struct Receiver {
    pub(super) shared: Arc<Shared>,
}

type Outcome = (WorkId, Duration, Result<(), ApplyError>);

pub(super) struct Shared {
    pub(super) config: Arc<Config>,
    source: Box<dyn Source>,
    applier: Box<dyn Applier>,
    /// By stream.
    hooks: Vec<Arc<dyn ThrottleHook>>,
    state: Mutex<State>,
    /// Each stream, and what wakes its driver.
    streams: Vec<(StreamId, Notify)>,
}

struct State {
    intake: Intake,
    /// For each stream, the work that has a slot and that its driver has yet to start.
    granted: Vec<Vec<Work>>,
}

impl Receiver {
    /// A receiver that does nothing until it is [run](Receiver::run). The error names a bad setting.
    pub fn new(
        config: Config,
        source: impl Source,
        applier: impl Applier,
        hook: Arc<dyn ThrottleHook>,
    ) -> Result<Self, String> {
        config.check()?;
        let config = Arc::new(config);
        let intake = Intake::new(now(), config.clone());
        let streams: Vec<_> = intake.ids().into_iter().map(|id| (id, Notify::new())).collect();
        let hooks =
            streams.iter().map(|(id, _)| hook.for_stream(*id).unwrap_or_else(|| hook.clone())).collect();
        let state = Mutex::new(State { intake, granted: vec![Vec::new(); streams.len()] });
        Ok(Self {
            shared: Arc::new(Shared {
                config,
                source: Box::new(source),
                applier: Box::new(applier),
                hooks,
                state,
                streams,
            }),
        })
    }

    /// Runs until `stop` is cancelled, and returns once all that it started has ended.
    pub async fn run(&self, stop: CancellationToken) {
        let driver = |index| {
            Driver { index, shared: self.shared.clone(), work: JoinSet::new(), policy: JoinSet::new() }
                .run(stop.clone())
        };
        JoinSet::from_iter((0..self.shared.streams.len()).map(driver)).join_all().await;
    }

    /// This cluster's id and its number of shards.
    #[doc(hidden)]
    pub fn cluster(&self) -> (u32, u32) {
        (self.shared.config.cluster_id, self.shared.config.shards)
    }

    /// Every stream.
    pub fn status(&self) -> Vec<StreamStatus> {
        let status = |index| self.with_intake(|intake| intake.status(now(), SystemTime::now(), index));
        (0..self.shared.streams.len()).map(status).collect()
    }

    pub(super) fn with_intake<T>(&self, read: impl FnOnce(&Intake) -> T) -> T {
        read(&self.shared.state.lock().intake)
    }
}

/// So that the streams of a host do not all act at once.
fn jittered(duration: Duration) -> Duration {
    duration.mul_f64(0.9 + 0.1 * fastrand::f64())
}

struct Driver {
    index: usize,
    shared: Arc<Shared>,
    work: JoinSet<Outcome>,
    /// At most one call.
    policy: JoinSet<()>,
}

impl Driver {
    async fn run(mut self, stop: CancellationToken) {
        let (mut backoff, index) = (FIRST_RECONNECT, self.index);
        while !stop.is_cancelled() {
            let opened = now();
            let ended = stop.run_until_cancelled(self.connect()).await;
            // Temporal resends a task without its payload, so what has arrived is worth applying.
            let _ = timeout(DRAIN_TIMEOUT, self.drain()).await;
            // No task of the next connection may overtake one that is still being applied.
            self.shared.update(|intake, now| intake.handle_stop(now, index));
            self.start_work();
            self.work.shutdown().await;
            let cause = ended.map_or("the receiver has stopped".into(), |Err(cause)| cause.to_string());
            backoff = if now() - opened > 2 * MAX_RECONNECT { FIRST_RECONNECT } else { backoff };
            if !stop.is_cancelled() {
                tracing::warn!(stream = %self.id(), cause, retry_in = ?backoff, "replication stream ended");
            }
            self.shared.update(|intake, now| intake.handle_disconnect(now, index, cause));
            stop.run_until_cancelled(sleep(jittered(backoff))).await;
            backoff = MAX_RECONNECT.min(backoff * 2);
        }
        self.policy.shutdown().await;
    }

    fn id(&self) -> StreamId {
        self.shared.streams[self.index].0
    }

    /// A sender that is slow to read gets only the newest ack.
    async fn open(&self) -> Result<(watch::Sender<Ack>, Batches), BoxError> {
        let (source, expected) = (&self.shared.source, self.shared.config.source_shards());
        if let Some(found) = source.shards().await.filter(|&found| found != expected) {
            return Err(format!(
                "the source has {found} shards, and not {expected}; set `replication.source_shards`"
            )
            .into());
        }
        let (acks, outbox) = watch::channel(Ack::default());
        let outbox = stream::unfold(outbox, |mut outbox| async move {
            outbox.changed().await.ok()?;
            let ack = outbox.borrow_and_update().clone();
            Some((ack, outbox))
        });
        Ok((acks, source.connect(self.id(), outbox.fuse().boxed()).await?))
    }

    async fn connect(&mut self) -> Result<Infallible, BoxError> {
        let (shared, index) = (self.shared.clone(), self.index);
        let Config { tick, liveness_timeout, max_lifetime, .. } = *shared.config;
        let silent = || format!("the sender was silent for {liveness_timeout:?}");
        let (acks, mut batches) = timeout(liveness_timeout, self.open()).await.map_err(|_| silent())??;
        let digest = shared.hooks[index].digest();
        shared.update(|intake, now| intake.handle_answer(now, index, digest, None));

        let (opened, lifetime) = (now(), max_lifetime.map(jittered));
        let (mut ticks, mut last_heard) = (interval_at((opened + tick).into(), tick), opened);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let (ack, has_room, mut deadline) = shared.update(|intake, now| {
                (intake.poll_ack(now, index), intake.has_room(index), intake.poll_deadline(index))
            });
            ack.map(|ack| acks.send_replace(ack));
            self.start_work();
            if !has_room {
                // Another stream may make room.
                (last_heard, deadline) = (now(), deadline.min(now() + PROGRESS_ACK));
            }
            // Asked again at the read, as other streams may have taken the room while this one waited.
            let next_batch = poll_fn(|context| {
                let has_room = shared.state.lock().intake.has_room(index);
                if has_room { batches.poll_next_unpin(context).map(Some) } else { Poll::Ready(None) }
            });
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    self.ask_policy();
                    if now() - last_heard >= liveness_timeout {
                        return Err(silent().into());
                    } else if lifetime.is_some_and(|lifetime| now() - opened >= lifetime) {
                        return Err("it reached its maximum lifetime".into());
                    }
                }
                () = self.next_event() => {}
                batch = next_batch, if has_room => {
                    let Some(batch) = batch else { continue };
                    // Temporal ends a stream that it refuses with OK and no reason.
                    let batch = batch.ok_or("the sender closed it; if that repeats, check the cluster ids and the shard count")??;
                    last_heard = now();
                    shared.update(|intake, now| intake.handle_batch(now, SystemTime::now(), index, batch))?;
                }
                () = sleep_until(Some(deadline)) => {}
            }
        }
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
            Some(Ok((id, took, outcome))) = self.work.join_next() => {
                self.shared.update(|intake, now| intake.handle_outcome(now, self.index, id, took, outcome));
            }
            () = self.shared.streams[self.index].1.notified() => {}
        }
    }

    fn start_work(&mut self) {
        let granted = std::mem::take(&mut self.shared.state.lock().granted[self.index]);
        for work in granted {
            self.work.spawn(self.shared.clone().attempt(self.id(), work));
        }
    }

    /// On another thread, so that no ack waits for it.
    fn ask_policy(&mut self) {
        while self.policy.try_join_next().is_some() {}
        if !self.policy.is_empty() {
            return;
        }
        let (shared, index, now) = (self.shared.clone(), self.index, now());
        self.policy.spawn_blocking(move || {
            let answer = shared.hooks[index]
                .decide(now, &mut |epoch| shared.state.lock().intake.question(now, index, epoch));
            let digest = shared.hooks[index].digest();
            shared.update(|intake, _| intake.handle_answer(now, index, digest, answer));
            shared.streams[index].1.notify_one();
        });
    }
}

impl Shared {
    /// Changes the intake, and hands out the slots that this has made free.
    fn update<T>(&self, change: impl FnOnce(&mut Intake, Instant) -> T) -> T {
        let State { intake, granted } = &mut *self.state.lock();
        let result = change(intake, now());
        while let Some((index, work)) = intake.poll_work() {
            granted[index].push(work);
            self.streams[index].1.notify_one();
        }
        result
    }

    async fn attempt(self: Arc<Self>, stream: StreamId, Work { id, task, step, .. }: Work) -> Outcome {
        let started = now();
        let outcome = match step {
            Step::Apply => self.apply(stream, &task).await,
            Step::DeadLetter(reason) => {
                let put = async { self.dead_letters()?.put(stream, &task, &reason).await };
                guarded(put.map(|put| {
                    put.map_err(|error| {
                        ApplyError::Retry(format!("{error}. The task had failed with: {reason}"))
                    })
                }))
                .await
            }
        };
        (id, now() - started, outcome)
    }

    pub(super) async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError> {
        guarded(async { self.applier.apply(stream, task).await }).await
    }

    pub(super) fn dead_letters(&self) -> Result<&dyn DeadLetters, BoxError> {
        Ok(self
            .config
            .dead_letters
            .as_deref()
            .ok_or("this receiver has no dead-letter queue; set `Config::dead_letters`")?)
    }
}

async fn guarded(call: impl Future<Output = Result<(), ApplyError>>) -> Result<(), ApplyError> {
    match timeout(ATTEMPT_TIMEOUT, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => Err(ApplyError::Retry("the applier panicked".into())),
        Err(_) => Err(ApplyError::Retry(format!("the applier took over {ATTEMPT_TIMEOUT:?}"))),
    }
}
