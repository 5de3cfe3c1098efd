//! The tokio driver: accepts streams, and deletes what every receiver has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;
use evenkeel_runtime::TaskGroup;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::buffer::ReadBuffer;
use super::stream::OutgoingStream;
use super::{Config, ReceiverId, StreamStatus, TaskLog};
use crate::{Ack, Acks, Batches, BoxError, Source, shards};

pub(super) const DELETER_TASK: &str = "log-deleter";
pub(super) const STREAM_TASK: &str = "sender-stream";
const DELETE_EVERY: Duration = Duration::from_secs(5);

type Streams = BTreeMap<ReceiverId, Arc<OutgoingStream>>;

/// Serves a [`TaskLog`] to the receivers of its [`Config`].
///
/// Dropping it aborts its work, as a crash would. [`Sender::shutdown`] first saves the cursors.
pub struct Sender {
    config: Arc<Config>,
    log: Arc<dyn TaskLog>,
    /// Every stream, in order of source shard first.
    streams: Arc<Streams>,
    stopping: CancellationToken,
    pub(super) tasks: TaskGroup,
}

impl Sender {
    /// Starts a sender on the current runtime. The error names a bad setting.
    pub fn start(config: Config, log: impl TaskLog) -> Result<Self, String> {
        config.check(log.shards())?;
        let config = Arc::new(config);
        let log: Arc<dyn TaskLog> = Arc::new(log);
        let streams = Arc::new(make_streams(&config, &log));

        let tasks = TaskGroup::default();
        let stopping = CancellationToken::new();
        let deleter = keep_deleting(log.clone(), streams.clone());
        let deleter = stopping.clone().run_until_cancelled_owned(deleter);
        tasks.spawn(DELETER_TASK, async {
            deleter.await;
        });
        Ok(Self { config, log, streams, stopping, tasks })
    }

    /// Opens a stream for a transport, and ends any earlier one of this receiver. `source_cluster` is the
    /// cluster that the receiver takes this one for. The last batch is an error that says why it ended.
    pub fn open(
        &self,
        source_cluster: u32,
        receiver: ReceiverId,
        acks: BoxStream<'static, Result<Ack, BoxError>>,
    ) -> Result<Batches, BoxError> {
        let stream = self.find_stream(source_cluster, receiver)?;

        let (batches, mut outbox) = mpsc::channel(1);
        let stop = self.stopping.child_token();
        stream.replace_connection(stop.clone());
        self.tasks.spawn(STREAM_TASK, stream.clone().serve(acks, batches, stop));
        Ok(stream::poll_fn(move |context| outbox.poll_recv(context)).boxed())
    }

    /// Finds the stream that a receiver asks for. The error says which of its settings is wrong.
    fn find_stream(&self, source_cluster: u32, receiver: ReceiverId) -> Result<&Arc<OutgoingStream>, String> {
        let own_cluster = self.config.cluster_id;
        if source_cluster != own_cluster {
            return Err(format!(
                "the sender is cluster {own_cluster}, and not {source_cluster}; \
                 correct `replication.source_cluster_id`"
            ));
        }

        let ReceiverId { source_shard, cluster, shard } = receiver;
        let Some(receiving_shards) = self.config.shards_of(cluster) else {
            return Err(format!("cluster {cluster} is not in the sender's `replication.receivers`"));
        };
        self.streams.get(&receiver).ok_or_else(|| {
            format!(
                "shard {source_shard} of {} does not send to shard {shard} of {receiving_shards}; \
                 check both sides' shard counts",
                self.log.shards()
            )
        })
    }

    /// Returns a [`Source`] for the receiver of this cluster in the same process.
    pub fn source_for(self: &Arc<Self>, cluster: u32) -> impl Source + use<> {
        LocalSource { sender: self.clone(), cluster }
    }

    /// Returns the log that the sender serves, to append to.
    pub fn log(&self) -> &dyn TaskLog {
        &*self.log
    }

    /// Returns this cluster's id, and the log's number of shards.
    #[doc(hidden)]
    pub fn cluster(&self) -> (u32, u32) {
        (self.config.cluster_id, self.log.shards())
    }

    /// Returns the status of every stream of every receiver, connected or not.
    pub fn status(&self) -> Vec<StreamStatus> {
        self.streams.values().map(|stream| stream.status()).collect()
    }

    /// Counts the damaged tasks and cursor records that have been met.
    pub(super) fn damaged_rows(&self) -> u64 {
        let cursor_records = self.streams.values().filter(|stream| stream.had_damaged_cursors()).count();
        self.log.damaged_rows() + cursor_records as u64
    }

    /// Describes the first panic of a background task, if there has been one.
    #[doc(hidden)]
    pub fn failure(&self) -> Option<String> {
        self.tasks.first_failure().map(ToString::to_string)
    }

    /// Ends the streams, saves their cursors, and returns once all of the sender's tasks are gone.
    pub async fn shutdown(&self) {
        self.stopping.cancel();
        self.tasks.join().await;
    }
}

/// Makes a stream for each pair of shards of each receiver. The streams of a source shard share one buffer.
fn make_streams(config: &Arc<Config>, log: &Arc<dyn TaskLog>) -> Streams {
    let log_shards = log.shards();
    let bytes_per_buffer = config.buffer_bytes / log_shards as usize;
    let buffers: Vec<_> =
        (0..log_shards).map(|_| Arc::new(Mutex::new(ReadBuffer::new(bytes_per_buffer)))).collect();

    let mut streams = Streams::new();
    for remote in &config.receivers {
        for pair in shards::pairs(log_shards, remote.shards) {
            let id =
                ReceiverId { source_shard: pair.source, cluster: remote.cluster_id, shard: pair.receiving };
            let buffer = buffers[pair.source as usize - 1].clone();
            let stream = OutgoingStream::new(id, config.clone(), log.clone(), buffer);
            streams.insert(id, Arc::new(stream));
        }
    }
    streams
}

/// Deletes, now and then, the tasks that every receiver has.
async fn keep_deleting(log: Arc<dyn TaskLog>, streams: Arc<Streams>) {
    let mut deleted_below = vec![0; log.shards() as usize];
    loop {
        let needed_from = lowest_needed_ids(&streams, deleted_below.len()).await;
        for (index, needed) in needed_from.into_iter().enumerate() {
            if needed <= deleted_below[index] {
                continue;
            }
            let shard = index as u32 + 1;
            match log.delete_below(shard, needed).await {
                Ok(()) => deleted_below[index] = needed,
                Err(error) => tracing::warn!(shard, "cannot delete replicated tasks: {error}"),
            }
        }
        tokio::time::sleep(DELETE_EVERY).await;
    }
}

/// Returns, for each shard, the lowest id that a receiver may still need.
async fn lowest_needed_ids(streams: &Streams, log_shards: usize) -> Vec<i64> {
    let mut lowest_by_shard = vec![i64::MAX; log_shards];
    for (id, stream) in streams {
        // A receiver whose cursors cannot be read may need every task.
        let needed = stream.saved_cursors().await.map_or(0, |cursors| cursors.overall());
        let lowest = &mut lowest_by_shard[id.source_shard as usize - 1];
        *lowest = needed.min(*lowest);
    }
    lowest_by_shard
}

/// Connects a receiver to a sender in the same process.
struct LocalSource {
    sender: Arc<Sender>,
    cluster: u32,
}

#[async_trait]
impl Source for LocalSource {
    async fn connect(&self, stream: StreamId, acks: Acks) -> Result<Batches, BoxError> {
        let receiver = ReceiverId {
            source_shard: stream.source_shard,
            cluster: self.cluster,
            shard: stream.local_shard,
        };
        self.sender.open(stream.source_cluster, receiver, acks.map(Ok).boxed())
    }

    async fn shards(&self) -> Option<u32> {
        Some(self.sender.log.shards())
    }
}
