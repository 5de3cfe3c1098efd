//! One relayed stream. It outlasts its connections to the source and to the target.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::throttle::StreamId;

use super::lane::Lane;
use crate::receiver::trackers::{ProtocolError, Trackers};
use crate::{Ack, Batch, Priority, Task};

/// The longest pause between two acks to the source, and between two messages of a lane to the target.
const KEEPALIVE: Duration = Duration::from_secs(1);

/// What a target asks for when it connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamKey {
    /// The source's cluster and shard, and the target's shard.
    pub id: StreamId,
    /// The target's initial failover version.
    pub target_cluster: u32,
    /// A hash of the caller's credentials. The source checked those of the caller that opened a stream, so only a caller
    /// with the same ones may take over its buffer.
    pub caller: [u8; 32],
}

/// One message for the target.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// The message's tier, or `None` on a single-stack stream.
    pub priority: Option<Priority>,
    /// The task's id at the target. The message's watermark is one above it.
    pub id: i64,
    /// The task as the source sent it. A keepalive has none.
    pub task: Option<Arc<Task>>,
}

pub(super) struct Stream {
    pub(super) key: StreamKey,
    /// The source's ids of the tasks that the target has not finished.
    trackers: Trackers,
    high: Tier,
    low: Tier,
    /// The memory of those tasks.
    pub(super) bytes: usize,
    pub(super) target: Target,
    /// Whether the present connection to the source has brought a batch.
    pub(super) is_source_connected: bool,
    pub(super) last_error: Option<String>,
    last_ack: Option<(Instant, Ack)>,
    /// The target drops ids that do not rise, so each message takes the next one.
    last_id: i64,
}

pub(super) enum Target {
    Connected { since: Instant, acked_at: Option<Instant> },
    Away { since: Instant },
}

pub(super) struct Tier {
    pub(super) lane: Lane,
    /// Every task below this id has been read. It is `None` until the source has used this priority.
    read_to: Option<i64>,
    /// When the present target was last sent a message of this priority.
    sent_at: Option<Instant>,
}

impl Stream {
    pub(super) fn new(now: Instant, key: StreamKey) -> Self {
        let tier = || Tier { lane: Lane::new(now), read_to: None, sent_at: None };
        Self {
            key,
            trackers: Trackers::default(),
            high: tier(),
            low: tier(),
            bytes: 0,
            target: Target::Away { since: now },
            is_source_connected: false,
            last_error: None,
            last_ack: None,
            last_id: 0,
        }
    }

    pub(super) fn lane(&self, priority: Priority) -> &Lane {
        if priority == Priority::High { &self.high.lane } else { &self.low.lane }
    }

    pub(super) fn tier(&mut self, priority: Priority) -> &mut Tier {
        if priority == Priority::High { &mut self.high } else { &mut self.low }
    }

    pub(super) fn is_tiered(&self) -> bool {
        self.trackers.is_tiered()
    }

    pub(super) fn has_had_a_batch(&self) -> bool {
        self.trackers.has_had_a_batch()
    }

    pub(super) fn has_target(&self) -> bool {
        matches!(self.target, Target::Connected { .. })
    }

    pub(super) fn acked(&self) -> Option<i64> {
        self.last_ack.as_ref().map(|(_, ack)| ack.overall.id)
    }

    pub(super) fn handle_target(&mut self, now: Instant) {
        self.target = Target::Connected { since: now, acked_at: None };
        self.high.sent_at = None;
        self.low.sent_at = None;
    }

    /// Takes a batch from the source, and returns the tasks that are new.
    pub(super) fn track(
        &mut self,
        now: Instant,
        wall: SystemTime,
        mut batch: Batch,
    ) -> Result<Vec<Task>, ProtocolError> {
        // The relay's acks do not offer isolated lanes, so a source may open none.
        self.trackers.check(&batch, 0)?;
        self.is_source_connected = true;

        // A new connection repeats what is not acked, often without its payload. The first copy is the better one.
        let read_to = &mut self.tier(batch.priority.unwrap_or(Priority::High)).read_to;
        batch.tasks.retain(|task| Some(task.id) >= *read_to);
        *read_to = Some(batch.watermark.id).max(*read_to);
        Ok(self.trackers.track(now, batch, wall).new_tasks)
    }

    pub(super) fn finish(&mut self, priority: Priority, task: &Task) {
        let lane = if priority == Priority::High { crate::Lane::High } else { crate::Lane::Low };
        self.trackers.finish(&lane, task.id);
    }

    /// Whether the target can have been sent everything below this watermark.
    pub(super) fn has_sent_up_to(&self, watermark: i64) -> bool {
        watermark <= self.last_id + 1
    }

    pub(super) fn message(&mut self, now: Instant, priority: Priority, task: Option<Arc<Task>>) -> Outgoing {
        self.last_id += 1;
        self.tier(priority).sent_at = Some(now);
        Outgoing { priority: self.is_tiered().then_some(priority), id: self.last_id, task }
    }

    /// A target acks nothing until each priority has had a message, and hangs up on a silent stream.
    pub(super) fn poll_keepalive(&mut self, now: Instant, priority: Priority) -> Option<Outgoing> {
        let has_target = self.has_target();
        let tier = self.tier(priority);
        let is_due = tier.read_to.is_some() && tier.sent_at.is_none_or(|at| now - at >= KEEPALIVE);
        (has_target && is_due).then(|| self.message(now, priority, None))
    }

    /// Returns an ack for the source if it has news, or if the source would otherwise hang up.
    pub(super) fn poll_ack(&mut self, now: Instant, has_room: bool) -> Option<Ack> {
        let mut ack = self.trackers.ack(usize::MAX, &[])?;
        ack.supports_isolation = false;
        if let Some(tiers) = &mut ack.tiers {
            tiers.high.pause = !has_room;
            tiers.low.pause = !has_room;
        }

        let is_due = self.last_ack.as_ref().is_none_or(|(at, last)| *last != ack || now - *at >= KEEPALIVE);
        if !is_due {
            return None;
        }
        self.last_ack = Some((now, ack.clone()));
        Some(ack)
    }
}
