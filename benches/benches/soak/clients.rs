//! Tenants that start activities through the group. One of them floods, and is refused while there is a rate.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use evenkeel_test_guests::TRIGGER;
use evenkeel_testbed::activities::{connect, start_request};
use evenkeel_wire::workflow::{ActivityRef, Priority, RetryPolicy, StartRequest, outcome};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, interval, sleep};
use tonic::metadata::MetadataValue;
use tonic::{Code, Request};

use crate::cluster::Cluster;
use crate::connection::Connection;
use crate::group::Group;

pub(crate) const TENANT_HEADER: &str = "x-team";
const QUIET_TENANTS: [&str; 4] = ["ads", "billing", "checkout", "search"];
const FLOODING_TENANT: &str = "batch";
const START_EVERY: Duration = Duration::from_millis(100);
const USUAL_STARTS: usize = 5;
const FLOOD_EVERY: Duration = Duration::from_secs(40);
const FLOOD_STARTS: usize = 1000;
const CALLS_AT_ONCE: usize = 32;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A start that is not accepted in this long is starved, and would hang the run.
const ACCEPT_WITHIN: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Clients {
    next_id: Cell<usize>,
    refusals: Cell<usize>,
}

pub(crate) struct Starts {
    /// The activities that the server has accepted.
    pub(crate) ids: Range<usize>,
    pub(crate) refusals: usize,
}

impl Clients {
    pub(crate) async fn keep_starting(&self, group: &Group, until: Instant) -> Starts {
        let connection = Connection::spreading(&group.addresses());
        let first = self.next_id.get();

        let quiet = async {
            let mut pace = interval(START_EVERY);
            for tenant in QUIET_TENANTS.into_iter().cycle() {
                if pace.tick().await >= until {
                    break;
                }
                self.start_many(&connection, tenant, USUAL_STARTS).await;
                provoke_faulty_policy(&connection, tenant).await;
            }
        };
        let floods = async {
            let mut pace = interval(FLOOD_EVERY);
            let times = (until - Instant::now()).div_duration_f64(FLOOD_EVERY).ceil() as usize;
            for _ in 0..times {
                pace.tick().await;
                self.start_many(&connection, FLOODING_TENANT, FLOOD_STARTS).await;
            }
        };
        tokio::join!(quiet, floods);
        Starts { ids: first..self.next_id.get(), refusals: self.refusals.take() }
    }

    async fn start_many(&self, connection: &Connection, tenant: &'static str, count: usize) {
        let first = self.next_id.get();
        self.next_id.set(first + count);
        stream::iter(first..first + count)
            .for_each_concurrent(CALLS_AT_ONCE, |id| self.start(connection, tenant, id))
            .await;
    }

    /// Retries as an SDK does, with the same request id.
    async fn start(&self, connection: &Connection, tenant: &'static str, id: usize) {
        let deadline = Instant::now() + ACCEPT_WITHIN;
        loop {
            let request = as_tenant(tenant, activity(id));
            let Err(status) = connection.client().start_activity_execution(request).await else { return };
            assert!(Instant::now() < deadline, "activity {id} is never accepted: {status}");
            match status.code() {
                Code::ResourceExhausted => {
                    self.refusals.set(self.refusals.get() + 1);
                    sleep(PAUSE_AFTER_REFUSAL).await;
                }
                Code::InvalidArgument | Code::AlreadyExists | Code::FailedPrecondition => {
                    panic!("activity {id} is rejected for good: {status}")
                }
                _ => sleep(PAUSE).await,
            }
        }
    }
}

fn activity(id: usize) -> StartRequest {
    StartRequest {
        request_id: id.to_string(),
        start_to_close_timeout: Duration::from_secs(2).try_into().ok(),
        retry_policy: Some(RetryPolicy {
            maximum_interval: Duration::from_secs(1).try_into().ok(),
            ..Default::default()
        }),
        priority: Some(Priority {
            priority_key: (id % 3) as i32,
            fairness_key: (id % 7).to_string(),
            fairness_weight: 0.0,
        }),
        ..start_request(&id.to_string())
    }
}

fn as_tenant(tenant: &'static str, start: StartRequest) -> Request<StartRequest> {
    let mut request = Request::new(start);
    request.metadata_mut().insert(TENANT_HEADER, MetadataValue::from_static(tenant));
    request.set_timeout(CALL_TIMEOUT);
    request
}

/// Makes the call at which a faulty admission policy misbehaves. It has no activity id, so it starts nothing.
async fn provoke_faulty_policy(connection: &Connection, tenant: &'static str) {
    let start = StartRequest { namespace: "x".repeat(TRIGGER.into()), ..start_request("") };
    let reply = connection.client().start_activity_execution(as_tenant(tenant, start)).await;
    assert!(reply.is_err(), "a start with no activity id is accepted");
}

/// Waits for each activity's outcome, which must be its own id.
pub(crate) async fn check_results(cluster: &Cluster, ids: Range<usize>) {
    let client = connect(cluster.server.listen_address().unwrap()).await;
    let check = |id: usize| {
        let mut client = client.clone();
        let activity =
            ActivityRef { namespace: "default".into(), activity_id: id.to_string(), run_id: String::new() };
        async move {
            loop {
                let reply = client.poll_activity_execution(activity.clone()).await;
                if let Ok(Some(outcome)) = reply.map(|reply| reply.into_inner().outcome) {
                    return assert_eq!(
                        outcome.value,
                        Some(outcome::Value::Result(activity.activity_id.into()))
                    );
                }
                sleep(PAUSE).await;
            }
        }
    };
    stream::iter(ids).for_each_concurrent(CALLS_AT_ONCE, check).await;
}
