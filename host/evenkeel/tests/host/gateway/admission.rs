//! The admission hook in a gateway between stubs, and on the embedded server.

use bytes::Bytes;
use evenkeel::engine::{Builtin, Settings};
use evenkeel_test_guests::{TRIGGER, misdeed};
use evenkeel_testbed::protobuf::{field, find};
use evenkeel_testbed::succeed;

use super::*;
use crate::support::{connect as connect_client, start_request, start_server, write};

const START: &str = "StartWorkflowExecution";
const RESOURCE_EXHAUSTED: u8 = 8;

async fn with_fair_tenants(settings: &str) -> Rig {
    let rig = Rig::start().await;
    let upload =
        Upload::new(Builtin::FairTenants.component()).settings(settings.parse::<Settings>().unwrap());
    rig.host.upload(upload).await.unwrap();
    rig
}

fn start(namespace: &str, request_id: &str) -> Vec<u8> {
    [field(1, namespace), field(2, "order"), field(10, request_id)].concat()
}

impl Rig {
    /// Makes a call that upstream ends with this status. Returns the request that upstream got, or else the reply.
    async fn offer(
        &mut self,
        method: &str,
        headers: &[(&str, &str)],
        body: Bytes,
        status: &str,
    ) -> Result<Bytes, Reply> {
        let mut reply = Box::pin(self.peer.call(&path(method), headers, body).reply());
        let mut incoming = tokio::select! {
            reply = &mut reply => return Err(reply),
            incoming = self.stub.next() => incoming,
        };
        let request = incoming.body().await;
        incoming.fail(&[("grpc-status", status)]);
        reply.await;
        Ok(request)
    }

    async fn admits(&mut self, headers: &[(&str, &str)], request_id: &str, status: &str) -> bool {
        self.offer(START, headers, frame(false, &start("default", request_id)), status).await.is_ok()
    }
}

#[tokio::test]
async fn a_start_of_any_size_gets_its_tenants_key_and_keeps_every_other_byte() {
    let mut rig = with_fair_tenants(r#"tenant_from = "header:x-team""#).await;
    let headers = [("x-team", "billing"), ("grpc-encoding", "gzip")];
    for input_bytes in [0, 300_000, 4_000_000] {
        let request = [start("default", ""), field(5, vec![7; input_bytes]), field(999, "unknown")].concat();
        let expected = frame(false, &[request.clone(), field(27, field(2, "billing"))].concat());
        for body in [frame(false, &request), gzipped(&request)] {
            assert!(rig.offer(START, &headers, body, "0").await.unwrap() == expected, "{input_bytes}");
        }
    }

    let with_update =
        [field(1, "default"), field(2, field(1, start("default", ""))), field(2, field(2, ""))].concat();
    let edited = rig.offer("ExecuteMultiOperation", &headers, frame(false, &with_update), "0").await.unwrap();
    assert_eq!(find(&edited[5..], &[2, 1, 27, 2]), [b"billing"]);
}

#[tokio::test]
async fn a_refusal_names_the_limit_and_spares_retries_workers_and_cancellations() {
    let mut rig = with_fair_tenants("rate = 0.001").await;
    assert!(rig.admits(&[], "first", "0").await);

    let refused = rig.offer(START, &[], frame(false, &start("default", "second")), "0").await.unwrap_err();
    assert_eq!(refused.status(), RESOURCE_EXHAUSTED);
    let status = tonic::Status::from_header_map(&refused.headers).unwrap();
    assert!(status.message().contains(r#"tenant "default" is over its rate limit of 0.001"#), "{status}");

    assert!(rig.admits(&[], "first", "0").await);
    for method in [
        "RespondActivityTaskCompleted",
        "RequestCancelWorkflowExecution",
        "TerminateWorkflowExecution",
        "QueryWorkflow",
    ] {
        assert!(rig.offer(method, &[], frame(false, &field(1, "default")), "0").await.is_ok(), "{method}");
    }
    assert_eq!(rig.metric("tenant_refusals_total", &["default"]), 1.0);
}

#[tokio::test]
async fn a_caller_that_upstream_refuses_spends_nobodys_allowance() {
    let mut rig = with_fair_tenants("tenant_from = 'header:x-team'\nrate = 0.001\nburst = 3").await;
    let member = [("x-team", "billing"), ("authorization", "good")];
    let stranger = [("x-team", "billing"), ("authorization", "bad")];
    assert!(rig.admits(&member, "", "0").await);
    for status in ["16", "7", "5", "14"].repeat(5) {
        assert!(rig.admits(&stranger, "", status).await);
    }
    assert_eq!([rig.admits(&member, "", "0").await, rig.admits(&member, "", "0").await], [true, true]);
    assert!(!rig.admits(&member, "", "0").await);
}

#[tokio::test]
async fn no_policy_is_shown_a_credential() {
    let mut rig = with_fair_tenants(r#"tenant_from = "header:x-api-key""#).await;
    assert!(rig.admits(&[("x-api-key", "secret")], "", "0").await);
    assert_eq!(rig.metric("tenant_calls_total", &["default"]), 1.0);
}

#[tokio::test]
async fn under_a_policy_that_traps_or_loops_every_call_passes_unchanged() {
    for misdeed in [misdeed::PANIC, misdeed::LOOP] {
        let mut rig = Rig::start().await;
        rig.host.upload(Upload::new(Guest::admission("bad").when_triggered(misdeed).build())).await.unwrap();
        let request = frame(false, &start(&"x".repeat(TRIGGER.into()), ""));
        for _ in 0..20 {
            assert_eq!(rig.offer(START, &[], request.clone(), "0").await.unwrap(), request);
        }
        assert!(rig.metric("policy_faults_total", &["admission"]) >= 1.0);
    }
}

#[tokio::test]
async fn the_embedded_server_takes_tenants_in_turns_and_ranks_them() {
    let server = start_server(&["--set=matcher.fairness=true", "--set=matcher.partitions=1"]);
    assert!(succeed(&mut server.command(&["tenants"])).contains("builtin:fair-tenants"));
    let settings = write(
        &server.data,
        "tenants.toml",
        "\u{feff}tenant_from = 'header:x-team'\r\nrate = 0.01\r\nburst = 30\r\n",
    );
    succeed(server.command(&["policy", "upload", "builtin:fair-tenants", "--settings"]).arg(settings));

    let mut client = connect_client(&server.listen).await;
    let mut refused = 0;
    for (number, team) in ["noisy"; 40].into_iter().chain(["quiet"; 2]).enumerate() {
        let mut request = tonic::IntoRequest::into_request(start_request(&format!("{team}-{number}")));
        request.metadata_mut().insert("x-team", team.parse().unwrap());
        refused += usize::from(client.start_activity_execution(request).await.is_err());
    }
    assert_eq!(refused, 10);

    let mut quiet = 0;
    for _ in 0..6 {
        let task = client.poll_activity_task_queue(poll_request("worker", 1, 30)).await.unwrap().into_inner();
        quiet += usize::from(task.activity_id.starts_with("quiet"));
    }
    assert_eq!(quiet, 2);

    let tenants = server.json(&["tenants"]);
    assert!(
        tenants[0]["tenant"] == "noisy" && tenants[0]["refused"] == 10 && tenants[1]["tasks"] == 2,
        "{tenants}"
    );
    assert!(succeed(&mut server.command(&["tenants", "--by=refusals", "--limit=1"])).contains("And 1 more"));
}

#[tokio::test]
async fn a_start_with_no_room_for_an_edit_is_charged_and_one_too_large_to_read_is_not() {
    const MAX_REQUEST_BYTES: usize = 4 << 20;
    let mut rig = with_fair_tenants("rate = 0.001").await;
    let start_with =
        |input_bytes: usize| frame(false, &[start("default", ""), field(5, vec![7; input_bytes])].concat());

    let nearly_full = start_with(MAX_REQUEST_BYTES - 500);
    assert!(rig.offer(START, &[], nearly_full.clone(), "0").await.unwrap() == nearly_full);
    assert!(!rig.admits(&[], "", "0").await, "the tenant's one token is spent");

    let unread_before = rig.metric("gateway_unread_messages_total", &["too_large"]);
    let too_large = start_with(MAX_REQUEST_BYTES);
    assert!(rig.offer(START, &[], too_large.clone(), "0").await.unwrap() == too_large);
    assert!(rig.metric("gateway_unread_messages_total", &["too_large"]) > unread_before);
}

#[tokio::test]
async fn the_list_of_tenants_is_bounded() {
    let server = start_server(&[]);
    // A refused start has a tenant, and costs no write.
    let settings = "tenant_from = 'header:x-team'\nrules = [{ tenant = '*', refuse = 'closed' }]";
    let settings = write(&server.data, "tenants.toml", settings);
    succeed(server.command(&["policy", "upload", "builtin:fair-tenants", "--settings"]).arg(settings));

    let mut client = connect_client(&server.listen).await;
    for team in 0..1001 {
        let mut request = tonic::IntoRequest::into_request(start_request("order"));
        request.metadata_mut().insert("x-team", format!("team-{team}").parse().unwrap());
        assert!(client.start_activity_execution(request).await.is_err());
    }
    assert_eq!(server.json(&["tenants", "--limit=2000"]).as_array().unwrap().len(), 1000);
}
