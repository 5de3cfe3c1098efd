//! The lanes of one connection, the rules that a sender must keep, and the ack that results.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use evenkeel_policy::throttle::MAX_NAME_BYTES;

use crate::tracker::Tracker;
use crate::{Ack, Batch, LaneStatus, Priority, Task, TierAck, Tiers};

/// A rule that the sender broke. The stream must be closed; nothing of the batch was taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ProtocolError {
    #[error("the sender changed between single-stack and tiered mode")]
    ModeChanged,
    #[error("task {0} does not have the priority of its batch")]
    MixedPriorities(i64),
    #[error("task {0} is out of order, or not below its batch's watermark")]
    OutOfOrder(i64),
    #[error("a batch on an isolated lane is not HIGH")]
    LaneNotHigh,
    #[error("a lane's namespace id is over {MAX_NAME_BYTES} bytes")]
    LaneIdTooLong,
    #[error("the sender opened more than {0} lanes; raise `replication.max_lanes` or lower the sender's cap")]
    TooManyLanes(u32),
}

/// Which tracker holds a task.
#[derive(Clone, Debug)]
pub(crate) enum LaneKey {
    /// Shared HIGH, and the one lane of a single-stack stream.
    Shared,
    Low,
    Isolated(Arc<str>),
}

#[derive(Default)]
struct Lane {
    tracker: Tracker,
    is_retiring: bool,
}

#[derive(Default)]
pub(crate) struct Trackers {
    /// Fixed by the first batch.
    is_tiered: Option<bool>,
    shared: Tracker,
    low: Tracker,
    lanes: BTreeMap<Arc<str>, Lane>,
}

/// What a batch brought.
pub(crate) struct Tracked {
    pub(crate) lane: LaneKey,
    pub(crate) new_tasks: Vec<Task>,
    pub(crate) lane_change: Option<&'static str>,
}

impl Trackers {
    pub(crate) fn check(&self, batch: &Batch, max_lanes: u32) -> Result<(), ProtocolError> {
        if let Some(namespace) = &batch.lane {
            if batch.priority != Some(Priority::High) {
                return Err(ProtocolError::LaneNotHigh);
            }
            if namespace.len() > MAX_NAME_BYTES {
                return Err(ProtocolError::LaneIdTooLong);
            }
            // A retiring lane has left the sender's count, so it must not take the place of a new one.
            let is_full = || {
                (!batch.retire && self.open_lanes().count() >= max_lanes as usize)
                    || self.lanes.len() >= 2 * max_lanes as usize
            };
            if !self.is_isolated(namespace) && is_full() {
                return Err(ProtocolError::TooManyLanes(max_lanes));
            }
        }
        if self.is_tiered.is_some_and(|is_tiered| is_tiered != batch.priority.is_some()) {
            return Err(ProtocolError::ModeChanged);
        }
        let next_ids = batch.tasks.iter().skip(1).map(|task| task.id).chain([batch.watermark.id]);
        for (task, next_id) in batch.tasks.iter().zip(next_ids) {
            if task.id >= next_id {
                return Err(ProtocolError::OutOfOrder(task.id));
            }
            if batch.priority.is_some() && task.priority != batch.priority {
                return Err(ProtocolError::MixedPriorities(task.id));
            }
        }
        Ok(())
    }

    /// Takes a batch that has passed [`Trackers::check`]. Tracking it and applying its retire flag are
    /// one step, so no ack can find a lane retiring and empty while its last tasks are on their way in.
    pub(crate) fn track(&mut self, now: Instant, batch: Batch, received: SystemTime) -> Tracked {
        self.is_tiered = Some(batch.priority.is_some());
        let mut lane_change = None;
        let (lane, tracker) = match (batch.lane, batch.priority) {
            (None, Some(Priority::Low)) => (LaneKey::Low, &mut self.low),
            (None, _) => (LaneKey::Shared, &mut self.shared),
            (Some(namespace), _) => {
                let namespace = Arc::<str>::from(namespace);
                lane_change = match (self.lanes.get(&namespace).map(|lane| lane.is_retiring), batch.retire) {
                    (None, false) => Some("opened"),
                    (None | Some(false), true) => Some("retiring"),
                    (Some(true), false) => Some("revived"),
                    _ => None,
                };
                let lane = self.lanes.entry(namespace.clone()).or_default();
                lane.is_retiring = batch.retire;
                (LaneKey::Isolated(namespace), &mut lane.tracker)
            }
        };
        Tracked { lane, new_tasks: tracker.track(now, batch.tasks, batch.watermark, received), lane_change }
    }

    pub(crate) fn finish(&mut self, lane: &LaneKey, id: i64) {
        match lane {
            LaneKey::Shared => self.shared.finish(id),
            LaneKey::Low => self.low.finish(id),
            LaneKey::Isolated(namespace) => {
                self.lanes.get_mut(namespace).into_iter().for_each(|lane| lane.tracker.finish(id))
            }
        }
    }

    /// Returns the namespaces whose lanes were retiring and are now empty.
    pub(crate) fn drop_drained_lanes(&mut self) -> Vec<Arc<str>> {
        let drained = self.lanes.extract_if(.., |_, lane| lane.is_retiring && lane.tracker.len() == 0);
        drained.map(|(namespace, _)| namespace).collect()
    }

    /// `None` until every shared lane of the mode has had a batch.
    pub(crate) fn ack(&self, pause_above: usize, throttled: &[String]) -> Option<Ack> {
        let high = self.shared.low_watermark()?;
        if !self.is_tiered() {
            return Some(Ack { overall: high, ..Ack::default() });
        }
        let low = self.low.low_watermark()?;
        let lanes: BTreeMap<_, _> = self
            .lanes
            .iter()
            .filter_map(|(id, lane)| Some((id.to_string(), lane.tracker.low_watermark()?)))
            .collect();
        Some(Ack {
            overall: [high, low]
                .into_iter()
                .chain(lanes.values().copied())
                .min_by_key(|watermark| watermark.id)?,
            tiers: Some(Tiers {
                high: TierAck { watermark: high, pause: self.pending() - self.low.len() > pause_above },
                low: TierAck { watermark: low, pause: self.low.len() > pause_above },
            }),
            throttled: throttled.to_vec(),
            lanes,
            supports_isolation: true,
        })
    }

    pub(crate) fn has_had_a_batch(&self) -> bool {
        self.is_tiered.is_some()
    }

    pub(crate) fn is_tiered(&self) -> bool {
        self.is_tiered == Some(true)
    }

    pub(crate) fn is_isolated(&self, namespace: &str) -> bool {
        self.lanes.contains_key(namespace)
    }

    pub(crate) fn caught_up(&self, namespace: &str) -> Option<Instant> {
        self.lanes.get(namespace).map_or(&self.shared, |lane| &lane.tracker).caught_up
    }

    pub(crate) fn open_lanes(&self) -> impl Iterator<Item = &str> {
        self.lanes.iter().filter(|(_, lane)| !lane.is_retiring).map(|(namespace, _)| &**namespace)
    }

    pub(crate) fn pending(&self) -> usize {
        self.shared.len() + self.low.len() + self.lanes.values().map(|lane| lane.tracker.len()).sum::<usize>()
    }

    pub(crate) fn lane_status(&self) -> Vec<LaneStatus> {
        let status = |(id, lane): (&Arc<str>, &Lane)| LaneStatus {
            namespace_id: id.to_string(),
            pending: lane.tracker.len(),
            retiring: lane.is_retiring,
        };
        self.lanes.iter().map(status).collect()
    }
}
