//! The handlers, one for each call.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use evenkeel_matcher::{Dispatch, Error as MatcherError};
use evenkeel_wire::workflow::workflow_service_server::WorkflowService;
use evenkeel_wire::workflow::*;
use tokio::time::{Instant, timeout};
use tonic::{Request, Response, Status};
use uuid::Uuid;

use super::Frontend;
use crate::activities::{Run, Started, Token, check_queue};
use crate::{grpc_timeout, workers};

/// A long poll ends this long before its deadline, so that no task is sent to a caller who has given up.
const DEADLINE_MARGIN: Duration = Duration::from_secs(1);
const MAX_OUTCOME_WAIT: Duration = Duration::from_secs(60);

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl WorkflowService for Frontend {
    async fn get_system_info(&self, _: Request<Empty>) -> Reply<SystemInfo> {
        let capabilities = Some(system_info::Capabilities { activity_failure_include_heartbeat: true });
        Ok(Response::new(SystemInfo { capabilities }))
    }

    async fn describe_namespace(
        &self,
        request: Request<DescribeNamespaceRequest>,
    ) -> Reply<DescribeNamespaceResponse> {
        let name = request.into_inner().namespace;
        // `worker_poll_complete_on_shutdown` is left out: `ShutdownWorker` does not end open polls.
        let capabilities = namespace_info::Capabilities {
            worker_heartbeats: true,
            standalone_activities: true,
            poller_autoscaling: true,
        };
        let state = namespace_info::State::Registered.into();
        let info = NamespaceInfo { id: name.clone(), name, state, capabilities: Some(capabilities) };
        Ok(Response::new(DescribeNamespaceResponse { namespace_info: Some(info) }))
    }

    async fn poll_activity_task_queue(&self, request: Request<PollRequest>) -> Reply<ActivityTask> {
        let deadline = deadline(&request)
            .ok_or_else(|| Status::invalid_argument("a poll needs a deadline; use 70 s"))?;
        if deadline < 2 * DEADLINE_MARGIN {
            return Err(Status::failed_precondition("a poll's deadline must be at least 2 s away; use 70 s"));
        }
        let poll = workers::activity_poll(request.into_inner());
        check_queue(&poll.worker.namespace, &poll.worker.queue)?;

        let start = |token: Bytes| {
            self.with_attempt(&token, |run, now, token| run.start(now, token, &poll.worker.identity)).ok()
        };
        let polled = self
            .stop
            .run_until_cancelled(self.matcher.poll_with(&poll, deadline - DEADLINE_MARGIN, start))
            .await;
        Ok(Response::new(match polled.transpose().map_err(refusal)?.flatten() {
            Some(Dispatch { task, suggestion, .. }) => ActivityTask {
                poller_scaling_decision: suggestion
                    .map(|delta| ScalingDecision { poll_request_delta_suggestion: delta }),
                ..task
            },
            None => ActivityTask::default(),
        }))
    }

    async fn respond_activity_task_completed(&self, request: Request<CompleteRequest>) -> Reply<Empty> {
        let CompleteRequest { task_token, result } = request.into_inner();
        self.with_attempt(&task_token, |run, now, token| run.complete(now, token, result.unwrap_or_default()))
            .map(empty)
    }

    async fn respond_activity_task_failed(&self, request: Request<FailRequest>) -> Reply<Empty> {
        let FailRequest { task_token, failure, last_heartbeat_details } = request.into_inner();
        let failure = failure.unwrap_or_default();
        self.activities
            .lock()
            .make_room(0, failure.len() + last_heartbeat_details.as_ref().map_or(0, Bytes::len))?;
        self.with_attempt(&task_token, |run, now, token| {
            run.fail(now, token, failure, last_heartbeat_details)
        })
        .map(empty)
    }

    async fn respond_activity_task_canceled(&self, request: Request<ProgressRequest>) -> Reply<Empty> {
        let ProgressRequest { task_token, details } = request.into_inner();
        self.with_attempt(&task_token, |run, now, token| run.confirm_cancel(now, token, details)).map(empty)
    }

    async fn record_activity_task_heartbeat(
        &self,
        request: Request<ProgressRequest>,
    ) -> Reply<ProgressResponse> {
        let ProgressRequest { task_token, details } = request.into_inner();
        self.activities.lock().make_room(0, details.as_ref().map_or(0, Bytes::len))?;
        let cancel_requested =
            self.with_attempt(&task_token, |run, now, token| run.heartbeat(now, token, details))?;
        Ok(Response::new(ProgressResponse { cancel_requested }))
    }

    async fn record_worker_heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<Empty> {
        let HeartbeatRequest { namespace, worker_heartbeat } = request.get_ref();
        for beat in worker_heartbeat {
            workers::record_heartbeat(&self.fleets, Instant::now().into_std(), namespace, beat);
        }
        Ok(Response::new(Empty {}))
    }

    async fn shutdown_worker(&self, request: Request<ShutdownRequest>) -> Reply<Empty> {
        workers::record_shutdown(&self.fleets, Instant::now().into_std(), request.into_inner());
        Ok(Response::new(Empty {}))
    }

    async fn start_activity_execution(&self, request: Request<StartRequest>) -> Reply<StartResponse> {
        let id = Uuid::new_v4();
        let started = self.activities.lock().start(self.now(), id, request.into_inner())?;
        let (id, started) = match started {
            Started::Existing(id) => (id, false),
            Started::New { attempt, replaces } => {
                let added = self.matcher.add(&attempt.queue, attempt.token.encode()).await;
                added.inspect_err(|_| self.activities.lock().abandon(id, replaces)).map_err(refusal)?;
                (id, true)
            }
        };
        Ok(Response::new(StartResponse { run_id: id.to_string(), started }))
    }

    async fn poll_activity_execution(&self, request: Request<ActivityRef>) -> Reply<OutcomeResponse> {
        let patience =
            deadline(&request).unwrap_or(Duration::MAX).saturating_sub(DEADLINE_MARGIN).min(MAX_OUTCOME_WAIT);
        let ActivityRef { namespace, activity_id, run_id } = request.get_ref();
        let (run_id, closed) = self
            .activities
            .lock()
            .find(namespace, activity_id, run_id)
            .map(|run| (run.id.to_string(), run.closed.clone()))?;
        if !matches!(timeout(patience, self.stop.run_until_cancelled(closed.cancelled())).await, Ok(Some(())))
        {
            return Ok(Response::new(OutcomeResponse::default()));
        }
        let outcome = self.activities.lock().find(namespace, activity_id, &run_id)?.outcome();
        Ok(Response::new(OutcomeResponse { run_id, outcome }))
    }

    async fn describe_activity_execution(
        &self,
        request: Request<DescribeActivityRequest>,
    ) -> Reply<DescribeActivityResponse> {
        let (request, activities) = (request.get_ref(), self.activities.lock());
        let run = activities.find(&request.namespace, &request.activity_id, &request.run_id)?;
        Ok(Response::new(DescribeActivityResponse {
            run_id: run.id.to_string(),
            info: Some(run.info()),
            input: run.request.input.clone().filter(|_| request.include_input),
            outcome: run.outcome().filter(|_| request.include_outcome),
        }))
    }

    async fn request_cancel_activity_execution(&self, request: Request<ActivityRef>) -> Reply<Empty> {
        let (ActivityRef { namespace, activity_id, run_id }, mut activities) =
            (request.get_ref(), self.activities.lock());
        let id = activities.find(namespace, activity_id, run_id)?.id;
        activities.update(id, |run| run.request_cancel(self.now())).map(empty)
    }
}

impl Frontend {
    fn with_attempt<T>(
        &self,
        token: &[u8],
        change: impl FnOnce(&mut Run, SystemTime, Token) -> Result<T, Status>,
    ) -> Result<T, Status> {
        let token = Token::decode(token)?;
        self.activities.lock().update(token.run, |run| change(run, self.now(), token))
    }
}

fn empty((): ()) -> Response<Empty> {
    Response::new(Empty {})
}

fn refusal(error: MatcherError) -> Status {
    match error {
        MatcherError::NameTooLong => Status::invalid_argument(error.to_string()),
        _ => Status::resource_exhausted(error.to_string()),
    }
}

fn deadline<T>(request: &Request<T>) -> Option<Duration> {
    grpc_timeout::read(request.metadata().as_ref())
}
