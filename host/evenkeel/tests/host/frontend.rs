//! The rules that real workers depend on, over real gRPC.

use evenkeel::Host;
use evenkeel::engine::Upload;
use evenkeel::metrics::Report;
use evenkeel_test_guests::Guest;
use evenkeel_wire::workflow::*;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Request};
use tonic_prost::ProstCodec;

use crate::support::{Client, channel, eventually, poll_request, start_request};

async fn start() -> (Host, Client) {
    let host = Host::builder().listen("127.0.0.1:0").start().await.unwrap();
    let client =
        Client::new(channel(host.listen_address().unwrap()).await).send_compressed(CompressionEncoding::Gzip);
    (host, client)
}

async fn open_polls(host: &Host, count: f64) {
    eventually("the open polls are counted", || host.metric("evenkeel_open_polls", &[]) == Some(count)).await;
}

#[tokio::test]
async fn an_activity_goes_from_start_to_outcome_with_the_policys_suggestion() {
    let (host, mut client) = start().await;
    host.upload(Upload::new(Guest::poller("plus-3").replacing(3).build())).await.unwrap();
    client.get_system_info(Empty {}).await.unwrap();
    let run_id = client.start_activity_execution(start_request("a")).await.unwrap().into_inner().run_id;
    let task = client.poll_activity_task_queue(poll_request("w", 5, 70)).await.unwrap().into_inner();
    assert_eq!((&task.activity_run_id, task.attempt), (&run_id, 1));
    assert_eq!(task.poller_scaling_decision.unwrap().poll_request_delta_suggestion, 3);

    let complete = CompleteRequest { task_token: task.task_token, result: Some("done".into()) };
    let activity = ActivityRef { namespace: "default".into(), activity_id: "a".into(), run_id };
    let mut worker = client.clone();
    let (outcome, _) = tokio::try_join!(
        client.poll_activity_execution(activity),
        worker.respond_activity_task_completed(complete.clone())
    )
    .unwrap();
    assert_eq!(outcome.into_inner().outcome.unwrap().value, Some(outcome::Value::Result("done".into())));
    assert_eq!(worker.respond_activity_task_completed(complete).await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn an_empty_response_is_entirely_empty_whatever_the_policy() {
    let (host, mut client) = start().await;
    host.upload(Upload::new(Guest::poller("eager").replacing(1).build())).await.unwrap();
    assert_eq!(
        client.poll_activity_task_queue(poll_request("w", 5, 3)).await.unwrap().into_inner(),
        ActivityTask::default()
    );
    assert_eq!(host.engine().status().poller.decisions, 0);
}

#[tokio::test]
async fn a_cancelled_poll_leaves_at_once_and_a_shutdown_ends_the_rest_with_every_task() {
    let (host, client) = start().await;
    let [cancelled, kept] = ["a", "b"].map(|worker| {
        let mut client = client.clone();
        tokio::spawn(async move { client.poll_activity_task_queue(poll_request(worker, 5, 70)).await })
    });
    open_polls(&host, 2.0).await;
    assert_eq!(host.fleets().snapshot()[0].pools.len(), 2, "one identity, two instance keys");
    cancelled.abort();
    open_polls(&host, 1.0).await;

    host.shutdown().await;
    assert_eq!(kept.await.unwrap().unwrap().into_inner(), ActivityTask::default());
    drop(client);
    eventually("no task is left", || tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0)
        .await;
}

#[tokio::test]
async fn heartbeats_mark_fixed_pools_and_their_targets_go_with_the_worker() {
    let (host, mut client) = start().await;
    let pool = |is_autoscaling, target_pollers| {
        Some(PollerInfo { current_pollers: 0, is_autoscaling, target_pollers })
    };
    let beat = WorkerHeartbeat {
        worker_instance_key: "w".into(),
        task_queue: "queue".into(),
        workflow_poller_info: pool(true, 1),
        workflow_sticky_poller_info: pool(true, 2),
        activity_poller_info: pool(false, 0),
        nexus_poller_info: pool(true, 4),
        ..WorkerHeartbeat::default()
    };
    let namespace = String::from("default");
    client
        .record_worker_heartbeat(HeartbeatRequest {
            namespace: namespace.clone(),
            worker_heartbeat: vec![beat.clone()],
        })
        .await
        .unwrap();
    let targets = || {
        ["workflow", "sticky", "activity", "nexus"].map(|pool| host.metric("evenkeel_poller_target", &[pool]))
    };
    assert_eq!(targets(), [Some(1.0), Some(2.0), None, Some(4.0)]);

    client.start_activity_execution(start_request("a")).await.unwrap();
    client.poll_activity_task_queue(poll_request("w", 5, 70)).await.unwrap();
    assert_eq!(host.engine().status().poller.decisions, 0);

    client
        .shutdown_worker(ShutdownRequest { namespace, worker_heartbeat: Some(beat), ..Default::default() })
        .await
        .unwrap();
    assert_eq!(targets(), [None; 4]);
}

#[tokio::test]
async fn refusals_use_the_codes_and_words_that_sdks_know() {
    let (host, mut client) = start().await;
    let no_deadline = poll_request("w", 5, 70).into_inner();
    assert_eq!(client.poll_activity_task_queue(no_deadline).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(
        client.poll_activity_task_queue(poll_request("w", 5, 1)).await.unwrap_err().code(),
        Code::FailedPrecondition
    );

    let channel = channel(host.listen_address().unwrap()).await;
    for mut client in [client, Client::new(channel.clone())] {
        let huge = StartRequest { input: Some(vec![0; 5 << 20].into()), ..start_request("huge") };
        let status = client.start_activity_execution(huge).await.unwrap_err();
        assert!(
            status.code() == Code::ResourceExhausted
                && status.message().starts_with("grpc: received message larger than max"),
            "{status}"
        );
    }

    let mut raw = tonic::client::Grpc::new(channel);
    raw.ready().await.unwrap();
    let path = "/temporal.api.workflowservice.v1.WorkflowService/StartWorkflowExecution".parse().unwrap();
    let status =
        raw.unary(Request::new(Empty {}), path, ProstCodec::<Empty, Empty>::default()).await.unwrap_err();
    assert!(
        status.code() == Code::Unimplemented && status.message().contains("standalone activities"),
        "{status}"
    );
}

#[tokio::test]
async fn a_start_that_the_matcher_refuses_leaves_no_activity_behind() {
    let mut config = evenkeel::matcher::Config::default();
    config.max_backlog = 1;
    let host = Host::builder().matcher(config).listen("127.0.0.1:0").start().await.unwrap();
    let mut client = Client::new(channel(host.listen_address().unwrap()).await);
    client.start_activity_execution(start_request("a")).await.unwrap();
    assert_eq!(
        client.start_activity_execution(start_request("b")).await.unwrap_err().code(),
        Code::ResourceExhausted
    );
    client.poll_activity_task_queue(poll_request("w", 5, 70)).await.unwrap();
    assert!(client.start_activity_execution(start_request("b")).await.unwrap().get_ref().started);
}

#[tokio::test]
async fn a_queue_that_nobody_polls_lets_go_of_a_cancelled_activity() {
    let (host, mut client) = start().await;
    client.start_activity_execution(start_request("a")).await.unwrap();
    assert_eq!(host.metric("evenkeel_backlog_tasks", &[]), Some(1.0));
    let activity =
        ActivityRef { namespace: "default".into(), activity_id: "a".into(), run_id: String::new() };
    client.request_cancel_activity_execution(activity).await.unwrap();
    eventually("the backlog is empty", || host.metric("evenkeel_backlog_tasks", &[]) == Some(0.0)).await;
}
