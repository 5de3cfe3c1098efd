//! The gateway when a peer goes away, stalls or is full, and when it stops itself.

use std::collections::BTreeSet;
use std::time::Duration;

use evenkeel::ListenerOptions;
use evenkeel_testbed::http;

use super::*;
use crate::support::start_server;

async fn with_listener(configure: impl FnOnce(&mut ListenerOptions)) -> Rig {
    let mut options = ListenerOptions::default();
    configure(&mut options);
    Rig::with(|stub| gateway(&[stub], |_| ()).listener_options(options)).await
}

impl Rig {
    async fn open_poll(&mut self) -> OpenCall {
        self.send(POLL, &[], plain(&poll("w", 5))).await
    }

    async fn assert_serves(&mut self) {
        assert_eq!(self.exchange("GetSystemInfo", &[], plain(&()), plain(&())).await.status(), 0);
    }
}

#[tokio::test]
async fn a_poll_is_cancelled_upstream_with_its_call_its_connection_or_its_pings() {
    let mut rig = with_listener(|options| options.ping_interval = Duration::from_secs(1)).await;
    rig.vouch().await;
    let OpenCall { call, incoming } = rig.open_poll().await;
    drop(call);
    incoming.cancelled().await;

    let OpenCall { call: _call, incoming } = rig.open_poll().await;
    rig.peer = connect(&rig.host).await;
    incoming.cancelled().await;

    let OpenCall { call: _call, incoming } = rig.open_poll().await;
    rig.peer.freeze();
    incoming.cancelled().await;
    assert_eq!(
        (rig.metric("gateway_dead_connections_total", &[]), rig.metric("gateway_upstream_calls", &[])),
        (1.0, 0.0)
    );
}

#[tokio::test]
async fn a_goaway_from_upstream_fails_no_call() {
    let mut rig = Rig::start().await;
    let mut open = Vec::new();
    for _ in 0..5 {
        open.push(rig.open_poll().await);
        rig.stub.go_away();
        for _ in 0..10 {
            rig.assert_serves().await;
        }
    }
    assert_eq!(open.iter().map(|poll| poll.incoming.connection).collect::<BTreeSet<_>>().len(), 5);
    for OpenCall { call, incoming } in open {
        incoming.answer(&[], plain(&task(None)));
        assert_eq!(call.reply().await.body, plain(&task(None)));
    }
}

#[tokio::test]
async fn an_upstream_restart_is_unavailable_and_no_poll_is_sent_twice() {
    let mut rig = Rig::start().await;
    let waiting = rig.open_poll().await;
    let mut half_answered = rig.open_poll().await;
    let _headers_sent = half_answered.incoming.begin(&[]);
    let address = rig.stub.address.clone();
    rig.stub.stop().await;
    let while_down = async { rig.peer.call(&path(POLL), &[], plain(&poll("w", 5))).reply().await };
    assert_eq!(
        [waiting.call.reply().await, half_answered.call.reply().await, while_down.await]
            .map(|reply| reply.status()),
        [UNAVAILABLE; 3]
    );

    rig.stub = Stub::start_at(&address, 100).await;
    rig.assert_serves().await;
    assert!(rig.stub.calls.is_empty());
}

#[tokio::test]
async fn polls_spread_over_three_upstreams_and_stay_under_their_cap() {
    const CAP: usize = 100;
    let mut stubs = [Stub::start().await, Stub::start().await, Stub::start().await];
    let host = gateway(&stubs.each_ref().map(|stub| &*stub.address), |_| ()).start().await.unwrap();
    eventually("all are linked", || host.metric("evenkeel_gateway_upstream_connections", &[]) == Some(12.0))
        .await;
    let peer = connect(&host).await;
    let mut calls = Vec::new();
    let mut open_polls =
        |count| calls.extend((0..count).map(|_| peer.call(&path(POLL), &[], plain(&poll("w", 5)))));
    let held = |stubs: &[Stub; 3]| stubs.each_ref().map(|stub| stub.calls.len());

    open_polls(3 * CAP);
    eventually("all have arrived", || held(&stubs).iter().sum::<usize>() == 3 * CAP).await;
    assert_eq!(held(&stubs), [CAP; 3]);

    // If the stubs were chosen in turn, the replacements would overflow the other two.
    let mut connections = BTreeSet::new();
    for _ in 0..CAP {
        let incoming = stubs[0].next().await;
        connections.insert(incoming.connection);
        incoming.answer(&[], plain(&task(None)));
    }
    eventually("they have ended", || {
        host.metric("evenkeel_gateway_upstream_calls", &[]) == Some(2.0 * CAP as f64)
    })
    .await;
    open_polls(CAP);
    eventually("they are replaced", || held(&stubs).iter().sum::<usize>() == 3 * CAP).await;
    assert_eq!((held(&stubs), connections.len()), ([CAP; 3], 4));
}

#[tokio::test]
async fn more_connections_are_opened_to_an_upstream_that_caps_its_streams() {
    let stub = Stub::start_at("127.0.0.1:0", 10).await;
    let host = gateway(&[&stub.address], |_| ()).start().await.unwrap();
    let mut rig = Rig { peer: connect(&host).await, host, stub };
    let mut open = Vec::new();
    for _ in 0..100 {
        open.push(rig.open_poll().await);
    }
    rig.assert_serves().await;
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_a_bounded_number_of_bytes_and_hurts_nobody() {
    const LIMIT: usize = 6 << 20;
    let configure = |config: &mut GatewayConfig| {
        config.max_connection_bytes = LIMIT;
        config.connections_per_address = 1;
    };
    let mut rig = Rig::with(|stub| gateway(&[stub], configure)).await.replacing(0).await;
    let large = |delta| plain(&ActivityTask { input: Some(vec![7; 1 << 20].into()), ..task(delta) });
    let response = large(Some(1));
    let mut unread = Vec::new();
    for _ in 0..100 {
        let OpenCall { call, incoming } = rig.send(POLL, &[], plain(&poll("frozen", 500))).await;
        incoming.answer(&[], response.clone());
        unread.push(call);
        // The first is read and edited while there is still room.
        eventually("a decision", || rig.host.engine().status().poller.decisions > 0).await;
    }
    let _frozen = std::mem::replace(&mut rig.peer, connect(&rig.host).await);
    let is_full = || {
        assert!(rig.metric("gateway_buffered_bytes", &[]) <= LIMIT as f64);
        rig.metric("gateway_refused_total", &[]) > 0.0
    };
    eventually("the budget is spent", is_full).await;

    // This call shares the frozen client's upstream connection.
    assert!(
        rig.exchange(POLL, &[], plain(&poll("healthy", 500)), response.clone()).await.body == large(None)
    );
    let first = unread.remove(0).reply().await;
    assert!(first.status() == 0 && first.body == large(None), "what fitted is still delivered");
    drop(unread);
    eventually("all is released", || rig.metric("gateway_buffered_bytes", &[]) == 0.0).await;
}

#[tokio::test]
async fn an_old_connection_is_asked_to_go_and_its_polls_still_finish() {
    let mut rig = with_listener(|options| options.max_connection_age = Some(Duration::from_secs(1))).await;
    let OpenCall { call, incoming } = rig.open_poll().await;
    eventually("GOAWAY", || rig.peer.is_going_away()).await;
    incoming.answer(&[], plain(&task(None)));
    assert_eq!(call.reply().await.status(), 0);
}

#[tokio::test]
async fn an_idle_gateway_stops_at_once_and_leaves_no_task() {
    let mut rig = Rig::with(|stub| {
        gateway(&[stub], |config| {
            config.drain_delay = Duration::ZERO;
            config.drain_timeout = Duration::from_secs(3600);
        })
    })
    .await;
    rig.assert_serves().await;
    tokio::time::timeout(Duration::from_secs(30), rig.host.shutdown()).await.unwrap();
    drop(rig.peer);
    drop(rig.stub);
    eventually("no task is left", || tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0)
        .await;
}

#[tokio::test]
async fn a_drain_ends_a_steered_poll_with_no_suggestion_and_never_passes_off_half_a_task() {
    let configure = |config: &mut GatewayConfig| {
        config.drain_delay = Duration::ZERO;
        config.drain_timeout = Duration::ZERO;
    };
    let mut rig = Rig::with(|stub| gateway(&[stub], configure)).await.replacing(1).await;
    let steered = rig.open_poll().await;

    // Upstream has not vouched for this caller, so its response streams through.
    let mut begun =
        rig.send("PollWorkflowTaskQueue", &[("authorization", "new")], plain(&poll("other", 5))).await;
    let mut from_server = begun.incoming.begin(&[]);
    from_server.send_data(plain(&task(None)).slice(..7), false).unwrap();
    let mut to_client = (&mut begun.call.response).await.unwrap().into_body();
    to_client.data().await.unwrap().unwrap();

    rig.host.shutdown().await;
    let empty = steered.call.reply().await;
    assert_eq!(empty.status(), 0);
    assert_eq!(empty.body, plain(&()));
    assert!(to_client.data().await.is_none());
    assert_eq!(to_client.trailers().await.unwrap().unwrap()["grpc-status"], "14");
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn sigterm_turns_readiness_off_and_drains() {
    let mut stub = Stub::start().await;
    let mut server = start_server(&[
        "--upstream",
        &stub.address,
        "--set=gateway.drain_delay=0s",
        "--set=gateway.drain_timeout=4s",
    ]);
    let peer = Peer::connect(&server.listen).await;
    let mut open_poll = async || {
        let call = peer.call(&path(POLL), &[], plain(&poll("w", 5)));
        OpenCall { call, incoming: stub.next().await }
    };
    let busy = open_poll().await;
    let idle = open_poll().await;
    let other = peer.call(&path("GetWorkflowExecutionHistory"), &[], plain(&()));
    let _other_at_stub = stub.next().await;

    server.process.terminate();
    eventually("GOAWAY", || peer.is_going_away()).await;
    assert_eq!(http().get(format!("http://{}/readyz", server.admin)).call().unwrap().status(), 503);
    busy.incoming.answer(&[], plain(&task(None)));
    assert_eq!(busy.call.reply().await.body, plain(&task(None)));
    let empty = idle.call.reply().await;
    assert_eq!(empty.status(), 0);
    assert_eq!(empty.body, plain(&()));
    assert_eq!(other.reply().await.status(), UNAVAILABLE);
    idle.incoming.cancelled().await;
    assert!(server.process.0.wait().unwrap().success());
}

#[tokio::test]
async fn a_gateway_is_not_its_own_upstream() {
    let own = evenkeel_testbed::free_address();
    let refused =
        gateway(&[&format!("localhost:{}", own.port())], |_| ()).listen(own.to_string()).start().await;
    assert!(refused.err().unwrap().to_string().contains("the gateway's own address"));
}
