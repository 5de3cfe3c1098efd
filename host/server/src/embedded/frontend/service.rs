//! The handlers, one for each call.

use std::time::Duration;

use evenkeel_fleet::MAX_NAME_BYTES;
use evenkeel_fleet::dispatch::{Caller, PollEnd, Turn};
use evenkeel_matcher::Dispatch;
use evenkeel_policy::dispatch::Outcome;
use evenkeel_runtime::now;
use evenkeel_wire::workflow::workflow_service_server::WorkflowService;
use evenkeel_wire::workflow::*;
use prost::Message;
use tonic::{Code, Request, Response, Status};

use super::{CallError, Frontend, WorkerKey, admission, queues};
use crate::embedded::activities::{check_queue, refuse_if};
use crate::net::grpc_timeout;
use crate::temporal::admission::reception_of;
use crate::temporal::tasks::{self, Report};
use crate::temporal::workers;

/// A long poll ends this long before its deadline, so that no task is sent to a caller who has given up.
const DEADLINE_MARGIN: Duration = Duration::from_secs(1);
const MAX_OUTCOME_WAIT: Duration = Duration::from_secs(60);
/// The most heartbeats in one request, which has one for each worker of a process.
const MAX_HEARTBEATS: usize = 1000;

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
        let capabilities = namespace_info::Capabilities {
            worker_heartbeats: true,
            standalone_activities: true,
            worker_poll_complete_on_shutdown: true,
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

        let worker = WorkerKey {
            namespace: poll.worker.namespace.clone(),
            instance_key: poll.worker.instance_key.clone(),
        };
        let mut shutdown = self.shutdowns.register(worker.clone());
        if self.roster.lock().has_departed(&worker) {
            return Ok(Response::new(ActivityTask::default()));
        }

        let arrived = now();
        let mut gated = self.fleets.dispatcher().open_poll(arrived, &poll, Caller::Known);
        if self.wait_for_turn(&poll, &mut gated, deadline).await == Turn::Empty {
            gated.end(now(), PollEnd::Unanswered);
            return Ok(Response::new(ActivityTask::default()));
        }

        let patience = (deadline - DEADLINE_MARGIN).saturating_sub(now() - arrived);
        let give_up = async {
            tokio::select! {
                () = shutdown.woken() => {}
                () = self.end_of_poll(patience) => {}
            }
        };
        let identity = &poll.worker.identity;
        let start = |token| async move {
            self.activities.start_attempt(token, identity.clone()).await.map_err(CallError)
        };
        let Dispatch { mut task, suggestion, .. } = match self.matcher.poll_with(&poll, give_up, start).await
        {
            Ok(Some(dispatch)) => dispatch,
            Ok(None) => {
                gated.end(now(), PollEnd::Empty);
                return Ok(Response::new(ActivityTask::default()));
            }
            Err(error) => {
                gated.end(now(), PollEnd::Unanswered);
                return Err(error.into());
            }
        };

        if let Some(followed) = tasks::followed(&task) {
            self.fleets.dispatcher().start_task(now(), gated, &followed);
            if let Some(priority) = &task.priority {
                self.fleets.admitter().note_task(now(), &priority.fairness_key, followed.wait);
            }
        }
        task.poller_scaling_decision =
            suggestion.map(|delta| ScalingDecision { poll_request_delta_suggestion: delta });
        Ok(Response::new(task))
    }

    async fn respond_activity_task_completed(&self, request: Request<CompleteRequest>) -> Reply<Empty> {
        let token = request.get_ref().task_token.clone();
        let answer = self.activities.complete(request.into_inner()).await;
        self.note_report(Report::Ended(Outcome::Completed), &token, answer).map(empty)
    }

    async fn respond_activity_task_failed(&self, request: Request<FailRequest>) -> Reply<Empty> {
        let token = request.get_ref().task_token.clone();
        let answer = self.activities.fail(request.into_inner()).await;
        self.note_report(Report::Ended(Outcome::Failed), &token, answer).map(empty)
    }

    async fn respond_activity_task_canceled(&self, request: Request<ProgressRequest>) -> Reply<Empty> {
        let token = request.get_ref().task_token.clone();
        let answer = self.activities.confirm_cancel(request.into_inner()).await;
        self.note_report(Report::Ended(Outcome::Cancelled), &token, answer).map(empty)
    }

    async fn record_activity_task_heartbeat(
        &self,
        request: Request<ProgressRequest>,
    ) -> Reply<ProgressResponse> {
        let token = request.get_ref().task_token.clone();
        let answer = self.activities.heartbeat(request.into_inner()).await;
        let cancel_requested = self.note_report(Report::Heartbeat, &token, answer)?;
        Ok(Response::new(ProgressResponse { cancel_requested }))
    }

    async fn record_worker_heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<Empty> {
        let HeartbeatRequest { namespace, worker_heartbeat } = request.get_ref();
        refuse_if(namespace.len() > MAX_NAME_BYTES, "the namespace is over 1000 bytes; shorten it")?;
        refuse_if(
            worker_heartbeat.len() > MAX_HEARTBEATS,
            "a request has over 1000 heartbeats; send them in several",
        )?;

        for bytes in worker_heartbeat {
            let beat = WorkerHeartbeat::decode(bytes.clone())
                .map_err(|_| Status::invalid_argument("a heartbeat does not decode"))?;
            workers::record_heartbeat(&self.fleets, now(), namespace, &beat);

            let has_left = beat.status() == worker_heartbeat::Status::Shutdown;
            let worker = WorkerKey { namespace: namespace.clone(), instance_key: beat.worker_instance_key };
            let mut roster = self.roster.lock();
            if has_left {
                roster.handle_shutdown(now(), worker);
            } else {
                roster.handle_heartbeat(now(), worker, bytes);
            }
        }
        Ok(Response::new(Empty {}))
    }

    async fn shutdown_worker(&self, request: Request<ShutdownRequest>) -> Reply<Empty> {
        let request = request.into_inner();
        // Workers with no key cannot be told apart, and cancel their own polls.
        if let Some(key) = instance_key(&request) {
            let worker = WorkerKey { namespace: request.namespace.clone(), instance_key: key.to_owned() };
            self.roster.lock().handle_shutdown(now(), worker.clone());
            self.shutdowns.wake(&worker);
        }
        workers::record_shutdown(&self.fleets, now(), request);
        Ok(Response::new(Empty {}))
    }

    async fn list_workers(&self, request: Request<ListWorkersRequest>) -> Reply<ListWorkersResponse> {
        self.roster.lock().list(request.into_inner()).map(Response::new)
    }

    async fn describe_worker(
        &self,
        request: Request<DescribeWorkerRequest>,
    ) -> Reply<DescribeWorkerResponse> {
        let DescribeWorkerRequest { namespace, worker_instance_key } = request.into_inner();
        let info =
            self.roster.lock().describe(&WorkerKey { namespace, instance_key: worker_instance_key })?;
        Ok(Response::new(DescribeWorkerResponse { worker_info: Some(info) }))
    }

    async fn describe_task_queue(
        &self,
        request: Request<DescribeQueueRequest>,
    ) -> Reply<DescribeQueueResponse> {
        Ok(Response::new(queues::describe(&self.matcher, request.into_inner()).await?))
    }

    async fn update_task_queue_config(
        &self,
        request: Request<UpdateQueueRequest>,
    ) -> Reply<UpdateQueueResponse> {
        Ok(Response::new(queues::update(&self.matcher, request.into_inner()).await?))
    }

    async fn start_activity_execution(&self, mut request: Request<StartRequest>) -> Reply<StartResponse> {
        let ticket = admission::admit(self.fleets.admitter(), &mut request)?;
        let started = self.activities.start(&self.matcher, request.into_inner()).await;
        if let Some(ticket) = ticket {
            let code = started.as_ref().map_or_else(Status::code, |_| Code::Ok);
            self.fleets.admitter().settle(now(), ticket, reception_of(Some(code)));
        }
        started.map(Response::new)
    }

    async fn poll_activity_execution(&self, request: Request<ActivityRef>) -> Reply<OutcomeResponse> {
        let time_left = deadline(&request).unwrap_or(Duration::MAX);
        let patience = time_left.saturating_sub(DEADLINE_MARGIN).min(MAX_OUTCOME_WAIT);
        self.activities.outcome(request.into_inner(), self.end_of_poll(patience)).await.map(Response::new)
    }

    async fn describe_activity_execution(
        &self,
        request: Request<DescribeActivityRequest>,
    ) -> Reply<DescribeActivityResponse> {
        self.activities.describe(request.into_inner()).await.map(Response::new)
    }

    async fn request_cancel_activity_execution(&self, request: Request<CancelRequest>) -> Reply<Empty> {
        self.activities.request_cancel(request.into_inner()).await.map(empty)
    }
}

/// Returns the key of the worker that shuts down, from the request or else from its last heartbeat.
fn instance_key(request: &ShutdownRequest) -> Option<&str> {
    if !request.worker_instance_key.is_empty() {
        return Some(&request.worker_instance_key);
    }
    let key = request.worker_heartbeat.as_ref()?.worker_instance_key.as_str();
    (!key.is_empty()).then_some(key)
}

fn empty((): ()) -> Response<Empty> {
    Response::new(Empty {})
}

fn deadline<T>(request: &Request<T>) -> Option<Duration> {
    grpc_timeout::read(request.metadata().as_ref())
}
