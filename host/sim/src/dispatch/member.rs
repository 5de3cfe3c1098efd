//! One modelled worker: its polls, its connection and its machine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use evenkeel_fleet::dispatch::GatedPoll;
use evenkeel_fleet::{Poll, Worker};
use evenkeel_matcher::simulated::Ticket;
use parking_lot::Mutex;

use super::machine::Machine;
use crate::scenario::{ActivityQueue, ActivityWorker};

/// The workers that have a held poll whose turn has come.
pub(super) type Woken = Arc<Mutex<Vec<usize>>>;

pub(super) struct Member<'a> {
    pub(super) model: &'a ActivityWorker,
    pub(super) poll: Poll,
    pub(super) machine: Machine,
    pub(super) is_running: bool,
    pub(super) open_polls: u32,
    /// The polls that the dispatcher holds, by their numbers.
    pub(super) held: BTreeMap<u64, GatedPoll>,
    /// The polls that wait in the matcher, by their numbers.
    pub(super) tickets: BTreeMap<u64, Ticket>,
    pub(super) waker: Waker,
    /// When the worker's last call reaches the server. A connection keeps its messages in order.
    pub(super) last_call_arrival: Instant,
    pub(super) last_response_arrival: Instant,
}

struct Alarm {
    worker: usize,
    woken: Woken,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.woken.lock().push(self.worker);
    }
}

impl<'a> Member<'a> {
    pub(super) fn new(
        now: Instant,
        queue: &ActivityQueue,
        model: &'a ActivityWorker,
        index: usize,
        woken: &Woken,
    ) -> Self {
        let worker = Worker::new(&queue.namespace, &queue.name, &model.name).instance_key(index.to_string());
        Self {
            model,
            poll: Poll::activity(worker),
            machine: Machine::new(now, model),
            is_running: false,
            open_polls: 0,
            held: BTreeMap::new(),
            tickets: BTreeMap::new(),
            waker: Arc::new(Alarm { worker: index, woken: woken.clone() }).into(),
            last_call_arrival: now,
            last_response_arrival: now,
        }
    }

    /// A poll holds a slot, as a running task does.
    pub(super) fn missing_polls(&self) -> u32 {
        let slots_for_polls = self.model.slots.0 - self.machine.running();
        let wanted = if self.is_running { self.model.pollers.0.min(slots_for_polls) } else { 0 };
        wanted.saturating_sub(self.open_polls)
    }
}
