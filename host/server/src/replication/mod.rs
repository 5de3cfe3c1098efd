//! Temporal's replication stream over gRPC.

pub mod codec;
mod names;

use std::pin::Pin;
use std::task::{Context, Poll};

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::{Acks, Batches, BoxError, Source};
use evenkeel_wire::admin::AckFrame;
use evenkeel_wire::admin::admin_service_client::AdminServiceClient;
use futures_util::{Stream, StreamExt};
use tonic::transport::Channel;
use tonic::{Request, Status};

use crate::ConfigError;
use crate::dial::{self, Target};

pub use names::SourceNames;

/// What Temporal's own peers accept.
const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// A stream that is not being read fills its window. This leaves the others room.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// A sending cluster's frontend.
#[derive(Clone)]
pub struct GrpcSource {
    channel: Channel,
    cluster_id: u32,
}

impl GrpcSource {
    /// `cluster_id` is this side's. Nothing connects until it is needed. Call it inside a runtime.
    pub fn new(address: &str, cluster_id: u32) -> Result<Self, ConfigError> {
        let channel = Target::parse(address)?.channel(|endpoint| {
            endpoint
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        });
        Ok(Self { channel, cluster_id })
    }
}

#[async_trait]
impl Source for GrpcSource {
    async fn connect(&self, stream: StreamId, acks: Acks) -> Result<Batches, BoxError> {
        let mut request = Request::new(AckFrames(acks));
        for (key, value) in [
            ("temporal-client-cluster-id", self.cluster_id),
            ("temporal-client-shard-id", stream.local_shard),
            ("temporal-server-cluster-id", stream.source_cluster),
            ("temporal-server-shard-id", stream.source_shard),
        ] {
            request.metadata_mut().insert(key, value.into());
        }
        let mut client =
            AdminServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let frames =
            client.stream_workflow_replication_messages(request).await.map_err(explain)?.into_inner();
        Ok(frames.map(|frame| Ok(codec::decode_batch(frame.map_err(explain)?)?)).boxed())
    }
}

/// A named type, as rustc cannot prove a call that holds a mapped boxed stream to be `Send`.
struct AckFrames(Acks);

impl Stream for AckFrames {
    type Item = AckFrame;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<AckFrame>> {
        self.0.poll_next_unpin(context).map(|ack| ack.map(codec::encode_ack))
    }
}

fn explain(status: Status) -> BoxError {
    dial::explain(&status).into()
}
