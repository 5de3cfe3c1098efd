//! One task queue, with no clock and no runtime.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use evenkeel_policy::poller::Backlog;

use crate::suggestion::SuggestionRule;
use crate::{Config, Error};

/// Matches tasks `T` with polls `P`, each first in, first out. Only one of the two ever waits.
pub struct Queue<T, P> {
    polls: BTreeMap<Ticket, P>,
    backlog: VecDeque<Waiting<T>>,
    rule: SuggestionRule,
    tickets_issued: u64,
    last_used: Instant,
    max_backlog: usize,
    max_polls: usize,
}

/// A poll's place in the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    number: u64,
    issued: Instant,
}

/// A task and the time that it was added.
#[derive(Debug)]
pub struct Waiting<T> {
    /// The task.
    pub task: T,
    /// When it was first added.
    pub since: Instant,
}

/// A task on its way to a poll.
#[derive(Debug)]
pub struct Match<T> {
    /// The task.
    pub waiting: Waiting<T>,
    /// The server's suggestion: +1, -1, or 0 for none.
    pub proposed: i32,
    /// What the task leaves behind.
    pub backlog: Backlog,
}

impl<T, P> Queue<T, P> {
    /// An empty queue.
    pub fn new(now: Instant, config: &Config) -> Self {
        Self {
            polls: BTreeMap::new(),
            backlog: VecDeque::new(),
            rule: SuggestionRule::new(now),
            tickets_issued: 0,
            last_used: now,
            max_backlog: config.max_backlog,
            max_polls: config.max_polls,
        }
    }

    /// Gives the task to the oldest poll, or else keeps it.
    pub fn add(&mut self, now: Instant, task: T) -> Result<Option<(P, Match<T>)>, Error> {
        if self.backlog.len() >= self.max_backlog {
            return Err(Error::BacklogFull(self.max_backlog));
        }
        self.last_used = now;
        self.rule.handle_add(now);
        self.backlog.push_back(Waiting { task, since: now });
        Ok(self.match_oldest(now, false))
    }

    /// Takes back a task whose poll went away before it could be answered. It keeps its place, and is
    /// not refused by a full backlog: there is at most one for each poll.
    pub fn restore(&mut self, now: Instant, waiting: Waiting<T>) -> Option<(P, Match<T>)> {
        let place = self.backlog.partition_point(|other| other.since < waiting.since);
        self.backlog.insert(place, waiting);
        self.match_oldest(now, true)
    }

    /// Gives a new poll its place in the line.
    pub fn admit(&mut self, now: Instant, identity: &str) -> Result<Ticket, Error> {
        if self.polls.len() >= self.max_polls {
            return Err(Error::TooManyPolls(self.max_polls));
        }
        self.last_used = now;
        self.rule.handle_poll(now, identity);
        self.tickets_issued += 1;
        Ok(Ticket { number: self.tickets_issued, issued: now })
    }

    /// Takes the oldest task, or else waits. A poll whose task turned out to be obsolete asks again
    /// with the same ticket.
    pub fn poll(&mut self, now: Instant, ticket: Ticket, poll: P) -> Option<(P, Match<T>)> {
        self.polls.insert(ticket, poll);
        self.match_oldest(now, true)
    }

    /// Ends a poll that timed out or was cancelled. `None` if it has been matched.
    pub fn cancel(&mut self, ticket: Ticket) -> Option<P> {
        self.polls.remove(&ticket)
    }

    /// Drops obsolete tasks from the head of the backlog.
    pub fn discard_obsolete(&mut self, mut is_obsolete: impl FnMut(&T) -> bool) {
        while self.backlog.pop_front_if(|oldest| is_obsolete(&oldest.task)).is_some() {}
    }

    /// The tasks waiting.
    pub fn backlog(&self, now: Instant) -> Backlog {
        Backlog {
            size: self.backlog.len().try_into().unwrap_or(u32::MAX),
            age: self.backlog.front().map_or(Duration::ZERO, |oldest| now.duration_since(oldest.since)),
        }
    }

    /// The polls waiting.
    pub fn open_polls(&self) -> usize {
        self.polls.len()
    }

    /// Ages the queue's statistics, and returns how long it has been empty and unused.
    pub fn tick(&mut self, now: Instant) -> Duration {
        self.rule.handle_tick(now);
        if !self.polls.is_empty() || !self.backlog.is_empty() {
            self.last_used = now;
        }
        now.duration_since(self.last_used)
    }

    fn match_oldest(&mut self, now: Instant, was_stored: bool) -> Option<(P, Match<T>)> {
        let oldest_poll = self.polls.first_entry()?;
        let waiting = self.backlog.pop_front()?;
        let (ticket, poll) = oldest_poll.remove_entry();
        let backlog = self.backlog(now);
        let proposed = self.rule.handle_dispatch(now, now.duration_since(ticket.issued), was_stored, backlog);
        Some((poll, Match { waiting, proposed, backlog }))
    }
}
