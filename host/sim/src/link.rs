//! The real sender and receiver logic, joined by a modelled network, on virtual time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::logic::{Cursors, Intake, Next, Outflow, ReadBuffer, Request, Step, Work};
use evenkeel_replication::sender::{self, MemoryLog, Read, ReceiverId, Remote, TaskLog};
use evenkeel_replication::{Ack, ApplyError, Batch, BoxError, Config, StreamStatus, Task};
use evenkeel_runtime::Clock;
use futures_util::FutureExt;

use crate::agenda::{Agenda, Due};

/// The network holds this many of a stream's batches. Then the sender's send blocks.
const BATCHES_IN_FLIGHT: usize = 32;
const RECONNECT_AFTER: Duration = Duration::from_millis(200);
const DEAD_LETTER_TIME: Duration = Duration::from_millis(1);
/// A batch is never delivered at once, so that it always has a wake of its own.
const MIN_LATENCY: Duration = Duration::from_nanos(1);

/// Plays the applier, and hears what becomes of the tasks. Times count from the start.
pub trait Workload {
    /// Tries to apply a task.
    fn attempt(&mut self, now: Duration, stream: StreamId, task: &Task) -> Attempt;

    /// Hears that a task is applied, or is a dead letter. The task may come again.
    fn finished(&mut self, now: Duration, stream: StreamId, task: &Task, is_dead_letter: bool);

    /// Hears that the shard's tasks below this id are deleted, as the saved cursors allow.
    fn deleted(&mut self, _shard: u32, _below: i64) {}
}

/// One try at applying a task.
pub struct Attempt {
    /// How long the attempt takes.
    pub took: Duration,
    /// How the attempt ends.
    pub outcome: Result<(), ApplyError>,
}

/// A sending and a receiving cluster. Its public fields may be changed at any time.
pub struct Link<W> {
    /// The applier.
    pub workload: W,
    /// The receiver's policy.
    pub hook: Arc<dyn ThrottleHook>,
    /// The network's delay in one direction.
    pub latency: Duration,
    /// How long a read takes that the sender's buffer cannot answer.
    pub read_time: Duration,
    /// The rules that either side found the other to have broken.
    pub violations: Vec<String>,
    origin: Instant,
    now: Instant,
    clock: Clock,
    agenda: Agenda<StreamEvent>,
    log: MemoryLog,
    /// The id that each shard's next task will get.
    ends: Vec<i64>,
    buffers: Vec<ReadBuffer>,
    sender: Arc<sender::Config>,
    receiver: Arc<Config>,
    intake: Intake,
    streams: Vec<Stream>,
}

/// The sender's end of one stream, and what is on the network.
#[derive(Default)]
struct Stream {
    id: StreamId,
    /// The epoch counts connections. An event of an earlier connection is dropped.
    epoch: u64,
    saved: Cursors,
    outflow: Option<Outflow>,
    is_reading: bool,
    in_flight: VecDeque<BatchInFlight>,
    last_ack_arrival: Option<Instant>,
    wake_at: Option<Instant>,
}

impl Stream {
    fn shard_index(&self) -> usize {
        self.id.source_shard as usize - 1
    }
}

struct BatchInFlight {
    arrival: Instant,
    batch: Batch,
}

struct StreamEvent {
    index: usize,
    epoch: u64,
    event: Event,
}

enum Event {
    Connect,
    Wake,
    Tick,
    Ack(Box<Ack>),
    ReadDone { request: Request, read: Read },
    WorkDone { work: Work, attempt: Attempt },
}

fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("a log in memory never waits")
}

impl<W: Workload> Link<W> {
    /// Makes a link whose sender takes its receivers and shards from `receiver`. The error names a bad setting.
    pub fn new(
        sender: sender::Config,
        receiver: Config,
        hook: Arc<dyn ThrottleHook>,
        workload: W,
    ) -> Result<Self, String> {
        receiver.check()?;

        let origin = Instant::now();
        let receiver = Arc::new(receiver);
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
            agenda: Agenda::new(),
            ends: vec![1; log.shards() as usize],
            log,
            buffers: Vec::new(),
            sender: Arc::default(),
            receiver,
            streams: intake.ids().into_iter().map(|id| Stream { id, ..Stream::default() }).collect(),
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
        for task in &mut tasks {
            task.created = Some(self.clock.time(self.now));
        }
        let places = at_once(self.log.append(tasks)).map_err(|error| error.to_string())?;

        let last_id_by_shard = BTreeMap::from_iter(places.iter().copied());
        for (shard, id) in last_id_by_shard {
            self.ends[shard as usize - 1] = id + 1;
            for index in self.streams_of(shard) {
                self.step(index);
            }
        }
        Ok(places)
    }

    /// Runs until this long after the start.
    pub fn run_until(&mut self, elapsed: Duration) {
        let until = self.now.max(self.origin + elapsed);
        while let Some(Due { at, event: StreamEvent { index, epoch, event } }) = self.agenda.pop_until(until)
        {
            self.now = at;
            if epoch == self.streams[index].epoch {
                self.handle(index, event);
                self.step(index);
            }
        }
        self.now = until;
    }

    /// Breaks a connection. What is on the network or being applied is lost, and nothing more is saved.
    pub fn disconnect(&mut self, index: usize) {
        let stream = &mut self.streams[index];
        *stream = Stream {
            id: stream.id,
            epoch: stream.epoch + 1,
            saved: stream.saved.clone(),
            ..Stream::default()
        };
        self.intake.handle_disconnect(self.now, index, "the link broke".into());
        self.schedule(self.now + RECONNECT_AFTER, index, Event::Connect);
    }

    /// Restarts the sender, which keeps only its log and its saved cursors.
    pub fn restart_sender(&mut self, mut config: sender::Config) {
        config.receivers = vec![Remote::new(self.receiver.cluster_id, self.receiver.shards)];
        self.buffers =
            self.ends.iter().map(|_| ReadBuffer::new(config.buffer_bytes / self.ends.len())).collect();
        self.sender = Arc::new(config);
        self.disconnect_all();
    }

    /// Restarts the receiver, which keeps nothing.
    pub fn restart_receiver(&mut self) {
        self.intake = Intake::new(self.now, self.receiver.clone());
        self.disconnect_all();
    }

    /// Each stream, as the receiver sees it.
    pub fn status(&self) -> Vec<StreamStatus> {
        (0..self.streams.len())
            .map(|index| self.intake.status(self.now, self.clock.time(self.now), index))
            .collect()
    }

    /// Whether the saved cursors have reached the end of the log, with no lane left.
    pub fn is_settled(&self) -> bool {
        self.streams.iter().all(|stream| {
            stream.saved.lanes.is_empty() && stream.saved.overall() == self.ends[stream.shard_index()]
        })
    }

    /// The memory of the receiver's unapplied tasks.
    pub fn pending_bytes(&self) -> usize {
        self.intake.pending_bytes()
    }

    fn disconnect_all(&mut self) {
        for index in 0..self.streams.len() {
            self.disconnect(index);
        }
    }

    /// Returns the indices of the streams that a source shard feeds.
    fn streams_of(&self, shard: u32) -> impl Iterator<Item = usize> + use<W> {
        (shard as usize - 1..self.streams.len()).step_by(self.ends.len())
    }

    fn schedule(&mut self, at: Instant, index: usize, event: Event) {
        let epoch = self.streams[index].epoch;
        self.agenda.schedule(at, StreamEvent { index, epoch, event });
    }

    fn handle(&mut self, index: usize, event: Event) {
        let now = self.now;
        let stream = &mut self.streams[index];
        match (event, &mut stream.outflow) {
            (Event::Connect, _) => self.connect(index),
            (Event::Tick, _) => self.tick(index),
            (Event::WorkDone { work, attempt }, _) => self.finish_work(index, &work, attempt),
            (Event::Ack(ack), Some(outflow)) => {
                let result = outflow.handle_ack(now, &ack);
                self.check(index, result);
            }
            (Event::ReadDone { request, read }, Some(_)) => {
                let result = self.finish_read(index, request, &read);
                self.check(index, result.map_err(|error| error.to_string()));
            }
            (Event::Wake, _) | (_, None) => stream.wake_at = stream.wake_at.filter(|&at| at > now),
        }
    }

    fn connect(&mut self, index: usize) {
        self.schedule(self.now + self.receiver.tick, index, Event::Tick);

        let stream = &mut self.streams[index];
        let receiver = ReceiverId {
            source_shard: stream.id.source_shard,
            cluster: self.receiver.cluster_id,
            shard: stream.id.local_shard,
        };
        let end = self.ends[stream.shard_index()];
        match Outflow::new(self.now, self.clock, self.sender.clone(), receiver, stream.saved.clone(), end) {
            Ok(outflow) => stream.outflow = Some(outflow),
            Err(violation) => self.check(index, Err(violation)),
        }
    }

    fn finish_read(&mut self, index: usize, request: Request, read: &Read) -> Result<(), BoxError> {
        let stream = &mut self.streams[index];
        stream.is_reading = false;
        let page = at_once(self.log.read(stream.id.source_shard, read))?;
        self.buffers[stream.shard_index()].put(read, &page)?;

        if let Some(outflow) = &mut stream.outflow
            && let Some(batch) = outflow.handle_page(self.now, request, &page)
        {
            stream.in_flight.push_back(BatchInFlight { arrival: self.now + self.latency, batch });
        }
        Ok(())
    }

    fn finish_work(&mut self, index: usize, work: &Work, attempt: Attempt) {
        if attempt.outcome.is_ok() {
            let is_dead_letter = work.step != Step::Apply;
            self.workload.finished(
                self.now - self.origin,
                self.streams[index].id,
                &work.task,
                is_dead_letter,
            );
        }
        self.intake.handle_outcome(self.now, index, work.id, attempt.took, attempt.outcome);
    }

    /// Notes a broken rule, which ends the connection.
    fn check(&mut self, index: usize, result: Result<(), String>) {
        if let Err(violation) = result {
            self.violations.push(violation);
            self.disconnect(index);
        }
    }

    /// Asks the policy, saves the cursors, and deletes the tasks that every stream of the shard has passed.
    fn tick(&mut self, index: usize) {
        let now = self.now;
        let answer = self.hook.decide(now, &mut |epoch| self.intake.question(now, index, epoch));
        self.intake.handle_answer(now, index, String::new(), answer);

        let stream = &mut self.streams[index];
        if let Some(outflow) = &stream.outflow {
            stream.saved = outflow.cursors();
        }

        let shard = stream.id.source_shard;
        let below =
            self.streams_of(shard).map(|index| self.streams[index].saved.overall()).min().unwrap_or(0);
        at_once(self.log.delete_below(shard, below)).expect("a log in memory never fails to delete");
        self.workload.deleted(shard, below);

        self.schedule(now + self.receiver.tick, index, Event::Tick);
    }

    /// Does all that is due on a stream, and sets its next wake.
    fn step(&mut self, index: usize) {
        self.deliver_batches(index);
        let sender_wakes_at = self.send(index);
        self.send_ack(index);
        self.start_work();
        self.schedule_wake(index, sender_wakes_at);
    }

    fn deliver_batches(&mut self, index: usize) {
        let now = self.now;
        while self.intake.has_room(index)
            && let Some(arrived) = self.streams[index].in_flight.pop_front_if(|next| next.arrival <= now)
        {
            let taken = self.intake.handle_batch(now, self.clock.time(now), index, arrived.batch);
            self.check(index, taken.map_err(|error| error.to_string()));
        }
    }

    /// Lets the sender send what it can, and returns when it wants to be woken.
    fn send(&mut self, index: usize) -> Option<Instant> {
        let now = self.now;
        let stream = &mut self.streams[index];
        let shard = stream.shard_index();
        let outflow = stream.outflow.as_mut()?;
        outflow.handle_end(self.ends[shard]);

        while !stream.is_reading && stream.in_flight.len() < BATCHES_IN_FLIGHT {
            let batch = match outflow.poll(now) {
                Next::Wait(until) => return Some(until),
                Next::Send(batch) => Some(batch),
                Next::Read(request) => match self.buffers[shard].get(&request.read) {
                    Ok(page) => outflow.handle_page(now, request, &page),
                    Err(read) => {
                        stream.is_reading = true;
                        self.schedule(now + self.read_time, index, Event::ReadDone { request, read });
                        return None;
                    }
                },
            };
            if let Some(batch) = batch {
                let arrival = now + self.latency.max(MIN_LATENCY);
                stream.in_flight.push_back(BatchInFlight { arrival, batch });
            }
        }
        None
    }

    /// An ack never overtakes an earlier one, even if the latency has dropped.
    fn send_ack(&mut self, index: usize) {
        let Some(ack) = self.intake.poll_ack(self.now, index) else { return };

        let stream = &mut self.streams[index];
        let arrival = stream.last_ack_arrival.unwrap_or(self.now).max(self.now + self.latency);
        stream.last_ack_arrival = Some(arrival);
        self.schedule(arrival, index, Event::Ack(Box::new(ack)));
    }

    /// Starts all the work that the applier has room for, on any stream.
    fn start_work(&mut self) {
        while let Some((index, work)) = self.intake.poll_work() {
            let attempt = match work.step {
                Step::Apply => {
                    self.workload.attempt(self.now - self.origin, self.streams[index].id, &work.task)
                }
                Step::DeadLetter(_) => Attempt { took: DEAD_LETTER_TIME, outcome: Ok(()) },
            };
            self.schedule(self.now + attempt.took, index, Event::WorkDone { work, attempt });
        }
    }

    fn schedule_wake(&mut self, index: usize, sender_wakes_at: Option<Instant>) {
        let stream = &mut self.streams[index];
        let next_arrival =
            stream.in_flight.front().map(|next| next.arrival).filter(|&arrival| arrival > self.now);
        let receiver_wakes_at = self.intake.poll_deadline(index);
        let wake_at = sender_wakes_at.into_iter().chain(next_arrival).fold(receiver_wakes_at, Instant::min);

        if stream.wake_at.is_none_or(|set| wake_at < set) {
            stream.wake_at = Some(wake_at);
            self.schedule(wake_at, index, Event::Wake);
        }
    }
}
