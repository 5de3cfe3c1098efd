//! The sender's contract: first one connection as a state machine, then whole senders on paused time.

mod dead_letters;
mod driver;
mod invariants;
mod logs;
mod weaknesses;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_replication::logic::{Cursors, DecodedCursors, Next, Outflow, Request};
use evenkeel_replication::sender::{Config, MemoryLog, ReceiverId, TaskLog};
use evenkeel_replication::{Ack, Batch, Priority, Task, TierAck, Tiers, Watermark};
use evenkeel_runtime::Clock;
use futures_util::FutureExt;

const RECEIVER: ReceiverId = ReceiverId { source_shard: 1, cluster: 2, shard: 1 };
const SECOND: Duration = Duration::from_secs(1);
const COOLDOWN: Duration = Duration::from_secs(2);
/// The name by which these tests know the shared HIGH lane. An isolated lane goes by its namespace.
const SHARED: &str = "";

/// A connection with a hand-wound clock, whose acks a test writes.
struct Rig {
    outflow: Outflow,
    log: MemoryLog,
    now: Instant,
    /// Every HIGH batch so far.
    sent: Vec<Batch>,
}

impl Rig {
    /// The log has a task for each letter of `history`, from id 1, in the namespace of that name.
    fn resuming(history: &str, saved: Cursors, configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        let now = Instant::now();
        let log = MemoryLog::new(1).unwrap();
        configure(&mut config);

        log.append(tasks(history)).now_or_never().unwrap().unwrap();
        let log_end = history.len() as i64 + 1;
        let outflow = Outflow::new(now, Clock::start(), Arc::new(config), RECEIVER, saved, log_end).unwrap();
        let mut rig = Self { outflow, log, now, sent: Vec::new() };
        rig.run();
        rig
    }

    /// Makes a connection to an empty log, with these namespaces listed from the first ack.
    fn listing(listed: &str) -> Self {
        let mut rig = Self::resuming("", Cursors::default(), |_| ());
        rig.ack(1, listed, &[]);
        rig.run();
        rig
    }

    fn append(&mut self, namespaces: &str) {
        let places = self.log.append(tasks(namespaces)).now_or_never().unwrap().unwrap();
        let (_shard, last_id) = places.last().unwrap();
        self.outflow.handle_end(last_id + 1);
    }

    fn ack(&mut self, high: i64, listed: &str, lanes: &[(&str, i64)]) {
        self.outflow.handle_ack(self.now, &ack(high, listed, lanes)).unwrap();
    }

    /// Acks all that has been sent, as a receiver that applies at once would.
    fn ack_all(&mut self, listed: &str) {
        let last_batches: BTreeMap<&str, &Batch> =
            self.sent.iter().map(|batch| (lane_of(batch), batch)).collect();
        let open_lanes: Vec<_> = last_batches
            .iter()
            .filter(|(lane, batch)| **lane != SHARED && !batch.retire)
            .map(|(lane, batch)| (*lane, batch.watermark.id))
            .collect();
        let ack = ack(last_batches[SHARED].watermark.id, listed, &open_lanes);
        self.outflow.handle_ack(self.now, &ack).unwrap();
    }

    /// Sends until there is a read to do.
    fn begin_read(&mut self) -> Option<Request> {
        loop {
            match self.outflow.poll(self.now) {
                Next::Send(batch) => self.record(Some(batch)),
                Next::Read(request) => return Some(request),
                Next::Wait(_) => return None,
            }
        }
    }

    fn end_read(&mut self, request: Request) {
        let page = self.log.read(1, &request.read).now_or_never().unwrap().unwrap();
        let batch = self.outflow.handle_page(self.now, request, &page);
        self.record(batch);
    }

    fn record(&mut self, batch: Option<Batch>) {
        self.sent.extend(batch.filter(|batch| batch.priority == Some(Priority::High)));
    }

    fn run(&mut self) {
        while let Some(request) = self.begin_read() {
            self.end_read(request);
        }
    }

    fn run_after(&mut self, duration: Duration) {
        self.now += duration;
        self.run();
    }

    /// Returns the ids of the tasks that a lane has carried.
    fn ids(&self, lane: &str) -> Vec<i64> {
        self.sent
            .iter()
            .filter(|batch| lane_of(batch) == lane)
            .flat_map(|batch| &batch.tasks)
            .map(|task| task.id)
            .collect()
    }

    fn last(&self, lane: &str) -> &Batch {
        self.sent.iter().rfind(|batch| lane_of(batch) == lane).unwrap()
    }

    fn saved(&self, lane: &str) -> Option<i64> {
        self.outflow.cursors().lanes.get(lane).copied()
    }
}

fn lane_of(batch: &Batch) -> &str {
    batch.lane.as_deref().unwrap_or(SHARED)
}

/// Makes a task for each letter, in the namespace of that name and in a workflow of its own.
fn tasks(namespaces: &str) -> Vec<Task> {
    namespaces
        .chars()
        .enumerate()
        .map(|(workflow, namespace)| Task::new(0, namespace, workflow.to_string(), "run"))
        .collect()
}

/// Makes an ack in which LOW is as far as HIGH. Each letter of `listed` is a namespace.
fn ack(high: i64, listed: &str, lanes: &[(&str, i64)]) -> Ack {
    let mut ack = Ack::default();
    let at = |id| Watermark { id, time: None };
    let tier = TierAck { watermark: at(high), pause: false };
    ack.overall = at(high);
    ack.tiers = Some(Tiers { high: tier, low: tier });
    ack.supports_isolation = true;
    ack.throttled = listed.chars().map(String::from).collect();
    ack.lanes = lanes.iter().map(|&(lane, id)| (lane.into(), at(id))).collect();
    ack
}

fn cursors(shared: i64, lanes: &[(&str, i64)]) -> Cursors {
    Cursors { high: shared, low: shared, lanes: lanes.iter().map(|&(lane, id)| (lane.into(), id)).collect() }
}
