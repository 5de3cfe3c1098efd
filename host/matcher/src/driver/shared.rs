//! A loaded queue's state behind its lock, and the wake-ups that follow from a change to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use evenkeel_runtime::now;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::logic::{self, Match, Need, Side};
use crate::{Error, QueueId};

pub(super) type Queue = logic::Queue<oneshot::Sender<Offer>, oneshot::Sender<Result<(), Error>>>;

/// A task for a poll. The adder of a new one waits to hear that it has started.
pub(super) struct Offer {
    pub(super) matched: Match,
    pub(super) adder: Option<oneshot::Sender<()>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Phase {
    Loading,
    Open,
    /// Those who came for it get the error. With none, they load it again.
    Closing(Option<Error>),
    /// It has left the matcher's map.
    Closed(Option<Error>),
}

pub(super) struct Shared {
    pub(super) id: QueueId,
    /// Keeps the calls that wait for the load in their order.
    pub(super) line: tokio::sync::Mutex<()>,
    /// Leaves [`Phase::Open`] only under the state's lock.
    pub(super) phase: watch::Sender<Phase>,
    /// A backlog is drained or lost.
    pub(super) chores: Notify,
    /// The time at which a rate limit lets a task go has changed.
    pub(super) timer: Notify,
    state: Mutex<State>,
}

struct State {
    queue: Queue,
    /// The managers that have nothing to do, and until when.
    sleepers: BTreeMap<Side, (Instant, Arc<Notify>)>,
    timer_set_for: Option<Instant>,
}

impl Shared {
    pub(super) fn new(id: QueueId, queue: Queue) -> Self {
        Self {
            id,
            line: Default::default(),
            phase: watch::Sender::new(Phase::Loading),
            chores: Notify::new(),
            timer: Notify::new(),
            state: Mutex::new(State { queue, sleepers: BTreeMap::new(), timer_set_for: None }),
        }
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&Queue, Instant) -> T) -> T {
        look(&self.state.lock().queue, now())
    }

    /// The only way to change the queue. It then matches what it can, and wakes whoever has work.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Queue, Instant) -> T) -> T {
        let State { queue, sleepers, timer_set_for } = &mut *self.state.lock();
        let now = now();
        let result = change(queue, now);
        while let Some((poll, matched)) = queue.next_match(now) {
            deliver(poll, Offer { matched, adder: None });
        }
        for (side, is_active, backlog) in queue.backlogs() {
            let is_sooner =
                |until: &Instant| !matches!(backlog.need(now), Need::NothingUntil(at) if at >= *until);
            if sleepers.get(&side).is_some_and(|(until, _)| is_sooner(until))
                && let Some((_, sleeper)) = sleepers.remove(&side)
            {
                sleeper.notify_one();
            }
            if backlog.is_lost() || (!is_active && backlog.is_drained()) {
                self.chores.notify_one();
            }
        }
        if std::mem::replace(timer_set_for, queue.unblocks_at()) != queue.unblocks_at() {
            self.timer.notify_one();
        }
        result
    }

    /// Like [`Shared::update`], for a task or a poll on its way in. `None` if the queue is closing.
    pub(super) fn enter<T>(&self, change: impl FnOnce(&mut Queue, Instant) -> T) -> Option<T> {
        self.update(|queue, now| (*self.phase.borrow() == Phase::Open).then(|| change(queue, now)))
    }

    /// What a backlog's manager should do next. If nothing, `sleeper` is notified when that changes.
    pub(super) fn need(&self, side: Side, sleeper: &Arc<Notify>) -> Option<Need> {
        let mut state = self.state.lock();
        let need = state.queue.backlog(side).filter(|backlog| !backlog.is_lost())?.need(now());
        if let Need::NothingUntil(until) = need {
            state.sleepers.insert(side, (until, sleeper.clone()));
        }
        Some(need)
    }

    /// Why a task or a poll that was inside has been turned out.
    pub(super) fn closing_error(&self) -> Error {
        match &*self.phase.borrow() {
            Phase::Closing(Some(error)) | Phase::Closed(Some(error)) => error.clone(),
            _ => Error::ShuttingDown,
        }
    }
}

/// Called under the queue's lock. A poll leaves the line under that lock before it stops listening.
pub(super) fn deliver(poll: oneshot::Sender<Offer>, offer: Offer) {
    assert!(poll.send(offer).is_ok(), "a poll in the line is listening");
}
