//! The receiver against a scripted sender, over real gRPC.

use std::time::Duration;

use async_trait::async_trait;
use evenkeel::Host;
use evenkeel::engine::{Builtin, Upload};
use evenkeel::policy::throttle::StreamId;
use evenkeel::replication::{Applier, ApplyError, Config, Task};
use evenkeel_testbed::succeed;
use evenkeel_wire::admin::admin_service_server::{AdminService, AdminServiceServer};
use evenkeel_wire::admin::{Ack, AckFrame, Batch, BatchFrame, Priority, TaskHeader, TaskInfo};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use prost::Message;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::support::start_server;

/// A sender whose streams the test plays by hand.
struct Sender {
    address: String,
    streams: mpsc::Receiver<Scripted>,
    _server: JoinSet<()>,
}

struct Scripted {
    acks: Request<Streaming<AckFrame>>,
    batches: mpsc::Sender<Result<BatchFrame, Status>>,
}

struct HandOver(mpsc::Sender<Scripted>);

#[async_trait]
impl AdminService for HandOver {
    async fn stream_workflow_replication_messages(
        &self,
        acks: Request<Streaming<AckFrame>>,
    ) -> Result<Response<tonic::codegen::BoxStream<BatchFrame>>, Status> {
        let (batches, outbox) = mpsc::channel(16);
        self.0.send(Scripted { acks, batches }).await.map_err(|_| Status::unavailable("the test is over"))?;
        Ok(Response::new(Box::pin(ReceiverStream::new(outbox))))
    }
}

impl Sender {
    async fn start() -> Self {
        let (listener, (hand_over, streams)) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), mpsc::channel(1));
        let (address, mut server) = (listener.local_addr().unwrap().to_string(), JoinSet::new());
        let service = TowerToHyperService::new(AdminServiceServer::new(HandOver(hand_over)));
        server.spawn(async move {
            let (http, mut connections) =
                (hyper::server::conn::http2::Builder::new(TokioExecutor::new()), JoinSet::new());
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(http.serve_connection(TokioIo::new(socket), service.clone()));
            }
        });
        Self { address, streams, _server: server }
    }
}

impl Scripted {
    async fn send(&self, priority: Priority, tasks: &[(i64, &str)], exclusive_high_watermark: i64) {
        let encode = |&(source_task_id, namespace): &(i64, &str)| {
            let raw_task_info = Some(TaskInfo {
                namespace_id: namespace.into(),
                workflow_id: "w".into(),
                ..Default::default()
            });
            // No Temporal release has this type.
            TaskHeader {
                task_type: 99,
                source_task_id,
                priority: priority.into(),
                raw_task_info,
                ..Default::default()
            }
            .encode_to_vec()
            .into()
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
            let ack = self
                .acks
                .get_mut()
                .message()
                .await
                .unwrap()
                .expect("the stream stays open")
                .sync_replication_state
                .unwrap();
            if holds(&ack) {
                return ack;
            }
        }
        panic!("the ack never came");
    }
}

struct Slow;

#[async_trait]
impl Applier for Slow {
    async fn apply(&self, _: StreamId, _: &Task) -> Result<(), ApplyError> {
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(())
    }
}

#[tokio::test]
async fn a_flood_is_listed_and_a_swap_clears_the_list_without_a_reconnect() {
    let (mut sender, mut config) = (Sender::start().await, Config::default());
    config.tick = Duration::from_millis(100);
    let host = Host::builder().replicate_from(&sender.address, config, Slow).start().await.unwrap();
    let mut stream = sender.streams.recv().await.unwrap();
    let flood: Vec<_> = (1..2000).map(|id| (id, if id % 500 == 0 { "quiet" } else { "noisy" })).collect();
    stream.send(Priority::Low, &[], 2000).await;
    stream.send(Priority::High, &flood, 2000).await;

    let ack = stream.ack_where(|ack| !ack.throttle_high_namespace_ids.is_empty()).await;
    assert!(ack.supports_namespace_isolation && ack.throttle_high_namespace_ids == ["noisy"]);

    host.upload(Upload::new(Builtin::PassThrough.component())).await.unwrap();
    let ack = stream.ack_where(|ack| ack.throttle_high_namespace_ids.is_empty()).await;
    assert!(ack.inclusive_low_watermark < 1000, "the flood is still there");
    assert_eq!(host.receiver().unwrap().status()[0].disconnects, 0);

    host.shutdown().await;
    while let Ok(Some(_)) = stream.acks.get_mut().message().await {}
}

#[tokio::test(flavor = "multi_thread")]
async fn the_binary_acks_only_what_its_journal_holds_and_reconnects() {
    let mut sender = Sender::start().await;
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

    stream.send(Priority::Unspecified, &(1..=300).map(|id| (id, "a")).collect::<Vec<_>>(), 301).await;
    let acked = stream.ack_where(|ack| ack.inclusive_low_watermark > 1).await.inclusive_low_watermark;
    assert!(succeed(&mut server.command(&["replication", "status"])).contains("single-stack"));
    drop(server.process);

    let journal = rusqlite::Connection::open(server.data.path().join("journal.db")).unwrap();
    let kept: i64 =
        journal.query_one("SELECT count(*) FROM tasks WHERE task_id < ?", [acked], |row| row.get(0)).unwrap();
    assert_eq!(kept, acked - 1);
}
