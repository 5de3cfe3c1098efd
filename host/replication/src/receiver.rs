//! The tokio driver around the streams.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::StreamId;
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Applier, ApplyError, BoxError, Config, Priority, Source, Step, Stream, StreamStatus, Work, WorkId,
};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RECONNECT: Duration = Duration::from_millis(200);
const MAX_RECONNECT: Duration = Duration::from_secs(5);
/// The policy is asked this fraction of a tick ahead of the ack, which never waits for it.
const POLICY_LEAD_DIVISOR: u32 = 10;

/// Keeps a stream open for each shard, and applies what arrives.
pub struct Receiver {
    streams: Vec<(StreamId, SharedStream)>,
    shared: Arc<Shared>,
}

type SharedStream = Arc<Mutex<Stream>>;
type Outcome = (WorkId, Duration, Result<(), ApplyError>);

struct Shared {
    config: Arc<Config>,
    source: Box<dyn Source>,
    applier: Box<dyn Applier>,
    hook: Arc<dyn ThrottleHook>,
    high_slots: Semaphore,
    low_slots: Semaphore,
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
        let stream = |shard| {
            let id = StreamId {
                source_cluster: config.source_cluster_id,
                source_shard: shard,
                local_shard: shard,
            };
            (id, Arc::new(Mutex::new(Stream::new(now(), id, config.clone()))))
        };
        let streams = (1..=config.shards).map(stream).collect();
        let slots = |count: usize| Semaphore::new(count.clamp(1, Semaphore::MAX_PERMITS));
        let (high_slots, low_slots) = (slots(config.high_concurrency), slots(config.low_concurrency));
        let shared = Shared {
            config,
            source: Box::new(source),
            applier: Box::new(applier),
            hook,
            high_slots,
            low_slots,
        };
        Ok(Self { streams, shared: Arc::new(shared) })
    }

    /// Runs until `stop` is cancelled, and returns once all that it started has ended.
    pub async fn run(&self, stop: CancellationToken) {
        let mut drivers = JoinSet::new();
        for (id, state) in self.streams.clone() {
            let driver = Driver {
                id,
                state,
                shared: self.shared.clone(),
                work: JoinSet::new(),
                policy: JoinSet::new(),
            };
            drivers.spawn(driver.run(stop.clone()));
        }
        drivers.join_all().await;
    }

    /// Every stream, in order of shard.
    pub fn status(&self) -> Vec<StreamStatus> {
        self.streams.iter().map(|(_, stream)| stream.lock().status(now())).collect()
    }
}

/// Tokio's clock, which tests can pause.
fn now() -> std::time::Instant {
    Instant::now().into_std()
}

/// So that the streams of a host do not all act at once.
fn jittered(duration: Duration) -> Duration {
    duration.mul_f64(0.9 + 0.1 * fastrand::f64())
}

struct Driver {
    id: StreamId,
    state: SharedStream,
    shared: Arc<Shared>,
    work: JoinSet<Outcome>,
    /// At most one call.
    policy: JoinSet<()>,
}

impl Driver {
    async fn run(mut self, stop: CancellationToken) {
        let mut backoff = FIRST_RECONNECT;
        while !stop.is_cancelled() {
            let opened = Instant::now();
            let ended = stop.run_until_cancelled(self.connect()).await;
            // Temporal resends a task without its payload, so what has arrived is worth applying.
            let _ = timeout(DRAIN_TIMEOUT, self.drain()).await;
            // No task of the next connection may overtake one that is still being applied.
            self.state.lock().handle_stop();
            self.work.shutdown().await;
            let Some(Err(cause)) = ended else { break };

            let cause = cause.to_string();
            backoff = if opened.elapsed() > 2 * MAX_RECONNECT { FIRST_RECONNECT } else { backoff };
            tracing::warn!(stream = %self.id, cause, retry_in = ?backoff, "replication stream ended");
            self.state.lock().handle_disconnect(cause);
            stop.run_until_cancelled(sleep(jittered(backoff))).await;
            backoff = MAX_RECONNECT.min(backoff * 2);
        }
        self.policy.shutdown().await;
    }

    async fn connect(&mut self) -> Result<std::convert::Infallible, BoxError> {
        let Config { tick, liveness_timeout, max_lifetime, .. } = *self.shared.config;
        let silent = || format!("the sender was silent for {liveness_timeout:?}");
        let (acks, mut outbox) = mpsc::channel(1);
        let outbox = stream::poll_fn(move |context| outbox.poll_recv(context)).boxed();
        let mut batches = timeout(liveness_timeout, self.shared.source.connect(self.id, outbox))
            .await
            .map_err(|_| silent())??;
        self.state.lock().handle_policy_digest(self.shared.hook.digest());

        let opened = Instant::now();
        let every_tick = |first: Duration| {
            let mut timer = interval_at(opened + first, tick);
            timer.set_missed_tick_behavior(MissedTickBehavior::Skip);
            timer
        };
        let (mut policy_timer, mut ack_timer) =
            (every_tick(tick - tick / POLICY_LEAD_DIVISOR), every_tick(tick));
        let (lifetime, mut last_heard) = (max_lifetime.map(jittered), opened);
        loop {
            let (has_room, retry_at) = self.start_work();
            if !has_room {
                last_heard = Instant::now();
            }
            tokio::select! {
                biased;
                _ = policy_timer.tick() => self.ask_policy(),
                _ = ack_timer.tick() => {
                    // If the last ack has not been taken, the sender is not reading. The next will do.
                    if let Ok(slot) = acks.try_reserve() && let Some(ack) = self.state.lock().ack(now()) {
                        slot.send(ack);
                    }
                    if last_heard.elapsed() >= liveness_timeout {
                        return Err(silent().into());
                    }
                    if lifetime.is_some_and(|lifetime| opened.elapsed() >= lifetime) {
                        return Err("it reached its maximum lifetime".into());
                    }
                }
                Some(outcome) = self.work.join_next() => {
                    let (id, took, outcome) = outcome?;
                    self.state.lock().handle_outcome(now(), id, took, outcome);
                }
                () = sleep_until(retry_at.unwrap_or(opened)), if retry_at.is_some() => {}
                batch = batches.next(), if has_room => {
                    // Temporal ends a stream that it refuses with OK and no reason.
                    let batch = batch.ok_or("the sender closed it; if that repeats, check the cluster ids and the shard count")??;
                    last_heard = Instant::now();
                    self.state.lock().handle_batch(now(), SystemTime::now(), batch)?;
                }
            }
        }
    }

    async fn drain(&mut self) {
        self.start_work();
        while let Some(Ok((id, took, outcome))) = self.work.join_next().await {
            self.state.lock().handle_outcome(now(), id, took, outcome);
            self.start_work();
        }
    }

    /// Returns whether the stream has room, and when more work falls due.
    fn start_work(&mut self) -> (bool, Option<Instant>) {
        let mut state = self.state.lock();
        while let Some(work) = state.poll_work(now()) {
            self.work.spawn(self.shared.clone().attempt(self.id, work));
        }
        (state.has_room(), state.poll_deadline().map(Instant::from_std))
    }

    fn ask_policy(&mut self) {
        while self.policy.try_join_next().is_some() {}
        if !self.policy.is_empty() {
            return;
        }
        let (hook, state, now) = (self.shared.hook.clone(), self.state.clone(), now());
        self.policy.spawn_blocking(move || {
            let answer = hook.decide(now, &mut |epoch| state.lock().question(now, epoch));
            let mut state = state.lock();
            state.handle_policy_digest(hook.digest());
            if let Some(answer) = answer {
                state.handle_answer(now, answer);
            }
        });
    }
}

impl Shared {
    async fn attempt(self: Arc<Self>, stream: StreamId, work: Work) -> Outcome {
        let _slot = match work.pool {
            Priority::High => self.high_slots.acquire().await,
            Priority::Low => self.low_slots.acquire().await,
        };
        let call = async {
            match &work.step {
                Step::Apply => self.applier.apply(stream, &work.task).await,
                Step::DeadLetter(reason) => self.applier.dead_letter(stream, &work.task, reason).await,
            }
        };
        let started = Instant::now();
        let outcome = match timeout(ATTEMPT_TIMEOUT, AssertUnwindSafe(call).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(ApplyError::Retry("the applier panicked".into())),
            Err(_) => Err(ApplyError::Retry(format!("the applier took over {ATTEMPT_TIMEOUT:?}"))),
        };
        (work.id, started.elapsed(), outcome)
    }
}
