//! The sender's end, and the description that lets Temporal add this host as a cluster.

use std::sync::Arc;

use evenkeel_replication::sender::{ReceiverId, Sender};
use evenkeel_wire::admin::admin_service_server::{AdminService, AdminServiceServer};
use evenkeel_wire::admin::{AckFrame, BatchFrame, Cluster, DescribeClusterRequest};
use futures_util::StreamExt;
use sha2::{Digest, Sha256};
use tonic::codec::CompressionEncoding;
use tonic::codegen::BoxStream;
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
    /// For a cluster with this id and this many shards.
    pub fn new(sender: Option<Arc<Sender>>, (id, shards): (u32, u32), options: &ReplicationOptions) -> Self {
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
        let number = |key| request.metadata().get(key)?.to_str().ok()?.parse().ok();
        let [Some(cluster), Some(shard), Some(source_cluster), Some(source_shard)] = STREAM_KEYS.map(number)
        else {
            return Err(Status::invalid_argument(format!(
                "a stream needs a number in each of {}",
                STREAM_KEYS.join(", ")
            )));
        };
        let acks = request
            .into_inner()
            .map(|frame| Ok(codec::decode_ack(frame.map_err(|status| explain(&status))?)?));
        let batches = sender.open(source_cluster, ReceiverId { source_shard, cluster, shard }, acks.boxed());
        let batches = batches.map_err(|error| Status::failed_precondition(error.to_string()))?;
        Ok(Response::new(
            batches
                .map(|batch| {
                    batch.map(codec::encode_batch).map_err(|cause| Status::unavailable(cause.to_string()))
                })
                .boxed(),
        ))
    }
}
