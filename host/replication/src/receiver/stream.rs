//! One replication stream, across its connections, with no clock and no runtime.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer, ThrottleQuestion};
use evenkeel_policy::throttle::StreamId;

use super::health::Evidence;
use super::runs::{Runs, Step, Work, WorkId, pool_of};
use super::throttle::Throttle;
use super::trackers::{ProtocolError, Tracked, Trackers};
use crate::{
    Ack, ApplyError, Batch, Config, HeldBy, Lane, LaneStatus, ListedNamespace, Priority, StreamStatus,
};

/// The receiving side of one stream.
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
    /// The tasks of isolated lanes that have finished since the last ack.
    unacked_on_lanes: usize,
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
        let Tracked { lane, new_tasks, lane_change } = self.trackers.track(now, batch, wall);
        if let (Lane::Isolated(namespace), Some(change)) = (&lane, lane_change) {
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
    ///
    /// Returns what it says of the applier, if anything: that it works, or that it has failed another task.
    pub fn handle_outcome(
        &mut self,
        now: Instant,
        id: WorkId,
        took: Duration,
        outcome: Result<(), ApplyError>,
        evidence: Evidence,
    ) -> Option<bool> {
        let (stream, tenants) = (self.totals.id, &mut self.throttle.tenants);
        if let Err(error) = outcome {
            let entry = self.runs.fail(now, id, &error, evidence, self.config.max_attempts)?;
            tenants.handle_failure(&entry.work.task.namespace_id, id, took);
            let is_news = entry.trouble.as_ref()?.failures == 1 && matches!(error, ApplyError::Retry(_));
            if is_news && !evidence.is_outage {
                tracing::warn!(%stream, task = entry.work.task.id, error = error.to_string(), "cannot apply a task");
            }
            return is_news.then_some(false);
        }
        let entry = self.runs.finish(now, id)?;
        let Work { task, step, .. } = &entry.work;
        self.trackers.finish(&entry.lane, task.id);
        self.unacked_on_lanes += usize::from(matches!(entry.lane, Lane::Isolated(_)));
        tenants.handle_finished(now, &task.namespace_id, id, took, *step == Step::Apply);
        match step {
            Step::Apply => self.totals.applied += 1,
            Step::DeadLetter(reason) => {
                self.totals.dead_letters += 1;
                tracing::error!(%stream, task = task.id, reason, "set a task aside as a dead letter");
            }
        }
        (*step == Step::Apply).then_some(true)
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
    pub(super) fn handle_policy_digest(&mut self, digest: String) {
        self.digest = digest;
    }

    /// An ack, if one can be sent yet. Drops the lanes that have retired and drained.
    pub fn ack(&mut self, now: Instant) -> Option<Ack> {
        self.unacked_on_lanes = 0;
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

    fn held_by(&self, lanes: &[LaneStatus]) -> Option<HeldBy> {
        let lowest = lanes.iter().filter(|lane| lane.pending > 0).min_by_key(|lane| lane.acked)?;
        let entry = self.runs.find(&lowest.lane, lowest.acked)?;
        let namespace_id = entry.work.task.namespace_id.clone();
        Some(HeldBy {
            lane: lowest.lane.clone(),
            task: lowest.acked,
            namespace: self.config.names.name(&namespace_id),
            namespace_id,
            failures: entry.trouble.as_ref().map_or(0, |trouble| trouble.failures),
            last_error: entry.trouble.as_ref().map(|trouble| trouble.last_error.clone()),
        })
    }

    fn log_lane(&self, namespace: &str, change: &str) {
        tracing::info!(hook = %"throttle", digest = %self.digest, stream = %self.totals.id, namespace, "lane {change}");
    }
}
