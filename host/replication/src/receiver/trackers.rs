//! The lanes of one connection, the rules that a sender must keep, and the ack that results.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use evenkeel_policy::throttle::MAX_NAME_BYTES;

use super::tracker::Tracker;
use crate::{Ack, Batch, Lane, LaneStatus, PauseCause, Priority, Task, TierAck, Tiers};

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

#[derive(Default)]
struct Isolated {
    tracker: Tracker,
    is_retiring: bool,
}

#[derive(Default)]
pub(crate) struct Trackers {
    /// Fixed by the first batch.
    is_tiered: Option<bool>,
    shared: Tracker,
    low: Tracker,
    lanes: BTreeMap<Arc<str>, Isolated>,
}

/// What a batch brought.
pub(crate) struct Tracked {
    pub(crate) lane: Lane,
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
            (None, Some(Priority::Low)) => (Lane::Low, &mut self.low),
            (None, _) => (Lane::High, &mut self.shared),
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
                (Lane::Isolated(namespace), &mut lane.tracker)
            }
        };
        Tracked { lane, new_tasks: tracker.track(now, batch.tasks, batch.watermark, received), lane_change }
    }

    pub(crate) fn finish(&mut self, lane: &Lane, id: i64) {
        match lane {
            Lane::High => self.shared.finish(id),
            Lane::Low => self.low.finish(id),
            Lane::Isolated(namespace) => {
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
                high: TierAck { watermark: high, pause: self.is_crowded(Priority::High, pause_above) },
                low: TierAck { watermark: low, pause: self.is_crowded(Priority::Low, pause_above) },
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

    fn is_crowded(&self, priority: Priority, pause_above: usize) -> bool {
        self.is_tiered()
            && pause_above
                < if priority == Priority::Low { self.low.len() } else { self.pending() - self.low.len() }
    }

    /// The lanes that have had a batch, without their names.
    pub(crate) fn lane_status(&self, wall: SystemTime, pause_above: usize) -> Vec<LaneStatus> {
        let isolated =
            self.lanes.iter().map(|(id, lane)| (Lane::Isolated(id.clone()), &lane.tracker, lane.is_retiring));
        let crowded = [Priority::High, Priority::Low].map(|priority| self.is_crowded(priority, pause_above));
        let status = |(lane, tracker, retiring): (Lane, &Tracker, bool)| {
            let oldest = tracker.low_watermark()?;
            let age = oldest
                .time
                .filter(|_| tracker.len() > 0)
                .and_then(|created| wall.duration_since(created).ok());
            Some(LaneStatus {
                paused: crowded[usize::from(lane == Lane::Low)].then_some(PauseCause::Backlog),
                lane,
                namespace: None,
                acked: oldest.id,
                pending: tracker.len(),
                lag_ms: age.unwrap_or_default().as_millis() as u64,
                retiring,
            })
        };
        [(Lane::High, &self.shared, false), (Lane::Low, &self.low, false)]
            .into_iter()
            .chain(isolated)
            .filter_map(status)
            .collect()
    }
}
