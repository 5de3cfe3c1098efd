//! One task queue: its partitions, and the way of a task into them. The way out is in `dispatch`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use evenkeel_runtime::{Clock, to_micros};

use super::limiter::Limiter;
use super::rates::Rates;
use super::stored::SavedPass;
use super::stride::Strides;
use super::suggestion::SuggestionRule;
use super::{Backlog, Metadata, Page, Record, Ticket};
use crate::store::{Format, Lease, Read, StoreError, Write};
use crate::{Config, Description, Error, PRIORITY_LEVELS, Poller, QueueConfig, QueueId, QueueStats, Task};

/// How many fairness keys keep their turn across a reload.
const SAVED_KEYS: usize = 100;
/// A sticky queue refuses tasks once its worker has been away this long.
const STICKY_WORKER_TIMEOUT: Duration = Duration::from_secs(10);

/// The state of one queue. `P` reaches a waiting poll, and `A` an adder whose task is being stored.
pub(crate) struct Queue<P, A> {
    pub(super) clock: Clock,
    pub(super) config: QueueConfig,
    pub(super) partitions: Vec<PartitionBacklogs<A>>,
    pub(super) strides: [Strides; PRIORITY_LEVELS],
    pub(super) rates: [Rates; PRIORITY_LEVELS],
    pub(super) limiter: Limiter,
    pub(super) rule: SuggestionRule,
    /// The polls that wait, oldest first.
    pub(super) polls: BTreeMap<Ticket, P>,
    pub(super) max_polls: usize,
    pub(super) tickets_issued: u64,
    /// When a rate limit next lets a waiting poll have a task.
    pub(super) unblocks_at: Option<Instant>,
    pub(super) last_used: Instant,
    /// When a poll was last open.
    pub(super) last_polled: Option<Instant>,
    is_sticky: bool,
    /// How many of the partitions take new tasks.
    write_partitions: usize,
    tasks_stored: usize,
    /// The [`Record::created`] of the newest task.
    last_created: i64,
}

pub(super) struct PartitionBacklogs<A> {
    /// The format that takes new tasks. The other format, where it is loaded, drains.
    pub(super) active: Format,
    /// The loaded backlogs, indexed by format.
    pub(super) backlogs: [Option<Box<Backlog<A>>>; 2],
}

/// Names one backlog of a queue. A partition has two sides during a migration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Side {
    pub(crate) partition: usize,
    pub(crate) format: Format,
}

/// A backlog that is in memory.
pub(crate) struct LoadedBacklog<'a, A> {
    pub(crate) side: Side,
    /// Whether it takes new tasks. If not, it drains.
    pub(crate) is_active: bool,
    pub(crate) backlog: &'a Backlog<A>,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        Self { format: self.format.other(), ..self }
    }
}

impl<P, A> Queue<P, A> {
    /// Creates a queue with no partitions yet.
    pub(crate) fn new(now: Instant, clock: Clock, id: &QueueId, config: &Config) -> Self {
        let write_partitions =
            if id.is_sticky { 1 } else { config.write_partitions.unwrap_or(config.partitions) };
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
            write_partitions: write_partitions as usize,
            tasks_stored: 0,
            last_created: 0,
        }
    }

    pub(crate) fn set_partitions(&mut self, count: usize, active: Format) {
        self.partitions = (0..count).map(|_| PartitionBacklogs { active, backlogs: [None, None] }).collect();
    }

    /// Adopts a configuration. An older version changes nothing.
    pub(crate) fn set_config(&mut self, config: QueueConfig) {
        if config.version > self.config.version {
            self.config = config;
        }
    }

    /// Takes in a backlog that was just acquired, and resumes its fairness counters.
    pub(crate) fn attach(&mut self, now: Instant, side: Side, lease: &Lease, metadata: &Metadata) {
        for (strides, level) in self.strides.iter_mut().zip(&metadata.levels) {
            strides.advance_to(level.ack.pass);
        }
        for saved in &metadata.passes {
            self.strides[usize::from(saved.level) % PRIORITY_LEVELS].record(&saved.key, saved.pass);
        }

        *self.slot(side) = Some(Box::new(Backlog::new(now, lease, metadata)));
    }

    /// Forgets a backlog, and drops the adders that still wait for it.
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

    pub(crate) fn backlogs(&self) -> impl Iterator<Item = LoadedBacklog<'_, A>> {
        self.partitions.iter().enumerate().flat_map(|(partition, PartitionBacklogs { active, backlogs })| {
            let loaded = Format::ALL.into_iter().zip(backlogs);
            loaded.filter_map(move |(format, backlog)| {
                Some(LoadedBacklog {
                    side: Side { partition, format },
                    is_active: format == *active,
                    backlog: backlog.as_deref()?,
                })
            })
        })
    }

    /// Stamps a new task. Then offer it to the polls, and failing that, store it.
    pub(crate) fn admit_task(&mut self, now: Instant, task: Task) -> Result<Record, Error> {
        let is_away =
            self.polls.is_empty() && self.last_polled.is_none_or(|at| now - at > STICKY_WORKER_TIMEOUT);
        if self.is_sticky && is_away {
            return Err(Error::NoPoller);
        }

        let level = task.level();
        let now_micros = self.micros_at(now);
        self.last_used = now;
        self.last_created = now_micros.max(self.last_created + 1);
        self.rule.handle_add(now);
        self.rates[level].handle_add(now);

        let expiry_after =
            |timeout: Duration| now_micros.saturating_add(timeout.as_micros().try_into().unwrap_or(i64::MAX));
        Ok(Record {
            created: self.last_created,
            expires: task.expires_after.map(expiry_after),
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

        let slot = &mut self.partitions[side.partition].backlogs[side.format as usize];
        let backlog = slot.as_mut().ok_or(Error::ShuttingDown)?;
        // The pass is given now, and not at the write, so that a key's tasks keep their order across
        // partitions.
        backlog.add(record, adder, |task| match side.format {
            Format::Fairness => {
                let weight = self.config.weight(&task.key, task.weight);
                self.strides[usize::from(task.level)].next_pass(&task.key, weight)
            }
            Format::Priority => 0,
        })
    }

    /// Begins a write, which [`Backlog::end_write`] must end. Returns `None` if the backlog is not loaded, or
    /// is lost.
    pub(crate) fn begin_write(&mut self, now: Instant, side: Side) -> Option<Write> {
        let slot = &mut self.partitions[side.partition].backlogs[side.format as usize];
        let backlog = slot.as_mut().filter(|backlog| !backlog.is_lost())?;
        let is_fair = side.format == Format::Fairness;

        // Later tasks may have gone out since the add, and taken the ack level past its pass.
        let least_passes =
            if is_fair { self.strides.each_ref().map(Strides::base) } else { [0; PRIORITY_LEVELS] };
        backlog.begin_write(now, least_passes);

        let passes = if is_fair { keys_furthest_ahead(&self.strides) } else { Vec::new() };
        Some(backlog.write(self.clock.time(now), self.is_sticky, passes))
    }

    pub(crate) fn end_read(
        &mut self,
        now: Instant,
        side: Side,
        read: Read,
        result: Result<Page, StoreError>,
    ) -> Result<(), StoreError> {
        let micros = self.micros_at(now);
        self.backlog(side).map_or(Ok(()), |backlog| backlog.end_read(now, micros, read, result))
    }

    /// Ages the queue's statistics and drops expired tasks. Returns when it was last used, which is now while
    /// a poll is open.
    pub(crate) fn tick(&mut self, now: Instant) -> Instant {
        self.rule.handle_tick(now);
        self.drop_expired(now);
        if self.polls.is_empty() { self.last_used } else { now }
    }

    pub(crate) fn describe(&self, now: Instant) -> Description {
        Description {
            pollers: self.pollers(),
            by_priority: std::array::from_fn(|level| self.level_stats(now, level)),
            config: self.config.clone(),
            rate_limit: self.limiter.queue_rate(&self.config).map(|rate| (rate.per_second, rate.source)),
            is_rate_limited: self.rule.is_rate_limited(now),
        }
    }

    fn pollers(&self) -> Vec<Poller> {
        let mut pollers = Vec::new();
        for (identity, poll) in self.rule.identities() {
            pollers.push(Poller {
                identity: identity.clone(),
                last_poll: self.clock.time(poll.at),
                max_tasks_per_second: poll.rate_limit,
            });
        }
        pollers.sort_by(|a, b| a.identity.cmp(&b.identity));
        pollers
    }

    /// Sums up one priority over all the backlogs.
    fn level_stats(&self, now: Instant, level: usize) -> QueueStats {
        let levels = || self.backlogs().map(|loaded| &loaded.backlog.levels[level]);
        let oldest = levels().flat_map(|level| level.waiting()).min_by_key(|task| task.created);
        let per_second = self.rates[level].per_second(now);
        QueueStats {
            backlog: levels().map(|level| level.size()).sum(),
            backlog_age: oldest.map_or(Duration::ZERO, |task| task.age(self.micros_at(now))),
            add_rate: per_second.added,
            dispatch_rate: per_second.dispatched,
        }
    }

    fn drop_expired(&mut self, now: Instant) {
        let now_micros = self.micros_at(now);
        let slots = self.partitions.iter_mut().flat_map(|partition| &mut partition.backlogs);
        for backlog in slots.flatten() {
            for level in &mut backlog.levels {
                level.drop_expired(now_micros);
            }
        }
    }

    /// Returns the time of day at an instant, as times are stored.
    pub(super) fn micros_at(&self, now: Instant) -> i64 {
        to_micros(self.clock.time(now))
    }

    fn slot(&mut self, side: Side) -> &mut Option<Box<Backlog<A>>> {
        &mut self.partitions[side.partition].backlogs[side.format as usize]
    }
}

fn keys_furthest_ahead(strides_by_level: &[Strides]) -> Vec<SavedPass> {
    let mut keys = Vec::new();
    for (level, strides) in (0..).zip(strides_by_level) {
        keys.extend(strides.ahead().map(|ahead| (level, ahead)));
    }

    if keys.len() > SAVED_KEYS {
        keys.select_nth_unstable_by_key(SAVED_KEYS, |(level, ahead)| {
            Reverse((ahead.lead, ahead.key, ahead.last_pass, *level))
        });
        keys.truncate(SAVED_KEYS);
    }
    keys.into_iter()
        .map(|(level, ahead)| SavedPass { level, key: ahead.key.into(), pass: ahead.last_pass })
        .collect()
}
