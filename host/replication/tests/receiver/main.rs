//! The receiver's contract: first as a state machine, then under its driver on paused time.

mod acks;
mod driver;
mod intake;
mod lanes;
mod ordering;
mod throttle;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::logic::{Evidence, ProtocolError, Stream, Work};
use evenkeel_replication::{Ack, Batch, Config, Priority, Task};

/// A stream with a hand-wound clock, whose work is done only when a test says so.
struct Rig {
    stream: Stream,
    now: Instant,
    wall: SystemTime,
    started: Vec<Work>,
}

impl Rig {
    fn new(configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        let now = Instant::now();
        configure(&mut config);
        let stream = Stream::new(now, StreamId::default(), Arc::new(config));
        Self { stream, now, wall: SystemTime::UNIX_EPOCH + Duration::from_secs(1000), started: Vec::new() }
    }

    /// Makes a tiered stream with HIGH and LOW both at this watermark.
    fn tiered(watermark: i64, configure: impl FnOnce(&mut Config)) -> Self {
        let mut rig = Self::new(configure);
        rig.send(high(&[], watermark));
        rig.send(low(&[], watermark));
        rig
    }

    fn try_send(&mut self, batch: Batch) -> Result<(), ProtocolError> {
        self.stream.handle_batch(self.now, self.wall, batch)
    }

    fn send(&mut self, batch: Batch) {
        self.try_send(batch).unwrap();
    }

    fn wait(&mut self, duration: Duration) {
        self.now += duration;
        self.wall += duration;
    }

    /// Starts the work that is due, and returns the ids of the tasks that are under way.
    fn running(&mut self) -> Vec<i64> {
        self.started.extend(std::iter::from_fn(|| self.stream.poll_work(self.now)));
        self.started.iter().map(|work| work.task.id).collect()
    }

    fn take(&mut self, id: i64) -> Work {
        let index = self.running().iter().position(|&running| running == id).expect("the task is under way");
        self.started.remove(index)
    }

    fn apply(&mut self, id: i64) {
        let work = self.take(id);
        self.stream.handle_outcome(self.now, work.id, Duration::from_millis(5), Ok(()), Evidence::default());
    }

    fn ack(&mut self) -> Ack {
        self.stream.ack(self.now).expect("an ack is due")
    }

    fn lanes(&mut self) -> Vec<(String, i64)> {
        self.ack().lanes.into_iter().map(|(id, watermark)| (id, watermark.id)).collect()
    }
}

/// Makes tasks with these ids, each in a run of its own.
fn tasks(namespace: &str, ids: impl IntoIterator<Item = i64>) -> Vec<Task> {
    ids.into_iter().map(|id| Task::new(id, namespace, format!("workflow-{id}"), "run")).collect()
}

fn single(ids: &[i64], watermark: i64) -> Batch {
    Batch::new(None, tasks("a", ids.iter().copied()), watermark)
}

fn high(ids: &[i64], watermark: i64) -> Batch {
    Batch::new(Some(Priority::High), tasks("a", ids.iter().copied()), watermark)
}

fn low(ids: &[i64], watermark: i64) -> Batch {
    Batch::new(Some(Priority::Low), tasks("a", ids.iter().copied()), watermark)
}
