//! The tasks that wait in the relay, and which of them goes next.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Priority, Task};

/// What a task takes beside its own bytes, in the queues and the trackers.
const BOOKKEEPING_BYTES: usize = 256;

/// Names a stream for as long as the relay keeps it. No number is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamNumber(pub(super) u64);

/// One priority of one stream. A single-stack stream has only HIGH.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneId {
    pub(super) stream: StreamNumber,
    pub(super) priority: Priority,
}

/// Whether a task goes first, or gets what the others leave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// The HIGH tasks of unlisted namespaces go in the order of their arrival.
    Foreground,
    /// Listed namespaces and the LOW lanes take turns.
    Background,
}

/// A task that the target has not finished.
pub(super) struct Buffered {
    pub(super) task: Arc<Task>,
    /// The task's place in the order of arrival, over all streams.
    pub(super) arrival: u64,
    pub(super) arrived_at: Instant,
    /// How old the task was when it arrived.
    pub(super) age: Duration,
}

impl Buffered {
    pub(super) fn bytes(&self) -> usize {
        self.task.size_bytes() + BOOKKEEPING_BYTES
    }

    pub(super) fn lag(&self, now: Instant) -> Duration {
        self.age.saturating_add(now - self.arrived_at)
    }
}

/// A HIGH lane has a queue for each namespace. A LOW lane has one for all, whose namespace is empty.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct QueueId {
    lane: LaneId,
    namespace_id: Arc<str>,
}

impl QueueId {
    fn of(lane: LaneId, task: &Task) -> Self {
        let namespace_id = if lane.priority == Priority::High { task.namespace_id.as_str() } else { "" };
        Self { lane, namespace_id: namespace_id.into() }
    }
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Buffered>,
    /// The queue's key in the line of its class. It has none while its lane is closed.
    place: Option<(Class, u64)>,
}

#[derive(Default)]
pub(super) struct Order {
    /// No queue here is empty.
    queues: BTreeMap<QueueId, Queue>,
    /// The lanes whose target is connected and has not asked for a pause.
    open_lanes: BTreeSet<LaneId>,
    listed: HashSet<String>,
    foreground: BTreeMap<u64, QueueId>,
    background: BTreeMap<u64, QueueId>,
    last_turn: u64,
}

impl Order {
    pub(super) fn class_of(&self, priority: Priority, namespace_id: &str) -> Class {
        let gives_way = priority == Priority::Low || self.listed.contains(namespace_id);
        if gives_way { Class::Background } else { Class::Foreground }
    }

    pub(super) fn push(&mut self, lane: LaneId, buffered: Buffered) {
        let id = QueueId::of(lane, &buffered.task);
        let queue = self.queues.entry(id.clone()).or_default();
        queue.tasks.push_back(buffered);
        if queue.tasks.len() == 1 {
            self.line_up(id);
        }
    }

    /// Puts a task that was sent back at the head of its queue.
    pub(super) fn put_back(&mut self, lane: LaneId, buffered: Buffered) {
        let id = QueueId::of(lane, &buffered.task);
        self.queues.entry(id.clone()).or_default().tasks.push_front(buffered);
        self.line_up(id);
    }

    pub(super) fn has_waiting(&self, class: Class) -> bool {
        match class {
            Class::Foreground => !self.foreground.is_empty(),
            Class::Background => !self.background.is_empty(),
        }
    }

    pub(super) fn pop(&mut self, class: Class) -> Option<(LaneId, Buffered)> {
        let (_, id) = self.line(class).pop_first()?;
        let queue = self.queues.get_mut(&id)?;
        queue.place = None;
        let buffered = queue.tasks.pop_front()?;

        let lane = id.lane;
        if queue.tasks.is_empty() {
            self.queues.remove(&id);
        } else {
            self.line_up(id);
        }
        Some((lane, buffered))
    }

    pub(super) fn set_open(&mut self, lane: LaneId, is_open: bool) {
        let has_changed = if is_open { self.open_lanes.insert(lane) } else { self.open_lanes.remove(&lane) };
        if has_changed {
            for id in self.queues_of(lane) {
                self.line_up(id);
            }
        }
    }

    pub(super) fn is_listed(&self, namespace_id: &str) -> bool {
        self.listed.contains(namespace_id)
    }

    /// Takes the throttle list, and returns whether that changed anything.
    pub(super) fn set_listed(&mut self, list: &[String]) -> bool {
        let listed: HashSet<_> = list.iter().cloned().collect();
        let changed: HashSet<_> = self.listed.symmetric_difference(&listed).cloned().collect();
        if changed.is_empty() {
            return false;
        }

        self.listed = listed;
        let moved = self.queues.keys().filter(|id| changed.contains(&*id.namespace_id));
        for id in moved.cloned().collect::<Vec<_>>() {
            self.line_up(id);
        }
        true
    }

    /// Closes a lane, and returns the tasks that waited in it.
    pub(super) fn remove(&mut self, lane: LaneId) -> Vec<Buffered> {
        self.set_open(lane, false);
        let queues = self.queues_of(lane).into_iter().filter_map(|id| self.queues.remove(&id));
        queues.flat_map(|queue| queue.tasks).collect()
    }

    /// Returns each queue's lane, oldest task and length.
    pub(super) fn heads(&self) -> impl Iterator<Item = (LaneId, &Buffered, usize)> {
        self.queues.iter().filter_map(|(id, queue)| Some((id.lane, queue.tasks.front()?, queue.tasks.len())))
    }

    fn queues_of(&self, lane: LaneId) -> Vec<QueueId> {
        let from_lane = self.queues.range(QueueId { lane, namespace_id: "".into() }..);
        from_lane.map(|(id, _)| id).take_while(|id| id.lane == lane).cloned().collect()
    }

    /// Gives a queue the place that its lane, its class and its oldest task call for.
    fn line_up(&mut self, id: QueueId) {
        let class = self.class_of(id.lane.priority, &id.namespace_id);
        let is_open = self.open_lanes.contains(&id.lane);
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let Some(oldest) = queue.tasks.front() else { return };

        self.last_turn += 1;
        let key = if class == Class::Foreground { oldest.arrival } else { self.last_turn };
        let old_place = std::mem::replace(&mut queue.place, is_open.then_some((class, key)));
        if let Some((old_class, old_key)) = old_place {
            self.line(old_class).remove(&old_key);
        }
        if is_open {
            self.line(class).insert(key, id);
        }
    }

    fn line(&mut self, class: Class) -> &mut BTreeMap<u64, QueueId> {
        match class {
            Class::Foreground => &mut self.foreground,
            Class::Background => &mut self.background,
        }
    }
}
