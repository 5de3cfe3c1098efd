//! Which task goes to which poll, and when.

use std::time::{Duration, Instant};

use evenkeel_policy::poller::Backlog as BacklogFigures;

use super::level::Level;
use super::{LoadedBacklog, Queue, Record, Side};
use crate::Error;
use crate::store::Position;

/// A new task may overtake a backlog that is younger than this.
const NEGLIGIBLE_BACKLOG: Duration = Duration::from_secs(5);

/// A poll's place in the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    number: u64,
    issued: Instant,
}

/// A poll that has left the line, and the task that it gets.
pub(crate) struct Pairing<P> {
    pub(crate) poll: P,
    pub(crate) matched: Match,
}

/// A task on its way to a poll.
pub(crate) struct Match {
    pub(crate) receipt: Receipt,
    /// The server's suggestion: +1, -1, or 0 for none.
    pub(crate) proposed: i32,
    /// How long the task has waited.
    pub(crate) wait: Duration,
    /// What the task leaves behind.
    pub(crate) backlog: BacklogFigures,
}

/// A task that is out. It must come back through [`Queue::finish`] or [`Queue::restore`].
pub(crate) struct Receipt {
    pub(crate) record: Record,
    /// This is `None` for a new task that went straight to a poll.
    stored_at: Option<StoredAt>,
}

/// Where a task is stored.
#[derive(Clone, Copy)]
struct StoredAt {
    side: Side,
    position: Position,
}

/// Draining tasks go first, then urgent ones, then by turn, then by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_active: bool,
    level: usize,
    pass: i64,
    created: i64,
}

/// What is next in line among the stored tasks.
enum NextTask {
    Ready(StoredAt),
    /// Every task in memory is held back by its key's limit, for at least this long.
    Limited(Duration),
    /// The next task has yet to be read.
    Unread,
    None,
}

impl<P, A> Queue<P, A> {
    /// Gives a new poll its place in the line. The newest poll's rate limit is the queue's.
    pub(crate) fn admit_poll(
        &mut self,
        now: Instant,
        identity: &str,
        rate_limit: Option<f64>,
    ) -> Result<Ticket, Error> {
        if self.polls.len() >= self.max_polls {
            return Err(Error::TooManyPolls(self.max_polls));
        }

        self.last_used = now;
        self.last_polled = Some(now);
        self.limiter.worker_rate = rate_limit;
        self.rule.handle_poll(now, identity, rate_limit);

        self.tickets_issued += 1;
        Ok(Ticket { number: self.tickets_issued, issued: now })
    }

    /// Puts a poll in line. One whose task turned out to be obsolete waits again with the same ticket.
    pub(crate) fn wait(&mut self, ticket: Ticket, poll: P) {
        self.polls.insert(ticket, poll);
    }

    /// Ends a poll that timed out or was cancelled. Returns `None` if it has been matched.
    pub(crate) fn cancel(&mut self, now: Instant, ticket: Ticket) -> Option<P> {
        self.last_polled = Some(now);
        self.polls.remove(&ticket)
    }

    pub(crate) fn open_polls(&self) -> usize {
        self.polls.len()
    }

    pub(crate) fn dismiss_polls(&mut self) {
        self.polls.clear();
    }

    /// When to call [`Queue::next_match`] again, even if nothing else happens.
    pub(crate) fn unblocks_at(&self) -> Option<Instant> {
        self.unblocks_at
    }

    /// Gives a new task straight to the oldest poll, if no stored task has a better claim.
    pub(crate) fn offer(&mut self, now: Instant, record: &Record) -> Option<Pairing<P>> {
        if self.polls.is_empty() || !self.may_overtake_backlog(now) {
            return None;
        }

        let queue_wait = self.limiter.queue_wait(now, &self.config);
        let key_wait = self.limiter.key_wait(now, &self.config, record);
        if let Some(wait) = queue_wait.max(key_wait) {
            self.hold_back(now, wait);
            return None;
        }
        self.hand_over(now, Receipt { record: record.clone(), stored_at: None })
    }

    /// Gives the best stored task to the oldest poll. After any change, call it until it returns `None`.
    pub(crate) fn next_match(&mut self, now: Instant) -> Option<Pairing<P>> {
        self.unblocks_at = self.unblocks_at.filter(|&at| at > now);

        while !self.polls.is_empty() {
            let stored_at = match self.next_task(now) {
                NextTask::Ready(stored_at) => stored_at,
                NextTask::Limited(wait) => {
                    self.hold_back(now, wait);
                    return None;
                }
                NextTask::Unread | NextTask::None => return None,
            };
            if let Some(wait) = self.limiter.queue_wait(now, &self.config) {
                self.hold_back(now, wait);
                return None;
            }

            let position = stored_at.position;
            let now_micros = self.micros_at(now);
            let level = self.level_of(stored_at)?;
            let record = level.hand_out(position)?;
            if record.has_expired(now_micros) {
                level.finish(position);
                continue;
            }

            self.strides[usize::from(position.level)].advance_to(position.pass);
            return self.hand_over(now, Receipt { record, stored_at: Some(stored_at) });
        }
        None
    }

    /// Finishes a task that has started, or that was obsolete and gets its rate token back.
    pub(crate) fn finish(&mut self, now: Instant, receipt: Receipt, has_started: bool) {
        if !has_started {
            self.limiter.refund_token(now, &self.config, &receipt.record);
        }
        if let Some(stored_at) = receipt.stored_at
            && let Some(level) = self.level_of(stored_at)
        {
            level.finish(stored_at.position);
        }
    }

    /// Takes back a task that did not start. A stored one keeps its place; a new one is its adder's to store.
    pub(crate) fn restore(&mut self, now: Instant, receipt: Receipt) {
        self.limiter.refund_token(now, &self.config, &receipt.record);
        if let Some(stored_at) = receipt.stored_at
            && let Some(level) = self.level_of(stored_at)
        {
            level.restore(stored_at.position, receipt.record);
        }
    }

    /// Returns how many tasks wait, and the age of the oldest that is next in its line.
    pub(crate) fn figures(&self, now: Instant) -> BacklogFigures {
        let now_micros = self.micros_at(now);
        let mut size = 0;
        let mut age = Duration::ZERO;
        for level in self.backlogs().flat_map(|loaded| &loaded.backlog.levels) {
            size += level.size();
            if let Some(next) = level.waiting().next() {
                age = age.max(next.age(now_micros));
            }
        }
        BacklogFigures { size: size.try_into().unwrap_or(u32::MAX), age }
    }

    /// Returns the level that holds a stored task, if its backlog is still loaded.
    fn level_of(&mut self, stored_at: StoredAt) -> Option<&mut Level> {
        let backlog = self.backlog(stored_at.side)?;
        Some(&mut backlog.levels[usize::from(stored_at.position.level)])
    }

    fn may_overtake_backlog(&self, now: Instant) -> bool {
        let is_none_ready = matches!(self.next_task(now), NextTask::None | NextTask::Limited(_));
        is_none_ready && self.figures(now).age < NEGLIGIBLE_BACKLOG
    }

    /// Compares the first task of every level of every backlog, and returns the one with the best [`Rank`].
    fn next_task(&self, now: Instant) -> NextTask {
        let mut best_rank = None;
        let mut best = NextTask::None;
        let mut shortest_wait = None;

        for LoadedBacklog { side, is_active, backlog } in self.backlogs() {
            for (level, tasks) in backlog.levels.iter().enumerate() {
                let (rank, next) = match self.first_within_key_limit(now, tasks, &mut shortest_wait) {
                    Some((position, task)) => {
                        let rank = Rank { is_active, level, pass: position.pass, created: task.created };
                        (rank, NextTask::Ready(StoredAt { side, position }))
                    }
                    // An unread task may come before any other of its priority.
                    None if backlog.is_worth_waiting_for(tasks) => {
                        (Rank { is_active, level, pass: i64::MIN, created: i64::MIN }, NextTask::Unread)
                    }
                    None => continue,
                };
                if best_rank.is_none_or(|best_rank| rank < best_rank) {
                    best_rank = Some(rank);
                    best = next;
                }
            }
        }

        match (best, shortest_wait) {
            (NextTask::None, Some(wait)) => NextTask::Limited(wait),
            (best, _) => best,
        }
    }

    /// Returns the level's first task whose key is within its limit, and lowers `shortest_wait` to the wait
    /// of any key that it skips.
    fn first_within_key_limit<'a>(
        &self,
        now: Instant,
        level: &'a Level,
        shortest_wait: &mut Option<Duration>,
    ) -> Option<(Position, &'a Record)> {
        let mut limited_key = None;
        for (&position, task) in level.candidates() {
            // A run of tasks with one key costs only one look at the limiter.
            if limited_key == Some(&task.key) {
                continue;
            }
            let Some(wait) = self.limiter.key_wait(now, &self.config, task) else {
                return Some((position, task));
            };
            limited_key = Some(&task.key);
            *shortest_wait = Some(shortest_wait.map_or(wait, |shortest| shortest.min(wait)));
        }
        None
    }

    /// Notes that a rate limit holds a task back for this long.
    fn hold_back(&mut self, now: Instant, wait: Duration) {
        self.rule.handle_rate_limited(now);

        let until = now + wait;
        let already_set = self.unblocks_at.filter(|&at| at > now);
        self.unblocks_at = Some(already_set.map_or(until, |at| at.min(until)));
    }

    /// Pairs a task with the oldest poll, and works out the server's suggestion.
    fn hand_over(&mut self, now: Instant, receipt: Receipt) -> Option<Pairing<P>> {
        let (ticket, poll) = self.polls.pop_first()?;
        self.last_polled = Some(now);
        self.limiter.take_token(now, &self.config, &receipt.record);
        self.rates[usize::from(receipt.record.level)].handle_dispatch(now);

        let backlog = self.figures(now);
        let poll_wait = now.duration_since(ticket.issued);
        let was_stored = receipt.stored_at.is_some();
        let proposed = self.rule.handle_dispatch(now, poll_wait, was_stored, backlog);
        let wait = receipt.record.age(self.micros_at(now));
        Some(Pairing { poll, matched: Match { receipt, proposed, wait, backlog } })
    }
}
