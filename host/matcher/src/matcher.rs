//! The tokio driver around the queues.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use evenkeel_fleet::{Fleets, MAX_NAME_BYTES, Poll};
use evenkeel_metrics::{Metric, Report, Sink};
use evenkeel_policy::poller::PoolKind;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Error, Match, Queue, Ticket};

/// The matcher's timeouts and bounds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// How long a poll waits before it comes back empty. Default 60 s.
    pub long_poll_timeout: Duration,
    /// How long an empty, unused queue stays loaded. Default 5 min.
    pub idle_timeout: Duration,
    /// Tasks waiting in one queue. Default 100,000.
    pub max_backlog: usize,
    /// Polls waiting in one queue. Default 100,000.
    pub max_polls: usize,
    /// Queues loaded at once. Default 20,000.
    pub max_queues: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            long_poll_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(300),
            max_backlog: 100_000,
            max_polls: 100_000,
            max_queues: 20_000,
        }
    }
}

impl Config {
    /// Says which setting is out of range, if one is.
    pub fn check(&self) -> Result<(), String> {
        if self.long_poll_timeout.is_zero() || self.long_poll_timeout > self.idle_timeout {
            return Err(
                "`matcher.long_poll_timeout` must be above 0 and at most `matcher.idle_timeout`".into()
            );
        }
        let bounds = [
            ("max_backlog", self.max_backlog),
            ("max_polls", self.max_polls),
            ("max_queues", self.max_queues),
        ];
        bounds
            .iter()
            .find(|(_, bound)| *bound == 0)
            .map_or(Ok(()), |(key, _)| Err(format!("`matcher.{key}` must be at least 1")))
    }
}

/// The three types of task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskKind {
    /// From a normal or a sticky queue.
    Workflow,
    /// An activity.
    Activity,
    /// A Nexus operation.
    Nexus,
}

impl TaskKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Workflow => "workflow",
            Self::Activity => "activity",
            Self::Nexus => "nexus",
        }
    }
}

/// A task queue. It is created on first use.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueueId {
    namespace: String,
    name: String,
    kind: TaskKind,
}

impl QueueId {
    /// `name` is the private name for a sticky queue.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>, kind: TaskKind) -> Self {
        Self { namespace: namespace.into(), name: name.into(), kind }
    }

    fn polled_by(poll: &Poll) -> Self {
        let kind = match poll.kind {
            PoolKind::Workflow | PoolKind::Sticky => TaskKind::Workflow,
            PoolKind::Activity => TaskKind::Activity,
            PoolKind::Nexus => TaskKind::Nexus,
        };
        Self::new(&poll.worker.namespace, poll.sticky_queue.as_ref().unwrap_or(&poll.worker.queue), kind)
    }
}

/// A task for a worker.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dispatch<T = Bytes> {
    /// The task.
    pub task: T,
    /// The poller-scaling suggestion to send with it, as the policy left it.
    pub suggestion: Option<i32>,
}

type Reply = oneshot::Sender<Match<Bytes>>;
type SharedQueue = Arc<Mutex<Queue<Bytes, Reply>>>;

/// Matches opaque tasks with polls. It spawns nothing.
pub struct Matcher {
    config: Config,
    fleets: Arc<Fleets>,
    queues: Mutex<HashMap<QueueId, SharedQueue>>,
}

impl Matcher {
    /// A matcher with no queues. Call [`Matcher::tick`] about once a second.
    pub fn new(config: Config, fleets: Arc<Fleets>) -> Self {
        Self { config, fleets, queues: Mutex::default() }
    }

    /// Hands the task to the oldest waiting poll, or else adds it to the backlog.
    pub async fn add(&self, queue: &QueueId, task: impl Into<Bytes>) -> Result<(), Error> {
        let queue = self.load(queue)?;
        let mut queue = queue.lock();
        deliver(queue.add(now(), task.into())?);
        Ok(())
    }

    /// Waits for a task; `None` after the long-poll timeout. Dropping the future loses no task.
    pub async fn poll(&self, poll: &Poll) -> Result<Option<Dispatch>, Error> {
        self.poll_with(poll, Duration::MAX, Some).await
    }

    /// Like [`Matcher::poll`], but waits no longer than `patience`, and passes each task to `start`
    /// first. If that finds it obsolete and returns `None`, the poll keeps its place and waits on.
    pub async fn poll_with<T>(
        &self,
        poll: &Poll,
        patience: Duration,
        mut start: impl FnMut(Bytes) -> Option<T>,
    ) -> Result<Option<Dispatch<T>>, Error> {
        if !poll.worker.has_valid_names() {
            return Err(Error::NameTooLong);
        }
        let queue = self.load(&QueueId::polled_by(poll))?;
        let ticket = queue.lock().admit(now(), &poll.worker.identity)?;
        let open = self.fleets.open_poll(now(), poll);
        let first_live_task = async {
            loop {
                let Match { waiting, proposed, backlog } = InLine::join(&queue, ticket).task().await;
                if let Some(task) = start(waiting.task) {
                    break Dispatch { task, suggestion: open.answer(now(), proposed, Some(backlog)) };
                }
            }
        };
        Ok(tokio::time::timeout(patience.min(self.config.long_poll_timeout), first_live_task).await.ok())
    }

    /// Drops obsolete tasks from the head of each backlog. `is_obsolete` must not call the matcher.
    pub fn discard_obsolete(&self, mut is_obsolete: impl FnMut(&Bytes) -> bool) {
        let queues: Vec<_> = self.queues.lock().values().cloned().collect();
        queues.iter().for_each(|queue| queue.lock().discard_obsolete(&mut is_obsolete));
    }

    /// Unloads idle queues.
    pub fn tick(&self, now: Instant) {
        // Whoever else holds a queue is about to use it.
        let is_needed = |queue: &SharedQueue| {
            queue.lock().tick(now) < self.config.idle_timeout || Arc::strong_count(queue) > 1
        };
        self.queues.lock().retain(|_, queue| is_needed(queue));
    }

    fn load(&self, id: &QueueId) -> Result<SharedQueue, Error> {
        let mut queues = self.queues.lock();
        if let Some(queue) = queues.get(id) {
            return Ok(queue.clone());
        }
        if id.namespace.len().max(id.name.len()) > MAX_NAME_BYTES {
            return Err(Error::NameTooLong);
        }
        if queues.len() >= self.config.max_queues {
            return Err(Error::TooManyQueues(self.config.max_queues));
        }
        Ok(queues.entry(id.clone()).or_insert(Arc::new(Mutex::new(Queue::new(now(), &self.config)))).clone())
    }
}

/// Tokio's clock, which tests can pause.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Called under the queue's lock. A poll leaves the queue under that lock before it drops its receiver.
fn deliver(matched: Option<(Reply, Match<Bytes>)>) {
    if let Some((reply, matched)) = matched {
        reply.send(matched).expect("a queued poll is listening");
    }
}

/// A poll in a queue. Dropping it leaves the line, and gives back a task that arrived too late.
struct InLine<'a> {
    queue: &'a SharedQueue,
    ticket: Ticket,
    reply: oneshot::Receiver<Match<Bytes>>,
}

impl<'a> InLine<'a> {
    fn join(queue: &'a SharedQueue, ticket: Ticket) -> Self {
        let (sender, reply) = oneshot::channel();
        let mut locked = queue.lock();
        deliver(locked.poll(now(), ticket, sender));
        Self { queue, ticket, reply }
    }

    async fn task(mut self) -> Match<Bytes> {
        (&mut self.reply).await.expect("only this poll takes its sender out unused")
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        if self.reply.is_terminated() {
            return;
        }
        let mut queue = self.queue.lock();
        queue.cancel(self.ticket);
        if let Ok(unclaimed) = self.reply.try_recv() {
            deliver(queue.restore(now(), unclaimed.waiting));
        }
    }
}

static LOADED: Metric = Metric::gauge("evenkeel_partitions_loaded", "Queue partitions in memory.", &[]);
static BACKLOG: Metric =
    Metric::gauge("evenkeel_backlog_tasks", "Tasks waiting for a poll.", &["namespace", "queue", "type"]);
static OPEN_POLLS: Metric =
    Metric::gauge("evenkeel_open_polls", "Polls waiting for a task.", &["namespace", "queue", "type"]);

impl Report for Matcher {
    fn report(&self, sink: &mut dyn Sink) {
        let queues = self.queues.lock().clone();
        sink.sample(&LOADED, &[], queues.len() as f64);
        for (id, queue) in queues {
            let queue = queue.lock();
            let (backlog, open_polls) = (queue.backlog(now()).size, queue.open_polls());
            drop(queue);
            let labels = [&id.namespace, &id.name, id.kind.as_str()];
            sink.sample(&BACKLOG, &labels, backlog.into());
            sink.sample(&OPEN_POLLS, &labels, open_polls as f64);
        }
    }
}
