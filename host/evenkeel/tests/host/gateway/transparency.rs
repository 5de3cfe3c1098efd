//! What the gateway does not change passes through it as it came.

use super::*;

#[tokio::test]
async fn an_unknown_method_passes_with_its_metadata_and_its_error() {
    let mut rig = Rig::start().await;
    let metadata = [
        ("authorization", "Bearer key"),
        ("grpc-timeout", "70S"),
        ("trace-bin", "AAEC"),
        ("twice", "1"),
        ("twice", "2"),
    ];
    rig.exchange("GetSystemInfo", &[], plain(&()), plain(&())).await;
    let call = rig.peer.call("/new.Service/Method", &metadata, frame(false, b"anything"));
    let incoming = rig.stub.next().await;
    let arrived = incoming.request.headers();
    assert!(
        metadata.iter().all(|(name, value)| arrived.get_all(*name).iter().any(|found| found == value)),
        "{arrived:?}"
    );
    assert_eq!((arrived.len(), incoming.request.uri().path()), (metadata.len() + 2, "/new.Service/Method"));
    assert_eq!(incoming.request.uri().authority().unwrap().as_str(), rig.stub.address);

    let error =
        [("grpc-status", "6"), ("grpc-message", "already%20started"), ("grpc-status-details-bin", "CAYSAWE")];
    incoming.fail(&error);
    let reply = call.reply().await;
    assert!(
        reply.trailers.is_none() && error.iter().all(|(name, value)| reply.headers[*name] == value),
        "{reply:?}"
    );
}

#[tokio::test]
async fn a_stream_flows_both_ways_and_ends_with_its_trailers() {
    let mut rig = Rig::start().await;
    let mut call = rig.peer.open("/new.Service/Stream", &[]);
    let mut incoming = rig.stub.next().await;
    let mut from_server = incoming.begin(&[]);
    let mut to_client = (&mut call.response).await.unwrap().into_body();
    for round in 0..3 {
        let message = frame(false, &[round]);
        from_server.send_data(message.clone(), false).unwrap();
        assert_eq!(to_client.data().await.unwrap().unwrap(), message);
        call.body.send_data(message.clone(), round == 2).unwrap();
        assert_eq!(incoming.request.body_mut().data().await.unwrap().unwrap(), message);
    }
    assert_eq!(incoming.body().await, "", "the half-close passes");
    from_server.send_trailers([("grpc-status".parse().unwrap(), 5.into())].into_iter().collect()).unwrap();
    assert_eq!(to_client.trailers().await.unwrap().unwrap()["grpc-status"], "5");
}

#[tokio::test]
async fn large_messages_pass_both_ways() {
    let mut rig = Rig::start().await;
    let large = |mebibytes: usize| {
        frame(false, &(0..mebibytes << 20).map(|index| (index % 251) as u8).collect::<Vec<_>>())
    };
    let response = large(20);
    assert!(
        rig.exchange("GetWorkflowExecutionHistory", &[], large(5), response.clone()).await.body == response
    );
}

#[tokio::test]
async fn what_cannot_be_read_passes_unchanged_and_is_counted() {
    let mut rig = Rig::start().await.replacing(0).await;
    let request = plain(&poll("w", 500));
    let huge = ActivityTask { input: Some(vec![0; 9 << 20].into()), ..task(Some(1)) };
    let cases = [
        ("gzip", frame(false, &[0xff; 3]), plain(&task(Some(1))), "malformed"),
        ("gzip", request.clone(), frame(false, &[0x0a, 9, 1]), "malformed"),
        ("gzip", request.clone(), frame(true, b"not gzip"), "malformed"),
        ("gzip", gzipped(&[0x62, 0].repeat(1001)), plain(&task(Some(1))), "too_large"),
        ("gzip", gzipped(&[0; 1 << 20]), plain(&task(Some(1))), "too_large"),
        ("zstd", request.clone(), frame(true, b"anything"), "unknown_encoding"),
        ("gzip", request.clone(), plain(&huge), "too_large"),
        ("gzip", request.clone(), gzipped(&huge.encode_to_vec()), "too_large"),
    ];
    for (encoding, request, response, reason) in cases {
        let before = rig.metric("gateway_unread_messages_total", &[reason]);
        let reply = rig.exchange(POLL, &[("grpc-encoding", encoding)], request, response.clone()).await;
        assert!(reply.body == response, "{reason}");
        assert_eq!(rig.metric("gateway_unread_messages_total", &[reason]), before + 1.0, "{reason}");
    }
    assert_eq!(
        (rig.metric("gateway_buffered_bytes", &[]), rig.host.engine().status().poller.decisions),
        (0.0, 0)
    );
}

#[tokio::test]
async fn a_request_that_never_finishes_is_left_to_upstream() {
    let mut rig = Rig::start().await;
    let mut call = rig.peer.open(&path(POLL), &[("grpc-timeout", "70S")]);
    let start = plain(&poll("w", 5)).slice(..9);
    call.body.send_data(start.clone(), false).unwrap();
    let mut incoming = rig.stub.next().await;
    assert_eq!(incoming.request.body_mut().data().await.unwrap().unwrap(), start);

    let timeout = incoming.request.headers()["grpc-timeout"].to_str().unwrap();
    let millis_left: u32 = timeout.strip_suffix('m').unwrap().parse().unwrap();
    assert!(millis_left < 69_000, "the wait for the request comes off its deadline, and left {timeout}");
}

#[tokio::test]
async fn huge_trailers_pass_unless_the_client_has_said_that_it_cannot_take_them() {
    let mut rig = Rig::start().await;
    let details = "A".repeat(350_000);
    let error = [("grpc-status", "6"), ("grpc-status-details-bin", details.as_str())];
    let fail = async |rig: &mut Rig, is_after_headers: bool| {
        let OpenCall { call, mut incoming } = rig.send("StartWorkflowExecution", &[], plain(&())).await;
        if is_after_headers {
            let trailers = error.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            incoming.begin(&[]).send_trailers(trailers.collect()).unwrap();
        } else {
            incoming.fail(&error);
        }
        let reply = call.reply().await;
        reply.trailers.unwrap_or(reply.headers)
    };

    for is_after_headers in [false, true] {
        let passed = fail(&mut rig, is_after_headers).await;
        assert!(error.iter().all(|(name, value)| passed[*name] == value));
    }

    // This is the limit of the SDKs that are built on Temporal's Rust core.
    rig.peer = Peer::connect_with(rig.host.listen_address().unwrap(), |settings| {
        settings.max_header_list_size(16 << 10);
    })
    .await;
    for is_after_headers in [false, true, false] {
        let refused = fail(&mut rig, is_after_headers).await;
        assert_eq!(refused["grpc-status"], "13");
        let message = refused["grpc-message"].to_str().unwrap();
        assert!(message.contains("AlreadyExists") && message.contains("16384"), "{message}");
    }
}

#[tokio::test]
async fn an_answer_with_over_16_mib_of_metadata_fails_its_call_and_no_later_one() {
    let mut rig = Rig::start().await;
    let mebibyte = "0".repeat(1 << 20);
    let mut error = vec![("x-details", mebibyte.as_str()); 16];
    error.push(("grpc-status", "6"));

    let OpenCall { call, incoming } = rig.send("StartWorkflowExecution", &[], plain(&())).await;
    incoming.fail(&error);
    let refused = call.reply().await;
    assert_eq!(refused.status(), 14);
    assert!(refused.headers["grpc-message"].to_str().unwrap().contains("16%20MiB"), "{:?}", refused.headers);
    assert_eq!(rig.exchange("GetSystemInfo", &[], plain(&()), plain(&())).await.status(), 0);
}

#[tokio::test]
async fn thousands_of_open_polls_leave_room_for_a_completion() {
    let mut rig = Rig::start().await.replacing(1).await;
    let mut open = Vec::new();
    for index in 0..3000 {
        open.push(rig.send(POLL, &[], plain(&poll(&format!("w{}", index % 30), 100))).await);
    }
    assert_eq!(rig.exchange("RespondActivityTaskCompleted", &[], plain(&()), plain(&())).await.status(), 0);

    // Keeping only the stub's ends drops the worker's, which cancels the polls.
    let at_stub: Vec<_> = open.into_iter().map(|poll| poll.incoming).collect();
    for poll in at_stub {
        poll.cancelled().await;
    }
    rig.peer = connect(&rig.host).await;
    assert_eq!(rig.exchange("GetSystemInfo", &[], plain(&()), plain(&())).await.status(), 0);
    assert!(rig.host.fleets().snapshot()[0].pools.iter().all(|pool| pool.open_polls == 0));
}
