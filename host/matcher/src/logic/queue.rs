//! One task queue: its partitions, and the way of a task into them. The way out is in `dispatch`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use evenkeel_runtime::{Clock, to_micros};

use super::limiter::Limiter;
use super::rates::Rates;
use super::stride::Strides;
use super::suggestion::SuggestionRule;
use super::{Backlog, Metadata, Record, Ticket};
use crate::store::{Format, Lease, Position, Read, StoreError, Write};
use crate::{Config, Description, Error, PRIORITY_LEVELS, Poller, QueueConfig, QueueId, Task};

/// How many fairness keys keep their turn across a reload.
const SAVED_KEYS: usize = 100;
/// A sticky queue refuses tasks once its worker has been away this long.
const STICKY_PATIENCE: Duration = Duration::from_secs(10);

/// `P` reaches a waiting poll, and `A` an adder whose task is being stored.
pub(crate) struct Queue<P, A> {
    pub(super) clock: Clock,
    pub(super) config: QueueConfig,
    pub(super) partitions: Vec<Partition<A>>,
    pub(super) strides: [Strides; PRIORITY_LEVELS],
    pub(super) rates: [Rates; PRIORITY_LEVELS],
    pub(super) limiter: Limiter,
    pub(super) rule: SuggestionRule,
    pub(super) polls: BTreeMap<Ticket, P>,
    pub(super) max_polls: usize,
    pub(super) tickets_issued: u64,
    /// When a rate limit next lets a waiting poll have a task.
    pub(super) unblocks_at: Option<Instant>,
    pub(super) last_used: Instant,
    /// When a poll was last open.
    pub(super) last_polled: Option<Instant>,
    is_sticky: bool,
    write_partitions: usize,
    tasks_stored: usize,
    last_created: i64,
}

pub(super) struct Partition<A> {
    /// Takes new tasks. The other format, where it is loaded, drains.
    pub(super) active: Format,
    pub(super) backlogs: [Option<Box<Backlog<A>>>; 2],
}

/// One backlog of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Side {
    pub(crate) partition: usize,
    pub(crate) format: Format,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        Self { format: self.format.other(), ..self }
    }
}

impl<P, A> Queue<P, A> {
    /// A queue with no partitions yet.
    pub(crate) fn new(now: Instant, clock: Clock, id: &QueueId, config: &Config) -> Self {
        Self {
            clock,
            config: QueueConfig::default(),
            partitions: Vec::new(),
            strides: Default::default(),
            rates: std::array::from_fn(|_| Rates::new(now)),
            limiter: Limiter::default(),
            rule: SuggestionRule::new(now),
            polls: BTreeMap::new(),
            max_polls: config.max_polls,
            tickets_issued: 0,
            unblocks_at: None,
            last_used: now,
            last_polled: None,
            is_sticky: id.is_sticky,
            write_partitions: if id.is_sticky {
                1
            } else {
                config.write_partitions.unwrap_or(config.partitions) as usize
            },
            tasks_stored: 0,
            last_created: 0,
        }
    }

    pub(crate) fn set_partitions(&mut self, count: usize, active: Format) {
        self.partitions = (0..count).map(|_| Partition { active, backlogs: [None, None] }).collect();
    }

    /// An older version changes nothing.
    pub(crate) fn set_config(&mut self, config: QueueConfig) {
        if config.version > self.config.version {
            self.config = config;
        }
    }

    pub(crate) fn attach(&mut self, now: Instant, side: Side, lease: &Lease) -> Result<(), StoreError> {
        let metadata = Metadata::decode(&lease.metadata)?;
        self.strides
            .iter_mut()
            .zip(&metadata.levels)
            .for_each(|(strides, level)| strides.advance_to(level.ack.pass));
        for (level, key, pass) in &metadata.passes {
            self.strides[usize::from(*level) % PRIORITY_LEVELS].record(key, *pass);
        }
        *self.slot(side) = Some(Box::new(Backlog::new(now, lease, &metadata)));
        Ok(())
    }

    /// Drops the adders that still wait.
    pub(crate) fn detach(&mut self, side: Side) {
        *self.slot(side) = None;
    }

    pub(crate) fn active_side(&self, partition: usize) -> Side {
        Side { partition, format: self.partitions[partition].active }
    }

    pub(crate) fn activate(&mut self, side: Side) {
        self.partitions[side.partition].active = side.format;
    }

    pub(crate) fn backlog(&mut self, side: Side) -> Option<&mut Backlog<A>> {
        self.slot(side).as_deref_mut()
    }

    /// Each loaded backlog, and whether it is the active one.
    pub(crate) fn backlogs(&self) -> impl Iterator<Item = (Side, bool, &Backlog<A>)> {
        self.partitions.iter().enumerate().flat_map(|(partition, Partition { active, backlogs })| {
            let loaded = Format::ALL.into_iter().zip(backlogs);
            loaded.filter_map(move |(format, backlog)| {
                Some((Side { partition, format }, format == *active, backlog.as_deref()?))
            })
        })
    }

    /// Stamps a new task. Then offer it to the polls, and failing that, store it.
    pub(crate) fn admit_task(&mut self, now: Instant, task: Task) -> Result<Record, Error> {
        let is_away = self.polls.is_empty() && self.last_polled.is_none_or(|at| now - at > STICKY_PATIENCE);
        if self.is_sticky && is_away {
            return Err(Error::NoPoller);
        }
        let (level, micros) = (task.level(), self.micros(now));
        (self.last_used, self.last_created) = (now, micros.max(self.last_created + 1));
        self.rule.handle_add(now);
        self.rates[level].handle_add(now);
        let after =
            |timeout: Duration| micros.saturating_add(timeout.as_micros().try_into().unwrap_or(i64::MAX));
        Ok(Record {
            created: self.last_created,
            expires: task.expires_after.map(after),
            level: level as u8,
            key: task.fairness_key,
            weight: task.fairness_weight,
            payload: task.payload,
        })
    }

    /// Queues a task for the next write of the next partition in turn.
    pub(crate) fn store(&mut self, record: Record, adder: A) -> Result<(), Error> {
        let side = self.active_side(self.tasks_stored % self.write_partitions);
        self.tasks_stored += 1;
        let Self { partitions, strides, config, .. } = self;
        let backlog = partitions[side.partition].backlogs[side.format as usize].as_mut();
        // Now, and not at the write, so that a key's tasks keep their order across partitions.
        backlog.ok_or(Error::ShuttingDown)?.add(record, adder, |Record { level, key, weight, .. }| match side
            .format
        {
            Format::Fairness => strides[usize::from(*level)].next_pass(key, config.weight(key, *weight)),
            Format::Priority => 0,
        })
    }

    /// `None` if the backlog is not loaded, or is lost. Otherwise [`Backlog::end_write`] must follow.
    pub(crate) fn begin_write(&mut self, now: Instant, side: Side) -> Option<Write> {
        let Self { partitions, strides, .. } = self;
        let backlog =
            partitions[side.partition].backlogs[side.format as usize].as_mut().filter(|it| !it.is_lost())?;
        let is_fair = side.format == Format::Fairness;
        // Later tasks may have gone out since the add, and taken the ack level past its pass.
        backlog.begin_write(now, strides.each_ref().map(|strides| if is_fair { strides.base() } else { 0 }));
        let passes = if is_fair { keys_furthest_ahead(strides) } else { Vec::new() };
        Some(backlog.write(self.clock.time(now), self.is_sticky, passes))
    }

    pub(crate) fn end_read(
        &mut self,
        now: Instant,
        side: Side,
        read: Read,
        result: Result<Vec<(Position, Bytes)>, StoreError>,
    ) -> Result<(), StoreError> {
        let micros = self.micros(now);
        self.backlog(side).map_or(Ok(()), |backlog| backlog.end_read(now, micros, read, result))
    }

    /// Ages the queue's statistics. Returns when it was last used, which is now while a poll is open.
    pub(crate) fn tick(&mut self, now: Instant) -> Instant {
        self.rule.handle_tick(now);
        self.drop_expired(now);
        if self.polls.is_empty() { self.last_used } else { now }
    }

    pub(crate) fn describe(&self, now: Instant) -> Description {
        let poller = |(identity, &(at, max_tasks_per_second)): (&String, &(Instant, _))| Poller {
            identity: identity.clone(),
            last_poll: self.clock.time(at),
            max_tasks_per_second,
        };
        let mut description = Description {
            pollers: self.rule.identities().map(poller).collect(),
            config: self.config.clone(),
            rate_limit: self.limiter.queue_rate(&self.config),
            is_rate_limited: self.rule.is_rate_limited(now),
            ..Description::default()
        };
        description.pollers.sort_by(|a, b| a.identity.cmp(&b.identity));
        for (level, stats) in description.by_priority.iter_mut().enumerate() {
            let levels = || self.backlogs().map(|(.., backlog)| &backlog.levels[level]);
            let oldest = levels().flat_map(|level| level.waiting()).min_by_key(|task| task.created);
            stats.backlog = levels().map(|level| level.size()).sum();
            stats.backlog_age = oldest.map_or(Duration::ZERO, |task| task.age(self.micros(now)));
            (stats.add_rate, stats.dispatch_rate) = self.rates[level].per_second(now);
        }
        description
    }

    pub(super) fn drop_expired(&mut self, now: Instant) {
        let micros = self.micros(now);
        let backlogs =
            self.partitions.iter_mut().flat_map(|partition| partition.backlogs.iter_mut().flatten());
        backlogs.flat_map(|backlog| &mut backlog.levels).for_each(|level| level.drop_expired(micros));
    }

    pub(super) fn micros(&self, now: Instant) -> i64 {
        to_micros(self.clock.time(now))
    }

    fn slot(&mut self, side: Side) -> &mut Option<Box<Backlog<A>>> {
        &mut self.partitions[side.partition].backlogs[side.format as usize]
    }
}

fn keys_furthest_ahead(strides: &[Strides]) -> Vec<(u8, String, i64)> {
    let levels = (0..).zip(strides);
    let mut keys: Vec<_> =
        levels.flat_map(|(level, strides)| strides.ahead().map(move |key| (key, level))).collect();
    if keys.len() > SAVED_KEYS {
        keys.select_nth_unstable_by(SAVED_KEYS, |a, b| b.cmp(a));
    }
    keys.into_iter().take(SAVED_KEYS).map(|((_, key, pass), level)| (level, key.into(), pass)).collect()
}
