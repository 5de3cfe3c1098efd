//! A loaded queue's state behind its lock, and the wake-ups that follow from a change to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use evenkeel_runtime::now;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::logic::{self, LoadedBacklog, Match, Need, Pairing, Side};
use crate::{Error, QueueId};

pub(super) struct LoadedQueue {
    pub(super) id: QueueId,
    /// This lock keeps the calls that wait for the load in their order.
    pub(super) load_line: tokio::sync::Mutex<()>,
    /// The phase leaves [`Phase::Open`] only under the state's lock.
    pub(super) phase: watch::Sender<Phase>,
    /// This is notified when a backlog has drained, or another owner has taken it.
    pub(super) drained_or_lost: Notify,
    /// This is notified when the time at which a rate limit lets a task go has changed.
    pub(super) unblock_time_changed: Notify,
    state: Mutex<State>,
}

/// The queue's rules, with channels to reach its polls and its adders.
pub(super) type QueueLogic = logic::Queue<oneshot::Sender<Offer>, oneshot::Sender<Result<(), Error>>>;

/// A task for a poll. The adder of a new one waits to hear that it has started.
pub(super) struct Offer {
    pub(super) matched: Match,
    pub(super) adder: Option<oneshot::Sender<()>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Phase {
    Loading,
    Open,
    /// The queue is being unloaded. Calls that came for it get the error, or load it again if there is none.
    Closing(Option<Error>),
    /// The queue has left the matcher's map.
    Closed(Option<Error>),
}

struct State {
    queue: QueueLogic,
    idle_managers: BTreeMap<Side, IdleManager>,
    /// The queue's `unblocks_at` as of the last change.
    timer_set_for: Option<Instant>,
}

/// A backlog manager that has nothing to do for now.
struct IdleManager {
    until: Instant,
    wake: Arc<Notify>,
}

impl LoadedQueue {
    pub(super) fn new(id: QueueId, queue: QueueLogic) -> Self {
        Self {
            id,
            load_line: Default::default(),
            phase: watch::Sender::new(Phase::Loading),
            drained_or_lost: Notify::new(),
            unblock_time_changed: Notify::new(),
            state: Mutex::new(State { queue, idle_managers: BTreeMap::new(), timer_set_for: None }),
        }
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&QueueLogic, Instant) -> T) -> T {
        look(&self.state.lock().queue, now())
    }

    /// Changes the queue, matches what it can, and wakes whoever has work. Every change goes through here.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut QueueLogic, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let now = now();
        let result = change(&mut state.queue, now);

        while let Some(Pairing { poll, matched }) = state.queue.next_match(now) {
            deliver(poll, Offer { matched, adder: None });
        }
        self.wake_tasks(&mut state, now);
        result
    }

    /// Wakes the managers and the queue's own task, if a change has given them work.
    fn wake_tasks(&self, state: &mut State, now: Instant) {
        for LoadedBacklog { side, is_active, backlog } in state.queue.backlogs() {
            if let Some(manager) = state.idle_managers.get(&side) {
                let may_sleep_on = matches!(backlog.need(now), Need::NothingUntil(at) if at >= manager.until);
                if !may_sleep_on {
                    manager.wake.notify_one();
                    state.idle_managers.remove(&side);
                }
            }
            if backlog.is_lost() || (!is_active && backlog.is_drained()) {
                self.drained_or_lost.notify_one();
            }
        }

        let unblocks_at = state.queue.unblocks_at();
        if state.timer_set_for != unblocks_at {
            state.timer_set_for = unblocks_at;
            self.unblock_time_changed.notify_one();
        }
    }

    /// Works like [`LoadedQueue::update`], for a task or a poll on its way in. Returns `None` unless the
    /// queue is open.
    pub(super) fn enter<T>(&self, change: impl FnOnce(&mut QueueLogic, Instant) -> T) -> Option<T> {
        self.update(|queue, now| {
            let is_open = *self.phase.borrow() == Phase::Open;
            is_open.then(|| change(queue, now))
        })
    }

    /// Returns what a backlog's manager should do next, or `None` if the backlog is lost or not loaded. If
    /// there is nothing to do yet, `wake` is notified when that changes.
    pub(super) fn need(&self, side: Side, wake: &Arc<Notify>) -> Option<Need> {
        let mut state = self.state.lock();
        let backlog = state.queue.backlog(side).filter(|backlog| !backlog.is_lost())?;
        let need = backlog.need(now());
        if let Need::NothingUntil(until) = need {
            state.idle_managers.insert(side, IdleManager { until, wake: wake.clone() });
        }
        Some(need)
    }

    /// Whether this side's backlog is loaded, and says that the other side may hold tasks.
    pub(super) fn other_side_has_tasks(&self, side: Side) -> bool {
        self.update(|queue, _| queue.backlog(side).is_some_and(|backlog| backlog.other_side_has_tasks()))
    }

    /// Sets that flag in memory. The backlog's next write stores it.
    pub(super) fn set_other_side_has_tasks(&self, side: Side, has_tasks: bool) {
        self.update(|queue, _| {
            if let Some(backlog) = queue.backlog(side) {
                backlog.set_other_side_has_tasks(has_tasks);
            }
        });
    }

    /// Says why a task or a poll that was inside has been turned out.
    pub(super) fn closing_error(&self) -> Error {
        match &*self.phase.borrow() {
            Phase::Closing(Some(error)) | Phase::Closed(Some(error)) => error.clone(),
            _ => Error::ShuttingDown,
        }
    }
}

/// Sends a task to a poll. Call it under the queue's lock: a poll leaves the line under that lock before it
/// stops listening.
pub(super) fn deliver(poll: oneshot::Sender<Offer>, offer: Offer) {
    assert!(poll.send(offer).is_ok(), "a poll in the line is listening");
}
