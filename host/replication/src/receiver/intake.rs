//! All of a host's streams, and what they share: apply slots, memory and the applier's health.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer, ThrottleQuestion};
use evenkeel_policy::throttle::StreamId;

use super::health::Health;
use super::runs::{Work, WorkId};
use super::slots::{Claimant, Grant, Pools};
use super::stream::Stream;
use super::trackers::ProtocolError;
use crate::shards::{self, ShardPair};
use crate::{Ack, ApplyError, Batch, Config, PauseCause, Priority, StreamStatus, Tiers};

/// An ack that has news goes out this soon after the last.
pub(super) const PROGRESS_ACK: Duration = Duration::from_millis(50);
/// An ack goes out at once when it would free this much of the lanes' window at the sender, which is about
/// twice as large.
const PROMPT_ACK_TASKS: usize = 120;
/// A pause under which nothing is applied is lifted this often, until a task arrives, as only other tasks can
/// tell an outage from poison. A single ack could be over before a slow log has been read.
const PROBE_EVERY: Duration = Duration::from_secs(15);
/// A stream may hold this many times the memory that is still free, so one that is stuck leaves some.
const MEMORY_SHARE: usize = 8;

/// The receiver, with no clock and no runtime. A stream is named by its index in [`Intake::ids`].
///
/// After any other call, take all the work from [`Intake::poll_work`]. Call [`Intake::poll_ack`] after each
/// event of a stream and at its [`Intake::poll_deadline`]. Once a tick, put its question to the policy.
pub struct Intake {
    config: Arc<Config>,
    streams: Vec<ScheduledStream>,
    pools: Pools,
    health: Health,
    pending_bytes: usize,
}

/// A stream, with its work in the pools and the timing of its acks.
struct ScheduledStream {
    stream: Stream,
    /// The throttle list, as the pools know it.
    listed: BTreeSet<String>,
    /// How much of the stream's work waits for a slot.
    waiting: usize,
    running: BTreeMap<WorkId, HeldSlot>,
    last_ack: Instant,
    /// Whether anything has happened that the last ack did not tell.
    has_news: bool,
    /// When the stream last made progress, had no pause, or got tasks for a probe.
    last_probe: Instant,
}

/// The slot that a piece of work holds while it runs.
struct HeldSlot {
    pool: Priority,
    claimant: Claimant,
}

impl Intake {
    /// Makes an intake for a configuration that has been checked.
    pub fn new(now: Instant, config: Arc<Config>) -> Self {
        let pairs = shards::pairs(config.source_shards(), config.shards);
        Self {
            streams: pairs.map(|pair| ScheduledStream::new(now, pair, &config)).collect(),
            pools: Pools::new(config.high_concurrency, config.low_concurrency),
            health: Health::default(),
            pending_bytes: 0,
            config,
        }
    }

    /// Returns the id of every stream.
    pub fn ids(&self) -> Vec<StreamId> {
        self.streams.iter().map(|scheduled| scheduled.stream.id()).collect()
    }

    /// Returns whether the stream may be read. A pause is only advice to the sender; this is the bound.
    pub fn has_room(&self, index: usize) -> bool {
        let stream = &self.streams[index].stream;
        let free = self.config.max_pending_bytes.saturating_sub(self.pending_bytes);
        stream.has_room() && stream.pending_bytes() < free.saturating_mul(MEMORY_SHARE)
    }

    /// Returns whether any of the stream's work runs or waits for a slot.
    pub fn is_busy(&self, index: usize) -> bool {
        let scheduled = &self.streams[index];
        scheduled.waiting > 0 || !scheduled.running.is_empty()
    }

    /// See [`Stream::handle_batch`].
    pub fn handle_batch(
        &mut self,
        now: Instant,
        wall: SystemTime,
        index: usize,
        batch: Batch,
    ) -> Result<(), ProtocolError> {
        let scheduled = &mut self.streams[index];
        scheduled.has_news = true;
        if !batch.tasks.is_empty() && now >= scheduled.last_probe + PROBE_EVERY {
            scheduled.last_probe = now;
        }
        self.change(now, index, |stream| stream.handle_batch(now, wall, batch))
    }

    /// Returns the index of a stream, and its next work that has a slot.
    pub fn poll_work(&mut self) -> Option<(usize, Work)> {
        let Grant { stream: index, work, claimant } = self.pools.grant()?;
        let scheduled = &mut self.streams[index];
        scheduled.waiting -= 1;
        scheduled.running.insert(work.id, HeldSlot { pool: work.pool, claimant });
        Some((index, work))
    }

    /// Takes the result of work, and frees its slot. One from before a disconnect is ignored.
    pub fn handle_outcome(
        &mut self,
        now: Instant,
        index: usize,
        id: WorkId,
        took: Duration,
        outcome: Result<(), ApplyError>,
    ) {
        let scheduled = &mut self.streams[index];
        let Some(slot) = scheduled.running.remove(&id) else { return };
        if outcome.is_ok() {
            scheduled.has_news = true;
            scheduled.last_probe = now;
        }
        self.pools.of(slot.pool).release(slot.claimant);

        let evidence = self.health.evidence();
        let verdict =
            self.change(now, index, |stream| stream.handle_outcome(now, id, took, outcome, evidence));
        if let Some(was_applied) = verdict {
            self.health.handle_verdict(was_applied);
        }

        match (evidence.is_outage, self.is_outage()) {
            (false, true) => {
                tracing::error!("most applies fail, so replication is paused and nothing is set aside")
            }
            (true, false) => tracing::info!("applies work again"),
            _ => {}
        }
    }

    /// See [`Stream::question`].
    pub fn question(&mut self, now: Instant, index: usize, epoch: MemoryEpoch) -> ThrottleQuestion {
        self.streams[index].stream.question(now, epoch)
    }

    /// Takes what the policy with this digest answered, if it did.
    pub fn handle_answer(
        &mut self,
        now: Instant,
        index: usize,
        digest: String,
        answer: Option<ThrottleAnswer>,
    ) {
        let scheduled = &mut self.streams[index];
        scheduled.stream.handle_policy_digest(digest);
        if let Some(answer) = answer {
            scheduled.stream.handle_answer(now, answer);
        }

        let listed = scheduled.stream.list(now).iter().cloned().collect();
        if scheduled.listed == listed {
            return;
        }
        scheduled.listed = listed;
        scheduled.has_news = true;

        // The work that waits is queued again, in the line that the new list gives it.
        for work in self.pools.withdraw(index) {
            let is_listed = scheduled.listed.contains(&work.task.namespace_id);
            self.pools.of(work.pool).push(index, is_listed, work);
        }
    }

    /// Queues the retries that are due, and returns an ack if one is.
    pub fn poll_ack(&mut self, now: Instant, index: usize) -> Option<Ack> {
        self.change(now, index, |_| ());
        if now < self.ack_due(index) {
            return None;
        }

        let is_outage = self.is_outage();
        let scheduled = &mut self.streams[index];
        scheduled.last_ack = now;
        scheduled.has_news = false;
        let mut ack = scheduled.stream.ack(now)?;
        if let Some(tiers) = &mut ack.tiers {
            scheduled.adjust_pauses(now, tiers, is_outage);
        }
        Some(ack)
    }

    /// Returns when [`Intake::poll_ack`] next has something to do.
    pub fn poll_deadline(&self, index: usize) -> Instant {
        let ack_due = self.ack_due(index);
        self.streams[index].stream.poll_deadline().map_or(ack_due, |retry| retry.min(ack_due))
    }

    /// Returns the stream's work that has a slot.
    pub(super) fn running(&self, index: usize) -> Vec<WorkId> {
        self.streams[index].running.keys().copied().collect()
    }

    /// Counts a failure for each of these pieces of work that still runs, and is about to be cancelled after
    /// this long. Otherwise a task that hangs would never fail on short connections. It says nothing of the
    /// applier's health, as the work has not had its full time.
    pub(super) fn handle_overdue(&mut self, now: Instant, index: usize, ids: &[WorkId], took: Duration) {
        let evidence = self.health.evidence();
        let error =
            ApplyError::Retry(format!("the applier was still at it {took:?} after its connection ended"));
        for &id in ids {
            if self.streams[index].running.contains_key(&id) {
                self.streams[index].stream.handle_outcome(now, id, took, Err(error.clone()), evidence);
            }
        }
    }

    /// Cancels the stream's unapplied tasks. Those that run keep their slots until the disconnect.
    pub fn handle_stop(&mut self, now: Instant, index: usize) {
        self.change(now, index, Stream::handle_stop);
        self.pools.withdraw(index);
        self.streams[index].waiting = 0;
    }

    /// Makes the stream ready for a new connection. None of its work may still be running.
    pub fn handle_disconnect(&mut self, now: Instant, index: usize, cause: String) {
        self.handle_stop(now, index);
        self.streams[index].stream.handle_disconnect(cause);

        let running = std::mem::take(&mut self.streams[index].running);
        for slot in running.into_values() {
            self.pools.of(slot.pool).release(slot.claimant);
        }
    }

    /// Returns the stream as plain data.
    pub fn status(&self, now: Instant, wall: SystemTime, index: usize) -> StreamStatus {
        let mut status = self.streams[index].stream.status(now, wall);
        let host_wide_cause = if self.is_outage() {
            Some(PauseCause::Outage)
        } else if !self.has_room(index) {
            Some(PauseCause::Memory)
        } else {
            None
        };
        for lane in &mut status.lanes {
            lane.paused = host_wide_cause.or(lane.paused);
        }
        status
    }

    pub(super) fn is_outage(&self) -> bool {
        self.health.evidence().is_outage
    }

    /// Returns the memory that the unapplied tasks of all streams take.
    pub fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }

    fn ack_due(&self, index: usize) -> Instant {
        let ScheduledStream { last_ack, has_news, ref stream, .. } = self.streams[index];
        if stream.unacked_on_lanes() >= PROMPT_ACK_TASKS {
            return last_ack;
        }
        let interval = if has_news { PROGRESS_ACK.min(self.config.tick) } else { self.config.tick };
        last_ack + interval
    }

    /// Changes a stream, and then brings the byte count and the pools up to date with it.
    fn change<T>(&mut self, now: Instant, index: usize, change: impl FnOnce(&mut Stream) -> T) -> T {
        let ScheduledStream { stream, listed, waiting, .. } = &mut self.streams[index];
        self.pending_bytes -= stream.pending_bytes();
        let result = change(stream);
        self.pending_bytes += stream.pending_bytes();

        while let Some(work) = stream.poll_work(now) {
            *waiting += 1;
            let is_listed = listed.contains(&work.task.namespace_id);
            self.pools.of(work.pool).push(index, is_listed, work);
        }
        result
    }
}

impl ScheduledStream {
    fn new(now: Instant, shards: ShardPair, config: &Arc<Config>) -> Self {
        let id = StreamId {
            source_cluster: config.source_cluster_id,
            source_shard: shards.source,
            local_shard: shards.receiving,
        };
        Self {
            stream: Stream::new(now, id, config.clone()),
            listed: BTreeSet::new(),
            waiting: 0,
            running: BTreeMap::new(),
            last_ack: now,
            has_news: false,
            last_probe: now,
        }
    }

    /// Pauses both tiers in an outage, and lifts every pause while a probe is due.
    fn adjust_pauses(&mut self, now: Instant, tiers: &mut Tiers, is_outage: bool) {
        let is_paused = is_outage || tiers.high.pause || tiers.low.pause;
        if !is_paused {
            self.last_probe = now;
            return;
        }

        let is_probe_due = now >= self.last_probe + PROBE_EVERY;
        for tier in [&mut tiers.high, &mut tiers.low] {
            tier.pause = (tier.pause || is_outage) && !is_probe_due;
        }
    }
}
