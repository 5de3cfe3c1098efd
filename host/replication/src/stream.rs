//! One replication stream, across its connections, with no clock and no runtime.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer, ThrottleQuestion};
use evenkeel_policy::throttle::StreamId;

use crate::runs::{Runs, pool_of};
use crate::throttle::Throttle;
use crate::trackers::{LaneKey, Tracked, Trackers};
use crate::{
    Ack, ApplyError, Batch, Config, ListedNamespace, Priority, ProtocolError, Step, StreamStatus, Work,
    WorkId,
};

/// The receiving side of one stream.
///
/// Feed it with the `handle_*` methods. After each, take all the work from [`Stream::poll_work`], and
/// come back at [`Stream::poll_deadline`]. Once a tick, put [`Stream::question`] to the policy and
/// send [`Stream::ack`].
pub struct Stream {
    config: Arc<Config>,
    /// Of the present connection, like `runs`.
    trackers: Trackers,
    runs: Runs,
    is_stopping: bool,
    throttle: Throttle,
    /// Of the policy, for the log.
    digest: String,
    last_work_id: u64,
    /// The parts of the status that are not derived.
    totals: StreamStatus,
}

impl Stream {
    /// A stream that is ready for its first batch.
    pub fn new(now: Instant, id: StreamId, config: Arc<Config>) -> Self {
        Self {
            config,
            trackers: Trackers::default(),
            runs: Runs::default(),
            is_stopping: false,
            throttle: Throttle::new(now),
            digest: String::new(),
            last_work_id: 0,
            totals: StreamStatus { id, ..StreamStatus::default() },
        }
    }

    /// Whether there is room for another batch. A pause is only advice to the sender; this is the bound.
    pub fn has_room(&self) -> bool {
        self.runs.len() < self.config.max_pending_tasks && self.runs.bytes() < self.config.max_pending_bytes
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
        let Tracked { lane, new_tasks, lane_change } = self.trackers.track(now, batch, wall);
        if let (LaneKey::Isolated(namespace), Some(change)) = (&lane, lane_change) {
            self.log_lane(namespace, change);
        }
        // Tracked but never scheduled, these hold the ack back.
        if self.is_stopping {
            return Ok(());
        }
        for task in new_tasks {
            self.last_work_id += 1;
            let (id, pool) = (WorkId(self.last_work_id), pool_of(priority, &task));
            if pool == Priority::High {
                let age =
                    task.created.and_then(|created| wall.duration_since(created).ok()).unwrap_or_default();
                self.throttle.tenants.handle_tracked(now, &task.namespace_id, id, age);
            }
            self.runs.push(now, id, lane.clone(), pool, task);
        }
        Ok(())
    }

    /// The next piece of work that is due.
    pub fn poll_work(&mut self, now: Instant) -> Option<Work> {
        self.runs.poll_work(now)
    }

    /// When more work falls due.
    pub fn poll_deadline(&self) -> Option<Instant> {
        self.runs.poll_deadline()
    }

    /// Takes the result of a piece of work. One from before a stop is ignored.
    pub fn handle_outcome(
        &mut self,
        now: Instant,
        id: WorkId,
        took: Duration,
        outcome: Result<(), ApplyError>,
    ) {
        let (stream, tenants) = (self.totals.id, &mut self.throttle.tenants);
        if let Err(error) = outcome {
            let Some(entry) = self.runs.fail(now, id, &error) else { return };
            tenants.handle_failure(&entry.work.task.namespace_id, id, took);
            if entry.is_first_failure() {
                tracing::warn!(%stream, task = entry.work.task.id, error = error.to_string(), "cannot apply a task");
            }
        } else if let Some(entry) = self.runs.finish(now, id) {
            let Work { task, step, .. } = &entry.work;
            self.trackers.finish(&entry.lane, task.id);
            tenants.handle_finished(now, &task.namespace_id, id, took, *step == Step::Apply);
            match step {
                Step::Apply => self.totals.applied += 1,
                Step::DeadLetter(reason) => {
                    self.totals.dead_letters += 1;
                    tracing::error!(%stream, task = task.id, reason, "set a task aside as a dead letter");
                }
            }
        }
    }

    /// What to ask the policy. One question is open at a time.
    pub fn question(&mut self, now: Instant, epoch: MemoryEpoch) -> ThrottleQuestion {
        self.throttle.question(now, epoch, self.totals.id, &self.trackers, &self.config)
    }

    /// Takes the policy's answer, less any namespace that is unknown, protected, repeated or over the cap.
    pub fn handle_answer(&mut self, now: Instant, answer: ThrottleAnswer) {
        if self.throttle.handle_answer(now, answer, &self.trackers, &self.config) {
            let (stream, digest, listed) = (self.totals.id, &self.digest, self.throttle.list(now));
            tracing::info!(hook = %"throttle", %digest, %stream, ?listed, "throttle list changed");
        }
    }

    /// Names the policy in later log events.
    pub fn handle_policy_digest(&mut self, digest: String) {
        self.digest = digest;
    }

    /// The ack for this tick, if one can be sent yet. Drops the lanes that have retired and drained.
    pub fn ack(&mut self, now: Instant) -> Option<Ack> {
        for namespace in self.trackers.drop_drained_lanes() {
            self.log_lane(&namespace, "dropped");
        }
        let ack = self.trackers.ack(self.config.pause_above, self.throttle.list(now))?;
        self.totals.acked = Some(ack.overall.id);
        Some(ack)
    }

    /// Cancels every unapplied task of this connection, and any that it still brings.
    pub fn handle_stop(&mut self) {
        (self.is_stopping, self.runs) = (true, Runs::default());
        self.throttle.tenants.handle_disconnect();
    }

    /// Makes ready for a new connection. Traffic figures, memory and the list carry over.
    pub fn handle_disconnect(&mut self, cause: String) {
        self.handle_stop();
        (self.is_stopping, self.trackers) = (false, Trackers::default());
        self.totals.disconnects += 1;
        self.totals.last_error = Some(cause);
    }

    /// The stream as plain data.
    pub fn status(&self, now: Instant) -> StreamStatus {
        let named = |id: &String| ListedNamespace { id: id.clone(), name: self.config.names.name(id) };
        StreamStatus {
            connected: self.trackers.has_had_a_batch(),
            tiered: self.trackers.is_tiered(),
            pending: self.trackers.pending(),
            throttled: self.throttle.list(now).iter().map(named).collect(),
            lanes: self.trackers.lane_status(),
            ..self.totals.clone()
        }
    }

    fn log_lane(&self, namespace: &str, change: &str) {
        tracing::info!(hook = %"throttle", digest = %self.digest, stream = %self.totals.id, namespace, "lane {change}");
    }
}
