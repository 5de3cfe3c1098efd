//! What a receiver and the drivers of its streams share: the intake, the source, the applier and the hooks.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::StreamId;
use evenkeel_runtime::now;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::intake::Intake;
use super::runs::{Step, Work, WorkId};
use super::workflow_locks::WorkflowLocks;
use crate::{Applier, ApplyError, BoxError, Config, DeadLetters, Source, Task};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Shared {
    pub(super) config: Arc<Config>,
    pub(super) source: Box<dyn Source>,
    applier: Box<dyn Applier>,
    /// Every stream, at its index in the intake.
    pub(super) streams: Vec<StreamHandle>,
    state: Mutex<IntakeState>,
    workflow_locks: WorkflowLocks,
    /// This is notified when a dead letter may have been added or removed.
    pub(super) dead_letters_changed: Notify,
}

/// The parts of a stream that are reached without the intake's lock.
pub(super) struct StreamHandle {
    pub(super) id: StreamId,
    pub(super) hook: Arc<dyn ThrottleHook>,
    /// Tells the stream's driver of new work or a new list.
    pub(super) wake_driver: Notify,
}

struct IntakeState {
    intake: Intake,
    /// For each stream, the work that has a slot and that its driver has yet to start.
    granted: Vec<Vec<Work>>,
}

/// How one attempt at a piece of work ended.
pub(super) struct FinishedWork {
    pub(super) id: WorkId,
    pub(super) took: Duration,
    pub(super) outcome: Result<(), ApplyError>,
}

impl Shared {
    pub(super) fn new(
        config: Config,
        source: Box<dyn Source>,
        applier: Box<dyn Applier>,
        hook: Arc<dyn ThrottleHook>,
    ) -> Self {
        let config = Arc::new(config);
        let intake = Intake::new(now(), config.clone());
        let handle_of = |id| StreamHandle {
            id,
            hook: hook.for_stream(id).unwrap_or_else(|| hook.clone()),
            wake_driver: Notify::new(),
        };
        let streams: Vec<_> = intake.ids().into_iter().map(handle_of).collect();
        let state = Mutex::new(IntakeState { intake, granted: vec![Vec::new(); streams.len()] });
        Self {
            config,
            source,
            applier,
            streams,
            state,
            workflow_locks: WorkflowLocks::default(),
            dead_letters_changed: Notify::new(),
        }
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Intake) -> T) -> T {
        read(&self.state.lock().intake)
    }

    /// Changes the intake, and hands out the slots that this has made free.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Intake, Instant) -> T) -> T {
        let IntakeState { intake, granted } = &mut *self.state.lock();
        let result = change(intake, now());
        while let Some((index, work)) = intake.poll_work() {
            granted[index].push(work);
            self.streams[index].wake_driver.notify_one();
        }
        result
    }

    /// Takes the work of a stream that has a slot. The caller must start it.
    pub(super) fn take_granted(&self, index: usize) -> Vec<Work> {
        std::mem::take(&mut self.state.lock().granted[index])
    }

    /// Puts a stream's question to its policy, and takes the answer. This blocks while the policy runs.
    pub(super) fn ask_policy(&self, now: Instant, index: usize) {
        let stream = &self.streams[index];
        let mut question = |epoch| self.state.lock().intake.question(now, index, epoch);
        let answer = stream.hook.decide(now, &mut question);

        let digest = stream.hook.digest();
        self.update(|intake, _| intake.handle_answer(now, index, digest, answer));
        stream.wake_driver.notify_one();
    }

    pub(super) async fn attempt(self: Arc<Self>, stream: StreamId, work: Work) -> FinishedWork {
        let workflow = self.workflow_locks.of(&work.task);
        let _apart_from_retries = workflow.lock.read().await;

        let started = now();
        let outcome = match &work.step {
            Step::Apply => self.apply(stream, &work.task).await,
            Step::DeadLetter(reason) => self.set_aside(stream, &work.task, reason).await,
        };
        FinishedWork { id: work.id, took: now() - started, outcome }
    }

    /// Applies a dead letter's task, once no task of its workflow is under way.
    pub(super) async fn apply_alone(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError> {
        let workflow = self.workflow_locks.of(task);
        let _alone = workflow.lock.write().await;
        self.apply(stream, task).await
    }

    async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError> {
        guarded(async { self.applier.apply(stream, task).await }).await
    }

    async fn set_aside(&self, stream: StreamId, task: &Task, reason: &str) -> Result<(), ApplyError> {
        let put = async { self.dead_letters()?.put(stream, task, reason).await };
        let as_retry = |error| ApplyError::Retry(format!("{error}. The task had failed with: {reason}"));
        let outcome = guarded(async { put.await.map_err(as_retry) }).await;
        self.dead_letters_changed.notify_one();
        outcome
    }

    pub(super) fn dead_letters(&self) -> Result<&dyn DeadLetters, BoxError> {
        match &self.config.dead_letters {
            Some(store) => Ok(store.as_ref()),
            None => Err("this receiver has no dead-letter queue; set `Config::dead_letters`".into()),
        }
    }
}

/// Turns a panic or a hang in the user's code into a retry.
pub(super) async fn guarded<T>(call: impl Future<Output = Result<T, ApplyError>>) -> Result<T, ApplyError> {
    match timeout(ATTEMPT_TIMEOUT, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => Err(ApplyError::Retry("the applier panicked".into())),
        Err(_) => Err(ApplyError::Retry(format!("the applier took over {ATTEMPT_TIMEOUT:?}"))),
    }
}
