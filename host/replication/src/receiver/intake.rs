//! All of a host's streams, and what they share: apply slots, memory and the applier's health.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer, ThrottleQuestion};
use evenkeel_policy::throttle::StreamId;

use super::health::Health;
use super::runs::{Work, WorkId};
use super::slots::{Claimant, Slots};
use super::stream::Stream;
use super::trackers::ProtocolError;
use crate::{Ack, ApplyError, Batch, Config, PauseCause, Priority, StreamStatus, shards};

/// An ack that has news goes out this soon after the last.
pub(super) const PROGRESS_ACK: Duration = Duration::from_millis(50);
/// And at once when it would free this much of the lanes' window at the sender, which is about twice as large.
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
    members: Vec<Member>,
    /// By priority.
    pools: [Slots; 2],
    health: Health,
    pending_bytes: usize,
}

struct Member {
    stream: Stream,
    /// The throttle list, as the pools know it.
    listed: BTreeSet<String>,
    waiting: usize,
    running: BTreeMap<WorkId, (Priority, Claimant)>,
    last_ack: Instant,
    has_news: bool,
    /// When the stream last made progress, had no pause, or got tasks for a probe.
    last_probe: Instant,
}

impl Intake {
    /// The configuration has been checked.
    pub fn new(now: Instant, config: Arc<Config>) -> Self {
        let member = |(source_shard, local_shard)| Member {
            stream: Stream::new(
                now,
                StreamId { source_cluster: config.source_cluster_id, source_shard, local_shard },
                config.clone(),
            ),
            listed: BTreeSet::new(),
            waiting: 0,
            running: BTreeMap::new(),
            last_ack: now,
            has_news: false,
            last_probe: now,
        };
        Self {
            members: shards::pairs(config.source_shards(), config.shards).map(member).collect(),
            pools: [config.high_concurrency, config.low_concurrency].map(Slots::new),
            health: Health::default(),
            pending_bytes: 0,
            config,
        }
    }

    /// Every stream.
    pub fn ids(&self) -> Vec<StreamId> {
        self.members.iter().map(|member| member.stream.id()).collect()
    }

    /// Whether the stream may be read. A pause is only advice to the sender; this is the bound.
    pub fn has_room(&self, index: usize) -> bool {
        let (stream, free) =
            (&self.members[index].stream, self.config.max_pending_bytes.saturating_sub(self.pending_bytes));
        stream.has_room() && stream.pending_bytes() < free.saturating_mul(MEMORY_SHARE)
    }

    /// Whether any of the stream's work runs or waits for a slot.
    pub fn is_busy(&self, index: usize) -> bool {
        self.members[index].waiting + self.members[index].running.len() > 0
    }

    /// See [`Stream::handle_batch`].
    pub fn handle_batch(
        &mut self,
        now: Instant,
        wall: SystemTime,
        index: usize,
        batch: Batch,
    ) -> Result<(), ProtocolError> {
        let member = &mut self.members[index];
        member.has_news = true;
        if !batch.tasks.is_empty() && now >= member.last_probe + PROBE_EVERY {
            member.last_probe = now;
        }
        self.change(now, index, |stream| stream.handle_batch(now, wall, batch))
    }

    /// The next work that has a slot, and its stream.
    pub fn poll_work(&mut self) -> Option<(usize, Work)> {
        let (index, work, claimant) = self.pools.iter_mut().find_map(Slots::grant)?;
        let member = &mut self.members[index];
        member.waiting -= 1;
        member.running.insert(work.id, (work.pool, claimant));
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
        let member = &mut self.members[index];
        let Some((pool, claimant)) = member.running.remove(&id) else { return };
        if outcome.is_ok() {
            (member.has_news, member.last_probe) = (true, now);
        }
        self.pools[pool as usize].release(claimant);
        let evidence = self.health.evidence();
        if let Some(was_applied) =
            self.change(now, index, |stream| stream.handle_outcome(now, id, took, outcome, evidence))
        {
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
        self.members[index].stream.question(now, epoch)
    }

    /// Takes what the policy with this digest answered, if it did.
    pub fn handle_answer(
        &mut self,
        now: Instant,
        index: usize,
        digest: String,
        answer: Option<ThrottleAnswer>,
    ) {
        let member = &mut self.members[index];
        member.stream.handle_policy_digest(digest);
        answer.into_iter().for_each(|answer| member.stream.handle_answer(now, answer));
        let listed = member.stream.list(now).iter().cloned().collect();
        if member.listed != listed {
            (member.listed, member.has_news) = (listed, true);
            for pool in &mut self.pools {
                for work in pool.withdraw(index) {
                    pool.push(index, member.listed.contains(&work.task.namespace_id), work);
                }
            }
        }
    }

    /// Queues the retries that are due, and returns an ack if one is.
    pub fn poll_ack(&mut self, now: Instant, index: usize) -> Option<Ack> {
        self.change(now, index, |_| ());
        if now < self.ack_due(index) {
            return None;
        }
        let (is_outage, member) = (self.is_outage(), &mut self.members[index]);
        (member.last_ack, member.has_news) = (now, false);
        let mut ack = member.stream.ack(now)?;
        if let Some(tiers) = &mut ack.tiers {
            let is_paused = is_outage || tiers.high.pause || tiers.low.pause;
            let is_probe = is_paused && now >= member.last_probe + PROBE_EVERY;
            if !is_paused {
                member.last_probe = now;
            }
            for tier in [&mut tiers.high, &mut tiers.low] {
                tier.pause = (tier.pause || is_outage) && !is_probe;
            }
        }
        Some(ack)
    }

    /// When [`Intake::poll_ack`] next has something to do.
    pub fn poll_deadline(&self, index: usize) -> Instant {
        let ack_due = self.ack_due(index);
        self.members[index].stream.poll_deadline().map_or(ack_due, |retry| retry.min(ack_due))
    }

    /// Cancels the stream's unapplied tasks. Those that run keep their slots until the disconnect.
    pub fn handle_stop(&mut self, now: Instant, index: usize) {
        self.change(now, index, Stream::handle_stop);
        self.pools.iter_mut().for_each(|pool| drop(pool.withdraw(index)));
        self.members[index].waiting = 0;
    }

    /// Makes the stream ready for a new connection. None of its work may still be running.
    pub fn handle_disconnect(&mut self, now: Instant, index: usize, cause: String) {
        self.handle_stop(now, index);
        self.members[index].stream.handle_disconnect(cause);
        for (pool, claimant) in std::mem::take(&mut self.members[index].running).into_values() {
            self.pools[pool as usize].release(claimant);
        }
    }

    /// The stream as plain data.
    pub fn status(&self, now: Instant, wall: SystemTime, index: usize) -> StreamStatus {
        let mut status = self.members[index].stream.status(now, wall);
        let of_host = if self.is_outage() {
            Some(PauseCause::Outage)
        } else {
            (!self.has_room(index)).then_some(PauseCause::Memory)
        };
        status.lanes.iter_mut().for_each(|lane| lane.paused = of_host.or(lane.paused));
        status
    }

    pub(super) fn is_outage(&self) -> bool {
        self.health.evidence().is_outage
    }

    /// Of the unapplied tasks of all streams.
    pub fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }

    fn ack_due(&self, index: usize) -> Instant {
        let Member { last_ack, has_news, ref stream, .. } = self.members[index];
        if stream.unacked_on_lanes() >= PROMPT_ACK_TASKS {
            return last_ack;
        }
        last_ack + if has_news { PROGRESS_ACK.min(self.config.tick) } else { self.config.tick }
    }

    /// Keeps the byte count and the pools true to the stream.
    fn change<T>(&mut self, now: Instant, index: usize, change: impl FnOnce(&mut Stream) -> T) -> T {
        let Member { stream, listed, waiting, .. } = &mut self.members[index];
        self.pending_bytes -= stream.pending_bytes();
        let result = change(stream);
        self.pending_bytes += stream.pending_bytes();
        while let Some(work) = stream.poll_work(now) {
            *waiting += 1;
            self.pools[work.pool as usize].push(index, listed.contains(&work.task.namespace_id), work);
        }
        result
    }
}
