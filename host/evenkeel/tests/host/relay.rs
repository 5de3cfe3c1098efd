//! The relay over gRPC, between stand-ins. Its logic is tested in the simulator.

use evenkeel::metrics::Report;
use evenkeel::{Host, RelayConfig};
use evenkeel_testbed::stand_ins::{SourceEnd, TargetEnd, task};
use evenkeel_testbed::{Peer, Stub, frame, succeed};
use evenkeel_wire::admin::lane_state::Command;
use evenkeel_wire::admin::{Ack, Batch, LaneState, TaskHeader};
use prost::Message;

use crate::support::{eventually, start_server, write};

const SINGLE_STACK: i32 = 0;
const HIGH: i32 = 1;
const LOW: i32 = 10;

struct Rig {
    host: Host,
    peer: Peer,
    stub: Stub,
}

impl Rig {
    async fn start(configure: impl FnOnce(&mut RelayConfig)) -> Self {
        let stub = Stub::start().await;
        let mut config = RelayConfig::new(&stub.address);
        configure(&mut config);
        let host = Host::builder().listen("127.0.0.1:0").relay(config).start().await.unwrap();
        Self { peer: Peer::connect(host.listen_address().unwrap()).await, host, stub }
    }

    async fn open(&mut self, headers: &[(&str, &str)]) -> (SourceEnd, TargetEnd) {
        let target = TargetEnd::open(&self.peer, 1, headers);
        (SourceEnd::accept(&mut self.stub).await, target)
    }
}

fn header(batch: &Batch) -> TaskHeader {
    TaskHeader::decode(batch.replication_tasks[0].clone()).unwrap()
}

fn source_id(batch: &Batch) -> i64 {
    header(batch).raw_task_info.unwrap().task_id
}

async fn ack_up_to(source: &mut SourceEnd, watermark: i64) -> Ack {
    loop {
        let ack = source.ack().await.unwrap();
        assert!(ack.inclusive_low_watermark <= watermark, "{ack:?} is early");
        if ack.inclusive_low_watermark == watermark {
            return ack;
        }
    }
}

#[tokio::test]
async fn a_task_passes_as_bytes_and_is_acked_only_once_the_target_has_finished_it() {
    let mut rig = Rig::start(|_| ()).await;
    let (mut source, mut target) =
        rig.open(&[("authorization", "Bearer target"), ("client-name", "peer")]).await;
    assert_eq!(source.headers()["authorization"], "Bearer target");
    assert_eq!(source.headers()["client-name"], "peer");
    assert_eq!(source.headers()["temporal-client-cluster-id"], "2");

    let sent = task(100, "a", SINGLE_STACK, 300_000);
    source.send(SINGLE_STACK, [sent.clone(), task(105, "a", SINGLE_STACK, 1)], 110);
    let first = target.next_with_a_task().await;
    let mut expected = sent.to_vec();
    // The id is the second field, and takes one byte before and after.
    expected[3] = header(&first).source_task_id as u8;
    assert!(first.replication_tasks[0] == expected);
    assert!(!ack_up_to(&mut source, 100).await.supports_namespace_isolation);

    target.ack(first.exclusive_high_watermark);
    ack_up_to(&mut source, 105).await;
    let second = target.next_with_a_task().await;
    target.ack(second.exclusive_high_watermark);
    ack_up_to(&mut source, 110).await;
    rig.host.shutdown().await;
}

#[tokio::test]
async fn either_side_may_reconnect_and_the_buffer_stays() {
    let mut rig = Rig::start(|_| ()).await;
    let (mut source, mut target) = rig.open(&[]).await;
    source.send(SINGLE_STACK, [task(100, "a", SINGLE_STACK, 5000)], 101);
    target.next_with_a_task().await;

    // Temporal repeats a task without its payload.
    drop(source);
    let mut source = SourceEnd::accept(&mut rig.stub).await;
    source.send(SINGLE_STACK, [task(100, "a", SINGLE_STACK, 0), task(101, "a", SINGLE_STACK, 0)], 102);
    assert_eq!(source_id(&target.next_with_a_task().await), 101);

    let mut successor = TargetEnd::open(&rig.peer, 1, &[]);
    assert!(target.end().await.contains("newer connection"));
    assert!(successor.next_with_a_task().await.replication_tasks[0].len() > 5000);
    let last = successor.next_with_a_task().await;
    successor.ack(last.exclusive_high_watermark);
    ack_up_to(&mut source, 102).await;
}

#[tokio::test]
async fn a_paused_priority_waits_and_the_other_goes_on() {
    let mut rig = Rig::start(|_| ()).await;
    let (mut source, mut target) = rig.open(&[]).await;
    source.send(HIGH, [], 10);
    source.send(LOW, [task(10, "a", LOW, 1)], 11);
    let after_first = target.next_with_a_task().await.exclusive_high_watermark;

    let state = |watermark, command: Command| {
        Some(LaneState {
            inclusive_low_watermark: watermark,
            flow_control_command: command.into(),
            ..Default::default()
        })
    };
    let ack = |low| Ack {
        high_priority_state: state(1, Command::Resume),
        low_priority_state: state(after_first, low),
        ..Ack::default()
    };
    target.send(ack(Command::Pause));
    while source.ack().await.unwrap().low_priority_state.unwrap().inclusive_low_watermark < 11 {}

    source.send(LOW, [task(11, "a", LOW, 1)], 12);
    source.send(HIGH, [task(12, "a", HIGH, 1)], 13);
    assert_eq!(target.next_with_a_task().await.priority, HIGH);
    assert_eq!(rig.host.metric("evenkeel_relay_buffered_tasks", &["low"]), Some(1.0));
    target.send(ack(Command::Resume));
    assert_eq!(source_id(&target.next_with_a_task().await), 11);
}

#[tokio::test]
async fn a_full_buffer_stops_the_reading_and_loses_nothing() {
    let mut rig = Rig::start(|config| config.queue.max_buffer_bytes = 1 << 20).await;
    let (mut source, mut target) = rig.open(&[]).await;
    for id in 1..=100 {
        source.send(SINGLE_STACK, [task(id, "a", SINGLE_STACK, 50_000)], id + 1);
    }
    eventually("the buffer is full", || rig.host.metric("evenkeel_relay_buffer_full", &[]) == Some(1.0))
        .await;
    assert!(rig.host.metric("evenkeel_relay_buffer_bytes", &[]).unwrap() < f64::from(1 << 20));

    for id in 1..=100 {
        let batch = target.next_with_a_task().await;
        assert_eq!(source_id(&batch), id);
        target.ack(batch.exclusive_high_watermark);
    }
    ack_up_to(&mut source, 101).await;
}

#[tokio::test]
async fn the_relays_token_goes_on_the_stream_and_on_every_other_call() {
    let directory = tempfile::tempdir().unwrap();
    let token_file = write(&directory, "token", "\u{feff}relay\r\n");
    let mut rig = Rig::start(|config| config.token_file = Some(token_file)).await;
    let (source, _target) = rig.open(&[("authorization", "Bearer target")]).await;
    assert_eq!(Vec::from_iter(source.headers().get_all("authorization")), ["Bearer relay"]);

    let path = "/temporal.server.api.adminservice.v1.AdminService/SyncWorkflowState";
    let call = rig.peer.call(path, &[("authorization", "Bearer target")], frame(false, b"question"));
    let mut incoming = rig.stub.next().await;
    while incoming.request.uri().path() != path {
        incoming = rig.stub.next().await;
    }
    assert_eq!(Vec::from_iter(incoming.request.headers().get_all("authorization")), ["Bearer relay"]);
    assert_eq!(incoming.body().await, frame(false, b"question"));
    incoming.fail(&[("grpc-status", "5"), ("grpc-status-details-bin", "AQID")]);
    assert_eq!(call.reply().await.headers["grpc-status-details-bin"], "AQID");
}

#[tokio::test]
async fn a_target_learns_that_the_source_has_refused_its_stream() {
    let mut rig = Rig::start(|_| ()).await;
    let target = TargetEnd::open(&rig.peer, 1, &[]);
    let refuse_all = async {
        loop {
            rig.stub.next().await.fail(&[("grpc-status", "16"), ("grpc-message", "unknown caller")]);
        }
    };
    tokio::select! {
        cause = target.end() => assert!(cause.contains("unknown caller"), "{cause}"),
        () = refuse_all => {}
    }
}

#[tokio::test]
async fn the_default_policy_lets_a_quiet_namespace_pass_and_the_status_says_so() {
    let mut stub = Stub::start().await;
    let server = start_server(&["--relay-from", &stub.address, "--set=relay.namespace_names.n='noisy'"]);
    let status = || succeed(&mut server.command(&["replication", "status"]));
    assert!(status().contains("has no stream"));

    let peer = Peer::connect(&server.listen).await;
    let mut target = TargetEnd::open(&peer, 1, &[]);
    let mut source = SourceEnd::accept(&mut stub).await;
    source.send(SINGLE_STACK, (1..=1000).map(|id| task(id, "n", SINGLE_STACK, 100)), 1001);
    source.send(SINGLE_STACK, [task(1001, "quiet", SINGLE_STACK, 100)], 1002);

    let mut passed = 0;
    while source_id(&target.next_with_a_task().await) != 1001 {
        passed += 1;
    }
    assert!(passed < 500, "{passed}");
    let shown = status();
    assert!(shown.contains("noisy") && shown.contains("last: throttled"), "{shown}");
    assert!(server.metrics().contains(r#"evenkeel_relay_throttled{namespace_id="n","#));
}

#[tokio::test]
async fn a_message_from_the_target_that_is_too_large_ends_its_connection() {
    let mut rig = Rig::start(|_| ()).await;
    let (_source, mut target) = rig.open(&[]).await;
    target.announce_message((1 << 20) + 1);
    assert_eq!(target.end().await, "a message is over 1048576 bytes");
}
