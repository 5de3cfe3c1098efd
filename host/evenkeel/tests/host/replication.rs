//! The receiver against a scripted sender, over real gRPC.

use std::time::Duration;

use async_trait::async_trait;
use evenkeel::Host;
use evenkeel::engine::{Builtin, Upload};
use evenkeel::policy::throttle::StreamId;
use evenkeel::replication::{Applier, ApplyError, Config, Task};
use evenkeel_runtime::TaskGroup;
use evenkeel_testbed::succeed;
use evenkeel_wire::admin::admin_service_server::{AdminService, AdminServiceServer};
use evenkeel_wire::admin::{Ack, AckFrame, Batch, BatchFrame, Priority, TaskHeader, TaskInfo};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use prost::Message;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::support::start_server;

/// A sender whose streams the test plays by hand.
struct ScriptedSender {
    address: String,
    streams: mpsc::Receiver<ScriptedStream>,
    _server: TaskGroup,
}

struct ScriptedStream {
    acks: Request<Streaming<AckFrame>>,
    batches: mpsc::Sender<Result<BatchFrame, Status>>,
}

/// The gRPC service, which hands each stream that a receiver opens to the test.
struct StreamAcceptor {
    accepted: mpsc::Sender<ScriptedStream>,
}

#[async_trait]
impl AdminService for StreamAcceptor {
    async fn stream_workflow_replication_messages(
        &self,
        acks: Request<Streaming<AckFrame>>,
    ) -> Result<Response<tonic::codegen::BoxStream<BatchFrame>>, Status> {
        let (batches, outbox) = mpsc::channel(16);
        let stream = ScriptedStream { acks, batches };
        self.accepted.send(stream).await.map_err(|_| Status::unavailable("the test is over"))?;
        Ok(Response::new(Box::pin(ReceiverStream::new(outbox))))
    }
}

impl ScriptedSender {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (accepted, streams) = mpsc::channel(1);
        let service = TowerToHyperService::new(AdminServiceServer::new(StreamAcceptor { accepted }));

        let server = TaskGroup::default();
        let connections = server.spawner().clone();
        server.spawn("listener", async move {
            let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            while let Ok((socket, _)) = listener.accept().await {
                let connection = http.serve_connection(TokioIo::new(socket), service.clone());
                connections.spawn("connection", async {
                    let _ = connection.await;
                });
            }
        });
        Self { address, streams, _server: server }
    }
}

impl ScriptedStream {
    /// Sends a batch with a task for each id and namespace.
    async fn send(&self, priority: Priority, tasks: &[(i64, &str)], exclusive_high_watermark: i64) {
        let encode = |&(source_task_id, namespace): &(i64, &str)| {
            let raw_task_info = Some(TaskInfo {
                namespace_id: namespace.into(),
                workflow_id: "w".into(),
                ..Default::default()
            });
            // No Temporal release has this task type.
            let header = TaskHeader {
                task_type: 99,
                source_task_id,
                priority: priority.into(),
                raw_task_info,
                ..Default::default()
            };
            header.encode_to_vec().into()
        };
        let replication_tasks = tasks.iter().map(encode).collect();
        let batch = Batch {
            replication_tasks,
            exclusive_high_watermark,
            priority: priority.into(),
            ..Batch::default()
        };
        self.batches.send(Ok(BatchFrame { messages: Some(batch) })).await.unwrap();
    }

    async fn ack_where(&mut self, holds: impl Fn(&Ack) -> bool) -> Ack {
        for _ in 0..1000 {
            let frame = self.acks.get_mut().message().await.unwrap().expect("the stream stays open");
            let ack = frame.sync_replication_state.unwrap();
            if holds(&ack) {
                return ack;
            }
        }
        panic!("the ack never came");
    }
}

struct SlowApplier;

#[async_trait]
impl Applier for SlowApplier {
    async fn apply(&self, _: StreamId, _: &Task) -> Result<(), ApplyError> {
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(())
    }
}

#[tokio::test]
async fn a_flood_is_listed_and_a_swap_clears_the_list_without_a_reconnect() {
    let mut sender = ScriptedSender::start().await;
    let mut config = Config::default();
    config.tick = Duration::from_millis(100);
    let host = Host::builder().replicate_from(&sender.address, config, SlowApplier).start().await.unwrap();
    let mut stream = sender.streams.recv().await.unwrap();

    let flood: Vec<_> = (1..2000).map(|id| (id, if id % 500 == 0 { "quiet" } else { "noisy" })).collect();
    stream.send(Priority::Low, &[], 2000).await;
    stream.send(Priority::High, &flood, 2000).await;

    let ack = stream.ack_where(|ack| !ack.throttle_high_namespace_ids.is_empty()).await;
    assert!(ack.supports_namespace_isolation);
    assert_eq!(ack.throttle_high_namespace_ids, ["noisy"]);

    host.upload(Upload::new(Builtin::PassThrough.component())).await.unwrap();
    let ack = stream.ack_where(|ack| ack.throttle_high_namespace_ids.is_empty()).await;
    assert!(ack.inclusive_low_watermark < 1000, "the flood is still there");
    assert_eq!(host.receiver().unwrap().status()[0].disconnects, 0);

    host.shutdown().await;
    while let Ok(Some(_)) = stream.acks.get_mut().message().await {}
}

#[tokio::test(flavor = "multi_thread")]
async fn the_binary_acks_only_what_its_journal_holds_and_reconnects() {
    let mut sender = ScriptedSender::start().await;
    let flags = [
        "--replicate-from",
        &sender.address,
        "--set=replication.tick=50ms",
        "--set=replication.cluster_id=7",
    ];
    let server = start_server(&flags);

    drop(sender.streams.recv().await);
    let mut stream = sender.streams.recv().await.unwrap();
    let keys = ["client-cluster", "client-shard", "server-cluster", "server-shard"];
    assert_eq!(
        keys.map(|key| stream.acks.metadata().get(format!("temporal-{key}-id")).unwrap().to_str().unwrap()),
        ["7", "1", "1", "1"]
    );

    let tasks: Vec<_> = (1..=300).map(|id| (id, "a")).collect();
    stream.send(Priority::Unspecified, &tasks, 301).await;
    let acked = stream.ack_where(|ack| ack.inclusive_low_watermark > 1).await.inclusive_low_watermark;
    assert!(succeed(&mut server.command(&["replication", "status"])).contains("single-stack"));
    drop(server.process);

    let journal = rusqlite::Connection::open(server.data.path().join("journal.db")).unwrap();
    let kept: i64 =
        journal.query_one("SELECT count(*) FROM tasks WHERE task_id < ?", [acked], |row| row.get(0)).unwrap();
    assert_eq!(kept, acked - 1);
}
