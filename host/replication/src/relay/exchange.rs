//! All of a relay's streams, with no clock and no runtime. They share one buffer, one window and one throttle list.
//!
//! After each `handle_` call, take what it has brought about from [`Exchange::poll_event`].

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer, ThrottleQuestion};
use evenkeel_policy::throttle::StreamId;

use super::Config;
use super::order::{Buffered, Class, LaneId, Order, StreamNumber};
use super::stream::{Outgoing, Stream, StreamKey, Target};
use super::window::Window;
use crate::receiver::runs::WorkId;
use crate::receiver::throttle::{LaneView, Throttle};
use crate::{Ack, Batch, Priority, Task};

/// How often [`Exchange::handle_step`] is to be called.
pub const STEP: Duration = Duration::from_millis(250);
/// Temporal has at most 16,384 shards, and a stream that a new credential replaces lingers beside its successor.
const MAX_STREAMS: usize = 2 * 16_384;
/// How long a stream is kept for a target that has gone.
const KEEP_WITHOUT_TARGET: Duration = Duration::from_secs(600);
/// A target that does not ack for this long is hung up on.
const TARGET_SILENCE: Duration = Duration::from_secs(180);
/// A stream may hold this many times the bytes that are still free, so that a stuck one leaves some for the rest.
const SHARE_OF_FREE: usize = 8;
pub(super) const PRIORITIES: [Priority; 2] = [Priority::High, Priority::Low];

/// Something for the driver to do with a stream.
#[derive(Debug)]
pub enum Event {
    /// The target is to be sent this.
    Send(Outgoing),
    /// The source is to be sent this.
    Ack(Ack),
    /// The target's connection is to be ended, for this reason. The stream stays.
    HangUp(String),
    /// The stream is gone, for this reason. Both of its connections are to be ended.
    Closed(String),
}

/// The logic of a relay.
pub struct Exchange {
    pub(super) max_buffer_bytes: usize,
    /// The settings that the throttle list shares with a receiver's.
    pub(super) list_config: crate::Config,
    pub(super) streams: BTreeMap<StreamNumber, Stream>,
    numbers: BTreeMap<StreamKey, StreamNumber>,
    /// The first stream that the source accepted. It fixes the two clusters until no stream is left.
    first_key: Option<StreamKey>,
    pub(super) order: Order,
    pub(super) window: Window,
    pub(super) throttle: Throttle,
    pub(super) bytes: usize,
    pub(super) finished: u64,
    is_full: bool,
    last_stream: u64,
    last_arrival: u64,
    stepped_at: Instant,
    events: VecDeque<(StreamNumber, Event)>,
}

impl Exchange {
    /// Makes a relay that has no stream.
    pub fn new(now: Instant, config: Config) -> Self {
        let Config { max_buffer_bytes, protected, names, .. } = config;
        Self {
            max_buffer_bytes,
            list_config: crate::Config { protected, names, ..crate::Config::default() },
            streams: BTreeMap::new(),
            numbers: BTreeMap::new(),
            first_key: None,
            order: Order::default(),
            window: Window::new(now),
            throttle: Throttle::new(now),
            bytes: 0,
            finished: 0,
            is_full: false,
            last_stream: 0,
            last_arrival: 0,
            stepped_at: now,
            events: VecDeque::new(),
        }
    }

    /// Takes a target's connection, which replaces any that the stream has. The error says why it is refused.
    pub fn handle_target(&mut self, now: Instant, key: StreamKey) -> Result<StreamNumber, String> {
        if let Some(first) = self.first_key
            && first.target_cluster != key.target_cluster
        {
            let served = first.target_cluster;
            return Err(format!(
                "this relay serves cluster {served}; give each target cluster a relay of its own"
            ));
        }

        let number = match self.numbers.get(&key) {
            Some(&number) => number,
            None => self.add_stream(now, key)?,
        };
        self.handle_target_gone(now, number);
        if let Some(stream) = self.streams.get_mut(&number) {
            stream.handle_target(now);
        }
        for priority in PRIORITIES {
            self.order.set_open(LaneId { stream: number, priority }, true);
        }
        self.send_keepalives(now, number);
        Ok(number)
    }

    fn add_stream(&mut self, now: Instant, key: StreamKey) -> Result<StreamNumber, String> {
        if self.streams.len() >= MAX_STREAMS {
            return Err(format!(
                "this relay has {MAX_STREAMS} streams, which is its limit; check who connects to it"
            ));
        }
        self.last_stream += 1;
        let number = StreamNumber(self.last_stream);
        self.numbers.insert(key, number);
        self.streams.insert(number, Stream::new(now, key));
        Ok(number)
    }

    /// Takes the end of a target's connection. What it had not acked is sent again to the next one.
    pub fn handle_target_gone(&mut self, now: Instant, number: StreamNumber) {
        let Some(stream) = self.streams.get_mut(&number).filter(|stream| stream.has_target()) else { return };
        stream.target = Target::Away { since: now };

        for priority in PRIORITIES {
            let lane = LaneId { stream: number, priority };
            self.order.set_open(lane, false);
            for buffered in stream.tier(priority).lane.take_all(&mut self.window).into_iter().rev() {
                show_to_policy(&mut self.throttle, priority, &buffered);
                self.order.put_back(lane, buffered);
            }
        }
    }

    /// Takes an ack from the stream's present target.
    pub fn handle_ack(&mut self, now: Instant, number: StreamNumber, ack: &Ack) {
        let Some(stream) = self.streams.get_mut(&number) else { return };
        let Target::Connected { acked_at, .. } = &mut stream.target else { return };
        if let Some(last) = acked_at.replace(now) {
            self.window.handle_ack_gap(now - last);
        }

        for priority in PRIORITIES {
            let tiers = ack.tiers.filter(|_| stream.is_tiered());
            let tier = tiers.map(|tiers| if priority == Priority::High { tiers.high } else { tiers.low });
            let watermark = tier.map_or(ack.overall, |tier| tier.watermark).id;
            if !stream.has_sent_up_to(watermark) {
                return self.hang_up(now, number, "the target acked a task that it was not sent");
            }

            for finished in stream.tier(priority).lane.handle_ack(now, watermark, &mut self.window) {
                stream.finish(priority, &finished.task);
                stream.bytes -= finished.bytes();
                self.bytes -= finished.bytes();
                self.finished += 1;
            }
            self.order.set_open(LaneId { stream: number, priority }, tier.is_none_or(|tier| !tier.pause));
        }
    }

    /// Whether the stream's source may be read.
    pub fn has_room(&self, number: StreamNumber) -> bool {
        let free = self.max_buffer_bytes.saturating_sub(self.bytes);
        self.streams.get(&number).is_some_and(|stream| stream.bytes < free.saturating_mul(SHARE_OF_FREE))
    }

    /// Whether to dial the source. A target that has gone may be connected to the source itself, and a second
    /// connection would end its stream.
    pub fn wants_source(&self, number: StreamNumber) -> bool {
        self.streams.get(&number).is_some_and(Stream::has_target)
    }

    /// Takes a batch from the source. `wall` is the time of day, to compare with the tasks' creation times.
    pub fn handle_batch(&mut self, now: Instant, wall: SystemTime, number: StreamNumber, batch: Batch) {
        let Some(stream) = self.streams.get_mut(&number) else { return };
        let lane = LaneId { stream: number, priority: batch.priority.unwrap_or(Priority::High) };
        let is_first = !stream.has_had_a_batch();
        let key = stream.key;
        let tasks = match stream.track(now, wall, batch) {
            Ok(tasks) => tasks,
            Err(error) => return self.close(now, number, error.to_string()),
        };

        if is_first {
            self.first_key.get_or_insert(key);
            self.close_predecessors(now, key);
        }
        if tasks.is_empty() {
            self.send_keepalives(now, number);
        }
        for task in tasks {
            self.buffer(now, wall, lane, task);
        }
    }

    fn buffer(&mut self, now: Instant, wall: SystemTime, lane: LaneId, task: Task) {
        let Some(stream) = self.streams.get_mut(&lane.stream) else { return };
        self.last_arrival += 1;
        let age = task.created.and_then(|created| wall.duration_since(created).ok()).unwrap_or_default();
        let buffered = Buffered { task: Arc::new(task), arrival: self.last_arrival, arrived_at: now, age };
        stream.bytes += buffered.bytes();
        self.bytes += buffered.bytes();

        let class = self.order.class_of(lane.priority, &buffered.task.namespace_id);
        if class == Class::Background && stream.lane(lane.priority).is_blind(now, &self.window) {
            self.window.handle_blind_arrival(now);
        }
        if lane.priority == Priority::High {
            self.throttle.tenants.handle_arrival(now, &buffered.task.namespace_id);
        }
        show_to_policy(&mut self.throttle, lane.priority, &buffered);
        self.order.push(lane, buffered);
    }

    /// The source has accepted a caller with new credentials, and has ended the stream of the old ones.
    fn close_predecessors(&mut self, now: Instant, key: StreamKey) {
        let callers = StreamKey { caller: [0; 32], ..key }..=StreamKey { caller: [u8::MAX; 32], ..key };
        let others = self.numbers.range(callers).filter(|(other, _)| **other != key);
        for number in others.map(|(_, &number)| number).collect::<Vec<_>>() {
            self.close(now, number, "a connection with other credentials has replaced it".into());
        }
    }

    /// Takes the end of a connection to the source, or a failure to open one.
    pub fn handle_source_gone(&mut self, now: Instant, number: StreamNumber, cause: &str) {
        let Some(stream) = self.streams.get_mut(&number) else { return };
        let cause = format!("the relay has no stream from the source: {cause}");
        let was_connected = std::mem::take(&mut stream.is_source_connected);
        // With nothing left to feed it, the target may as well learn of the trouble.
        if !was_connected && stream.bytes == 0 {
            return self.close(now, number, cause);
        }
        stream.last_error = Some(cause);
    }

    /// Takes the passing of time. Call it every [`STEP`].
    pub fn handle_step(&mut self, now: Instant) {
        self.window.handle_time(now - self.stepped_at);
        self.stepped_at = now;
        let lanes = self.streams.values().flat_map(|stream| PRIORITIES.map(|priority| stream.lane(priority)));
        let stalled = lanes.map(|lane| lane.stalled_weight(now, &self.window)).sum();
        self.window.handle_stalled(now, stalled);
        self.apply_list(now);

        let numbers: Vec<_> = self.streams.keys().copied().collect();
        for &number in &numbers {
            self.step_stream(now, number);
        }

        let is_full = self.streams.keys().any(|&number| !self.has_room(number));
        if is_full && !self.is_full {
            tracing::warn!(
                bytes = self.bytes,
                "the relay's buffer is full, so quiet tenants wait behind the flood; raise `relay.max_buffer_bytes`"
            );
        }
        // A buffer at its limit has room after each ack, and that is not the end of the trouble.
        self.is_full = is_full || (self.is_full && self.bytes > self.max_buffer_bytes / 2);
    }

    fn step_stream(&mut self, now: Instant, number: StreamNumber) {
        let has_room = self.has_room(number);
        let Some(stream) = self.streams.get_mut(&number) else { return };
        for priority in PRIORITIES {
            stream.tier(priority).lane.write_off(now, &mut self.window);
        }
        if let Some(ack) = stream.poll_ack(now, has_room) {
            self.events.push_back((number, Event::Ack(ack)));
        }

        match stream.target {
            Target::Away { since } if now - since >= KEEP_WITHOUT_TARGET => {
                self.close(now, number, "the target has not come back".into());
            }
            Target::Connected { since, acked_at } if now - acked_at.unwrap_or(since) >= TARGET_SILENCE => {
                self.hang_up(now, number, "the target has stopped acking");
            }
            _ => self.send_keepalives(now, number),
        }
    }

    fn send_keepalives(&mut self, now: Instant, number: StreamNumber) {
        let Some(stream) = self.streams.get_mut(&number) else { return };
        let keepalives = PRIORITIES.into_iter().filter_map(|priority| stream.poll_keepalive(now, priority));
        self.events.extend(keepalives.map(|keepalive| (number, Event::Send(keepalive))));
    }

    fn hang_up(&mut self, now: Instant, number: StreamNumber, cause: &str) {
        self.handle_target_gone(now, number);
        if let Some(stream) = self.streams.get_mut(&number) {
            stream.last_error = Some(cause.into());
        }
        self.events.push_back((number, Event::HangUp(cause.into())));
    }

    /// Drops a stream with its tasks. None of them is acked, so the source sends them again.
    fn close(&mut self, now: Instant, number: StreamNumber, cause: String) {
        self.handle_target_gone(now, number);
        let Some(stream) = self.streams.remove(&number) else { return };
        self.numbers.remove(&stream.key);
        self.bytes -= stream.bytes;
        if self.streams.is_empty() {
            self.first_key = None;
        }

        for priority in PRIORITIES {
            for dropped in self.order.remove(LaneId { stream: number, priority }) {
                hide_from_policy(&mut self.throttle, now, &dropped, false);
            }
        }
        tracing::warn!(stream = %stream.key.id, cause, "relayed stream ended");
        self.events.push_back((number, Event::Closed(cause)));
    }

    /// Returns the next thing to do, and the stream to do it on.
    pub fn poll_event(&mut self, now: Instant) -> Option<(StreamNumber, Event)> {
        self.events.pop_front().or_else(|| self.send_next(now))
    }

    fn send_next(&mut self, now: Instant) -> Option<(StreamNumber, Event)> {
        let waiting =
            [Class::Foreground, Class::Background].into_iter().filter(|&class| self.order.has_waiting(class));
        let Some(class) = waiting.clone().find(|&class| self.window.has_room_for(class)) else {
            self.window.is_full = waiting.count() > 0;
            return None;
        };

        let (lane, buffered) = self.order.pop(class)?;
        hide_from_policy(&mut self.throttle, now, &buffered, true);
        let stream = self.streams.get_mut(&lane.stream)?;
        let message = stream.message(now, lane.priority, Some(buffered.task.clone()));
        stream.tier(lane.priority).lane.handle_sent(now, message.id, buffered, class, &mut self.window);
        Some((lane.stream, Event::Send(message)))
    }

    /// The name under which the policy sees all streams as one, once there is any. A flood that is spread over
    /// hundreds of shards would be small on each.
    pub fn policy_stream(&self) -> Option<StreamId> {
        self.first_key.map(|key| StreamId { source_shard: 1, local_shard: 1, ..key.id })
    }

    /// Returns what to ask the policy. One question is open at a time.
    pub fn question(&mut self, now: Instant, epoch: MemoryEpoch) -> ThrottleQuestion {
        let stream = self.policy_stream().unwrap_or_default();
        let lanes = Lanes { order: &self.order, caught_up: (!self.is_full).then_some(now) };
        self.throttle.question(now, epoch, stream, &lanes, &self.list_config)
    }

    /// Takes the policy's answer, less any namespace that is unknown, protected, repeated or over the cap.
    pub fn handle_answer(&mut self, now: Instant, answer: ThrottleAnswer) {
        let lanes = Lanes { order: &self.order, caught_up: None };
        self.throttle.handle_answer(now, answer, &lanes, &self.list_config);
        self.apply_list(now);
    }

    fn apply_list(&mut self, now: Instant) {
        let listed = self.throttle.list(now);
        if !self.order.set_listed(listed) {
            return;
        }

        tracing::info!(hook = %"throttle", ?listed, "throttle list changed");
        let class_of = |task: &Task| self.order.class_of(Priority::High, &task.namespace_id);
        for stream in self.streams.values_mut() {
            stream.tier(Priority::High).lane.handle_list(&mut self.window, class_of);
        }
    }
}

/// The policy counts a task as pending while it waits in the relay. With those at the target, a namespace that is only
/// busy would seem to have a backlog of one ack's worth.
fn show_to_policy(throttle: &mut Throttle, priority: Priority, buffered: &Buffered) {
    if priority == Priority::High {
        let Buffered { task, arrival, arrived_at, age } = buffered;
        throttle.tenants.handle_tracked(*arrived_at, &task.namespace_id, WorkId(*arrival), *age);
    }
}

fn hide_from_policy(throttle: &mut Throttle, now: Instant, buffered: &Buffered, was_sent: bool) {
    let work = WorkId(buffered.arrival);
    throttle.tenants.handle_finished(now, &buffered.task.namespace_id, work, Duration::ZERO, was_sent);
}

/// In a relay, a listed namespace is isolated at once, and leaves nothing behind when it is released.
struct Lanes<'a> {
    order: &'a Order,
    caught_up: Option<Instant>,
}

impl LaneView for Lanes<'_> {
    fn is_isolated(&self, namespace: &str) -> bool {
        self.order.is_listed(namespace)
    }

    fn caught_up(&self, _: &str) -> Option<Instant> {
        self.caught_up
    }

    fn open_lanes(&self) -> impl Iterator<Item = &str> {
        std::iter::empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(shard: u32) -> StreamKey {
        let id = StreamId { source_cluster: 1, source_shard: shard, local_shard: shard };
        StreamKey { id, target_cluster: 2, caller: [0; 32] }
    }

    fn events(relay: &mut Exchange, now: Instant) -> Vec<(StreamNumber, Event)> {
        std::iter::from_fn(|| relay.poll_event(now)).collect()
    }

    fn tasks_sent(events: &[(StreamNumber, Event)]) -> usize {
        events
            .iter()
            .filter(|(_, event)| matches!(event, Event::Send(Outgoing { task: Some(_), .. })))
            .count()
    }

    fn relay_with_a_task(now: Instant) -> (Exchange, StreamNumber) {
        let mut relay = Exchange::new(now, Config::default());
        let stream = relay.handle_target(now, key(1)).unwrap();
        relay.handle_batch(now, SystemTime::now(), stream, Batch::new(None, [Task::new(7, "a", "", "")], 8));
        assert_eq!(tasks_sent(&events(&mut relay, now)), 1);
        (relay, stream)
    }

    #[test]
    fn only_the_same_credentials_take_over_a_buffer() {
        let now = Instant::now();
        let (mut relay, stream) = relay_with_a_task(now);
        let stranger = relay.handle_target(now, StreamKey { caller: [1; 32], ..key(1) }).unwrap();
        relay.handle_source_gone(now, stranger, "unauthenticated");
        assert!(matches!(events(&mut relay, now)[..], [(closed, Event::Closed(_))] if closed == stranger));

        assert_eq!(relay.handle_target(now, key(1)), Ok(stream));
        assert_eq!(tasks_sent(&events(&mut relay, now)), 1);

        let successor = relay.handle_target(now, StreamKey { caller: [2; 32], ..key(1) }).unwrap();
        relay.handle_batch(now, SystemTime::now(), successor, Batch::new(None, [], 7));
        assert_eq!(Vec::from_iter(relay.streams.keys()), [&successor]);
        assert_eq!(relay.bytes, 0);
    }

    #[test]
    fn a_second_target_cluster_and_too_many_streams_are_refused() {
        let now = Instant::now();
        let (mut relay, _) = relay_with_a_task(now);
        let other = StreamKey { target_cluster: 3, ..key(1) };
        assert!(relay.handle_target(now, other).unwrap_err().contains("a relay of its own"));

        for shard in 2..=MAX_STREAMS as u32 {
            relay.handle_target(now, key(shard)).unwrap();
        }
        assert!(relay.handle_target(now, key(0)).unwrap_err().contains("its limit"));
    }

    #[test]
    fn an_ack_of_what_was_not_sent_finishes_nothing() {
        let now = Instant::now();
        let (mut relay, stream) = relay_with_a_task(now);
        let mut ack = Ack::default();
        ack.overall.id = 1000;
        relay.handle_ack(now, stream, &ack);
        relay.handle_step(now);
        let events = events(&mut relay, now);
        assert!(matches!(&events[..], [(_, Event::HangUp(_)), (_, Event::Ack(ack))] if ack.overall.id == 7));
    }

    #[test]
    fn a_silent_target_is_hung_up_on_and_its_stream_is_dropped_later() {
        let start = Instant::now();
        let (mut relay, stream) = relay_with_a_task(start);
        relay.handle_step(start + TARGET_SILENCE);
        assert!(!relay.wants_source(stream));
        assert_ne!(relay.bytes, 0);

        relay.handle_step(start + TARGET_SILENCE + KEEP_WITHOUT_TARGET);
        assert_eq!((relay.streams.len(), relay.bytes, relay.policy_stream()), (0, 0, None));
    }

    #[test]
    fn the_default_buffer_holds_100_000_tasks_of_8_kb_and_then_fills() {
        let now = Instant::now();
        let (mut relay, stream) = relay_with_a_task(now);
        let quiet = relay.handle_target(now, key(2)).unwrap();
        let uuid = "0".repeat(36);
        let task = Task::new(0, &uuid, &uuid, &uuid).carrying(vec![0; 8 << 10]);
        let mut id = 100;
        while relay.has_room(stream) {
            relay.handle_batch(
                now,
                SystemTime::now(),
                stream,
                Batch::new(None, [Task { id, ..task.clone() }], id + 1),
            );
            id += 1;
        }
        assert!(id - 100 > 100_000, "{id}");
        assert!(relay.bytes < relay.max_buffer_bytes && relay.has_room(quiet));
        assert!(relay.status(now).is_full);
    }
}
