//! Links with delay or little bandwidth, and the pings and windows that must suit them.

use std::time::Duration;

use evenkeel::ListenerOptions;
use evenkeel_testbed::Temporal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::*;
use crate::support::start_request;

const WIDE_WINDOW_BYTES: usize = 4 << 20;
const NARROW_WINDOW_BYTES: usize = 128 << 10;

/// Returns how much of a response upstream may send before it hears from the gateway again.
async fn first_flight_from_upstream(rig: &mut Rig) -> usize {
    let mut open = rig.send("GetWorkflowExecutionHistory", &[], plain(&())).await;
    let mut response = open.incoming.begin(&[]);
    response.reserve_capacity(2 * WIDE_WINDOW_BYTES);
    response.capacity()
}

async fn wait_for_window(rig: &mut Rig, bytes: usize) {
    let wait = async {
        while first_flight_from_upstream(rig).await != bytes {
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("the window never had that size");
}

#[tokio::test]
async fn the_largest_message_needs_one_round_trip_on_either_side() {
    let mut rig = Rig::start().await;
    assert_eq!(first_flight_from_upstream(&mut rig).await, WIDE_WINDOW_BYTES);

    let mut call = rig.peer.open(&path("RespondActivityTaskCompleted"), &[]);
    let _incoming = rig.stub.next().await;
    call.body.reserve_capacity(2 * WIDE_WINDOW_BYTES);
    assert_eq!(call.body.capacity(), WIDE_WINDOW_BYTES);
}

#[tokio::test]
async fn windows_are_narrow_for_as_long_as_the_budget_cannot_pay_for_wide_ones() {
    let configure = |config: &mut GatewayConfig| {
        // A quarter of this pays for two wide windows.
        config.max_connection_bytes = 9 * WIDE_WINDOW_BYTES;
        config.connections_per_address = 1;
    };
    let mut rig = Rig::with(|stub| gateway(&[stub], configure)).await;
    let response = frame(false, &vec![7; 1 << 20]);
    let mut unread = Vec::new();
    let mut leave_unread = async |rig: &mut Rig| {
        let OpenCall { call, incoming } = rig.send("GetWorkflowExecutionHistory", &[], plain(&())).await;
        incoming.answer(&[], response.clone());
        unread.push(call);
    };

    leave_unread(&mut rig).await;
    leave_unread(&mut rig).await;
    let paid = 2.0 * WIDE_WINDOW_BYTES as f64;
    eventually("both are charged", || rig.metric("gateway_buffered_bytes", &[]) >= paid).await;
    assert_eq!(first_flight_from_upstream(&mut rig).await, WIDE_WINDOW_BYTES);

    leave_unread(&mut rig).await;
    wait_for_window(&mut rig, NARROW_WINDOW_BYTES).await;
    // These are 40 MiB, and so over the budget. Upstream keeps all but a narrow window of each.
    for _ in 0..40 {
        leave_unread(&mut rig).await;
    }
    assert_eq!(first_flight_from_upstream(&mut rig).await, NARROW_WINDOW_BYTES);

    for call in unread {
        let reply = call.reply().await;
        assert!(reply.status() == 0 && reply.body == response);
    }
    wait_for_window(&mut rig, WIDE_WINDOW_BYTES).await;
    eventually("all is released", || rig.metric("gateway_buffered_bytes", &[]) == 0.0).await;
}

/// A worker that reads from its socket at 400 kB/s, and has a window that is larger than any task.
struct SlowReader {
    peer: Peer,
    _relay: JoinSet<()>,
}

impl SlowReader {
    async fn connect(host: &Host) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(64 << 10).unwrap();
        let mut server = socket.connect(host.listen_address().unwrap()).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();

        let mut relay = JoinSet::new();
        relay.spawn(async move {
            let (mut client, _) = listener.accept().await.unwrap();
            let (mut from_client, mut to_client) = client.split();
            let (mut from_server, mut to_server) = server.split();
            let trickle = async {
                let mut buffer = vec![0; 8000];
                while let Ok(count @ 1..) = from_server.read(&mut buffer).await {
                    to_client.write_all(&buffer[..count]).await.unwrap();
                    sleep(Duration::from_millis(20)).await;
                }
            };
            tokio::select! {
                () = trickle => {}
                _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
            }
        });

        let peer = Peer::connect_with(address, |settings| {
            settings.initial_window_size(16 << 20);
        });
        Self { peer: peer.await, _relay: relay }
    }
}

/// This is the default at a tenth of its length, to go with a reader at ten times 40 kB/s.
fn quick_pings() -> ListenerOptions {
    let mut options = ListenerOptions::default();
    options.ping_interval = Duration::from_secs(1);
    options
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux shows a slow reader's progress in time")]
async fn a_slow_reader_of_a_large_task_keeps_its_connection_on_either_frontend() {
    let embedded =
        Host::builder().listen("127.0.0.1:0").listener_options(quick_pings()).start().await.unwrap();
    let upstream = embedded.listen_address().unwrap().to_string();
    let gateway = gateway(&[&upstream], |_| ()).listener_options(quick_pings()).start().await.unwrap();

    for (host, activity_id) in [(&embedded, "direct"), (&gateway, "proxied")] {
        let mut start = start_request(activity_id);
        start.input = Some(vec![7; 1_900_000].into());
        let starter = connect(host).await;
        assert_eq!(
            starter.call(&path("StartActivityExecution"), &[], plain(&start)).reply().await.status(),
            0
        );

        let worker = SlowReader::connect(host).await;
        let task =
            worker.peer.call(&path(POLL), &[("grpc-timeout", "70S")], plain(&poll("w", 5))).reply().await;
        assert!(task.body.len() > 1_900_000);
        // The kernel may deliver a task even on a connection that has been closed, so the worker calls again.
        assert_eq!(worker.peer.call(&path("GetSystemInfo"), &[], plain(&())).reply().await.status(), 0);
    }
}

#[tokio::test]
async fn the_embedded_server_closes_a_connection_that_misses_a_ping() {
    let host = Host::builder().listen("127.0.0.1:0").listener_options(quick_pings()).start().await.unwrap();
    let open_polls = || {
        let fleets = host.fleets().snapshot();
        fleets.iter().flat_map(|fleet| &fleet.pools).filter(|pool| pool.open_polls > 0).count()
    };
    let peer = connect(&host).await;
    let _call = peer.call(&path(POLL), &[("grpc-timeout", "70S")], plain(&poll("w", 5)));
    eventually("the poll is open", || open_polls() == 1).await;

    peer.freeze();
    let closed = eventually("the poll has ended", || open_polls() == 0);
    tokio::time::timeout(Duration::from_secs(30), closed).await.expect("it ends well before its deadline");
}

#[test]
#[ignore = "needs the Temporal CLI"]
fn pings_back_off_until_temporal_accepts_them() {
    let temporal = Temporal::start(&[r#"frontend.keepAliveMinTime="375ms""#]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let configure = |config: &mut GatewayConfig| {
            // Temporal forgives pings at each answer to a probe, so three must fit between two of those.
            config.ping_interval = Duration::from_millis(250);
            config.connections_per_address = 1;
        };
        let host = gateway(&[&temporal.address], configure).start().await.unwrap();
        let peer = connect(&host).await;
        let idle_poll = || peer.call(&path(POLL), &[("grpc-timeout", "12S")], plain(&poll("w", 5))).reply();

        assert_eq!(idle_poll().await.status(), UNAVAILABLE, "Temporal objects to the third early ping");
        assert_eq!(idle_poll().await.status(), 0);
    });
}
