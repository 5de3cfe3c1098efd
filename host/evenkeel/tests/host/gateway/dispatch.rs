//! The tasks that the gateway follows, the polls that it holds, and the eager tasks that it stops.

use evenkeel::engine::{Action, Builtin, Hook, Origin, Pauser};
use evenkeel::fleet::{FleetConfig, Load};
use prost::encoding;

use super::*;

const COMPLETE_WORKFLOW_TASK: &str = "RespondWorkflowTaskCompleted";
const GZIP: [(&str, &str); 1] = [("grpc-encoding", "gzip")];

fn field(number: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    encoding::bytes::encode(number, &value.as_ref().to_vec(), &mut out);
    out
}

fn flag(number: u32) -> Vec<u8> {
    let mut out = Vec::new();
    encoding::bool::encode(number, &true, &mut out);
    out
}

fn activity(id: &str) -> ActivityTask {
    ActivityTask {
        task_token: id.to_owned().into(),
        workflow_namespace: "default".into(),
        workflow_execution: Some(field(1, "workflow").into()),
        activity_id: id.into(),
        ..ActivityTask::default()
    }
}

/// A workflow task's completion that schedules one activity. `more` are further fields.
fn completion(is_eager: bool, more: &[Vec<u8>]) -> Vec<u8> {
    let eager = if is_eager { flag(12) } else { Vec::new() };
    let attributes = [field(1, "id"), field(4, field(1, "queue")), eager, field(99, "unknown")].concat();
    [field(2, field(2, attributes)), field(3, "1@host"), field(9, "default"), more.concat()].concat()
}

impl Rig {
    async fn limited_to(limit: u32) -> Self {
        let mut rig = Self::start().await;
        rig.host.upload(Upload::new(Guest::dispatch("limit").limiting(limit).build())).await.unwrap();
        rig.vouch().await;
        rig
    }

    async fn hand_out(&mut self, id: &str) {
        self.exchange(POLL, &[], plain(&poll("w", 5)), plain(&activity(id))).await;
    }

    /// Sends a poll, and waits until the gateway holds it.
    async fn held_poll(&mut self, headers: &[(&str, &str)]) -> Call {
        let call = self.peer.call(&path(POLL), headers, plain(&poll("w", 5)));
        eventually("the poll is held", || self.load().held_polls == 1).await;
        call
    }

    /// Returns the request as it reaches upstream.
    async fn forwarded(&mut self, method: &str, request: &[u8]) -> Bytes {
        let call = self.peer.call(&path(method), &[], frame(false, request));
        let mut incoming = self.stub.next().await;
        let body = incoming.body().await;
        incoming.answer(&[], plain(&()));
        call.reply().await;
        body
    }

    fn load(&self) -> Load {
        self.host.fleets().snapshot()[0].pools[0].load.unwrap()
    }
}

#[tokio::test]
async fn a_task_is_followed_to_its_result_by_token_or_id_at_any_size_even_when_only_observing() {
    let mut observing = FleetConfig::default();
    observing.observe = true;
    let mut rig = Rig::with(|stub| gateway(&[stub], |_| ()).fleets(observing)).await;
    rig.vouch().await;

    let mut rng = fastrand::Rng::with_seed(1);
    let large = field(7, Vec::from_iter((0..2 << 20).map(|_| rng.u8(..))));
    let by_token = field(1, "a");
    let by_id = [field(1, "default"), field(2, "workflow"), field(4, "a")].concat();
    let mut completed = 0;
    for (method, name) in
        [("RespondActivityTaskCompleted", by_token), ("RespondActivityTaskCompletedById", by_id)]
    {
        for message in [name.clone(), [&name[..], &large].concat(), [&large[..], &name].concat()] {
            for request in [frame(false, &message), gzipped(&message)] {
                rig.exchange(POLL, &GZIP, plain(&poll("w", 5)), gzipped(&activity("a").encode_to_vec()))
                    .await;
                assert_eq!(rig.load().in_flight, 1);
                rig.exchange(method, &GZIP, request, plain(&())).await;
                completed += 1;
                eventually(method, || rig.load().completed == completed).await;
            }
        }
    }

    rig.hand_out("b").await;
    rig.exchange("RespondActivityTaskFailed", &[], frame(false, &field(1, "b")), plain(&())).await;
    eventually("the failure is counted", || rig.load().failed == 1).await;
    assert_eq!(rig.load().in_flight, 0);
}

#[tokio::test]
async fn only_a_result_that_upstream_takes_frees_the_next_poll() {
    let mut rig = Rig::limited_to(1).await;
    rig.hand_out("a").await;
    let _held = rig.held_poll(&[]).await;

    let result = frame(false, &field(1, "a"));
    let OpenCall { call, incoming } = rig.send("RespondActivityTaskCompleted", &[], result.clone()).await;
    incoming.fail(&[("grpc-status", "7")]);
    call.reply().await;
    assert_eq!((rig.load().in_flight, rig.load().held_polls), (1, 1));

    rig.exchange("RespondActivityTaskCompleted", &[], result, plain(&())).await;
    assert!(rig.stub.next().await.body().await == plain(&poll("w", 5)));
}

#[tokio::test]
async fn a_held_poll_is_answered_empty_before_its_deadline() {
    let mut rig = Rig::limited_to(1).await;
    rig.hand_out("a").await;
    let reply = rig.peer.call(&path(POLL), &[("grpc-timeout", "2S")], plain(&poll("w", 5))).reply().await;
    assert_eq!((reply.status(), reply.body), (0, plain(&())));
    assert_eq!(rig.metric("tasks_in_flight", &["default", "queue", "", "1@host", "w"]), 1.0);
}

#[tokio::test]
async fn a_pause_or_a_swap_frees_a_held_poll() {
    for is_pause in [true, false] {
        let mut rig = Rig::limited_to(1).await;
        rig.hand_out("a").await;
        let _held = rig.held_poll(&[]).await;
        if is_pause {
            rig.host.engine().act(Action::Pause(Pauser::Operator), &Origin::default()).unwrap();
        } else {
            rig.host
                .upload(Upload::new(Builtin::PassThrough.component()).hook(Hook::Dispatch))
                .await
                .unwrap();
        }
        assert!(rig.stub.next().await.body().await == plain(&poll("w", 5)));
    }
}

#[tokio::test]
async fn a_gateway_that_stops_answers_its_held_polls_empty() {
    let mut rig = Rig::limited_to(1).await;
    rig.hand_out("a").await;
    let held = rig.held_poll(&[]).await;
    let (reply, _stopped) = tokio::join!(held.reply(), rig.host.shutdown());
    assert_eq!((reply.status(), reply.body), (0, plain(&())));
}

#[tokio::test]
async fn eager_activities_are_counted_and_under_a_limit_are_not_asked_for() {
    let mut rig = Rig::start().await;
    rig.vouch().await;
    rig.hand_out("a").await;
    let response = frame(false, &field(2, activity("eager").encode_to_vec()));
    rig.exchange(COMPLETE_WORKFLOW_TASK, &[], frame(false, &completion(true, &[])), response).await;
    assert_eq!(rig.load().in_flight, 2);

    let mut rig = Rig::limited_to(5).await;
    rig.hand_out("a").await;
    for more in [field(4, "sticky"), field(98, vec![7; 1 << 20])] {
        let more = [more];
        let forwarded = rig.forwarded(COMPLETE_WORKFLOW_TASK, &completion(true, &more)).await;
        assert!(forwarded == frame(false, &completion(false, &more)));
    }
}

#[tokio::test]
async fn a_drained_worker_gets_no_task_without_a_poll_either() {
    let mut rig = Rig::start().await;
    rig.host.fleets().dispatcher().set_drained(std::time::Instant::now(), "1@host", true);

    let asks_for_more = [field(4, "sticky"), flag(5)];
    let forwarded = rig.forwarded(COMPLETE_WORKFLOW_TASK, &completion(true, &asks_for_more)).await;
    assert_eq!(forwarded, frame(false, &completion(false, &[])));

    let runs_a_local_activity = [flag(5), flag(6)];
    let forwarded = rig.forwarded(COMPLETE_WORKFLOW_TASK, &completion(true, &runs_a_local_activity)).await;
    assert_eq!(forwarded, frame(false, &completion(false, &runs_a_local_activity)));

    for (identity, kept) in [("1@host", Vec::new()), ("another", flag(17))] {
        let forwarded =
            rig.forwarded("StartWorkflowExecution", &[field(9, identity), flag(17)].concat()).await;
        assert_eq!(forwarded, frame(false, &[field(9, identity), kept].concat()));
    }
}
