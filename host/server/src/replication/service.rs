//! The sender's end, and the description that lets Temporal add this host as a cluster.

use std::sync::Arc;

use evenkeel_replication::sender::{ReceiverId, Sender};
use evenkeel_wire::admin::admin_service_server::{AdminService, AdminServiceServer};
use evenkeel_wire::admin::{AckFrame, BatchFrame, Cluster, DescribeClusterRequest};
use futures_util::StreamExt;
use sha2::{Digest, Sha256};
use tonic::codec::CompressionEncoding;
use tonic::codegen::BoxStream;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};
use uuid::Uuid;

use super::{ReplicationOptions, STREAM_KEYS, codec};
use crate::net::dial::explain;

/// The part of Temporal's `AdminService` that replication uses.
pub struct ReplicationService {
    sender: Option<Arc<Sender>>,
    cluster: Cluster,
}

impl ReplicationService {
    /// Makes the service of a cluster with this id and this many shards.
    pub fn new(sender: Option<Arc<Sender>>, id: u32, shards: u32, options: &ReplicationOptions) -> Self {
        // Temporal wants a UUID that outlasts a restart.
        let digest = Sha256::digest(format!("{id}/{}", options.cluster_name));
        let cluster = Cluster {
            cluster_id: Uuid::from_bytes(std::array::from_fn(|index| digest[index])).to_string(),
            cluster_name: options.cluster_name.clone(),
            history_shard_count: shards as i32,
            failover_version_increment: options.failover_version_increment.into(),
            initial_failover_version: id.into(),
            is_global_namespace_enabled: true,
        };
        Self { sender, cluster }
    }

    pub(crate) fn into_server(self) -> AdminServiceServer<Self> {
        AdminServiceServer::new(self).accept_compressed(CompressionEncoding::Gzip)
    }
}

#[tonic::async_trait]
impl AdminService for ReplicationService {
    async fn describe_cluster(
        &self,
        _: Request<DescribeClusterRequest>,
    ) -> Result<Response<Cluster>, Status> {
        Ok(Response::new(self.cluster.clone()))
    }

    async fn stream_workflow_replication_messages(
        &self,
        request: Request<Streaming<AckFrame>>,
    ) -> Result<Response<BoxStream<BatchFrame>>, Status> {
        let sender = self.sender.as_ref().ok_or_else(|| {
            Status::failed_precondition("this host sends no replication; set its `replication.receivers`")
        })?;
        let [cluster, shard, source_cluster, source_shard] = read_stream_keys(request.metadata())?;
        let receiver = ReceiverId { source_shard, cluster, shard };

        let acks = request.into_inner().map(|frame| {
            let frame = frame.map_err(|status| explain(&status))?;
            Ok(codec::decode_ack(frame)?)
        });
        let batches = sender
            .open(source_cluster, receiver, acks.boxed())
            .map_err(|error| Status::failed_precondition(error.to_string()))?;

        let frames = batches.map(|batch| match batch {
            Ok(batch) => Ok(codec::encode_batch(batch)),
            Err(cause) => Err(Status::unavailable(cause.to_string())),
        });
        Ok(Response::new(frames.boxed()))
    }
}

/// Returns the number under each of [`STREAM_KEYS`], in their order.
pub(super) fn read_stream_keys(metadata: &MetadataMap) -> Result<[u32; 4], Status> {
    let number = |key| metadata.get(key)?.to_str().ok()?.parse().ok();
    let mut numbers = [0; 4];
    for (index, key) in STREAM_KEYS.into_iter().enumerate() {
        numbers[index] = number(key).ok_or_else(|| {
            Status::invalid_argument(format!("a stream needs a number in each of {}", STREAM_KEYS.join(", ")))
        })?;
    }
    Ok(numbers)
}
