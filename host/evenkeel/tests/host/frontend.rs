//! The rules that real workers depend on, over real gRPC.

use evenkeel::Host;
use evenkeel::engine::Upload;
use evenkeel::fleet::{Poll, Worker};
use evenkeel::matcher::store::MemoryStore;
use evenkeel::matcher::testing::{self, Fault, FaultyStore};
use evenkeel::matcher::{QueueId, TaskKind};
use evenkeel::metrics::{Capture, Report};
use evenkeel_test_guests::Guest;
use evenkeel_wire::workflow::*;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Request};
use tonic_prost::ProstCodec;

use crate::support::{Client, channel, eventually, poll_request, start_request};

async fn start_host() -> Host {
    Host::builder().listen("127.0.0.1:0").start().await.unwrap()
}

async fn gzip_client(host: &Host) -> Client {
    let channel = channel(host.listen_address().unwrap()).await;
    Client::new(channel).send_compressed(CompressionEncoding::Gzip)
}

async fn wait_for_open_polls(host: &Host, count: f64) {
    eventually("the open polls are counted", || host.metric("evenkeel_open_polls", &[]) == Some(count)).await;
}

#[tokio::test]
async fn an_activity_goes_from_start_to_outcome_with_the_policys_suggestion() {
    let host = start_host().await;
    let mut client = gzip_client(&host).await;
    host.upload(Upload::new(Guest::poller("plus-3").replacing(3).build())).await.unwrap();
    client.get_system_info(Empty {}).await.unwrap();
    let run_id = client.start_activity_execution(start_request("a")).await.unwrap().into_inner().run_id;
    let task = client.poll_activity_task_queue(poll_request("w", 5, 70)).await.unwrap().into_inner();
    assert_eq!((&task.activity_run_id, task.attempt), (&run_id, 1));
    assert_eq!(task.poller_scaling_decision.unwrap().poll_request_delta_suggestion, 3);

    let complete = CompleteRequest { task_token: task.task_token, result: Some("done".into()) };
    let activity = ActivityRef { namespace: "default".into(), activity_id: "a".into(), run_id };
    let mut worker = client.clone();
    let (outcome, _completed) = tokio::try_join!(
        client.poll_activity_execution(activity),
        worker.respond_activity_task_completed(complete.clone())
    )
    .unwrap();
    assert_eq!(outcome.into_inner().outcome.unwrap().value, Some(outcome::Value::Result("done".into())));
    assert_eq!(worker.respond_activity_task_completed(complete).await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn an_empty_response_is_entirely_empty_whatever_the_policy() {
    let host = start_host().await;
    let mut client = gzip_client(&host).await;
    host.upload(Upload::new(Guest::poller("eager").replacing(1).build())).await.unwrap();
    assert_eq!(
        client.poll_activity_task_queue(poll_request("w", 5, 3)).await.unwrap().into_inner(),
        ActivityTask::default()
    );
    assert_eq!(host.engine().status().poller.decisions, 0);
}

#[tokio::test]
async fn a_cancelled_poll_leaves_at_once_and_a_shutdown_ends_the_rest_with_every_task() {
    let host = start_host().await;
    let client = gzip_client(&host).await;
    let [cancelled, kept] = ["a", "b"].map(|worker| {
        let mut client = client.clone();
        tokio::spawn(async move { client.poll_activity_task_queue(poll_request(worker, 5, 70)).await })
    });
    wait_for_open_polls(&host, 2.0).await;
    assert_eq!(host.fleets().snapshot()[0].pools.len(), 2, "one identity, two instance keys");
    cancelled.abort();
    wait_for_open_polls(&host, 1.0).await;

    host.shutdown().await;
    assert_eq!(kept.await.unwrap().unwrap().into_inner(), ActivityTask::default());
    drop(client);
    eventually("no task is left", || tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0)
        .await;
}

#[tokio::test]
async fn heartbeats_mark_fixed_pools_and_their_targets_go_with_the_worker() {
    let host = start_host().await;
    let mut client = gzip_client(&host).await;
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
            worker_heartbeat: vec![prost::Message::encode_to_vec(&beat).into()],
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
async fn a_heartbeat_request_that_would_be_much_work_is_refused() {
    let host = start_host().await;
    let mut client = gzip_client(&host).await;
    for (name_bytes, heartbeats, code) in
        [(1000, 1000, Code::Ok), (1001, 1, Code::InvalidArgument), (1, 1001, Code::InvalidArgument)]
    {
        let request = HeartbeatRequest {
            namespace: "n".repeat(name_bytes),
            worker_heartbeat: vec![Default::default(); heartbeats],
        };
        let answer = client.record_worker_heartbeat(request).await;
        assert_eq!(answer.map_or_else(|status| status.code(), |_| Code::Ok), code);
    }
}

#[tokio::test]
async fn refusals_use_the_codes_and_words_that_sdks_know() {
    let host = start_host().await;
    let mut client = gzip_client(&host).await;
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
async fn a_start_that_the_matcher_refuses_is_accepted_and_enters_its_queue_later() {
    let store = FaultyStore::new(MemoryStore::default());
    store.set_rule(|_| Fault::Fail);
    let host = Host::builder().matcher_store(store.clone()).listen("127.0.0.1:0").start().await.unwrap();
    let mut client = Client::new(channel(host.listen_address().unwrap()).await);
    assert!(client.start_activity_execution(start_request("a")).await.unwrap().get_ref().started);
    let refusal = client.poll_activity_task_queue(poll_request("w", 5, 70)).await.unwrap_err();
    assert_eq!((refusal.code(), refusal.message()), (Code::Unavailable, "an injected failure"));
    store.set_rule(|_| Fault::None);
    assert_eq!(
        client.poll_activity_task_queue(poll_request("w", 5, 70)).await.unwrap().get_ref().activity_id,
        "a"
    );
}

#[tokio::test]
async fn a_workers_shutdown_ends_its_open_and_late_polls_and_no_others() {
    let host = start_host().await;
    let mut client = gzip_client(&host).await;
    let [leaving, staying] = ["leaving", "staying"].map(|worker| {
        let mut client = client.clone();
        tokio::spawn(async move {
            client.poll_activity_task_queue(poll_request(worker, 5, 70)).await.unwrap().into_inner()
        })
    });
    wait_for_open_polls(&host, 2.0).await;
    let shutdown = ShutdownRequest {
        namespace: "default".into(),
        worker_instance_key: "leaving".into(),
        ..Default::default()
    };
    client.shutdown_worker(shutdown).await.unwrap();
    let late = client.poll_activity_task_queue(poll_request("leaving", 5, 70));
    let both = async { [leaving.await.unwrap(), late.await.unwrap().into_inner()] };
    let ended = tokio::time::timeout(std::time::Duration::from_secs(30), both).await.unwrap();
    assert_eq!(ended, [ActivityTask::default(), ActivityTask::default()]);
    client.start_activity_execution(start_request("a")).await.unwrap();
    assert_eq!(staying.await.unwrap().activity_id, "a");
}

#[tokio::test(start_paused = true)]
async fn a_queues_series_and_its_fleets_go_with_it() {
    let host = Host::builder().matcher(testing::config()).start().await.unwrap();
    let series = || {
        let mut capture = Capture::new(1000);
        capture.scrape(&host);
        capture.iter().filter(|(_, labels, _)| labels.iter().any(|label| label == "once")).count()
    };
    host.matcher().add(&QueueId::new("default", "once", TaskKind::Activity), "task").await.unwrap();
    host.matcher().poll(&Poll::activity(Worker::new("default", "once", "w")).target(5)).await.unwrap();
    assert_eq!(series(), 18);
    tokio::time::sleep(testing::config().idle_timeout.mul_f32(1.05)).await;
    assert_eq!(series(), 0);
}
