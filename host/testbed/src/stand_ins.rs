//! Stand-ins for the two ends of a replication stream, which see and set every byte.

use bytes::{Buf, Bytes, BytesMut};
use evenkeel_wire::admin::{Ack, AckFrame, Batch, BatchFrame, TaskHeader, TaskInfo};
use h2::{RecvStream, SendStream};
use http::HeaderMap;
use prost::Message;

use crate::protobuf::field;
use crate::{Incoming, Peer, Stub, frame};

/// The path of the replication stream.
pub const STREAM_PATH: &str =
    "/temporal.server.api.adminservice.v1.AdminService/StreamWorkflowReplicationMessages";

/// Encodes a task whose body is in a field that no schema has.
pub fn task(id: i64, namespace_id: &str, priority: i32, body_bytes: usize) -> Bytes {
    let info = TaskInfo { namespace_id: namespace_id.into(), task_id: id, ..TaskInfo::default() };
    let header = TaskHeader {
        task_type: 12,
        source_task_id: id,
        priority,
        raw_task_info: Some(info),
        ..Default::default()
    };
    [header.encode_to_vec(), field(999, vec![b'x'; body_bytes])].concat().into()
}

async fn read_message<M: Message + Default>(body: &mut RecvStream, unread: &mut BytesMut) -> Option<M> {
    loop {
        if let Some(mut length) = unread.get(1..5)
            && let length = length.get_u32() as usize
            && unread.len() >= 5 + length
        {
            return Some(M::decode(unread.split_to(5 + length).freeze().slice(5..)).unwrap());
        }
        let chunk = body.data().await?.ok()?;
        body.flow_control().release_capacity(chunk.len()).ok()?;
        unread.extend_from_slice(&chunk);
    }
}

/// The source's end of a stream. Dropping it resets the stream.
pub struct SourceEnd {
    incoming: Incoming,
    batches: SendStream<Bytes>,
    unread: BytesMut,
}

impl SourceEnd {
    /// Waits for a stream. Any other call that comes first is answered as unimplemented.
    pub async fn accept(stub: &mut Stub) -> Self {
        loop {
            let mut incoming = stub.next().await;
            if incoming.request.uri().path() == STREAM_PATH {
                return Self { batches: incoming.begin(&[]), incoming, unread: BytesMut::new() };
            }
            incoming.fail(&[("grpc-status", "12")]);
        }
    }

    /// The metadata of the call.
    pub fn headers(&self) -> &HeaderMap {
        self.incoming.request.headers()
    }

    /// Sends one message.
    pub fn send(&mut self, priority: i32, tasks: impl IntoIterator<Item = Bytes>, watermark: i64) {
        let replication_tasks = tasks.into_iter().collect();
        let batch =
            Batch { replication_tasks, exclusive_high_watermark: watermark, priority, ..Batch::default() };
        self.batches
            .send_data(frame(false, &BatchFrame { messages: Some(batch) }.encode_to_vec()), false)
            .unwrap();
    }

    /// Waits for the next ack, or for the stream to end.
    pub async fn ack(&mut self) -> Option<Ack> {
        read_message::<AckFrame>(self.incoming.request.body_mut(), &mut self.unread)
            .await?
            .sync_replication_state
    }
}

/// The target's end of a stream. Dropping it resets the stream.
pub struct TargetEnd {
    acks: SendStream<Bytes>,
    response: Option<h2::client::ResponseFuture>,
    batches: Option<RecvStream>,
    unread: BytesMut,
}

impl TargetEnd {
    /// Opens the stream of one shard, from cluster 1 to cluster 2.
    pub fn open(peer: &Peer, shard: u32, more_headers: &[(&str, &str)]) -> Self {
        let shard = &shard.to_string();
        let headers = [
            ("temporal-client-cluster-id", "2"),
            ("temporal-client-shard-id", shard),
            ("temporal-server-cluster-id", "1"),
            ("temporal-server-shard-id", shard),
        ];
        let call = peer.open(STREAM_PATH, &[&headers, more_headers].concat());
        Self { acks: call.body, response: Some(call.response), batches: None, unread: BytesMut::new() }
    }

    /// Waits for the next message, or for the stream to end.
    pub async fn batch(&mut self) -> Option<Batch> {
        if let Some(response) = self.response.take() {
            self.batches = Some(response.await.ok()?.into_body());
        }
        read_message::<BatchFrame>(self.batches.as_mut()?, &mut self.unread).await?.messages
    }

    /// Waits for the next message that has a task.
    pub async fn next_with_a_task(&mut self) -> Batch {
        loop {
            let batch = self.batch().await.expect("the stream has ended");
            if !batch.replication_tasks.is_empty() {
                return batch;
            }
        }
    }

    /// Waits for the stream to end, and returns the message of its status.
    pub async fn end(mut self) -> String {
        while self.batch().await.is_some() {}
        let trailers = self.batches.unwrap().trailers().await.unwrap().unwrap();
        tonic::Status::from_header_map(&trailers).unwrap().message().into()
    }

    /// Sends an ack.
    pub fn send(&mut self, ack: Ack) {
        let message = AckFrame { sync_replication_state: Some(ack) }.encode_to_vec();
        self.acks.send_data(frame(false, &message), false).unwrap();
    }

    /// Sends only the prefix of a message of this length.
    pub fn announce_message(&mut self, length: u32) {
        let mut prefix = vec![0];
        prefix.extend(length.to_be_bytes());
        self.acks.send_data(prefix.into(), false).unwrap();
    }

    /// Acks a single-stack stream up to this watermark.
    pub fn ack(&mut self, watermark: i64) {
        self.send(Ack { inclusive_low_watermark: watermark, ..Ack::default() });
    }
}
