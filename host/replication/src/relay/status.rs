//! A relay as plain data.

use std::collections::BTreeMap;
use std::time::Instant;

use evenkeel_policy::throttle::StreamId;
use serde::{Deserialize, Serialize};

use super::exchange::{Exchange, PRIORITIES};
use super::order::Buffered;
use super::stream::Stream;
use crate::{Priority, Task};

/// A relay at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RelayStatus {
    /// The memory of the tasks that the target has not finished.
    pub buffer_bytes: usize,
    /// The limit on that memory.
    pub max_buffer_bytes: usize,
    /// Whether some stream is not being read for lack of room.
    pub is_full: bool,
    /// How many tasks the target has finished since the relay started.
    pub finished: u64,
    /// The HIGH tasks of each namespace that has had any in the last ten minutes.
    pub namespaces: Vec<NamespaceStatus>,
    /// The LOW tasks of all namespaces.
    pub low: Backlog,
    /// Every stream.
    pub streams: Vec<RelayedStream>,
}

/// One namespace, over all streams.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NamespaceStatus {
    /// The namespace's id, as it is on the wire.
    pub id: String,
    /// The namespace's name, where it is known.
    pub name: Option<String>,
    /// Whether it is on the throttle list.
    pub throttled: bool,
    /// Its tasks.
    #[serde(flatten)]
    pub backlog: Backlog,
}

/// Tasks that the target has not acked.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backlog {
    /// How many wait in the relay.
    pub buffered: usize,
    /// How many have been sent to the target.
    pub in_flight: usize,
    /// The time since the source created the oldest of either kind.
    pub lag_ms: u64,
}

/// One stream of a relay.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RelayedStream {
    /// The source's cluster and shard, and the target's shard.
    #[serde(flatten)]
    pub id: StreamId,
    /// Whether the source is connected and has sent a batch.
    pub source_connected: bool,
    /// Whether the target is connected.
    pub target_connected: bool,
    /// Whether the stream has HIGH and LOW tiers.
    pub tiered: bool,
    /// The source has been told that its tasks below this id are done.
    pub acked: Option<i64>,
    /// The source's id of the task at which the target's acks have stopped, if they have.
    pub stuck_task: Option<i64>,
    /// The name or else the id of that task's namespace.
    pub stuck_namespace: Option<String>,
    /// Why a connection last ended or failed to open.
    pub last_error: Option<String>,
}

impl Backlog {
    fn note_lag(&mut self, now: Instant, buffered: &Buffered) {
        self.lag_ms = self.lag_ms.max(buffered.lag(now).as_millis() as u64);
    }
}

struct Backlogs<'a> {
    high: BTreeMap<&'a str, Backlog>,
    low: Backlog,
}

impl Backlogs<'_> {
    fn of(&mut self, priority: Priority, task: &Task) -> Option<&mut Backlog> {
        match priority {
            Priority::High => self.high.get_mut(task.namespace_id.as_str()),
            Priority::Low => Some(&mut self.low),
        }
    }
}

impl Exchange {
    /// Returns the relay as plain data.
    pub fn status(&self, now: Instant) -> RelayStatus {
        let Backlogs { high, low } = self.backlogs(now);
        let namespace = |(id, backlog): (&str, Backlog)| NamespaceStatus {
            id: id.into(),
            name: self.list_config.names.name(id),
            throttled: self.order.is_listed(id),
            backlog,
        };
        RelayStatus {
            buffer_bytes: self.bytes,
            max_buffer_bytes: self.max_buffer_bytes,
            is_full: self.streams.keys().any(|&number| !self.has_room(number)),
            finished: self.finished,
            namespaces: high.into_iter().map(namespace).collect(),
            low,
            streams: self.streams.values().map(|stream| self.stream_status(now, stream)).collect(),
        }
    }

    fn backlogs(&self, now: Instant) -> Backlogs<'_> {
        let high = self.throttle.tenants.ids().map(|id| (id, Backlog::default())).collect();
        let mut backlogs = Backlogs { high, low: Backlog::default() };
        for (lane, oldest, length) in self.order.heads() {
            if let Some(backlog) = backlogs.of(lane.priority, &oldest.task) {
                backlog.buffered += length;
                backlog.note_lag(now, oldest);
            }
        }

        for priority in PRIORITIES {
            for sent in self.streams.values().flat_map(|stream| stream.lane(priority).unacked()) {
                if let Some(backlog) = backlogs.of(priority, &sent.task) {
                    backlog.in_flight += 1;
                    backlog.note_lag(now, sent);
                }
            }
        }
        backlogs
    }

    fn stream_status(&self, now: Instant, stream: &Stream) -> RelayedStream {
        let stuck =
            PRIORITIES.into_iter().find_map(|priority| stream.lane(priority).stuck_task(now, &self.window));
        let name = |id: &String| self.list_config.names.name(id).unwrap_or_else(|| id.clone());
        RelayedStream {
            id: stream.key.id,
            source_connected: stream.is_source_connected,
            target_connected: stream.has_target(),
            tiered: stream.is_tiered(),
            acked: stream.acked(),
            stuck_task: stuck.map(|task| task.id),
            stuck_namespace: stuck.map(|task| name(&task.namespace_id)),
            last_error: stream.last_error.clone(),
        }
    }
}
