//! The gRPC calls that an SDK needs to run an activity worker and to start standalone activities.

mod admission;
mod queues;
mod roster;
mod service;

use std::sync::Arc;
use std::time::Duration;

use evenkeel_fleet::dispatch::{GatedPoll, Turn};
use evenkeel_fleet::{Fleets, Poll};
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

use crate::health::grpc::Method as HealthMethod;
use crate::replication::ReplicationService;
use crate::temporal::tasks::Report;
use crate::temporal::turn;
use crate::traffic::Observed;
use crate::{Activities, Health, Listener, Traffic};
use roster::{Roster, WorkerKey};

/// This is Temporal's limit, and counts the bytes after inflating.
const MAX_REQUEST_BYTES: usize = 4 << 20;
const ADMIN_SERVICE: &str = "/temporal.server.api.adminservice.";
const EXPIRE_WORKERS_EVERY: Duration = Duration::from_secs(5);
const WHAT_IS_SERVED: &str = "Evenkeel's embedded server runs activity workers and standalone activities only; \
                              workflows, Nexus and operator calls need a Temporal server, with Evenkeel as its gateway";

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
    #[allow(clippy::too_many_arguments, reason = "each is a part of the host, with a type of its own")]
    pub async fn serve(
        listener: Listener,
        matcher: Arc<Matcher>,
        fleets: Arc<Fleets>,
        activities: Activities,
        replication: Option<ReplicationService>,
        traffic: Arc<Traffic>,
        health: Arc<Health>,
        stop: CancellationToken,
    ) {
        let frontend = Arc::new(Self {
            matcher,
            fleets,
            activities,
            roster: Mutex::default(),
            shutdowns: Waiters::default(),
            stop: stop.clone(),
        });

        let workflow_service = WorkflowServiceServer::from_arc(frontend.clone())
            .accept_compressed(CompressionEncoding::Gzip)
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        let admin_service = replication.map(ReplicationService::into_server);
        let service = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
            if let Some(method) = HealthMethod::at(request.uri().path()) {
                return method.serve(request, health.clone()).boxed().left_future();
            }
            let is_admin_call = request.uri().path().starts_with(ADMIN_SERVICE);
            let response = match &admin_service {
                Some(admin_service) if is_admin_call => admin_service.clone().oneshot(request).left_future(),
                _ => workflow_service.clone().oneshot(request).map_ok(reword_refusal).right_future(),
            };
            response.right_future()
        });

        tokio::join!(
            listener.serve(Observed { service, traffic }, &stop),
            stop.run_until_cancelled(frontend.activities.run_timers(&frontend.matcher)),
            stop.run_until_cancelled(frontend.expire_workers())
        );
    }

    async fn expire_workers(&self) {
        loop {
            sleep(EXPIRE_WORKERS_EVERY).await;
            self.roster.lock().remove_expired(now());
        }
    }

    async fn wait_for_turn(&self, poll: &Poll, gated: &mut GatedPoll, deadline: Duration) -> Turn {
        if let Some(turn) = turn::turn_at_once(gated).await {
            return turn;
        }
        // The matcher tells the fleet view only of the polls that reach it, and the worker is not silent meanwhile.
        let _in_view = self.fleets.open_poll(now(), poll);
        turn::hold(gated, Some(deadline), &self.stop).await
    }

    /// Tells the dispatcher how a report on a task was answered, and passes the answer on.
    fn note_report<T>(&self, report: Report, token: &[u8], answer: Result<T, Status>) -> Result<T, Status> {
        let dispatcher = self.fleets.dispatcher();
        let code = answer.as_ref().map_or_else(Status::code, |_| Code::Ok);
        report.apply(dispatcher, dispatcher.key_of_token(token), code);
        answer
    }

    /// Waits for a long poll to end, which is after `patience` or when the server stops.
    async fn end_of_poll(&self, patience: Duration) {
        self.stop.run_until_cancelled(sleep(patience)).await;
    }
}

/// The error of a call. It is a status, which the matcher's errors also convert to.
struct CallError(Status);

impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        error.0
    }
}

impl From<MatcherError> for CallError {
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
    let message = status.message();

    let is_unknown_call = status.code() == Code::Unimplemented && !message.contains("compress");
    if is_unknown_call {
        return Status::unimplemented(WHAT_IS_SERVED).into_http();
    }

    let is_too_large = matches!(status.code(), Code::OutOfRange | Code::ResourceExhausted)
        && message.starts_with("Error")
        && message.contains(&MAX_REQUEST_BYTES.to_string());
    if is_too_large {
        let message = format!("grpc: received message larger than max ({MAX_REQUEST_BYTES} bytes)");
        return Status::resource_exhausted(message).into_http();
    }
    response
}
