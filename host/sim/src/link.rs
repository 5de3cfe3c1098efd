//! The real sender and receiver logic, joined by a modelled network, on virtual time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::logic::{Cursors, Intake, Next, Outflow, ReadBuffer, Request, Step, Work};
use evenkeel_replication::sender::{self, MemoryLog, Read, ReceiverId, Remote, TaskLog};
use evenkeel_replication::{Ack, ApplyError, Batch, Config, StreamStatus, Task};
use evenkeel_runtime::Clock;
use futures_util::FutureExt;

/// The network holds this many of a stream's batches. Then the sender's send blocks.
const BATCHES_IN_FLIGHT: usize = 32;
const RECONNECT_AFTER: Duration = Duration::from_millis(200);

/// Plays the applier, and hears what becomes of the tasks. Times count from the start.
pub trait Workload {
    /// How long this attempt takes, and how it ends.
    fn attempt(&mut self, now: Duration, stream: StreamId, task: &Task)
    -> (Duration, Result<(), ApplyError>);

    /// The task is applied, or is a dead letter. It may come again.
    fn finished(&mut self, now: Duration, stream: StreamId, task: &Task, is_dead_letter: bool);

    /// By the saved cursors, the shard's tasks below this id are deleted.
    fn deleted(&mut self, _shard: u32, _below: i64) {}
}

/// A sending and a receiving cluster. Its public fields may be changed at any time.
pub struct Link<W> {
    /// The applier.
    pub workload: W,
    /// The receiver's policy.
    pub hook: Arc<dyn ThrottleHook>,
    /// One way.
    pub latency: Duration,
    /// Of a read that the sender's buffer cannot answer.
    pub read_time: Duration,
    /// The rules that either side found the other to have broken.
    pub violations: Vec<String>,
    origin: Instant,
    now: Instant,
    clock: Clock,
    events: BTreeMap<(Instant, u64), (usize, u64, Event)>,
    events_made: u64,
    log: MemoryLog,
    ends: Vec<i64>,
    buffers: Vec<ReadBuffer>,
    sender: Arc<sender::Config>,
    receiver: Arc<Config>,
    intake: Intake,
    wires: Vec<Wire>,
}

#[derive(Default)]
struct Wire {
    id: StreamId,
    /// Counts connections. An event of an earlier one is dropped.
    epoch: u64,
    saved: Cursors,
    outflow: Option<Outflow>,
    is_reading: bool,
    in_flight: VecDeque<(Instant, Batch)>,
    last_ack_arrival: Option<Instant>,
    wake_at: Option<Instant>,
}

enum Event {
    Connect,
    Wake,
    Tick,
    Ack(Box<Ack>),
    Read(Request, Read),
    Outcome(Work, Duration, Result<(), ApplyError>),
}

fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("a log in memory never waits")
}

impl<W: Workload> Link<W> {
    /// The sender's receivers and shards follow from `receiver`. The error names a bad setting.
    pub fn new(
        sender: sender::Config,
        receiver: Config,
        hook: Arc<dyn ThrottleHook>,
        workload: W,
    ) -> Result<Self, String> {
        receiver.check()?;
        let (origin, receiver) = (Instant::now(), Arc::new(receiver));
        let log = MemoryLog::new(receiver.source_shards.unwrap_or(receiver.shards))?;
        let intake = Intake::new(origin, receiver.clone());
        let mut link = Self {
            workload,
            hook,
            latency: Duration::from_millis(1),
            read_time: Duration::from_micros(500),
            violations: Vec::new(),
            origin,
            now: origin,
            clock: Clock::at(origin, SystemTime::UNIX_EPOCH),
            events: BTreeMap::new(),
            events_made: 0,
            ends: vec![1; log.shards() as usize],
            log,
            buffers: Vec::new(),
            sender: Arc::default(),
            receiver,
            wires: intake.ids().into_iter().map(|id| Wire { id, ..Wire::default() }).collect(),
            intake,
        };
        link.restart_sender(sender);
        Ok(link)
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        self.now - self.origin
    }

    /// Appends tasks, created now, and returns the shard and the id of each. The error says that the log is full.
    pub fn append(&mut self, mut tasks: Vec<Task>) -> Result<Vec<(u32, i64)>, String> {
        tasks.iter_mut().for_each(|task| task.created = Some(self.clock.time(self.now)));
        let places = at_once(self.log.append(tasks)).map_err(|error| error.to_string())?;
        for (shard, id) in BTreeMap::from_iter(places.iter().copied()) {
            self.ends[shard as usize - 1] = id + 1;
            self.streams_of(shard).for_each(|index| self.step(index));
        }
        Ok(places)
    }

    /// Runs until this long after the start.
    pub fn run_until(&mut self, elapsed: Duration) {
        let until = self.now.max(self.origin + elapsed);
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= until) {
            let ((at, _), (index, epoch, event)) = next.remove_entry();
            self.now = at;
            if epoch == self.wires[index].epoch {
                self.handle(index, event);
                self.step(index);
            }
        }
        self.now = until;
    }

    /// Breaks a connection. What is on the network or being applied is lost, and nothing more is saved.
    pub fn disconnect(&mut self, index: usize) {
        let wire = &mut self.wires[index];
        *wire = Wire { id: wire.id, epoch: wire.epoch + 1, saved: wire.saved.clone(), ..Wire::default() };
        self.intake.handle_disconnect(self.now, index, "the link broke".into());
        self.schedule(self.now + RECONNECT_AFTER, index, Event::Connect);
    }

    /// The sender keeps only its log and its saved cursors.
    pub fn restart_sender(&mut self, mut config: sender::Config) {
        config.receivers = vec![Remote::new(self.receiver.cluster_id, self.receiver.shards)];
        self.buffers =
            self.ends.iter().map(|_| ReadBuffer::new(config.buffer_bytes / self.ends.len())).collect();
        self.sender = Arc::new(config);
        (0..self.wires.len()).for_each(|index| self.disconnect(index));
    }

    /// The receiver keeps nothing.
    pub fn restart_receiver(&mut self) {
        self.intake = Intake::new(self.now, self.receiver.clone());
        (0..self.wires.len()).for_each(|index| self.disconnect(index));
    }

    /// Each stream, as the receiver sees it.
    pub fn status(&self) -> Vec<StreamStatus> {
        (0..self.wires.len())
            .map(|index| self.intake.status(self.now, self.clock.time(self.now), index))
            .collect()
    }

    /// Whether the saved cursors have reached the end of the log, with no lane left.
    pub fn is_settled(&self) -> bool {
        self.wires.iter().all(|wire| {
            wire.saved.lanes.is_empty()
                && wire.saved.overall() == self.ends[wire.id.source_shard as usize - 1]
        })
    }

    /// The memory of the receiver's unapplied tasks.
    pub fn pending_bytes(&self) -> usize {
        self.intake.pending_bytes()
    }

    fn streams_of(&self, shard: u32) -> impl Iterator<Item = usize> + use<W> {
        (shard as usize - 1..self.wires.len()).step_by(self.ends.len())
    }

    fn schedule(&mut self, at: Instant, index: usize, event: Event) {
        self.events_made += 1;
        self.events.insert((at, self.events_made), (index, self.wires[index].epoch, event));
    }

    fn handle(&mut self, index: usize, event: Event) {
        let (now, wire) = (self.now, &mut self.wires[index]);
        let (id, shard) = (wire.id, wire.id.source_shard as usize - 1);
        let result = match (event, &mut wire.outflow) {
            (Event::Connect, _) => {
                let receiver = ReceiverId {
                    source_shard: id.source_shard,
                    cluster: self.receiver.cluster_id,
                    shard: id.local_shard,
                };
                let outflow = Outflow::new(
                    now,
                    self.clock,
                    self.sender.clone(),
                    receiver,
                    wire.saved.clone(),
                    self.ends[shard],
                );
                let result = outflow.map(|outflow| wire.outflow = Some(outflow));
                self.schedule(now + self.receiver.tick, index, Event::Tick);
                result
            }
            (Event::Ack(ack), Some(outflow)) => outflow.handle_ack(now, &ack),
            (Event::Read(request, read), Some(outflow)) => {
                let page = at_once(self.log.read(id.source_shard, &read))
                    .and_then(|page| self.buffers[shard].put(&read, &page).map(|()| page));
                wire.is_reading = false;
                let batch = page
                    .map(|page| outflow.handle_page(now, request, &page))
                    .map_err(|error| error.to_string());
                batch.map(|batch| wire.in_flight.extend(batch.map(|batch| (now + self.latency, batch))))
            }
            (Event::Outcome(work, took, outcome), _) => {
                if outcome.is_ok() {
                    self.workload.finished(now - self.origin, id, &work.task, work.step != Step::Apply);
                }
                return self.intake.handle_outcome(now, index, work.id, took, outcome);
            }
            (Event::Tick, _) => return self.tick(index),
            _ => return wire.wake_at = wire.wake_at.filter(|&at| at > now),
        };
        self.check(index, result);
    }

    fn check(&mut self, index: usize, result: Result<(), String>) {
        if let Err(violation) = result {
            self.violations.push(violation);
            self.disconnect(index);
        }
    }

    /// Asks the policy, saves the cursors and deletes.
    fn tick(&mut self, index: usize) {
        let (now, wire) = (self.now, &mut self.wires[index]);
        let answer = self.hook.decide(now, &mut |epoch| self.intake.question(now, index, epoch));
        self.intake.handle_answer(now, index, String::new(), answer);

        wire.saved = wire.outflow.as_ref().map_or(wire.saved.clone(), Outflow::cursors);
        let shard = wire.id.source_shard;
        let below = self.streams_of(shard).map(|index| self.wires[index].saved.overall()).min().unwrap_or(0);
        at_once(self.log.delete_below(shard, below)).expect("a log in memory never fails to delete");
        self.workload.deleted(shard, below);
        self.schedule(now + self.receiver.tick, index, Event::Tick);
    }

    /// Does all that is due on a stream, and sets its next wake.
    fn step(&mut self, index: usize) {
        let now = self.now;
        while self.intake.has_room(index)
            && let Some((_, batch)) = self.wires[index].in_flight.pop_front_if(|(arrival, _)| *arrival <= now)
        {
            let taken = self.intake.handle_batch(now, self.clock.time(now), index, batch);
            self.check(index, taken.map_err(|error| error.to_string()));
        }
        let sender_wakes = self.send(index);
        if let Some(ack) = self.intake.poll_ack(now, index) {
            let wire = &mut self.wires[index];
            let arrival =
                *wire.last_ack_arrival.insert(wire.last_ack_arrival.unwrap_or(now).max(now + self.latency));
            self.schedule(arrival, index, Event::Ack(Box::new(ack)));
        }
        while let Some((stream, work)) = self.intake.poll_work() {
            let (took, outcome) = match work.step {
                Step::Apply => self.workload.attempt(now - self.origin, self.wires[stream].id, &work.task),
                Step::DeadLetter(_) => (Duration::from_millis(1), Ok(())),
            };
            self.schedule(now + took, stream, Event::Outcome(work, took, outcome));
        }

        let wire = &mut self.wires[index];
        let arrival = wire.in_flight.front().map(|(arrival, _)| *arrival).filter(|&arrival| arrival > now);
        let wake_at =
            sender_wakes.into_iter().chain(arrival).fold(self.intake.poll_deadline(index), Instant::min);
        if wire.wake_at.is_none_or(|set| wake_at < set) {
            wire.wake_at = Some(wake_at);
            self.schedule(wake_at, index, Event::Wake);
        }
    }

    /// Returns when the sender wants to be woken.
    fn send(&mut self, index: usize) -> Option<Instant> {
        let (now, wire) = (self.now, &mut self.wires[index]);
        let (shard, outflow) = (wire.id.source_shard as usize - 1, wire.outflow.as_mut()?);
        outflow.handle_end(self.ends[shard]);
        while !wire.is_reading && wire.in_flight.len() < BATCHES_IN_FLIGHT {
            let batch = match outflow.poll(now) {
                Next::Wait(until) => return Some(until),
                Next::Send(batch) => Some(batch),
                Next::Read(request) => match self.buffers[shard].get(&request.read) {
                    Ok(page) => outflow.handle_page(now, request, &page),
                    Err(read) => {
                        wire.is_reading = true;
                        self.schedule(now + self.read_time, index, Event::Read(request, read));
                        return None;
                    }
                },
            };
            // Never zero, so that a batch always has a wake of its own.
            wire.in_flight
                .extend(batch.map(|batch| (now + self.latency.max(Duration::from_nanos(1)), batch)));
        }
        None
    }
}
