//! Runs a relay's logic on tokio. Each stream has a task that reads its source; a target is served by its own call.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::StreamId;
use evenkeel_runtime::{Spawner, now};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::exchange::{Event, Exchange, STEP};
use super::order::StreamNumber;
use super::stream::{Outgoing, StreamKey};
use super::{Config, RelayStatus};
use crate::receiver::source::newest_acks;
use crate::receiver::stream_driver::CLOSED_BY_SENDER;
use crate::{Ack, BoxError, Source};

/// This is three of Temporal's keepalives.
const SOURCE_SILENCE: Duration = Duration::from_secs(180);
const FIRST_RECONNECT: Duration = Duration::from_millis(100);
const MAX_RECONNECT: Duration = Duration::from_secs(5);

/// A running relay. Its transport hands it each target that connects.
pub struct Relay {
    state: Mutex<State>,
    /// This is notified when the buffer may have more room.
    room_made: Notify,
    tasks: Spawner,
}

struct State {
    exchange: Exchange,
    wires: HashMap<StreamNumber, Wires>,
}

/// What connects a stream's logic with its two ends.
struct Wires {
    target: Option<Arc<Outbox>>,
    acks: watch::Sender<Ack>,
    closed: CancellationToken,
}

/// The messages for one connection of a target. The tasks among them are in the buffer, which bounds them.
#[derive(Default)]
struct Outbox {
    contents: Mutex<OutboxContents>,
    changed: Notify,
}

#[derive(Default)]
struct OutboxContents {
    messages: VecDeque<Outgoing>,
    end: Option<String>,
}

/// A target's connection. Dropping it tells the relay that the target has gone.
pub struct TargetConnection {
    relay: Arc<Relay>,
    stream: StreamNumber,
    outbox: Arc<Outbox>,
}

impl Relay {
    /// Starts a relay in `tasks`. The error names a bad setting.
    pub fn start(config: Config, hook: Arc<dyn ThrottleHook>, tasks: &Spawner) -> Result<Arc<Self>, String> {
        config.check()?;
        let tick = config.tick;
        let state = State { exchange: Exchange::new(now(), config), wires: HashMap::new() };
        let relay =
            Arc::new(Self { state: Mutex::new(state), room_made: Notify::new(), tasks: tasks.clone() });
        tasks.spawn("relay-clock", relay.clone().keep_stepping());
        tasks.spawn("relay-policy", relay.clone().keep_asking(hook, tick));
        Ok(relay)
    }

    /// Returns the relay as plain data.
    pub fn status(&self) -> RelayStatus {
        self.state.lock().exchange.status(now())
    }

    /// Takes a target's connection. `source` is dialled if the stream is new. The error says why it is refused.
    pub fn connect(
        self: &Arc<Self>,
        key: StreamKey,
        source: impl Source,
    ) -> Result<TargetConnection, String> {
        let outbox = Arc::new(Outbox::default());
        let stream = self.update(|state, now| {
            let stream = state.exchange.handle_target(now, key)?;
            let wires =
                state.wires.entry(stream).or_insert_with(|| self.start_reading(stream, key.id, source));
            if let Some(replaced) = wires.target.replace(outbox.clone()) {
                replaced.end("a newer connection has replaced this one".into());
            }
            Ok::<_, String>(stream)
        })?;
        Ok(TargetConnection { relay: self.clone(), stream, outbox })
    }

    fn start_reading(self: &Arc<Self>, stream: StreamNumber, id: StreamId, source: impl Source) -> Wires {
        let acks = watch::Sender::new(Ack::default());
        let closed = CancellationToken::new();
        let reader = SourceReader { relay: self.clone(), stream, id, source, acks: acks.clone() };
        let reading = closed.clone().run_until_cancelled_owned(reader.run());
        self.tasks.spawn("relay-source", async {
            reading.await;
        });
        Wires { target: None, acks, closed }
    }

    /// Changes the state, and carries out all that follows from that.
    fn update<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let now = now();
        let result = change(&mut state, now);
        while let Some((stream, event)) = state.exchange.poll_event(now) {
            state.carry_out(stream, event);
        }
        result
    }

    async fn keep_stepping(self: Arc<Self>) {
        loop {
            sleep(STEP).await;
            self.update(|state, now| state.exchange.handle_step(now));
            self.room_made.notify_waiters();
        }
    }

    /// The policy runs on another thread, and without the lock, so that no task waits for it.
    async fn keep_asking(self: Arc<Self>, hook: Arc<dyn ThrottleHook>, tick: Duration) {
        let mut bound: Option<(StreamId, Arc<dyn ThrottleHook>)> = None;
        loop {
            sleep(tick).await;
            let Some(stream) = self.state.lock().exchange.policy_stream() else { continue };
            bound.take_if(|(bound_stream, _)| *bound_stream != stream);
            let bind = || (stream, hook.for_stream(stream).unwrap_or_else(|| hook.clone()));
            let hook = bound.get_or_insert_with(bind).1.clone();

            let relay = self.clone();
            let asked_at = now();
            let ask = move || {
                hook.decide(asked_at, &mut |epoch| relay.state.lock().exchange.question(asked_at, epoch))
            };
            // A call that panics gives no answer, and the next tick asks again.
            if let Ok(Some(answer)) = spawn_blocking(ask).await {
                self.update(|state, now| state.exchange.handle_answer(now, answer));
            }
        }
    }
}

impl State {
    fn carry_out(&mut self, stream: StreamNumber, event: Event) {
        let Some(wires) = self.wires.get_mut(&stream) else { return };
        match event {
            Event::Send(message) => {
                if let Some(outbox) = &wires.target {
                    outbox.push(message);
                }
            }
            Event::Ack(ack) => {
                wires.acks.send_replace(ack);
            }
            Event::HangUp(cause) => wires.hang_up(cause),
            Event::Closed(cause) => {
                wires.hang_up(cause);
                wires.closed.cancel();
                self.wires.remove(&stream);
            }
        }
    }
}

impl Wires {
    fn hang_up(&mut self, cause: String) {
        if let Some(outbox) = self.target.take() {
            outbox.end(cause);
        }
    }
}

impl Outbox {
    fn push(&self, message: Outgoing) {
        let mut contents = self.contents.lock();
        let was_empty = contents.messages.is_empty();
        // Keepalives would pile up for a target that does not read.
        if message.task.is_some()
            || contents.messages.iter().all(|waiting| waiting.priority != message.priority)
        {
            contents.messages.push_back(message);
        }
        if was_empty {
            self.changed.notify_one();
        }
    }

    /// Whether an ack is of messages that have been taken out. Any other would free the buffer while they pile up here.
    fn has_handed_over(&self, ack: &Ack) -> bool {
        let of_tiers = ack.tiers.iter().flat_map(|tiers| [tiers.high.watermark.id, tiers.low.watermark.id]);
        let highest = of_tiers.fold(ack.overall.id, i64::max);
        let contents = self.contents.lock();
        contents.end.is_none() && contents.messages.front().is_none_or(|waiting| highest <= waiting.id)
    }

    fn end(&self, cause: String) {
        *self.contents.lock() = OutboxContents { messages: VecDeque::new(), end: Some(cause) };
        self.changed.notify_one();
    }
}

impl TargetConnection {
    /// Waits for the next message. The error says why the connection is to be ended.
    pub async fn next(&self) -> Result<Outgoing, String> {
        loop {
            if let Some(message) = self.try_next() {
                return Ok(message);
            }
            if let Some(cause) = &self.outbox.contents.lock().end {
                return Err(cause.clone());
            }
            self.outbox.changed.notified().await;
        }
    }

    /// Returns the next message, if one is waiting.
    pub fn try_next(&self) -> Option<Outgoing> {
        self.outbox.contents.lock().messages.pop_front()
    }

    /// Takes an ack of the target.
    pub fn ack(&self, ack: &Ack) {
        self.if_current(|state, now| {
            if self.outbox.has_handed_over(ack) {
                state.exchange.handle_ack(now, self.stream, ack);
            } else {
                self.outbox.end("the target acked a task that it has not read".into());
            }
        });
        self.relay.room_made.notify_waiters();
    }

    /// A connection that has been replaced must not speak for its successor.
    fn if_current(&self, change: impl FnOnce(&mut State, Instant)) {
        self.relay.update(|state, now| {
            let current = state.wires.get(&self.stream).and_then(|wires| wires.target.as_ref());
            if current.is_some_and(|current| Arc::ptr_eq(current, &self.outbox)) {
                change(state, now);
            }
        });
    }
}

impl Drop for TargetConnection {
    fn drop(&mut self) {
        self.if_current(|state, now| {
            state.exchange.handle_target_gone(now, self.stream);
            state.wires.entry(self.stream).and_modify(|wires| wires.target = None);
        });
    }
}

/// Keeps one stream connected to its source, and reads it.
struct SourceReader<S> {
    relay: Arc<Relay>,
    stream: StreamNumber,
    id: StreamId,
    source: S,
    acks: watch::Sender<Ack>,
}

impl<S: Source> SourceReader<S> {
    async fn run(self) {
        let mut backoff = FIRST_RECONNECT;
        loop {
            let wants_source = self.relay.state.lock().exchange.wants_source(self.stream);
            if !wants_source {
                sleep(STEP).await;
                continue;
            }

            let opened = now();
            let Err(cause) = self.read_connection().await;
            self.relay
                .update(|state, now| state.exchange.handle_source_gone(now, self.stream, &cause.to_string()));

            let was_stable = now() - opened > 2 * MAX_RECONNECT;
            backoff = if was_stable { FIRST_RECONNECT } else { MAX_RECONNECT.min(backoff * 2) };
            sleep(backoff).await;
        }
    }

    async fn read_connection(&self) -> Result<Infallible, BoxError> {
        let silent = |_| format!("it was silent for {SOURCE_SILENCE:?}");
        let connect = self.source.connect(self.id, newest_acks(self.acks.subscribe()));
        let mut batches = timeout(SOURCE_SILENCE, connect).await.map_err(silent)??;
        loop {
            self.until_there_is_room().await;
            let batch =
                timeout(SOURCE_SILENCE, batches.next()).await.map_err(silent)?.ok_or(CLOSED_BY_SENDER)??;
            self.relay
                .update(|state, now| state.exchange.handle_batch(now, SystemTime::now(), self.stream, batch));
        }
    }

    async fn until_there_is_room(&self) {
        loop {
            let room_made = self.relay.room_made.notified();
            if self.relay.state.lock().exchange.has_room(self.stream) {
                return;
            }
            room_made.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_does_not_read_has_one_keepalive_waiting_for_each_priority() {
        let outbox = Outbox::default();
        for id in 0..10 {
            let priority = if id % 2 == 0 { crate::Priority::High } else { crate::Priority::Low };
            outbox.push(Outgoing { priority: Some(priority), id, task: None });
        }
        let waiting = Vec::from_iter(outbox.contents.lock().messages.iter().map(|message| message.id));
        assert_eq!(waiting, [0, 1]);
    }

    #[test]
    fn an_ack_may_not_pass_a_message_that_still_waits() {
        let outbox = Outbox::default();
        outbox.push(Outgoing { priority: None, id: 7, task: None });
        let ack_below = |id| {
            let mut ack = Ack::default();
            ack.overall.id = id;
            ack
        };
        assert!(outbox.has_handed_over(&ack_below(7)));
        assert!(!outbox.has_handed_over(&ack_below(8)));

        // The messages that were dropped have not been read either.
        outbox.end("a reason".into());
        assert!(!outbox.has_handed_over(&ack_below(8)));
    }
}
