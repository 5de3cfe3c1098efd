//! One connection to a receiver: which lane sends next, with no clock and no runtime.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_runtime::Clock;

use super::buffer::{PAGE_BYTES, PAGE_TASKS};
use super::cursors::Cursors;
use super::isolation::{IsolatedLane, Isolation, Phase};
use super::shared_lane::{Progress, SharedLane};
use super::{Config, LaneState, LaneStatus, Page, Read, ReceiverId};
use crate::shards::shard_of;
use crate::{Ack, Batch, Lane, Priority, Task, Tiers};

/// A lane with nothing to send says where it is this often, so that the overall ack still advances.
const KEEPALIVE: Duration = Duration::from_secs(1);
/// A listed lane gives way for no longer than this, so that it never starves.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A lane that has caught up looks again after this, so that an append does not cost a read for each.
const CAUGHT_UP_REST: Duration = Duration::from_millis(10);

/// The sending side of one connection.
///
/// Call [`Outflow::poll`] after each event, and finish what it asks before the next call. So there is one
/// read or one send at a time, and batches leave in the order in which they were made.
pub struct Outflow {
    config: Arc<Config>,
    receiver: ReceiverId,
    clock: Clock,
    /// The id just above all that the log has ever held.
    log_end: i64,
    /// The cursors that the connection started from, until the first ack says whether the receiver takes lanes.
    resumed_from: Option<Cursors>,
    has_lanes: bool,
    high: SharedLane,
    low: SharedLane,
    isolation: Isolation,
    /// Whether HIGH had the last turn. After HIGH, another lane gets a chance, and after that, HIGH.
    was_high_last: bool,
    low_last_turn: Instant,
}

/// What an [`Outflow`] needs done.
#[derive(Debug)]
pub enum Next {
    /// The caller must send this batch.
    Send(Batch),
    /// The caller must do this read, and give the page to [`Outflow::handle_page`].
    Read(Request),
    /// There is nothing to do until an ack, an append or this time.
    Wait(Instant),
}

/// A read for one lane.
#[derive(Debug)]
pub struct Request {
    /// What to read. A page of more than this is fine.
    pub read: Read,
    lane: Lane,
    /// The log's end when the read was asked for.
    log_end: i64,
}

/// A message that a lane owes the receiver, with or without tasks.
struct Notice {
    lane: Lane,
    /// When the message is due. `None` means at once, and sorts first.
    due: Option<Instant>,
}

/// A chance to read, for a lane other than HIGH.
struct Turn {
    lane: Lane,
    due: Instant,
    /// When the lane last had a turn.
    previous: Instant,
}

impl Outflow {
    /// Starts a connection to a log that ends at `log_end`. The error is for cursors that are not of this log.
    pub fn new(
        now: Instant,
        clock: Clock,
        config: Arc<Config>,
        receiver: ReceiverId,
        saved: Cursors,
        log_end: i64,
    ) -> Result<Self, String> {
        let mut saved_ids = [saved.high, saved.low].into_iter().chain(saved.lanes.values().copied());
        if let Some(beyond) = saved_ids.find(|&id| id > log_end) {
            return Err(format!(
                "a saved cursor is at {beyond}, and the log ends at {log_end}; restore both from one backup"
            ));
        }

        Ok(Self {
            config,
            receiver,
            clock,
            log_end,
            // A receiver with no lanes ignores a watermark below an earlier one, so HIGH starts at the lowest.
            high: SharedLane::at(saved.all_high()),
            low: SharedLane::at(saved.low),
            resumed_from: Some(saved),
            has_lanes: false,
            isolation: Isolation::default(),
            was_high_last: false,
            low_last_turn: now,
        })
    }

    /// Takes the new end of a log that has grown.
    pub fn handle_end(&mut self, end: i64) {
        self.log_end = self.log_end.max(end);
    }

    /// Takes an ack. After an error, which is the receiver's, nothing of the ack is taken and the connection
    /// must end.
    pub fn handle_ack(&mut self, now: Instant, ack: &Ack) -> Result<(), String> {
        let tiers = self.check_ack(ack)?;

        if let Some(saved) = self.resumed_from.take() {
            self.has_lanes = self.config.isolation && ack.supports_isolation;
            if self.has_lanes {
                self.high.progress.cursor = saved.high;
                self.high.progress.acked = saved.high;
                self.isolation.restore(now, &saved.lanes);
            }
        }

        self.high.handle_ack(tiers.high);
        self.low.handle_ack(tiers.low);
        if self.has_lanes {
            self.isolation.handle_ack(now, ack, &self.high.progress, self.config.max_lanes);
        }
        Ok(())
    }

    /// Returns the ack's tiers, unless it has none or covers ids that the log has never held.
    fn check_ack(&self, ack: &Ack) -> Result<Tiers, String> {
        let tiers = ack.tiers.ok_or("the receiver sent a single-stack ack on a tiered stream")?;
        let shared = [&ack.overall, &tiers.high.watermark, &tiers.low.watermark];
        let mut acked_ids = shared.into_iter().chain(ack.lanes.values()).map(|watermark| watermark.id);
        if let Some(beyond) = acked_ids.find(|&id| id > self.log_end) {
            return Err(format!(
                "the receiver acked id {beyond}, and the log ends at {}; check that it is this log's receiver",
                self.log_end
            ));
        }
        Ok(tiers)
    }

    /// Returns what to do next.
    pub fn poll(&mut self, now: Instant) -> Next {
        let notice =
            self.notices().min_by_key(|notice| notice.due).expect("the shared lanes always have one");
        let notice_due = notice.due.unwrap_or(now);
        if notice_due <= now {
            return Next::Send(self.make_batch(now, notice.lane, Vec::new()));
        }

        let next_turn = self.turns(now).min_by_key(|turn| (now.max(turn.due), turn.previous));
        let has_high_work = self.has_work(&self.high);
        let lane = match next_turn {
            Some(turn) if turn.due <= now && (self.was_high_last || !has_high_work) => turn.lane,
            _ if has_high_work => Lane::High,
            Some(turn) => return Next::Wait(turn.due.min(notice_due)),
            None => return Next::Wait(notice_due),
        };
        self.was_high_last = lane == Lane::High;
        Next::Read(self.request_for(lane))
    }

    fn request_for(&mut self, lane: Lane) -> Request {
        let from = self.progress_mut(&lane).cursor;
        let mut read = Read { from, namespace_id: None, max_tasks: PAGE_TASKS, max_bytes: PAGE_BYTES };
        if let Lane::Isolated(id) = &lane {
            read.namespace_id = Some(id.clone());
            read.max_tasks = self.isolation.room(&self.isolation.lanes[id]);
        }
        Request { read, lane, log_end: self.log_end }
    }

    /// Returns what to send of the page. Who owns a task is decided now, and not when the read began.
    pub fn handle_page(&mut self, now: Instant, request: Request, page: &Page) -> Option<Batch> {
        self.handle_end(page.end);
        let room = self.room_for(&request)?;
        let lane = request.lane;

        let mut own_tasks = page.tasks.iter().filter(|task| self.carries(&lane, task));
        let tasks: Vec<_> = own_tasks.by_ref().take(room).map(|task| Task::clone(task)).collect();
        let cursor = own_tasks.next().map_or(page.end, |unsent| unsent.id);

        let progress = self.progress_mut(&lane);
        progress.cursor = cursor;
        progress.is_behind = cursor < request.log_end;
        if let Some(last) = tasks.last() {
            progress.last_task_created = last.created;
        }
        self.end_turn(now, &lane, &tasks);

        if tasks.is_empty() {
            return None;
        }
        Some(self.make_batch(now, lane, tasks))
    }

    /// Returns how many tasks of its read a lane may send, or `None` if the lane is isolated and has merged,
    /// moved or been paused since the read began.
    fn room_for(&self, request: &Request) -> Option<usize> {
        match &request.lane {
            Lane::High => Some(self.high.credit),
            Lane::Low => Some(self.low.credit),
            Lane::Isolated(id) => {
                let lane = self.isolation.lanes.get(id)?;
                let is_unchanged = lane.phase == Phase::Open && lane.progress.cursor == request.read.from;
                (is_unchanged && !self.high.is_paused).then(|| self.isolation.room(lane))
            }
        }
    }

    /// Charges a lane for the tasks that it sends in this turn.
    fn end_turn(&mut self, now: Instant, lane: &Lane, sent: &[Task]) {
        match lane {
            Lane::High => self.high.handle_sent(sent),
            Lane::Low => {
                self.low.handle_sent(sent);
                self.low_last_turn = now;
            }
            Lane::Isolated(id) => self.isolation.end_turn(now, id, sent, &self.high.progress),
        }
    }

    /// Returns the cursors to save. Any earlier value is safe too: it only makes tasks come again.
    pub fn cursors(&self) -> Cursors {
        if let Some(saved) = &self.resumed_from {
            return saved.clone();
        }
        let unfinished = self.isolation.lanes.iter().filter(|(_, lane)| lane.phase != Phase::Retired);
        Cursors {
            high: self.high.progress.acked,
            low: self.low.progress.acked,
            lanes: unfinished.map(|(id, lane)| (id.to_string(), lane.progress.acked)).collect(),
        }
    }

    /// Returns whether this connection has lanes, or `None` until the receiver has acked.
    pub fn has_lanes(&self) -> Option<bool> {
        self.resumed_from.is_none().then_some(self.has_lanes)
    }

    /// Returns whether the receiver has acked, and has reported every lane that is open.
    pub fn is_accepted(&self) -> bool {
        self.resumed_from.is_none() && self.isolation.are_all_reported()
    }

    /// Returns the status of the shared lanes, and then of the isolated ones.
    pub fn lane_status(&self, now: Instant) -> Vec<LaneStatus> {
        let mut statuses = vec![
            self.status_of(now, Lane::High, &self.high.progress, self.high.state()),
            self.status_of(now, Lane::Low, &self.low.progress, self.low.state()),
        ];
        for (id, lane) in &self.isolation.lanes {
            let state = self.isolated_state(lane);
            statuses.push(self.status_of(now, Lane::Isolated(id.clone()), &lane.progress, state));
        }
        statuses
    }

    fn isolated_state(&self, lane: &IsolatedLane) -> LaneState {
        match lane.phase {
            Phase::Merged | Phase::Retired => LaneState::Merged,
            Phase::Open if self.high.is_paused => LaneState::Paused,
            Phase::Open if self.isolation.room(lane) == 0 => LaneState::AwaitingAck,
            Phase::Open if self.gives_way(lane) => LaneState::GivingWay,
            Phase::Open => LaneState::Flowing,
        }
    }

    fn status_of(&self, now: Instant, lane: Lane, progress: &Progress, state: LaneState) -> LaneStatus {
        let mut status =
            LaneStatus { lane, sent: progress.cursor, acked: progress.acked, behind: 0, lag_ms: 0, state };
        if state == LaneState::Merged {
            return status;
        }

        status.behind = self.log_end - progress.cursor;
        let is_lagging = progress.is_behind || (state == LaneState::Paused && status.behind > 0);
        if is_lagging && let Some(created) = progress.last_task_created {
            let age = self.clock.time(now).duration_since(created).unwrap_or_default();
            status.lag_ms = age.as_millis() as u64;
        }
        status
    }

    /// Lists the message that each lane owes the receiver. No pause stops these.
    fn notices(&self) -> impl Iterator<Item = Notice> {
        let keepalive_due = |progress: &Progress| progress.last_message.map(|sent| sent + KEEPALIVE);
        let shared = [
            Notice { lane: Lane::High, due: keepalive_due(&self.high.progress) },
            Notice { lane: Lane::Low, due: keepalive_due(&self.low.progress) },
        ];
        let isolated = self.isolation.lanes.iter().filter_map(move |(id, lane)| {
            // To the policy, an empty batch means that the namespace has nothing left at the source.
            let is_idle = lane.phase == Phase::Open && !lane.progress.is_behind;
            if !lane.owes_notice && !is_idle {
                return None;
            }
            let due = if lane.owes_notice { None } else { keepalive_due(&lane.progress) };
            Some(Notice { lane: Lane::Isolated(id.clone()), due })
        });
        shared.into_iter().chain(isolated)
    }

    /// Lists the next turn of each lane, other than HIGH, that could read.
    fn turns(&self, now: Instant) -> impl Iterator<Item = Turn> {
        let low = Turn { lane: Lane::Low, due: now, previous: self.low_last_turn };
        let low = self.has_work(&self.low).then_some(low);

        let sendable = self.isolation.lanes.iter().filter(|(_, lane)| self.may_send(lane));
        let isolated = sendable.map(|(id, lane)| Turn {
            lane: Lane::Isolated(id.clone()),
            due: lane.last_turn + self.wait_between_turns(lane),
            previous: lane.last_turn,
        });
        low.into_iter().chain(isolated)
    }

    fn may_send(&self, lane: &IsolatedLane) -> bool {
        lane.phase == Phase::Open
            && lane.progress.cursor < self.log_end
            && !self.high.is_paused
            && self.isolation.room(lane) > 0
    }

    fn wait_between_turns(&self, lane: &IsolatedLane) -> Duration {
        if self.gives_way(lane) {
            LONGEST_WAIT
        } else if lane.progress.is_behind {
            Duration::ZERO
        } else {
            CAUGHT_UP_REST
        }
    }

    /// A listed lane gives way to shared traffic, and to its namespace's own tasks from before the split,
    /// which fill the receiver.
    fn gives_way(&self, lane: &IsolatedLane) -> bool {
        let high = &self.high.progress;
        let is_listed = lane.unlisted_since.is_none();
        let awaits_earlier_tasks = high.acked < lane.split_at && lane.progress.cursor == lane.split_at;
        is_listed && (high.is_behind || awaits_earlier_tasks)
    }

    fn has_work(&self, lane: &SharedLane) -> bool {
        lane.credit > 0 && lane.progress.cursor < self.log_end
    }

    /// Returns whether it is for this lane of this stream to send the task.
    fn carries(&self, lane: &Lane, task: &Task) -> bool {
        let is_low = task.priority == Some(Priority::Low);
        let is_owner = match lane {
            Lane::Low => is_low,
            Lane::High => !is_low && !self.isolation.owns(&task.namespace_id, task.id),
            Lane::Isolated(id) => !is_low && **id == task.namespace_id,
        };
        is_owner && self.is_for_receiving_shard(task)
    }

    fn is_for_receiving_shard(&self, task: &Task) -> bool {
        let receiving_shards = self.config.shards_of(self.receiver.cluster);
        receiving_shards.is_some_and(|shards| shard_of(task, shards) == self.receiver.shard)
    }

    fn progress_mut(&mut self, lane: &Lane) -> &mut Progress {
        match lane {
            Lane::High => &mut self.high.progress,
            Lane::Low => &mut self.low.progress,
            Lane::Isolated(id) => {
                &mut self.isolation.lanes.get_mut(id).expect("the caller has just seen it").progress
            }
        }
    }

    /// Makes a lane's next message, which settles any notice that the lane owes.
    fn make_batch(&mut self, now: Instant, lane: Lane, tasks: Vec<Task>) -> Batch {
        let progress = self.progress_mut(&lane);
        progress.last_message = Some(now);
        let cursor = progress.cursor;

        let priority = if lane == Lane::Low { Priority::Low } else { Priority::High };
        let mut batch = Batch::new(Some(priority), tasks, cursor);
        batch.watermark.time = Some(self.clock.time(now));

        if let Some(id) = lane.namespace_id()
            && let Some(isolated) = self.isolation.lanes.get_mut(id)
        {
            batch.lane = Some(id.into());
            batch.retire = isolated.phase == Phase::Retired;
            isolated.owes_notice = false;
        }
        batch
    }
}
