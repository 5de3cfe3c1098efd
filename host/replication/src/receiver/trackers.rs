//! The lanes of one connection, the rules that a sender must keep, and the ack that results.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::throttle::MAX_NAME_BYTES;

use super::throttle::LaneView;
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

/// A tracker for each lane of a connection.
#[derive(Default)]
pub(crate) struct Trackers {
    /// Whether the stream has tiers. The first batch fixes this.
    is_tiered: Option<bool>,
    /// The shared HIGH lane, which is also the one lane of a single-stack stream.
    high: Tracker,
    low: Tracker,
    /// The isolated lanes, by namespace id.
    lanes: BTreeMap<Arc<str>, IsolatedTracker>,
}

#[derive(Default)]
struct IsolatedTracker {
    tracker: Tracker,
    is_retiring: bool,
}

/// What a batch brought.
pub(crate) struct TrackedBatch {
    pub(crate) lane: Lane,
    pub(crate) new_tasks: Vec<Task>,
    /// What the batch did to its isolated lane, as a word for the log.
    pub(crate) lane_change: Option<&'static str>,
}

impl Trackers {
    /// Says which rule a batch breaks, if it breaks one.
    pub(crate) fn check(&self, batch: &Batch, max_lanes: u32) -> Result<(), ProtocolError> {
        self.check_lane(batch, max_lanes)?;
        if self.is_tiered.is_some_and(|is_tiered| is_tiered != batch.priority.is_some()) {
            return Err(ProtocolError::ModeChanged);
        }
        check_tasks(batch)
    }

    fn check_lane(&self, batch: &Batch, max_lanes: u32) -> Result<(), ProtocolError> {
        let Some(namespace) = &batch.lane else { return Ok(()) };
        if batch.priority != Some(Priority::High) {
            return Err(ProtocolError::LaneNotHigh);
        }
        if namespace.len() > MAX_NAME_BYTES {
            return Err(ProtocolError::LaneIdTooLong);
        }
        if self.is_isolated(namespace) {
            return Ok(());
        }

        // A retiring lane has left the sender's count, so it must not take the place of a new one.
        let has_too_many_open = !batch.retire && self.open_lanes().count() >= max_lanes as usize;
        let has_too_many_in_all = self.lanes.len() >= 2 * max_lanes as usize;
        if has_too_many_open || has_too_many_in_all {
            return Err(ProtocolError::TooManyLanes(max_lanes));
        }
        Ok(())
    }

    /// Takes a batch that has passed [`Trackers::check`]. Tracking it and applying its retire flag are
    /// one step, so no ack can find a lane retiring and empty while its last tasks are on their way in.
    pub(crate) fn track(&mut self, now: Instant, batch: Batch, received: SystemTime) -> TrackedBatch {
        self.is_tiered = Some(batch.priority.is_some());
        let lane_change = self.lane_change_by(&batch);
        let lane = match batch.lane {
            Some(namespace) => Lane::Isolated(namespace.into()),
            None if batch.priority == Some(Priority::Low) => Lane::Low,
            None => Lane::High,
        };

        let tracker = match &lane {
            Lane::High => &mut self.high,
            Lane::Low => &mut self.low,
            Lane::Isolated(namespace) => {
                let isolated = self.lanes.entry(namespace.clone()).or_default();
                isolated.is_retiring = batch.retire;
                &mut isolated.tracker
            }
        };
        let new_tasks = tracker.track(now, batch.tasks, batch.watermark, received);
        TrackedBatch { lane, new_tasks, lane_change }
    }

    fn lane_change_by(&self, batch: &Batch) -> Option<&'static str> {
        let namespace = batch.lane.as_deref()?;
        let was_retiring = self.lanes.get(namespace).map(|lane| lane.is_retiring);
        match (was_retiring, batch.retire) {
            (None, false) => Some("opened"),
            (None | Some(false), true) => Some("retiring"),
            (Some(true), false) => Some("revived"),
            _ => None,
        }
    }

    pub(crate) fn finish(&mut self, lane: &Lane, id: i64) {
        match lane {
            Lane::High => self.high.finish(id),
            Lane::Low => self.low.finish(id),
            Lane::Isolated(namespace) => {
                if let Some(isolated) = self.lanes.get_mut(namespace) {
                    isolated.tracker.finish(id);
                }
            }
        }
    }

    /// Drops the lanes that were retiring and are now empty, and returns their namespaces.
    pub(crate) fn drop_drained_lanes(&mut self) -> Vec<Arc<str>> {
        let drained = self.lanes.extract_if(.., |_, lane| lane.is_retiring && lane.tracker.len() == 0);
        drained.map(|(namespace, _)| namespace).collect()
    }

    /// Returns the ack, or `None` until every shared lane of the mode has had a batch.
    pub(crate) fn ack(&self, pause_above: usize, throttled: &[String]) -> Option<Ack> {
        let high = self.high.low_watermark()?;
        if !self.is_tiered() {
            return Some(Ack { overall: high, ..Ack::default() });
        }
        let low = self.low.low_watermark()?;

        let mut lanes = BTreeMap::new();
        for (id, lane) in &self.lanes {
            if let Some(watermark) = lane.tracker.low_watermark() {
                lanes.insert(id.to_string(), watermark);
            }
        }
        let watermarks = [high, low].into_iter().chain(lanes.values().copied());
        let overall = watermarks.min_by_key(|watermark| watermark.id)?;

        let tiers = Tiers {
            high: TierAck { watermark: high, pause: self.is_crowded(Priority::High, pause_above) },
            low: TierAck { watermark: low, pause: self.is_crowded(Priority::Low, pause_above) },
        };
        Some(Ack {
            overall,
            tiers: Some(tiers),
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

    pub(crate) fn pending(&self) -> usize {
        self.pending_of(Priority::High) + self.pending_of(Priority::Low)
    }

    /// Counts the unapplied tasks of a priority. The isolated lanes count as HIGH.
    fn pending_of(&self, priority: Priority) -> usize {
        match priority {
            Priority::High => {
                self.high.len() + self.lanes.values().map(|lane| lane.tracker.len()).sum::<usize>()
            }
            Priority::Low => self.low.len(),
        }
    }

    fn is_crowded(&self, priority: Priority, pause_above: usize) -> bool {
        self.is_tiered() && self.pending_of(priority) > pause_above
    }

    /// Returns the status of each lane that has had a batch, without its namespace's name.
    pub(crate) fn lane_status(&self, wall: SystemTime, pause_above: usize) -> Vec<LaneStatus> {
        let pause_of = |priority| self.is_crowded(priority, pause_above).then_some(PauseCause::Backlog);
        let high_pause = pause_of(Priority::High);

        let mut statuses = Vec::new();
        statuses.extend(status_of(Lane::High, &self.high, high_pause, wall));
        statuses.extend(status_of(Lane::Low, &self.low, pause_of(Priority::Low), wall));
        for (id, lane) in &self.lanes {
            if let Some(status) = status_of(Lane::Isolated(id.clone()), &lane.tracker, high_pause, wall) {
                statuses.push(LaneStatus { retiring: lane.is_retiring, ..status });
            }
        }
        statuses
    }
}

impl LaneView for Trackers {
    fn is_isolated(&self, namespace: &str) -> bool {
        self.lanes.contains_key(namespace)
    }

    fn caught_up(&self, namespace: &str) -> Option<Instant> {
        self.lanes.get(namespace).map_or(&self.high, |lane| &lane.tracker).caught_up
    }

    fn open_lanes(&self) -> impl Iterator<Item = &str> {
        self.lanes.iter().filter(|(_, lane)| !lane.is_retiring).map(|(namespace, _)| &**namespace)
    }
}

/// Checks that a batch's ids ascend below its watermark, and that its tasks have its priority.
fn check_tasks(batch: &Batch) -> Result<(), ProtocolError> {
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

fn status_of(
    lane: Lane,
    tracker: &Tracker,
    paused: Option<PauseCause>,
    wall: SystemTime,
) -> Option<LaneStatus> {
    let oldest = tracker.low_watermark()?;
    let lag = match oldest.time {
        Some(created) if tracker.len() > 0 => wall.duration_since(created).unwrap_or_default(),
        _ => Duration::ZERO,
    };
    Some(LaneStatus {
        lane,
        namespace: None,
        acked: oldest.id,
        pending: tracker.len(),
        lag_ms: lag.as_millis() as u64,
        paused,
        retiring: false,
    })
}
