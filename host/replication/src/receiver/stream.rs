//! One replication stream, across its connections, with no clock and no runtime.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer, ThrottleQuestion};
use evenkeel_policy::throttle::StreamId;

use super::health::Evidence;
use super::runs::{Runs, Step, Work, WorkId, pool_of};
use super::throttle::Throttle;
use super::trackers::{ProtocolError, TrackedBatch, Trackers};
use crate::{
    Ack, ApplyError, Batch, Config, HeldBy, Lane, LaneStatus, ListedNamespace, Priority, StreamStatus, Task,
};

/// The receiving side of one stream.
pub struct Stream {
    config: Arc<Config>,
    /// The lanes of the present connection.
    trackers: Trackers,
    /// The unapplied tasks of the present connection.
    runs: Runs,
    is_stopping: bool,
    throttle: Throttle,
    /// The policy's digest, for the log.
    digest: String,
    last_work_id: u64,
    /// How many tasks of isolated lanes have finished since the last ack.
    unacked_on_lanes: usize,
    /// The parts of the status that are not derived.
    totals: StreamStatus,
}

impl Stream {
    /// Makes a stream that is ready for its first batch.
    pub fn new(now: Instant, id: StreamId, config: Arc<Config>) -> Self {
        Self {
            config,
            trackers: Trackers::default(),
            runs: Runs::default(),
            is_stopping: false,
            throttle: Throttle::new(now),
            digest: String::new(),
            last_work_id: 0,
            unacked_on_lanes: 0,
            totals: StreamStatus { id, ..StreamStatus::default() },
        }
    }

    pub(super) fn id(&self) -> StreamId {
        self.totals.id
    }

    pub(super) fn has_room(&self) -> bool {
        self.runs.len() < self.config.max_pending_tasks
    }

    pub(super) fn unacked_on_lanes(&self) -> usize {
        self.unacked_on_lanes
    }

    pub(super) fn pending_bytes(&self) -> usize {
        self.runs.bytes()
    }

    pub(super) fn list(&self, now: Instant) -> &[String] {
        self.throttle.list(now)
    }

    /// Takes a batch. `wall` is the time of day, to compare with the tasks' creation times.
    pub fn handle_batch(
        &mut self,
        now: Instant,
        wall: SystemTime,
        batch: Batch,
    ) -> Result<(), ProtocolError> {
        self.trackers.check(&batch, self.config.max_lanes)?;

        let priority = batch.priority;
        for task in batch.tasks.iter().filter(|task| pool_of(priority, task) == Priority::High) {
            self.throttle.tenants.handle_arrival(now, &task.namespace_id);
        }

        let TrackedBatch { lane, new_tasks, lane_change } = self.trackers.track(now, batch, wall);
        if let (Lane::Isolated(namespace), Some(change)) = (&lane, lane_change) {
            self.log_lane(namespace, change);
        }

        // During a stop, tasks are tracked and never scheduled, so they hold the ack back.
        if !self.is_stopping {
            for task in new_tasks {
                let pool = pool_of(priority, &task);
                self.schedule(now, wall, lane.clone(), pool, task);
            }
        }
        Ok(())
    }

    fn schedule(&mut self, now: Instant, wall: SystemTime, lane: Lane, pool: Priority, task: Task) {
        self.last_work_id += 1;
        let id = WorkId(self.last_work_id);
        if pool == Priority::High {
            let age = task.created.and_then(|created| wall.duration_since(created).ok()).unwrap_or_default();
            self.throttle.tenants.handle_tracked(now, &task.namespace_id, id, age);
        }
        self.runs.push(now, id, lane, pool, task);
    }

    /// Returns the next piece of work that is due.
    pub fn poll_work(&mut self, now: Instant) -> Option<Work> {
        self.runs.poll_work(now)
    }

    /// Returns when more work falls due.
    pub fn poll_deadline(&self) -> Option<Instant> {
        self.runs.poll_deadline()
    }

    /// Takes the result of a piece of work. One from before a stop is ignored.
    ///
    /// Returns what the result says of the applier, if anything: `true` that it works, or `false` that it has
    /// failed another task.
    pub fn handle_outcome(
        &mut self,
        now: Instant,
        id: WorkId,
        took: Duration,
        outcome: Result<(), ApplyError>,
        evidence: Evidence,
    ) -> Option<bool> {
        match outcome {
            Ok(()) => self.handle_success(now, id, took),
            Err(error) => self.handle_failure(now, id, took, &error, evidence),
        }
    }

    fn handle_success(&mut self, now: Instant, id: WorkId, took: Duration) -> Option<bool> {
        let finished = self.runs.finish(now, id)?;
        let Work { task, step, .. } = &finished.work;
        let was_applied = *step == Step::Apply;

        self.trackers.finish(&finished.lane, task.id);
        if matches!(finished.lane, Lane::Isolated(_)) {
            self.unacked_on_lanes += 1;
        }
        self.throttle.tenants.handle_finished(now, &task.namespace_id, id, took, was_applied);

        match step {
            Step::Apply => self.totals.applied += 1,
            Step::DeadLetter(reason) => {
                self.totals.dead_letters += 1;
                let stream = self.totals.id;
                tracing::error!(%stream, task = task.id, reason, "set a task aside as a dead letter");
            }
        }
        was_applied.then_some(true)
    }

    fn handle_failure(
        &mut self,
        now: Instant,
        id: WorkId,
        took: Duration,
        error: &ApplyError,
        evidence: Evidence,
    ) -> Option<bool> {
        let failed = self.runs.fail(now, id, error, evidence, self.config.max_attempts)?;
        let task = &failed.work.task;
        self.throttle.tenants.handle_failure(&task.namespace_id, id, took);

        // A repeated failure, or a task that is invalid, says nothing new of the applier.
        let is_first_failure = failed.failures.as_ref()?.count == 1;
        if !is_first_failure || !matches!(error, ApplyError::Retry(_)) {
            return None;
        }
        if !evidence.is_outage {
            let stream = self.totals.id;
            tracing::warn!(%stream, task = task.id, error = error.to_string(), "cannot apply a task");
        }
        Some(false)
    }

    /// Returns what to ask the policy. One question is open at a time.
    pub fn question(&mut self, now: Instant, epoch: MemoryEpoch) -> ThrottleQuestion {
        self.throttle.question(now, epoch, self.totals.id, &self.trackers, &self.config)
    }

    /// Takes the policy's answer, less any namespace that is unknown, protected, repeated or over the cap.
    pub fn handle_answer(&mut self, now: Instant, answer: ThrottleAnswer) {
        let has_changed = self.throttle.handle_answer(now, answer, &self.trackers, &self.config);
        if has_changed {
            let stream = self.totals.id;
            let digest = &self.digest;
            let listed = self.throttle.list(now);
            tracing::info!(hook = %"throttle", %digest, %stream, ?listed, "throttle list changed");
        }
    }

    /// Names the policy in later log events.
    pub(super) fn handle_policy_digest(&mut self, digest: String) {
        self.digest = digest;
    }

    /// Drops the lanes that have retired and drained, and returns an ack if one can be sent yet.
    pub fn ack(&mut self, now: Instant) -> Option<Ack> {
        self.unacked_on_lanes = 0;
        for namespace in self.trackers.drop_drained_lanes() {
            self.log_lane(&namespace, "dropped");
        }
        let ack = self.trackers.ack(self.config.pause_above, self.throttle.list(now))?;
        self.totals.acked = Some(ack.overall.id);
        self.runs.handle_acked(ack.overall.id);
        Some(ack)
    }

    /// Cancels every unapplied task of this connection, and any that it still brings.
    pub fn handle_stop(&mut self) {
        self.is_stopping = true;
        self.runs.cancel_all();
        self.throttle.tenants.handle_disconnect();
    }

    /// Makes ready for a new connection. Traffic figures, memory, failures and the list carry over.
    pub fn handle_disconnect(&mut self, cause: String) {
        self.handle_stop();
        self.is_stopping = false;
        self.trackers = Trackers::default();
        self.totals.disconnects += 1;
        self.totals.last_error = Some(cause);
    }

    /// Returns the stream as plain data.
    pub fn status(&self, now: Instant, wall: SystemTime) -> StreamStatus {
        let mut lanes = self.trackers.lane_status(wall, self.config.pause_above);
        for status in &mut lanes {
            status.namespace = status.lane.namespace_id().and_then(|id| self.config.names.name(id));
        }
        let named = |id: &String| ListedNamespace { id: id.clone(), name: self.config.names.name(id) };
        StreamStatus {
            connected: self.trackers.has_had_a_batch(),
            tiered: self.trackers.is_tiered(),
            pending: self.trackers.pending(),
            throttled: self.throttle.list(now).iter().map(named).collect(),
            held_by: self.held_by(&lanes),
            lanes,
            ..self.totals.clone()
        }
    }

    /// Finds the oldest unapplied task, which the ack cannot pass.
    fn held_by(&self, lanes: &[LaneStatus]) -> Option<HeldBy> {
        let lowest = lanes.iter().filter(|lane| lane.pending > 0).min_by_key(|lane| lane.acked)?;
        let oldest = self.runs.find(&lowest.lane, lowest.acked)?;
        let namespace_id = oldest.work.task.namespace_id.clone();
        Some(HeldBy {
            lane: lowest.lane.clone(),
            task: lowest.acked,
            namespace: self.config.names.name(&namespace_id),
            namespace_id,
            failures: oldest.failures.as_ref().map_or(0, |failures| failures.count),
            last_error: oldest.failures.as_ref().map(|failures| failures.last_error.clone()),
        })
    }

    fn log_lane(&self, namespace: &str, change: &str) {
        let stream = self.totals.id;
        tracing::info!(hook = %"throttle", digest = %self.digest, %stream, namespace, "lane {change}");
    }
}
