//! The real relay logic between a modelled source and a modelled target, on virtual time.
//!
//! Both behave as Temporal does. The source sends one task a message from its last ack. The target applies tasks in
//! their order of arrival, and acks only its oldest unfinished one, on a timer.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::logic::{Event as RelayEvent, Exchange, Outgoing, STEP, StreamKey, StreamNumber};
use evenkeel_replication::relay::{self, RelayStatus};
use evenkeel_replication::{Ack, Batch, Priority, Task, TierAck, Tiers, Watermark};

use crate::agenda::{Agenda, Due};
use crate::{Attempt, Workload};

/// Temporal reopens dead streams this often.
const RECONNECT_AFTER: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A tiered target asks for a pause of a priority that has more unfinished tasks than this.
const PAUSE_ABOVE: usize = 500;

/// The two clusters of a [`RelayedPair`].
#[derive(Clone)]
pub struct Clusters {
    /// How many streams there are.
    pub shards: u32,
    /// Whether the streams have HIGH and LOW tiers.
    pub tiered: bool,
    /// How many tasks the target applies at once, over all streams.
    pub slots: usize,
    /// How often the target acks each stream.
    pub ack_every: Duration,
    /// The delay between the relay and the target, in one direction.
    pub latency: Duration,
}

/// A source, a relay and a target.
pub struct RelayedPair<W> {
    /// The target's applier.
    pub workload: W,
    /// The relay's policy.
    pub hook: Arc<dyn ThrottleHook>,
    /// Each task that the source was acked for before the target had applied it.
    pub acked_early: Vec<i64>,
    clusters: Clusters,
    config: relay::Config,
    relay: Exchange,
    origin: Instant,
    now: Instant,
    agenda: Agenda<Event>,
    streams: Vec<Stream>,
    indexes: BTreeMap<StreamNumber, usize>,
    last_task_id: i64,
    /// The tasks that have reached the target, and wait for a slot.
    waiting: VecDeque<Delivery>,
    busy_slots: usize,
}

#[derive(Default)]
struct Stream {
    /// The source's tasks that are not acked, with whether the target has applied each.
    log: BTreeMap<i64, (Task, bool)>,
    /// The source has sent every task below this id on its present connection, if it has one.
    sent_to: Option<i64>,
    number: Option<StreamNumber>,
    /// This counts the target's connections. What belongs to an earlier one is dropped.
    epoch: u64,
    /// The target's trackers for HIGH and for LOW.
    trackers: [Tracker; 2],
}

#[derive(Default)]
struct Tracker {
    unfinished: BTreeSet<i64>,
    high_watermark: Option<i64>,
}

struct Delivery {
    index: usize,
    epoch: u64,
    message: Outgoing,
}

enum Event {
    Step,
    AskPolicy,
    Connect { index: usize, epoch: u64 },
    AckTimer { index: usize },
    AckArrives { index: usize, epoch: u64, ack: Box<Ack> },
    MessageArrives(Delivery),
    AttemptEnds { delivery: Delivery, has_applied: bool },
    Retry(Delivery),
}

impl<W: Workload> RelayedPair<W> {
    /// Makes a pair whose target connects at once.
    pub fn new(clusters: Clusters, config: relay::Config, hook: Arc<dyn ThrottleHook>, workload: W) -> Self {
        let now = Instant::now();
        let mut agenda = Agenda::new();
        agenda.schedule(now + STEP, Event::Step);
        agenda.schedule(now + config.tick, Event::AskPolicy);
        for index in 0..clusters.shards as usize {
            agenda.schedule(now, Event::Connect { index, epoch: 0 });
            let phase = clusters.ack_every * (index as u32 + 1) / clusters.shards;
            agenda.schedule(now + phase, Event::AckTimer { index });
        }

        Self {
            workload,
            hook,
            acked_early: Vec::new(),
            streams: (0..clusters.shards).map(|_| Stream::default()).collect(),
            clusters,
            relay: Exchange::new(now, config.clone()),
            config,
            origin: now,
            now,
            agenda,
            indexes: BTreeMap::new(),
            last_task_id: 0,
            waiting: VecDeque::new(),
            busy_slots: 0,
        }
    }

    /// Gives the source a task, and returns its id.
    pub fn append(&mut self, mut task: Task) -> i64 {
        // Temporal's ids have gaps.
        self.last_task_id += 3;
        task.id = self.last_task_id;
        task.created = Some(self.wall());
        task.priority = self.clusters.tiered.then_some(task.priority.unwrap_or(Priority::High));

        let index = evenkeel_replication::sender::shard_of(&task, self.clusters.shards) as usize - 1;
        self.streams[index].log.insert(task.id, (task, false));
        self.read_source(index);
        self.last_task_id
    }

    /// Returns how many tasks the source still keeps.
    pub fn unacked(&self) -> usize {
        self.streams.iter().map(|stream| stream.log.len()).sum()
    }

    /// Returns the relay's status.
    pub fn status(&self) -> RelayStatus {
        self.relay.status(self.now)
    }

    /// Ends the target's connection of a stream, counted from 0.
    pub fn cut_target(&mut self, index: usize) {
        let stream = &mut self.streams[index];
        stream.epoch += 1;
        stream.trackers = Default::default();
        self.agenda.schedule(self.now + RECONNECT_AFTER, Event::Connect { index, epoch: stream.epoch });
        if let Some(number) = stream.number {
            self.relay.handle_target_gone(self.now, number);
        }
    }

    /// Ends the source's connection of a stream, counted from 0.
    pub fn cut_source(&mut self, index: usize) {
        let stream = &mut self.streams[index];
        if let (Some(_), Some(number)) = (stream.sent_to.take(), stream.number) {
            self.relay.handle_source_gone(self.now, number, "it was cut");
            self.carry_out_events();
        }
    }

    /// Replaces the relay with one that remembers nothing.
    pub fn kill_relay(&mut self) {
        self.relay = Exchange::new(self.now, self.config.clone());
        self.indexes.clear();
        for index in 0..self.streams.len() {
            self.drop_stream(index);
        }
    }

    fn drop_stream(&mut self, index: usize) {
        self.streams[index].number = None;
        self.streams[index].sent_to = None;
        self.cut_target(index);
    }

    /// Runs up to this time since the start.
    pub fn run_until(&mut self, time: Duration) {
        while let Some(Due { at, event }) = self.agenda.pop_until(self.origin + time) {
            self.now = at;
            self.handle(event);
            self.carry_out_events();
            self.start_attempts();
        }
        self.now = self.now.max(self.origin + time);
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + (self.now - self.origin)
    }

    fn handle(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Step => {
                self.agenda.schedule(now + STEP, Event::Step);
                self.relay.handle_step(now);
                (0..self.streams.len()).for_each(|index| self.read_source(index));
            }
            Event::AskPolicy => {
                self.agenda.schedule(now + self.config.tick, Event::AskPolicy);
                if let Some(answer) = self.hook.decide(now, &mut |epoch| self.relay.question(now, epoch)) {
                    self.relay.handle_answer(now, answer);
                }
            }
            Event::Connect { index, epoch } if self.streams[index].epoch == epoch => self.connect(index),
            Event::AckTimer { index } => {
                self.agenda.schedule(now + self.clusters.ack_every, Event::AckTimer { index });
                if let Some(ack) = self.target_ack(index) {
                    let arrival =
                        Event::AckArrives { index, epoch: self.streams[index].epoch, ack: Box::new(ack) };
                    self.agenda.schedule(now + self.clusters.latency, arrival);
                }
            }
            Event::AckArrives { index, epoch, ack } => {
                if let Some(number) =
                    self.streams[index].number.filter(|_| self.streams[index].epoch == epoch)
                {
                    self.relay.handle_ack(now, number, &ack);
                }
            }
            Event::MessageArrives(delivery) => self.track(delivery),
            Event::AttemptEnds { delivery, has_applied } => self.end_attempt(delivery, has_applied),
            Event::Retry(delivery) => self.waiting.push_back(delivery),
            Event::Connect { .. } => {}
        }
    }

    fn connect(&mut self, index: usize) {
        let key = StreamKey { id: stream_id(index), target_cluster: 2, caller: [0; 32] };
        let Ok(number) = self.relay.handle_target(self.now, key) else { return self.cut_target(index) };
        self.streams[index].number = Some(number);
        self.indexes.insert(number, index);
        self.read_source(index);
    }

    /// Dials the source if the relay would, and reads for as long as the relay has room.
    fn read_source(&mut self, index: usize) {
        let wall = self.wall();
        let stream = &mut self.streams[index];
        let Some(number) = stream.number else { return };
        if stream.sent_to.is_none() && self.relay.wants_source(number) {
            let start = stream.log.keys().next().copied().unwrap_or(self.last_task_id + 1);
            stream.sent_to = Some(start);
            let tiers = [Some(Priority::High), Some(Priority::Low)];
            for &priority in if self.clusters.tiered { &tiers[..] } else { &[None] } {
                self.relay.handle_batch(self.now, wall, number, Batch::new(priority, [], start));
            }
        }

        while let Some(sent_to) = stream.sent_to
            && self.relay.has_room(number)
            && let Some((&id, (task, _))) = stream.log.range(sent_to..).next()
        {
            stream.sent_to = Some(id + 1);
            self.relay.handle_batch(
                self.now,
                wall,
                number,
                Batch::new(task.priority, [task.clone()], id + 1),
            );
            if let Some(priority) = task.priority {
                let other = if priority == Priority::High { Priority::Low } else { Priority::High };
                self.relay.handle_batch(self.now, wall, number, Batch::new(Some(other), [], id + 1));
            }
        }
        self.carry_out_events();
    }

    fn carry_out_events(&mut self) {
        while let Some((number, event)) = self.relay.poll_event(self.now) {
            let index = self.indexes[&number];
            match event {
                RelayEvent::Send(message) => {
                    let delivery = Delivery { index, epoch: self.streams[index].epoch, message };
                    self.agenda.schedule(self.now + self.clusters.latency, Event::MessageArrives(delivery));
                }
                RelayEvent::Ack(ack) => self.take_ack_at_source(index, &ack),
                RelayEvent::HangUp(_) => self.cut_target(index),
                RelayEvent::Closed(_) => self.drop_stream(index),
            }
        }
    }

    fn take_ack_at_source(&mut self, index: usize, ack: &Ack) {
        let stream = &mut self.streams[index];
        if stream.sent_to.is_none() {
            return;
        }
        let kept = stream.log.split_off(&ack.overall.id);
        let deleted = std::mem::replace(&mut stream.log, kept);
        self.acked_early
            .extend(deleted.into_iter().filter(|(_, (_, is_applied))| !is_applied).map(|(id, _)| id));
    }

    /// Returns the target's tracker for a message, unless the message's connection has ended.
    fn tracker(&mut self, delivery: &Delivery) -> Option<&mut Tracker> {
        let stream = &mut self.streams[delivery.index];
        let is_low = delivery.message.priority == Some(Priority::Low);
        (stream.epoch == delivery.epoch).then(|| &mut stream.trackers[usize::from(is_low)])
    }

    fn track(&mut self, delivery: Delivery) {
        let id = delivery.message.id;
        // Like Temporal, the target silently drops a message whose watermark does not rise.
        let Some(tracker) = self.tracker(&delivery).filter(|tracker| tracker.high_watermark <= Some(id))
        else {
            return;
        };
        tracker.high_watermark = Some(id + 1);
        if delivery.message.task.is_some() {
            tracker.unfinished.insert(id);
            self.waiting.push_back(delivery);
        }
    }

    fn start_attempts(&mut self) {
        while self.busy_slots < self.clusters.slots
            && let Some(delivery) = self.waiting.pop_front()
        {
            let (Some(_), Some(task)) = (self.tracker(&delivery), &delivery.message.task) else { continue };
            let Attempt { took, outcome } =
                self.workload.attempt(self.now - self.origin, stream_id(delivery.index), task);
            self.busy_slots += 1;
            self.agenda
                .schedule(self.now + took, Event::AttemptEnds { delivery, has_applied: outcome.is_ok() });
        }
    }

    fn end_attempt(&mut self, delivery: Delivery, has_applied: bool) {
        self.busy_slots -= 1;
        if !has_applied {
            return self.agenda.schedule(self.now + RETRY_AFTER, Event::Retry(delivery));
        }

        if let Some(tracker) = self.tracker(&delivery) {
            tracker.unfinished.remove(&delivery.message.id);
        }
        let Some(task) = &delivery.message.task else { return };
        if let Some((_, is_applied)) = self.streams[delivery.index].log.get_mut(&task.id) {
            *is_applied = true;
        }
        self.workload.finished(self.now - self.origin, stream_id(delivery.index), task, false);
    }

    fn target_ack(&self, index: usize) -> Option<Ack> {
        let [high, low] = self.streams[index].trackers.each_ref().map(|tracker| {
            let id = tracker.unfinished.first().copied().or(tracker.high_watermark)?;
            Some(TierAck {
                watermark: Watermark { id, time: None },
                pause: tracker.unfinished.len() > PAUSE_ABOVE,
            })
        });

        let mut ack = Ack::default();
        ack.overall = high?.watermark;
        if self.clusters.tiered {
            ack.tiers = Some(Tiers { high: high?, low: low? });
            ack.overall.id = ack.overall.id.min(low?.watermark.id);
        }
        Some(ack)
    }
}

fn stream_id(index: usize) -> StreamId {
    let shard = index as u32 + 1;
    StreamId { source_cluster: 1, source_shard: shard, local_shard: shard }
}
