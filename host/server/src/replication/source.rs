//! The receiver's end.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::{Acks, Batches, BoxError, Source};
use evenkeel_wire::admin::admin_service_client::AdminServiceClient;
use evenkeel_wire::admin::{AckFrame, DescribeClusterRequest};
use futures_util::{Stream, StreamExt};
use http::uri::PathAndQuery;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

use super::codec::{self, RawFrame};
use super::{MAX_MESSAGE_BYTES, STREAM_KEYS};
use crate::net::dial::{self, Target};
use crate::net::tls::Connector;
use crate::{ConfigError, UpstreamTls};

const STREAM_PATH: &str =
    "/temporal.server.api.adminservice.v1.AdminService/StreamWorkflowReplicationMessages";
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(5);
/// A stream that is not being read fills its window. This leaves the others room.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// A sending cluster's frontend.
#[derive(Clone)]
pub struct GrpcSource {
    pub(super) channel: Channel,
    tls: Option<Arc<Connector>>,
    cluster_id: u32,
}

impl GrpcSource {
    /// `cluster_id` is this side's. Nothing connects until it is needed. Call it inside a runtime.
    pub fn new(address: &str, tls: Option<&UpstreamTls>, cluster_id: u32) -> Result<Self, ConfigError> {
        let target = Target::parse_all(&[address.into()], tls)?.remove(0);
        let tls = target.tls.clone().map(|(connector, _)| connector);
        let channel = target.channel(|endpoint| {
            endpoint
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        });
        Ok(Self { channel, tls, cluster_id })
    }

    /// Reloads the TLS files when they change. It returns only if there are none.
    pub async fn keep_fresh(&self) {
        if let Some(tls) = &self.tls {
            tls.keep_fresh().await;
        }
    }
}

#[async_trait]
impl Source for GrpcSource {
    async fn connect(&self, stream: StreamId, acks: Acks) -> Result<Batches, BoxError> {
        let mut request = Request::new(AckFrames(acks));
        for (key, value) in STREAM_KEYS.into_iter().zip([
            self.cluster_id,
            stream.local_shard,
            stream.source_cluster,
            stream.source_shard,
        ]) {
            request.metadata_mut().insert(key, value.into());
        }
        // Not the generated client, which would decode a batch of any number of tasks.
        let mut client = Grpc::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        client.ready().await?;
        let (path, codec) =
            (PathAndQuery::from_static(STREAM_PATH), ProstCodec::<AckFrame, RawFrame>::default());
        let frames = client.streaming(request, path, codec).await.map_err(explain)?.into_inner();
        Ok(frames.map(|frame| Ok(frame.map_err(explain)?.into_batch()?)).boxed())
    }

    async fn shards(&self) -> Option<u32> {
        let mut client = AdminServiceClient::new(self.channel.clone());
        let cluster =
            tokio::time::timeout(DESCRIBE_TIMEOUT, client.describe_cluster(DescribeClusterRequest {}))
                .await
                .ok()?
                .ok()?;
        cluster.get_ref().history_shard_count.try_into().ok().filter(|&shards| shards > 0)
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
