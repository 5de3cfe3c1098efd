//! What dispatch costs for a poll and its task, against the size of the fleet. Half of the workers are busy.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use evenkeel::engine::{Builtin, Engine, Upload};
use evenkeel::fleet::dispatch::{Caller, GatedPoll, Task, TaskKey, TaskName};
use evenkeel::fleet::{FleetConfig, Fleets, Poll, Worker};
use evenkeel::policy::dispatch::Outcome;
use evenkeel::policy::hook::DispatchHook;
use evenkeel_benches::{Goal, Row, Unit, side_by_side};

const TASKS: usize = 10_000;
const TASK_TIME: Duration = Duration::from_millis(100);

/// Workers that each keep one poll open, on a clock of their own.
pub(crate) struct Fleet {
    view: Fleets,
    workers: Vec<Member>,
    /// The workers whose polls have been forwarded, oldest first.
    forwarded: mpsc::Receiver<usize>,
    running: VecDeque<TaskKey>,
    tasks: u64,
    now: Instant,
}

struct Member {
    request: Poll,
    waker: Waker,
    poll: Option<GatedPoll>,
}

struct Turn {
    worker: usize,
    forwarded: mpsc::Sender<usize>,
}

impl Wake for Turn {
    fn wake(self: Arc<Self>) {
        // The fleet drops its receiver before its last polls.
        let _ = self.forwarded.send(self.worker);
    }
}

pub(crate) fn compare() {
    let engine = Engine::in_memory().unwrap();
    engine.upload(Upload::new(Builtin::LeastLoaded.component())).unwrap();
    let [mut large, mut small] =
        [10_000, 10].map(|workers| Fleet::new(&engine, engine.dispatch_hook(), workers));

    let figures = side_by_side(TASKS, [&mut || large.run(), &mut || small.run()]);
    Row {
        work: "`least-loaded` for a poll, its task and its result, among 10,000 workers",
        beside: "among 10",
        figures,
        unit: Unit::Seconds,
        goal: Goal::AtMost(1.5),
    }
    .print();
    assert_eq!(engine.status().dispatch.faults, 0);
}

impl Fleet {
    pub(crate) fn new(engine: &Engine, hook: Arc<dyn DispatchHook>, size: usize) -> Self {
        let (sender, forwarded) = mpsc::channel();
        let member = |worker| Member {
            request: Poll::activity(Worker::new("default", "orders", format!("{worker:05}@host"))),
            waker: Arc::new(Turn { worker, forwarded: sender.clone() }).into(),
            poll: None,
        };
        let mut fleet = Self {
            view: Fleets::new(engine.poller_hook(), FleetConfig::default()).with_dispatch_hook(hook),
            workers: (0..size).map(member).collect(),
            forwarded,
            running: VecDeque::new(),
            tasks: 0,
            now: Instant::now(),
        };
        for worker in 0..size {
            fleet.poll(worker);
        }
        fleet
    }

    pub(crate) fn run(&mut self) {
        let busy = self.workers.len() / 2;
        for _ in 0..TASKS {
            self.now += TASK_TIME / busy as u32;
            if self.running.len() == busy {
                let oldest = self.running.pop_front().unwrap();
                self.view.dispatcher().end_task(self.now, oldest, Outcome::Completed);
            }
            let worker = self.forwarded.try_recv().expect("an idle worker has a poll upstream");
            self.start_task(worker);
            self.poll(worker);
        }
    }

    fn start_task(&mut self, worker: usize) {
        self.tasks += 1;
        let id = self.tasks.to_le_bytes();
        let name = TaskName { activity_id: &id, ..TaskName::default() };
        let task = Task { token: &id, name, activity_type: "charge", ..Task::default() };

        let mut poll = self.workers[worker].poll.take().unwrap();
        assert!(poll.poll_turn(self.now, Waker::noop()).is_ready());
        self.view.dispatcher().start_task(self.now, poll, &task);
        self.running.push_back(self.view.dispatcher().key_of_token(&id));
    }

    fn poll(&mut self, worker: usize) {
        let Member { request, waker, poll } = &mut self.workers[worker];
        let poll = poll.insert(self.view.dispatcher().open_poll(self.now, request, Caller::Known));
        if poll.poll_turn(self.now, waker).is_ready() {
            waker.wake_by_ref();
        }
    }
}
