//! The gRPC calls that an SDK needs to run an activity worker and to start standalone activities.

mod queues;
mod roster;
mod service;

use std::sync::Arc;
use std::time::Duration;

use evenkeel_fleet::Fleets;
use evenkeel_matcher::{Error as MatcherError, Matcher};
use evenkeel_runtime::{Waiters, now};
use evenkeel_wire::workflow::workflow_service_server::WorkflowServiceServer;
use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::replication::ReplicationService;
use crate::{Activities, Listener};
use roster::{Roster, WorkerKey};

/// Temporal's limit, after inflating.
const MAX_REQUEST_BYTES: usize = 4 << 20;
const ADMIN_SERVICE: &str = "/temporal.server.api.adminservice.";
const AGE_ROSTER_EVERY: Duration = Duration::from_secs(5);
const WHAT_IS_SERVED: &str = "Evenkeel's embedded server runs activity workers and standalone activities only; \
                              workflows, Nexus and operator calls need a Temporal server, which `--upstream` puts behind it";

/// A Temporal frontend over the embedded matcher. Every namespace exists.
pub struct Frontend {
    matcher: Arc<Matcher>,
    fleets: Arc<Fleets>,
    activities: Activities,
    roster: Mutex<Roster>,
    /// The open polls of each worker, which its shutdown ends.
    shutdowns: Waiters<WorkerKey>,
    stop: CancellationToken,
}

impl Frontend {
    /// Serves until `stop` is cancelled. Open polls then come back empty.
    pub async fn serve(
        listener: Listener,
        matcher: Arc<Matcher>,
        fleets: Arc<Fleets>,
        activities: Activities,
        replication: Option<ReplicationService>,
        stop: CancellationToken,
    ) {
        let (roster, shutdowns) = Default::default();
        let frontend = Arc::new(Self { matcher, fleets, activities, roster, shutdowns, stop: stop.clone() });
        let service = WorkflowServiceServer::from_arc(frontend.clone())
            .accept_compressed(CompressionEncoding::Gzip)
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        let replication = replication.map(ReplicationService::into_server);
        let service =
            tower::service_fn(move |request: http::Request<hyper::body::Incoming>| {
                match replication.as_ref().filter(|_| request.uri().path().starts_with(ADMIN_SERVICE)) {
                    Some(replication) => replication.clone().oneshot(request).left_future(),
                    None => service.clone().oneshot(request).map_ok(reword_refusal).right_future(),
                }
            });
        tokio::join!(
            listener.serve(service, &stop),
            stop.run_until_cancelled(frontend.activities.run_timers(&frontend.matcher)),
            stop.run_until_cancelled(frontend.age_roster())
        );
    }

    async fn age_roster(&self) {
        loop {
            sleep(AGE_ROSTER_EVERY).await;
            self.roster.lock().tick(now());
        }
    }

    /// The end of a long poll.
    async fn after(&self, patience: Duration) {
        self.stop.run_until_cancelled(sleep(patience)).await;
    }
}

/// A status, which the matcher's errors also convert to.
struct Refusal(Status);

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        refusal.0
    }
}

impl From<MatcherError> for Refusal {
    fn from(error: MatcherError) -> Self {
        let code = match error {
            MatcherError::Invalid(_) => Code::InvalidArgument,
            MatcherError::TooManyAdds(_) | MatcherError::TooManyPolls(_) | MatcherError::TooManyQueues(_) => {
                Code::ResourceExhausted
            }
            // Unlike RESOURCE_EXHAUSTED, this does not halve a worker's pool.
            _ => Code::Unavailable,
        };
        Self(Status::new(code, error.to_string()))
    }
}

/// Puts tonic's own refusals into words that help a person, or that the SDKs recognise.
fn reword_refusal(response: http::Response<tonic::body::Body>) -> http::Response<tonic::body::Body> {
    let Some(status) = Status::from_header_map(response.headers()) else { return response };
    let is_too_large = status.message().contains(&MAX_REQUEST_BYTES.to_string());
    match status.code() {
        Code::Unimplemented if !status.message().contains("compress") => {
            Status::unimplemented(WHAT_IS_SERVED).into_http()
        }
        Code::OutOfRange | Code::ResourceExhausted
            if is_too_large && status.message().starts_with("Error") =>
        {
            Status::resource_exhausted(format!(
                "grpc: received message larger than max ({MAX_REQUEST_BYTES} bytes)"
            ))
            .into_http()
        }
        _ => response,
    }
}
