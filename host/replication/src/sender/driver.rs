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
use super::stream::Stream;
use super::{Config, ReceiverId, StreamStatus, TaskLog};
use crate::{Ack, Acks, Batches, BoxError, Source, shards};

pub(super) const DELETER: &str = "log-deleter";
pub(super) const STREAM: &str = "sender-stream";
const DELETE_EVERY: Duration = Duration::from_secs(5);

/// Serves a [`TaskLog`] to the receivers of its [`Config`].
///
/// Dropping it aborts its work, as a crash would. [`Sender::shutdown`] first saves the cursors.
pub struct Sender {
    config: Arc<Config>,
    log: Arc<dyn TaskLog>,
    /// By source shard first.
    streams: Arc<BTreeMap<ReceiverId, Arc<Stream>>>,
    stopping: CancellationToken,
    pub(super) tasks: TaskGroup,
}

impl Sender {
    /// Starts a sender on the current runtime. The error names a bad setting.
    pub fn start(config: Config, log: impl TaskLog) -> Result<Self, String> {
        let (shards, config, log) = (log.shards(), Arc::new(config), Arc::new(log) as Arc<dyn TaskLog>);
        config.check(shards)?;
        let buffers: Vec<_> = (0..shards)
            .map(|_| Arc::new(Mutex::new(ReadBuffer::new(config.buffer_bytes / shards as usize))))
            .collect();
        let ids = config.receivers.iter().flat_map(|remote| {
            shards::pairs(shards, remote.shards).map(|(source_shard, shard)| ReceiverId {
                source_shard,
                cluster: remote.cluster_id,
                shard,
            })
        });
        let stream = |id: ReceiverId| {
            (
                id,
                Arc::new(Stream::new(
                    id,
                    config.clone(),
                    log.clone(),
                    buffers[id.source_shard as usize - 1].clone(),
                )),
            )
        };
        let streams: Arc<BTreeMap<_, _>> = Arc::new(ids.map(stream).collect());
        let (tasks, stopping) = (TaskGroup::default(), CancellationToken::new());
        let deleting =
            stopping.clone().run_until_cancelled_owned(keep_deleting(log.clone(), streams.clone()));
        tasks.spawn(DELETER, async { deleting.await.unwrap_or_default() });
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
        let ReceiverId { source_shard, cluster, shard } = receiver;
        if source_cluster != self.config.cluster_id {
            return Err(format!(
                "the sender is cluster {}, and not {source_cluster}; correct `replication.source_cluster_id`",
                self.config.cluster_id
            )
            .into());
        }
        let expected = self
            .config
            .shards_of(cluster)
            .ok_or_else(|| format!("cluster {cluster} is not in the sender's `replication.receivers`"))?;
        let stream = self.streams.get(&receiver).ok_or_else(|| {
            format!("shard {source_shard} of {} does not send to shard {shard} of {expected}; check both sides' shard counts", self.log.shards())
        })?;
        let (batches, mut outbox) = mpsc::channel(1);
        let stop = self.stopping.child_token();
        stream.replace_connection(stop.clone());
        self.tasks.spawn(STREAM, stream.clone().serve(acks, batches, stop));
        Ok(stream::poll_fn(move |context| outbox.poll_recv(context)).boxed())
    }

    /// A [`Source`] for the receiver of this cluster in the same process.
    pub fn source_for(self: &Arc<Self>, cluster: u32) -> impl Source + use<> {
        Local { sender: self.clone(), cluster }
    }

    /// The log that it serves, to append to.
    pub fn log(&self) -> &dyn TaskLog {
        &*self.log
    }

    /// This cluster's id, and the log's number of shards.
    #[doc(hidden)]
    pub fn cluster(&self) -> (u32, u32) {
        (self.config.cluster_id, self.log.shards())
    }

    /// Every stream of every receiver, connected or not.
    pub fn status(&self) -> Vec<StreamStatus> {
        self.streams.values().map(|stream| stream.status()).collect()
    }

    /// Ends the streams, saves their cursors, and returns once all of the sender's tasks are gone.
    pub async fn shutdown(&self) {
        self.stopping.cancel();
        self.tasks.join().await;
    }
}

async fn keep_deleting(log: Arc<dyn TaskLog>, streams: Arc<BTreeMap<ReceiverId, Arc<Stream>>>) {
    let mut deleted = vec![0; log.shards() as usize];
    loop {
        let mut needed = vec![i64::MAX; deleted.len()];
        for (id, stream) in streams.iter() {
            let lowest = &mut needed[id.source_shard as usize - 1];
            *lowest = stream.saved().await.map_or(0, |cursors| cursors.overall()).min(*lowest);
        }
        for ((shard, deleted), needed) in
            (1..).zip(&mut deleted).zip(needed).filter(|((_, deleted), needed)| needed > deleted)
        {
            match log.delete_below(shard, needed).await {
                Ok(()) => *deleted = needed,
                Err(error) => tracing::warn!(shard, "cannot delete replicated tasks: {error}"),
            }
        }
        tokio::time::sleep(DELETE_EVERY).await;
    }
}

struct Local {
    sender: Arc<Sender>,
    cluster: u32,
}

#[async_trait]
impl Source for Local {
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
