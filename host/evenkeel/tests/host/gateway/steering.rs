//! What the gateway tells the fleet view, and the suggestions that it puts on tasks.

use evenkeel::fleet::FleetConfig;
use evenkeel::policy::poller::PoolKind;
use evenkeel_wire::workflow::task_queue::Kind;
use evenkeel_wire::workflow::*;

use super::*;

/// This is field 99, as a later release of Temporal might send it.
const UNKNOWN_FIELD: [u8; 5] = [0x9a, 0x06, 2, b'h', b'i'];

#[tokio::test]
async fn only_the_decision_of_a_response_with_a_task_changes() {
    let mut rig = Rig::start().await.replacing(0).await;
    let request = poll("w", 500).encode_to_vec();
    let gzip = [("grpc-encoding", "gzip")];
    let with_unknown = |task: ActivityTask| [task.encode_to_vec(), UNKNOWN_FIELD.into()].concat();
    let large = |delta| ActivityTask { input: Some(vec![7; 1 << 20].into()), ..task(delta) };
    for (response, expected) in [
        (frame(false, &with_unknown(task(Some(1)))), frame(false, &with_unknown(task(None)))),
        (gzipped(&with_unknown(task(Some(-1)))), frame(false, &with_unknown(task(None)))),
        (plain(&large(Some(1))), plain(&large(None))),
        (gzipped(&with_unknown(task(None))), gzipped(&with_unknown(task(None)))),
        (gzipped(&[]), gzipped(&[])),
    ] {
        assert!(rig.exchange(POLL, &gzip, gzipped(&request), response).await.body == expected);
    }

    let sized = plain(&task(Some(1)));
    let OpenCall { call, incoming } = rig.send(POLL, &[], frame(false, &request)).await;
    incoming.answer(&[("content-length", &sized.len().to_string())], sized);
    assert_eq!(call.reply().await.body, plain(&task(None)));
    assert_eq!(
        rig.host.engine().status().poller.decisions,
        5,
        "an empty response is no question for the policy"
    );
}

#[tokio::test]
async fn all_four_kinds_of_pool_are_steered_and_sticky_ones_are_grouped() {
    let mut rig = Rig::start().await.replacing(2).await;
    let sticky = |worker: &str| {
        let queue = TaskQueue {
            name: format!("sticky-{worker}"),
            kind: Kind::Sticky.into(),
            normal_name: "queue".into(),
        };
        plain(&PollRequest { task_queue: Some(queue), ..poll(worker, 5) })
    };
    let nexus = |kind: Kind| {
        let PollRequest { namespace, task_queue, worker_instance_key, poller_pool_info, .. } = poll("a", 5);
        let task_queue = task_queue.map(|queue| TaskQueue { kind: kind.into(), ..queue });
        plain(&NexusPollRequest {
            namespace,
            task_queue,
            worker_instance_key,
            poller_pool_info,
            ..Default::default()
        })
    };
    let workflow_task =
        |delta| plain(&WorkflowTask { task_token: "t".into(), poller_scaling_decision: decision(delta) });
    let nexus_task =
        |delta| plain(&NexusTask { task_token: "t".into(), poller_scaling_decision: decision(delta) });
    for (method, request, response, expected) in [
        (POLL, plain(&poll("a", 5)), plain(&task(None)), plain(&task(Some(2)))),
        ("PollWorkflowTaskQueue", plain(&poll("a", 5)), workflow_task(Some(1)), workflow_task(Some(2))),
        ("PollWorkflowTaskQueue", sticky("a"), workflow_task(None), workflow_task(Some(2))),
        ("PollWorkflowTaskQueue", sticky("b"), workflow_task(Some(-1)), workflow_task(Some(2))),
        ("PollNexusTaskQueue", nexus(Kind::Normal), nexus_task(Some(1)), nexus_task(Some(2))),
        ("PollNexusTaskQueue", nexus(Kind::WorkerCommands), nexus_task(None), nexus_task(None)),
        (POLL, plain(&poll("old-sdk", 0)), plain(&task(Some(1))), plain(&task(Some(1)))),
    ] {
        assert_eq!(rig.exchange(method, &[], request, response).await.body, expected, "{method}");
    }

    let fleets = rig.host.fleets().snapshot();
    assert!(fleets.iter().all(|fleet| fleet.id.queue == "queue"));
    assert_eq!(fleets.iter().map(|fleet| fleet.id.kind).collect::<Vec<_>>(), PoolKind::ALL);
    assert_eq!(fleets.iter().map(|fleet| fleet.pools.len()).collect::<Vec<_>>(), [1, 2, 2, 1]);
}

fn beat(is_autoscaling: bool) -> WorkerHeartbeat {
    WorkerHeartbeat {
        worker_instance_key: "w".into(),
        task_queue: "queue".into(),
        activity_poller_info: Some(PollerInfo { current_pollers: 5, is_autoscaling, target_pollers: 5 }),
        ..WorkerHeartbeat::default()
    }
}

fn heartbeat(is_autoscaling: bool) -> Bytes {
    plain(&HeartbeatRequest {
        namespace: "default".into(),
        worker_heartbeat: vec![prost::Message::encode_to_vec(&beat(is_autoscaling)).into()],
    })
}

impl Rig {
    async fn is_steered(&mut self, headers: &[(&str, &str)], request: PollRequest) -> bool {
        self.exchange(POLL, headers, plain(&request), plain(&task(None))).await.body != plain(&task(None))
    }

    /// Makes a call that upstream answers with UNAUTHENTICATED.
    async fn refuse(&mut self, method: &str, headers: &[(&str, &str)], request: Bytes) {
        let OpenCall { call, incoming } = self.send(method, headers, request).await;
        incoming.fail(&[("grpc-status", "16")]);
        assert_eq!(call.reply().await.status(), 16);
    }
}

#[tokio::test]
async fn a_worker_counts_only_once_upstream_has_accepted_its_credential_for_its_namespace() {
    let mut rig = Rig::start().await.replacing(1).await;
    let [good, bad] =
        ["Bearer good", "Bearer bad"].map(|key| [("authorization", key), ("temporal-namespace", "default")]);
    // Temporal answers this call for anybody.
    rig.exchange("GetSystemInfo", &bad, plain(&()), plain(&())).await;
    rig.refuse("RecordWorkerHeartbeat", &bad, heartbeat(true)).await;
    rig.refuse(POLL, &bad, plain(&poll("w", 99))).await;
    assert!(rig.host.fleets().snapshot().is_empty() && rig.metric("poller_target", &[]) == 0.0);

    assert_eq!(
        [rig.is_steered(&good, poll("w", 5)).await, rig.is_steered(&good, poll("w", 5)).await],
        [false, true]
    );
    assert!(!rig.is_steered(&good, PollRequest { namespace: "other".into(), ..poll("w", 5) }).await);

    let shutdown = ShutdownRequest {
        namespace: "default".into(),
        worker_heartbeat: Some(beat(true)),
        ..Default::default()
    };
    rig.refuse("ShutdownWorker", &bad, plain(&shutdown)).await;
    assert!(rig.is_steered(&good, poll("w", 5)).await, "a stranger cannot remove a worker");
    rig.refuse(POLL, &good, plain(&poll("w", 5))).await;
    assert!(!rig.is_steered(&good, poll("w", 5)).await, "a revoked key starts over");
}

#[tokio::test]
async fn heartbeats_and_shutdowns_reach_the_fleet_view() {
    let mut rig = Rig::start().await.replacing(1).await;
    rig.exchange("RecordWorkerHeartbeat", &[("authorization", "new")], heartbeat(false), plain(&())).await;
    assert!(!rig.is_steered(&[], poll("w", 5)).await, "a fixed pool");

    rig.exchange("RecordWorkerHeartbeat", &[], heartbeat(true), plain(&())).await;
    assert!(rig.is_steered(&[], poll("w", 5)).await);
    assert_eq!(rig.metric("poller_target", &["activity"]), 6.0, "its report, and the +1 sent since");

    let shutdown = ShutdownRequest {
        namespace: "default".into(),
        worker_instance_key: "w".into(),
        task_queue: "queue".into(),
        ..Default::default()
    };
    rig.exchange("ShutdownWorker", &[], plain(&shutdown), plain(&())).await;
    assert!(rig.host.fleets().snapshot().is_empty() && rig.metric("poller_target", &[]) == 0.0);
}

#[tokio::test]
async fn observing_changes_nothing() {
    let mut config = FleetConfig::default();
    config.observe = true;
    let mut rig = Rig::with(|stub| gateway(&[stub], |_| ()).fleets(config)).await.replacing(1).await;
    assert!(!rig.is_steered(&[], poll("w", 5)).await);
    assert_eq!(rig.host.fleets().snapshot()[0].counts.tasks, 1);
}

#[tokio::test]
async fn a_busy_deployment_version_is_not_held_back_by_a_draining_one() {
    let mut rig = Rig::start().await;
    rig.vouch().await;
    let versioned = |worker: &str, build: &str, target| {
        let mode = deployment_options::Mode::Versioned.into();
        let options = DeploymentOptions {
            deployment_name: "shop".into(),
            build_id: build.into(),
            worker_versioning_mode: mode,
        };
        plain(&PollRequest { deployment_options: Some(options), ..poll(worker, target) })
    };
    let _draining = [
        rig.send(POLL, &[], versioned("old-1", "v1", 1)).await,
        rig.send(POLL, &[], versioned("old-2", "v1", 1)).await,
    ];
    let mut targets = [20, 20];
    for round in 0..40 {
        let worker = format!("new-{}", round % 2);
        let target = &mut targets[round % 2];
        let reply = rig.exchange(POLL, &[], versioned(&worker, "v2", *target), plain(&task(Some(1)))).await;
        let decision = ActivityTask::decode(reply.body.slice(5..)).unwrap().poller_scaling_decision;
        *target += decision.unwrap_or_default().poll_request_delta_suggestion;
    }
    assert!(targets.iter().all(|target| (39..=41).contains(target)), "{targets:?}");
    let versions: Vec<_> =
        rig.host.fleets().snapshot().into_iter().map(|fleet| fleet.id.deployment.unwrap()).collect();
    assert_eq!(versions, ["shop.v1", "shop.v2"]);
}
