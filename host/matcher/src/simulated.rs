//! The queue's logic over a store that answers at once, for Evenkeel's simulator. It is not public API.

use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::poller::Backlog;
use evenkeel_runtime::Clock;
use futures_util::FutureExt;

pub use crate::logic::Ticket;
use crate::logic::{Match, Metadata, Need, Page, Pairing, Queue, Side};
use crate::store::{BacklogId, Format, MemoryStore, Store};
use crate::{Config, Error, QueueConfig, QueueId, Task, TaskKind};

/// One queue with one partition, on the caller's clock.
pub struct SimulatedQueue<P> {
    queue: Queue<P, ()>,
    store: MemoryStore,
    id: BacklogId,
}

/// A task that has gone to a poll.
pub struct Handover<P> {
    /// The poll.
    pub poll: P,
    /// How long the task waited.
    pub wait: Duration,
    /// The server's suggestion.
    pub proposed: i32,
    /// What the task leaves behind.
    pub backlog: Backlog,
}

const SIDE: Side = Side { partition: 0, format: Format::Priority };

fn expect_ready<T, E: std::fmt::Debug>(call: impl Future<Output = Result<T, E>>) -> T {
    call.now_or_never().expect("a memory store never waits").expect("nor fails, with one owner and no bound")
}

impl<P> SimulatedQueue<P> {
    /// Creates an empty queue.
    pub fn new(now: Instant, config: QueueConfig) -> Self {
        let id =
            BacklogId { queue: QueueId::new("", "", TaskKind::Activity), partition: 0, format: SIDE.format };
        let clock = Clock::at(now, SystemTime::UNIX_EPOCH);
        let store = MemoryStore::with_capacity(usize::MAX);
        let lease = expect_ready(store.acquire(&id));

        let mut queue = Queue::new(now, clock, &id.queue, &Config { partitions: 1, ..Config::default() });
        queue.set_partitions(1, SIDE.format);
        queue.set_config(QueueConfig { version: 1, ..config });
        let metadata = Metadata::decode(&lease.metadata).expect("a new backlog has no metadata");
        queue.attach(now, SIDE, &lease, &metadata);
        Self { queue, store, id }
    }

    /// Hands a new task over, or stores it.
    pub fn add(&mut self, now: Instant) -> Result<Option<Handover<P>>, Error> {
        let record = self.queue.admit_task(now, Task::default())?;
        match self.queue.offer(now, &record) {
            Some(pairing) => Ok(Some(self.start(now, pairing))),
            None => self.queue.store(record, ()).map(|()| None),
        }
    }

    /// Puts a poll in line.
    pub fn poll(&mut self, now: Instant, identity: &str, poll: P) -> Result<Ticket, Error> {
        let ticket = self.queue.admit_poll(now, identity, None)?;
        self.queue.wait(ticket, poll);
        Ok(ticket)
    }

    /// Takes a poll out of the line, unless it has been matched.
    pub fn cancel(&mut self, now: Instant, ticket: Ticket) -> Option<P> {
        self.queue.cancel(now, ticket)
    }

    /// Returns the next stored task that goes to a poll. Call it until it returns `None` after each add and
    /// poll, and at [`SimulatedQueue::unblocks_at`].
    pub fn next_handover(&mut self, now: Instant) -> Option<Handover<P>> {
        loop {
            match self.queue.backlog(SIDE)?.need(now) {
                Need::Read(read) => {
                    let page = Page::decode(expect_ready(self.store.read(&self.id, read)));
                    self.queue.end_read(now, SIDE, read, Ok(page)).ok()?;
                }
                Need::Write => {
                    let write = self.queue.begin_write(now, SIDE)?;
                    expect_ready(self.store.write(&self.id, write));
                    self.queue.backlog(SIDE)?.end_write(now, &Ok(()));
                }
                Need::NothingUntil(_) => {
                    return self.queue.next_match(now).map(|pairing| self.start(now, pairing));
                }
            }
        }
    }

    /// When a rate limit lets the next task go.
    pub fn unblocks_at(&self) -> Option<Instant> {
        self.queue.unblocks_at()
    }

    /// Ages the statistics, and returns what waits.
    pub fn tick(&mut self, now: Instant) -> Backlog {
        self.queue.tick(now);
        self.queue.figures(now)
    }

    fn start(&mut self, now: Instant, Pairing { poll, matched }: Pairing<P>) -> Handover<P> {
        let Match { receipt, proposed, wait, backlog } = matched;
        self.queue.finish(now, receipt, true);
        Handover { poll, wait, proposed, backlog }
    }
}
