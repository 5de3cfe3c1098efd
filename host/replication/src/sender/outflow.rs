//! One connection to a receiver: which lane sends next, with no clock and no runtime.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_runtime::Clock;

use super::buffer::{PAGE_BYTES, PAGE_TASKS};
use super::cursors::Cursors;
use super::isolation::{Isolated, Isolation, Phase};
use super::shared_lane::{Progress, SharedLane};
use super::{Config, LaneState, LaneStatus, Page, Read, ReceiverId};
use crate::shards::shard_of;
use crate::{Ack, Batch, Lane, Priority, Task, Watermark};

/// A lane with nothing to send says where it is this often, so that the overall ack still advances.
const KEEPALIVE: Duration = Duration::from_secs(1);
/// A listed lane gives way for no longer than this, so that it never starves.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A lane that has caught up looks again after this, so that an append does not cost a read for each.
const REST: Duration = Duration::from_millis(10);

/// The sending side of one connection.
///
/// Call [`Outflow::poll`] after each event, and finish what it asks before the next call. So there is one
/// read or one send at a time, and batches leave in the order in which they were made.
pub struct Outflow {
    config: Arc<Config>,
    receiver: ReceiverId,
    clock: Clock,
    /// Of the log.
    end: i64,
    /// What the connection started from, until the first ack says whether the receiver takes lanes.
    resumed: Option<Cursors>,
    has_lanes: bool,
    /// By priority.
    shared: [SharedLane; 2],
    isolation: Isolation,
    /// After HIGH, another lane gets a chance, and after that, HIGH.
    was_high_last: bool,
    low_turn: Instant,
}

/// What an [`Outflow`] needs done.
#[derive(Debug)]
pub enum Next {
    /// Send this.
    Send(Batch),
    /// Read this, and give the page to [`Outflow::handle_page`].
    Read(Request),
    /// Nothing until an ack, an append or this time.
    Wait(Instant),
}

/// A read for one lane.
#[derive(Debug)]
pub struct Request {
    /// What to read. A page of more than this is fine.
    pub read: Read,
    lane: Lane,
    /// The log's end when it was asked for.
    until: i64,
}

impl Outflow {
    /// `end` is the log's. The error is for cursors that are not of this log.
    pub fn new(
        now: Instant,
        clock: Clock,
        config: Arc<Config>,
        receiver: ReceiverId,
        saved: Cursors,
        end: i64,
    ) -> Result<Self, String> {
        if let Some(beyond) = [saved.high, saved.low].iter().chain(saved.lanes.values()).find(|&&id| id > end)
        {
            return Err(format!(
                "a saved cursor is at {beyond}, and the log ends at {end}; restore both from one backup"
            ));
        }
        Ok(Self {
            config,
            receiver,
            clock,
            end,
            // A receiver with no lanes ignores a watermark below an earlier one, so HIGH starts at the lowest.
            shared: [saved.all_high(), saved.low].map(SharedLane::at),
            resumed: Some(saved),
            has_lanes: false,
            isolation: Isolation::default(),
            was_high_last: false,
            low_turn: now,
        })
    }

    /// The log has grown.
    pub fn handle_end(&mut self, end: i64) {
        self.end = self.end.max(end);
    }

    /// After an error, which is the receiver's, nothing of the ack is taken and the connection must end.
    pub fn handle_ack(&mut self, now: Instant, ack: &Ack) -> Result<(), String> {
        let tiers = ack.tiers.ok_or("the receiver sent a single-stack ack on a tiered stream")?;
        let watermarks =
            [&ack.overall, &tiers.high.watermark, &tiers.low.watermark].into_iter().chain(ack.lanes.values());
        if let Some(beyond) = watermarks.map(|watermark| watermark.id).find(|&id| id > self.end) {
            return Err(format!(
                "the receiver acked id {beyond}, and the log ends at {}; check that it is this log's receiver",
                self.end
            ));
        }
        let [high, low] = &mut self.shared;
        if let Some(saved) = self.resumed.take() {
            self.has_lanes = self.config.isolation && ack.supports_isolation;
            if self.has_lanes {
                (high.progress.cursor, high.progress.acked) = (saved.high, saved.high);
                self.isolation.restore(now, &saved.lanes);
            }
        }
        high.handle_ack(tiers.high);
        low.handle_ack(tiers.low);
        if self.has_lanes {
            self.isolation.handle_ack(now, ack, &high.progress, self.config.max_lanes);
        }
        Ok(())
    }

    /// What to do next.
    pub fn poll(&mut self, now: Instant) -> Next {
        let notice = self.notices().min_by_key(|(due, _)| *due).map(|(due, lane)| (due.unwrap_or(now), lane));
        let (notice_due, noticed) = notice.expect("the shared lanes always have one");
        if notice_due <= now {
            return Next::Send(self.batch(now, noticed, Vec::new()));
        }
        let other = self.turns(now).min_by_key(|(due, last_turn, _)| (now.max(*due), *last_turn));
        let has_high_work = self.has_work(Priority::High);
        let lane = match other {
            Some((due, _, lane)) if due <= now && (self.was_high_last || !has_high_work) => lane,
            _ if has_high_work => Lane::High,
            _ => return Next::Wait(other.map_or(notice_due, |(due, ..)| due.min(notice_due))),
        };
        self.was_high_last = lane == Lane::High;
        let (namespace_id, max_tasks) = match &lane {
            Lane::Isolated(id) => (Some(id.clone()), self.isolation.room(&self.isolation.lanes[id])),
            Lane::High | Lane::Low => (None, PAGE_TASKS),
        };
        let from = self.progress(&lane).cursor;
        Next::Read(Request {
            read: Read { from, namespace_id, max_tasks, max_bytes: PAGE_BYTES },
            lane,
            until: self.end,
        })
    }

    /// Returns what to send of the page. Who owns a task is decided now, and not when the read began.
    pub fn handle_page(
        &mut self,
        now: Instant,
        Request { read, lane, until }: Request,
        page: &Page,
    ) -> Option<Batch> {
        self.handle_end(page.end);
        let room = match &lane {
            Lane::High => self.shared[0].credit,
            Lane::Low => self.shared[1].credit,
            Lane::Isolated(id) => {
                let is_unchanged =
                    |lane: &&Isolated| lane.phase == Phase::Open && lane.progress.cursor == read.from;
                self.isolation.room(
                    self.isolation
                        .lanes
                        .get(id)
                        .filter(is_unchanged)
                        .filter(|_| !self.shared[0].is_paused)?,
                )
            }
        };
        let mut own = page.tasks.iter().filter(|task| self.carries(&lane, task));
        let tasks: Vec<_> = own.by_ref().take(room).map(|task| Task::clone(task)).collect();
        let cursor = own.next().map_or(page.end, |unsent| unsent.id);

        let progress = self.progress(&lane);
        (progress.cursor, progress.is_behind) = (cursor, cursor < until);
        progress.newest = tasks.last().map_or(progress.newest, |task| task.created);
        match &lane {
            Lane::High => tasks.iter().for_each(|task| self.shared[0].handle_sent(task.id)),
            Lane::Low => {
                tasks.iter().for_each(|task| self.shared[1].handle_sent(task.id));
                self.low_turn = now;
            }
            Lane::Isolated(id) => {
                self.isolation.handle_sent(id, tasks.iter().map(|task| task.id));
                let isolated = self.isolation.lanes.get_mut(id)?;
                isolated.last_turn = now;
                isolated.merge_if_calm(now, &self.shared[0].progress);
            }
        }
        (!tasks.is_empty()).then(|| self.batch(now, lane, tasks))
    }

    /// What to save. Any earlier value is safe too: it only makes tasks come again.
    pub fn cursors(&self) -> Cursors {
        let unfinished = self.isolation.lanes.iter().filter(|(_, lane)| lane.phase != Phase::Retired);
        self.resumed.clone().unwrap_or_else(|| Cursors {
            high: self.shared[0].progress.acked,
            low: self.shared[1].progress.acked,
            lanes: unfinished.map(|(id, lane)| (id.to_string(), lane.progress.acked)).collect(),
        })
    }

    /// Whether this connection has lanes, once the receiver has acked.
    pub fn has_lanes(&self) -> Option<bool> {
        self.resumed.is_none().then_some(self.has_lanes)
    }

    /// Whether the receiver has acked, and has reported every lane that is open.
    pub fn is_accepted(&self) -> bool {
        self.resumed.is_none() && self.isolation.are_all_reported()
    }

    /// The shared lanes, then the isolated ones.
    pub fn lane_status(&self, now: Instant) -> Vec<LaneStatus> {
        let status = |lane, progress: &Progress, state| {
            let is_behind = progress.is_behind || (state == LaneState::Paused && progress.cursor < self.end);
            let age = progress
                .newest
                .filter(|_| is_behind)
                .and_then(|at| self.clock.time(now).duration_since(at).ok());
            LaneStatus {
                lane,
                sent: progress.cursor,
                acked: progress.acked,
                behind: self.end - progress.cursor,
                lag_ms: age.unwrap_or_default().as_millis() as u64,
                state,
            }
        };
        let shared = [Lane::High, Lane::Low].into_iter().zip(&self.shared).map(|(lane, shared)| {
            let state = match shared.credit {
                _ if shared.is_paused => LaneState::Paused,
                0 => LaneState::AwaitingAck,
                _ => LaneState::Flowing,
            };
            status(lane, &shared.progress, state)
        });
        let isolated = self.isolation.lanes.iter().map(|(id, lane)| {
            let state = match lane.phase {
                Phase::Merged | Phase::Retired => LaneState::Merged,
                Phase::Open if self.shared[0].is_paused => LaneState::Paused,
                Phase::Open if self.isolation.room(lane) == 0 => LaneState::AwaitingAck,
                Phase::Open if self.gives_way(lane) => LaneState::GivingWay,
                Phase::Open => LaneState::Flowing,
            };
            let status = status(Lane::Isolated(id.clone()), &lane.progress, state);
            if state == LaneState::Merged { LaneStatus { behind: 0, lag_ms: 0, ..status } } else { status }
        });
        shared.chain(isolated).collect()
    }

    /// When each lane owes the receiver a message, with or without tasks; `None` is now. No pause stops these.
    fn notices(&self) -> impl Iterator<Item = (Option<Instant>, Lane)> {
        let keepalive = |progress: &Progress| progress.spoke.map(|spoke| spoke + KEEPALIVE);
        let shared = [Lane::High, Lane::Low]
            .into_iter()
            .zip(&self.shared)
            .map(move |(lane, shared)| (keepalive(&shared.progress), lane));
        shared.chain(self.isolation.lanes.iter().filter_map(move |(id, lane)| {
            // To the policy, an empty batch means that the namespace has nothing left at the source.
            let is_idle = lane.phase == Phase::Open && !lane.progress.is_behind;
            (lane.has_notice || is_idle)
                .then(|| (keepalive(&lane.progress).filter(|_| !lane.has_notice), Lane::Isolated(id.clone())))
        }))
    }

    /// The lanes other than HIGH that could read: from when, and when each last did.
    fn turns(&self, now: Instant) -> impl Iterator<Item = (Instant, Instant, Lane)> {
        let low = self.has_work(Priority::Low).then_some((now, self.low_turn, Lane::Low));
        let may_send = |lane: &Isolated| {
            lane.phase == Phase::Open
                && lane.progress.cursor < self.end
                && !self.shared[0].is_paused
                && self.isolation.room(lane) > 0
        };
        low.into_iter().chain(self.isolation.lanes.iter().filter(move |(_, lane)| may_send(lane)).map(
            |(id, lane)| {
                let wait = match lane.progress.is_behind {
                    _ if self.gives_way(lane) => LONGEST_WAIT,
                    true => Duration::ZERO,
                    false => REST,
                };
                (lane.last_turn + wait, lane.last_turn, Lane::Isolated(id.clone()))
            },
        ))
    }

    /// To shared traffic, and to the namespace's own tasks from before the split, which fill the receiver.
    fn gives_way(&self, lane: &Isolated) -> bool {
        let high = &self.shared[0].progress;
        lane.calm_since.is_none()
            && (high.is_behind || high.acked < lane.split_at && lane.progress.cursor == lane.split_at)
    }

    fn has_work(&self, priority: Priority) -> bool {
        let lane = &self.shared[priority as usize];
        lane.credit > 0 && lane.progress.cursor < self.end
    }

    fn carries(&self, lane: &Lane, task: &Task) -> bool {
        let is_low = task.priority == Some(Priority::Low);
        let is_its_owner = match lane {
            Lane::Low => is_low,
            Lane::High => !is_low && !self.isolation.owns(&task.namespace_id, task.id),
            Lane::Isolated(id) => !is_low && **id == task.namespace_id,
        };
        is_its_owner
            && self
                .config
                .shards_of(self.receiver.cluster)
                .is_some_and(|shards| shard_of(task, shards) == self.receiver.shard)
    }

    fn progress(&mut self, lane: &Lane) -> &mut Progress {
        match lane {
            Lane::High => &mut self.shared[0].progress,
            Lane::Low => &mut self.shared[1].progress,
            Lane::Isolated(id) => {
                &mut self.isolation.lanes.get_mut(id).expect("the caller has just seen it").progress
            }
        }
    }

    fn batch(&mut self, now: Instant, lane: Lane, tasks: Vec<Task>) -> Batch {
        let progress = self.progress(&lane);
        progress.spoke = Some(now);
        let watermark = Watermark { id: progress.cursor, time: Some(self.clock.time(now)) };
        let priority = if lane == Lane::Low { Priority::Low } else { Priority::High };
        let mut batch = Batch { watermark, ..Batch::new(Some(priority), tasks, 0) };
        if let Some((id, isolated)) =
            lane.namespace_id().and_then(|id| Some((id, self.isolation.lanes.get_mut(id)?)))
        {
            (batch.lane, batch.retire, isolated.has_notice) =
                (Some(id.into()), isolated.phase == Phase::Retired, false);
        }
        batch
    }
}
