//! The receiver's end of the stream, which dials the sending cluster.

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
use tonic::Status;
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

use super::codec::{self, RawFrame};
use super::{MAX_MESSAGE_BYTES, ReplicationOptions, STREAM_KEYS};
use crate::net::credential::Credential;
use crate::net::dial::{self, Target};
use crate::net::tls::Connector;
use crate::{Certificates, ConfigError};

pub(super) const STREAM_PATH: &str =
    "/temporal.server.api.adminservice.v1.AdminService/StreamWorkflowReplicationMessages";
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(5);
/// A stream that is not being read fills its window. A small one leaves room for the other streams.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// A sending cluster's frontend.
#[derive(Clone)]
pub struct GrpcSource {
    pub(super) channel: Channel,
    pub(super) credential: Credential,
    tls: Option<Arc<Connector>>,
    cluster_id: u32,
    /// In a relay, this is the metadata that the target has sent.
    relayed_metadata: Option<MetadataMap>,
}

impl GrpcSource {
    /// Makes a source for the receiving cluster `cluster_id`. Nothing connects until it is needed.
    /// Call this inside a runtime.
    pub fn new(address: &str, options: &ReplicationOptions, cluster_id: u32) -> Result<Self, ConfigError> {
        let target = Target::parse_all(&[address.into()], options.tls.as_ref())?.remove(0);
        let tls = target.connector().cloned();
        let channel = target.channel(|endpoint| {
            endpoint
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        });
        Ok(Self { channel, credential: options.credential()?, tls, cluster_id, relayed_metadata: None })
    }

    /// Returns a source that opens its streams as a relay's target has asked.
    pub(super) fn on_behalf_of(&self, cluster_id: u32, metadata: MetadataMap) -> Self {
        Self { cluster_id, relayed_metadata: Some(metadata), ..self.clone() }
    }

    /// Returns the certificates that are used towards the source.
    pub fn certificates(&self) -> Certificates {
        self.tls.as_ref().map(|tls| tls.certificates("replication")).unwrap_or_default()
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
        let mut request = self.credential.request(AckFrames(acks)).await.map_err(explain)?;
        if let Some(relayed) = &self.relayed_metadata {
            // The relay's own token takes the place of the target's.
            let mut headers = relayed.clone().into_headers();
            headers.extend(std::mem::take(request.metadata_mut()).into_headers());
            *request.metadata_mut() = MetadataMap::from_headers(headers);
        }
        let values = [self.cluster_id, stream.local_shard, stream.source_cluster, stream.source_shard];
        for (key, value) in STREAM_KEYS.into_iter().zip(values) {
            request.metadata_mut().insert(key, value.into());
        }

        // The generated client is not used, as it would decode a batch of any number of tasks.
        let mut client = Grpc::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        client.ready().await?;
        let path = PathAndQuery::from_static(STREAM_PATH);
        let codec = ProstCodec::<AckFrame, RawFrame>::default();
        let frames = client.streaming(request, path, codec).await.map_err(explain)?.into_inner();

        let decode =
            if self.relayed_metadata.is_some() { RawFrame::into_relayed_batch } else { RawFrame::into_batch };
        let batches = frames.map(move |frame| Ok(decode(frame.map_err(explain)?)?));
        Ok(batches.boxed())
    }

    async fn shards(&self) -> Option<u32> {
        let mut client = AdminServiceClient::new(self.channel.clone());
        let request = self.credential.request(DescribeClusterRequest {}).await.ok()?;
        let describe = client.describe_cluster(request);
        let Ok(Ok(cluster)) = tokio::time::timeout(DESCRIBE_TIMEOUT, describe).await else { return None };
        let shards = u32::try_from(cluster.get_ref().history_shard_count).ok()?;
        (shards > 0).then_some(shards)
    }
}

/// The acks as frames. This is a named type, as rustc cannot prove a call that
/// holds a mapped boxed stream to be `Send`.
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
