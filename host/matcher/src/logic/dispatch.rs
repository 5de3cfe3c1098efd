//! Which task goes to which poll, and when.

use std::time::{Duration, Instant};

use evenkeel_policy::poller::Backlog as BacklogFigures;

use super::{Queue, Record, Side};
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

/// A task on its way to a poll.
pub(crate) struct Match {
    pub(crate) receipt: Receipt,
    /// The server's suggestion: +1, -1, or 0 for none.
    pub(crate) proposed: i32,
    /// What the task leaves behind.
    pub(crate) backlog: BacklogFigures,
}

/// A task that is out. It must come back through [`Queue::finish`] or [`Queue::restore`].
pub(crate) struct Receipt {
    pub(crate) record: Record,
    stored_at: Option<(Side, Position)>,
}

/// Draining tasks go first, then urgent ones, then by turn, then by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_active: bool,
    level: usize,
    pass: i64,
    created: i64,
}

enum Head {
    Task(Side, Position),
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
        (self.last_used, self.last_polled, self.limiter.worker_rate) = (now, Some(now), rate_limit);
        self.rule.handle_poll(now, identity, rate_limit);
        self.tickets_issued += 1;
        Ok(Ticket { number: self.tickets_issued, issued: now })
    }

    /// A poll whose task turned out to be obsolete waits again with the same ticket.
    pub(crate) fn wait(&mut self, ticket: Ticket, poll: P) {
        self.polls.insert(ticket, poll);
    }

    /// Ends a poll that timed out or was cancelled. `None` if it has been matched.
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
    pub(crate) fn offer(&mut self, now: Instant, record: &Record) -> Option<(P, Match)> {
        let may_overtake = || {
            matches!(self.head(now), Head::None | Head::Limited(_))
                && self.figures(now).age < NEGLIGIBLE_BACKLOG
        };
        if self.polls.is_empty() || !may_overtake() {
            return None;
        }
        let (limiter, config) = (&self.limiter, &self.config);
        if let Some(wait) = limiter.queue_wait(now, config).max(limiter.key_wait(now, config, record)) {
            self.hold_back(now, wait);
            return None;
        }
        self.hand_over(now, Receipt { record: record.clone(), stored_at: None })
    }

    /// Gives the best stored task to the oldest poll. After any change, call it until it returns `None`.
    pub(crate) fn next_match(&mut self, now: Instant) -> Option<(P, Match)> {
        self.unblocks_at = self.unblocks_at.filter(|&at| at > now);
        while !self.polls.is_empty() {
            let wait = match (self.head(now), self.limiter.queue_wait(now, &self.config)) {
                (Head::Unread | Head::None, _) => return None,
                (Head::Limited(wait), _) | (Head::Task(..), Some(wait)) => wait,
                (Head::Task(side, at), None) => {
                    let (micros, level) = (self.micros(now), usize::from(at.level));
                    let tasks = &mut self.backlog(side)?.levels[level];
                    let record = tasks.hand_out(at)?;
                    if record.has_expired(micros) {
                        tasks.finish(at);
                        continue;
                    }
                    self.strides[level].advance_to(at.pass);
                    return self.hand_over(now, Receipt { record, stored_at: Some((side, at)) });
                }
            };
            self.hold_back(now, wait);
            return None;
        }
        None
    }

    /// The task has started, or was obsolete and gets its rate token back.
    pub(crate) fn finish(&mut self, now: Instant, receipt: Receipt, has_started: bool) {
        if !has_started {
            self.limiter.spend(now, &self.config, &receipt.record, -1.0);
        }
        if let Some((backlog, at)) = receipt.stored_at.and_then(|(side, at)| Some((self.backlog(side)?, at)))
        {
            backlog.levels[usize::from(at.level)].finish(at);
        }
    }

    /// The task did not start. A stored one keeps its place; a new one is its adder's to store.
    pub(crate) fn restore(&mut self, now: Instant, Receipt { record, stored_at }: Receipt) {
        self.limiter.spend(now, &self.config, &record, -1.0);
        if let Some((backlog, at)) = stored_at.and_then(|(side, at)| Some((self.backlog(side)?, at))) {
            backlog.levels[usize::from(at.level)].restore(at, record);
        }
    }

    /// The tasks that wait, and the age of the oldest that is next in its line.
    pub(crate) fn figures(&self, now: Instant) -> BacklogFigures {
        let (mut size, mut age, micros) = (0, Duration::ZERO, self.micros(now));
        for level in self.backlogs().flat_map(|(.., backlog)| &backlog.levels) {
            size += level.size();
            age = level.waiting().next().map_or(age, |next| age.max(next.age(micros)));
        }
        BacklogFigures { size: size.try_into().unwrap_or(u32::MAX), age }
    }

    fn head(&self, now: Instant) -> Head {
        let (mut best, mut wait) = (None::<(Rank, Head)>, None::<Duration>);
        for (side, is_active, backlog) in self.backlogs() {
            for (level, tasks) in backlog.levels.iter().enumerate() {
                let mut limited_key = None;
                let next = tasks.candidates().find(|(_, task)| {
                    if limited_key == Some(&task.key) {
                        return false;
                    }
                    let Some(key_wait) = self.limiter.key_wait(now, &self.config, task) else { return true };
                    (limited_key, wait) =
                        (Some(&task.key), Some(wait.map_or(key_wait, |wait| wait.min(key_wait))));
                    false
                });
                let (pass, created, head) = match next {
                    Some((at, task)) => (at.pass, task.created, Head::Task(side, *at)),
                    None if backlog.is_worth_waiting_for(tasks) => (i64::MIN, i64::MIN, Head::Unread),
                    None => continue,
                };
                let rank = Rank { is_active, level, pass, created };
                if best.as_ref().is_none_or(|(best, _)| rank < *best) {
                    best = Some((rank, head));
                }
            }
        }
        best.map(|(_, head)| head).or(wait.map(Head::Limited)).unwrap_or(Head::None)
    }

    fn hold_back(&mut self, now: Instant, wait: Duration) {
        self.rule.handle_rate_limited(now);
        self.unblocks_at =
            Some(self.unblocks_at.filter(|&at| at > now).map_or(now + wait, |at| at.min(now + wait)));
    }

    fn hand_over(&mut self, now: Instant, receipt: Receipt) -> Option<(P, Match)> {
        let (ticket, poll) = self.polls.pop_first()?;
        self.last_polled = Some(now);
        self.limiter.spend(now, &self.config, &receipt.record, 1.0);
        self.rates[usize::from(receipt.record.level)].handle_dispatch(now);
        let (backlog, was_stored) = (self.figures(now), receipt.stored_at.is_some());
        let proposed = self.rule.handle_dispatch(now, now.duration_since(ticket.issued), was_stored, backlog);
        Some((poll, Match { receipt, proposed, backlog }))
    }
}
