//! Standalone activities: a thin layer over the matcher, with its own database.
//!
//! The matcher carries only a token. A run is stored first, and its token is offered until the matcher
//! confirms it, so a crash between the two loses nothing. A repeated or outdated token is obsolete.

mod options;
mod run;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod token;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use evenkeel_matcher::{Added, Matcher};
use evenkeel_runtime::sqlite::Database;
use evenkeel_runtime::{Clock, now, sleep_until};
use evenkeel_wire::workflow::*;
use futures_util::future::join_all;
use prost::Message;
use tonic::{Code, Status};
use uuid::Uuid;

use crate::ConfigError;
pub(crate) use options::{check_queue, refuse_if};
use run::{Attempt, Progress, Reused, Run};
use store::{Ledger, Signals};
use table::Table;
use token::Token;

const MAX_RETENTION: Duration = Duration::from_secs(100 * 365 * 86_400);
/// Deadlines are handled together, so one can be this late.
const TIMER_RESOLUTION: Duration = Duration::from_millis(20);
const RETRY_TIMERS_AFTER: Duration = Duration::from_secs(1);

/// Where standalone activities are kept, and for how long.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ActivityConfig {
    /// An SQLite file. With none, they are in memory. Give the matcher a store that lasts as long.
    pub path: Option<PathBuf>,
    /// How long an outcome can be fetched, and its id counts as used. Default 24 h.
    pub retention: Duration,
}

impl Default for ActivityConfig {
    fn default() -> Self {
        Self { path: None, retention: Duration::from_secs(24 * 3600) }
    }
}

impl ActivityConfig {
    /// Says which setting is out of range, if one is.
    pub fn check(&self) -> Result<(), ConfigError> {
        let is_in_range = (Duration::from_secs(1)..=MAX_RETENTION).contains(&self.retention);
        is_in_range
            .then_some(())
            .ok_or_else(|| ConfigError("`activities.retention` must be from 1s to 100 years".into()))
    }
}

/// The open database of activities.
pub struct Activities {
    database: Database,
    clock: Clock,
    retention: Duration,
    signals: Arc<Signals>,
}

impl Activities {
    /// Opens the database, or creates it.
    pub fn open(config: &ActivityConfig) -> Result<Self, ConfigError> {
        config.check()?;
        let database = Database::open(config.path.as_deref(), &table::SCHEMA)
            .map_err(|error| ConfigError(error.to_string()))?;
        Ok(Self { database, clock: Clock::start(), retention: config.retention, signals: Arc::default() })
    }

    pub(crate) async fn start(
        &self,
        matcher: &Matcher,
        mut request: StartRequest,
    ) -> Result<StartResponse, Status> {
        options::check(&request)?;
        let input = request.input.take();
        let mut run = Run::new(0, Uuid::new_v4(), request, Progress::new(self.clock.now()))?;
        let (id, attempt) = self
            .call(move |ledger| {
                if let Some(earlier) =
                    ledger.table.find(&run.request.namespace, &run.request.activity_id, None)?
                {
                    match earlier.reused_by(&run.request) {
                        Reused::SameRun => return Ok(Ok((earlier.id, None))),
                        Reused::Refused => return Ok(Err(already_started(&earlier))),
                        Reused::NewRun => {}
                    }
                }
                ledger.insert(&mut run, input.as_deref())?;
                Ok(Ok((run.id, Some(run.attempt(ledger.now)))))
            })
            .await?;
        let started = attempt.is_some();
        if let Some(attempt) = attempt {
            // The run is stored, so it is accepted either way.
            let _ = self.offer(matcher, attempt).await;
        }
        Ok(StartResponse { run_id: id.to_string(), started })
    }

    /// Records that a worker has the attempt. `None` if the token is obsolete.
    pub(crate) async fn begin(&self, token: Bytes, worker: String) -> Result<Option<ActivityTask>, Status> {
        let Ok(token) = Token::decode(&token) else {
            tracing::warn!(
                "dropped a task that was added to an activity queue of the frontend by other means"
            );
            return Ok(None);
        };
        self.call(move |ledger| {
            let Ok(task) = ledger.change_attempt(token, |run| run.start(ledger.now, token, &worker))? else {
                return Ok(Ok(None));
            };
            Ok(Ok(Some(ActivityTask { input: ledger.table.input(token.row)?, ..task })))
        })
        .await
    }

    pub(crate) async fn complete(
        &self,
        CompleteRequest { task_token, result }: CompleteRequest,
    ) -> Result<(), Status> {
        self.change(&task_token, |run, now, token| run.complete(now, token, result.unwrap_or_default())).await
    }

    pub(crate) async fn fail(&self, request: FailRequest) -> Result<(), Status> {
        let FailRequest { task_token, failure, last_heartbeat_details } = request;
        self.change(&task_token, |run, now, token| {
            run.fail(now, token, failure.unwrap_or_default(), last_heartbeat_details)
        })
        .await
    }

    /// Returns whether a cancel has been requested.
    pub(crate) async fn heartbeat(
        &self,
        ProgressRequest { task_token, details }: ProgressRequest,
    ) -> Result<bool, Status> {
        self.change(&task_token, |run, now, token| run.heartbeat(now, token, details)).await
    }

    pub(crate) async fn confirm_cancel(
        &self,
        ProgressRequest { task_token, details }: ProgressRequest,
    ) -> Result<(), Status> {
        self.change(&task_token, |run, now, token| run.confirm_cancel(now, token, details)).await
    }

    pub(crate) async fn request_cancel(&self, request: CancelRequest) -> Result<(), Status> {
        let CancelRequest { namespace, activity_id, run_id, request_id, reason } = request;
        self.with_run(ActivityRef { namespace, activity_id, run_id }, |ledger, run| {
            ledger.change(run, |run| run.request_cancel(ledger.now, request_id, reason))
        })
        .await
    }

    pub(crate) async fn describe(
        &self,
        request: DescribeActivityRequest,
    ) -> Result<DescribeActivityResponse, Status> {
        refuse_if(
            !request.long_poll_token.is_empty(),
            "a describe cannot wait for a change; poll for the outcome",
        )?;
        let DescribeActivityRequest {
            namespace, activity_id, run_id, include_input, include_outcome, ..
        } = request;
        self.with_run(ActivityRef { namespace, activity_id, run_id }, move |ledger, run| {
            Ok(Ok(DescribeActivityResponse {
                run_id: run.id.to_string(),
                info: Some(run.info()),
                input: if include_input { ledger.table.input(run.row)? } else { None },
                outcome: run.outcome().filter(|_| include_outcome),
            }))
        })
        .await
    }

    /// Waits for the outcome. The response is empty if `give_up` comes first.
    pub(crate) async fn outcome(
        &self,
        mut activity: ActivityRef,
        give_up: impl Future,
    ) -> Result<OutcomeResponse, Status> {
        let mut closed =
            self.signals.closed.register((activity.namespace.clone(), activity.activity_id.clone()));
        let mut give_up = std::pin::pin!(give_up);
        loop {
            let read = |_: &Ledger, run: Run| {
                Ok(Ok(OutcomeResponse { run_id: run.id.to_string(), outcome: run.outcome() }))
            };
            let response = self.with_run(activity.clone(), read).await?;
            if response.outcome.is_some() {
                return Ok(response);
            }
            activity.run_id = response.run_id;
            tokio::select! {
                () = closed.woken() => {}
                _ = &mut give_up => return Ok(OutcomeResponse::default()),
            }
        }
    }

    /// Handles timeouts, retries and retention, for good.
    pub(crate) async fn run_timers(&self, matcher: &Matcher) {
        loop {
            let Ok(attempts) = self.call(|ledger| ledger.handle_deadlines().map(Ok)).await else {
                tokio::time::sleep(RETRY_TIMERS_AFTER).await;
                continue;
            };
            let offers = join_all(attempts.into_iter().map(|attempt| self.offer(matcher, attempt))).await;
            if let Some(error) = offers.into_iter().find_map(Result::err) {
                tracing::warn!("activities are waiting to enter their queues: {error}");
            }
            loop {
                let wait = self.signals.next_due.lock().map(|due| due.duration_since(self.clock.now()).ok());
                // With a backlog of deadlines there is no pause between rounds.
                let at =
                    wait.map(|wait| now() + wait.map_or(Duration::ZERO, |wait| wait.max(TIMER_RESOLUTION)));
                tokio::select! {
                    () = sleep_until(at) => break,
                    () = self.signals.due_sooner.notified() => {}
                }
            }
        }
    }

    async fn offer(
        &self,
        matcher: &Matcher,
        Attempt { queue, task, token }: Attempt,
    ) -> Result<(), evenkeel_matcher::Error> {
        if matcher.add(&queue, task).await? == Added::Stored {
            // If this is lost, the attempt is offered twice and starts once.
            self.database
                .call_unheeded(self.in_ledger(move |ledger| {
                    ledger.change_attempt(token, |run| run.confirm_stored(token)).map(drop)
                }))
                .await;
        }
        Ok(())
    }

    async fn change<T: Send + 'static>(
        &self,
        token: &[u8],
        change: impl FnOnce(&mut Run, SystemTime, Token) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let token = Token::decode(token)?;
        self.call(move |ledger| ledger.change_attempt(token, |run| change(run, ledger.now, token))).await
    }

    async fn with_run<T: Send + 'static>(
        &self,
        ActivityRef { namespace, activity_id, run_id }: ActivityRef,
        work: impl FnOnce(&Ledger, Run) -> rusqlite::Result<Result<T, Status>> + Send + 'static,
    ) -> Result<T, Status> {
        refuse_if(activity_id.is_empty(), "the activity id is missing")?;
        let id = (!run_id.is_empty()).then(|| run_id.parse()).transpose();
        let id = id.map_err(|_| Status::invalid_argument("the run id is not a UUID"))?;
        self.call(move |ledger| match ledger.table.find(&namespace, &activity_id, id)? {
            Some(run) => work(ledger, run),
            None => {
                Ok(Err(Status::not_found("no such activity, or it is older than `activities.retention`")))
            }
        })
        .await
    }

    /// A failure of the database is UNAVAILABLE, which SDKs retry.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger) -> rusqlite::Result<Result<T, Status>> + Send + 'static,
    ) -> Result<T, Status> {
        self.database
            .call(self.in_ledger(work))
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?
    }

    fn in_ledger<T, W: FnOnce(&Ledger) -> T + Send>(
        &self,
        work: W,
    ) -> impl FnOnce(&rusqlite::Connection) -> T + Send + use<T, W> {
        let (now, retention, signals) = (self.clock.now(), self.retention, self.signals.clone());
        move |connection| work(&Ledger { table: Table(connection), now, retention, signals: &signals })
    }
}

/// SDKs build their typed error from the detail.
fn already_started(earlier: &Run) -> Status {
    #[derive(Message)]
    struct RpcStatus {
        #[prost(int32, tag = 1)]
        code: i32,
        #[prost(string, tag = 2)]
        message: String,
        #[prost(message, repeated, tag = 3)]
        details: Vec<prost_types::Any>,
    }

    let detail = AlreadyStarted {
        start_request_id: earlier.request.request_id.clone(),
        run_id: earlier.id.to_string(),
    };
    let type_url =
        "type.googleapis.com/temporal.api.errordetails.v1.ActivityExecutionAlreadyStartedFailure".into();
    let status = RpcStatus {
        code: Code::AlreadyExists as i32,
        message: "activity execution already started".into(),
        details: vec![prost_types::Any { type_url, value: detail.encode_to_vec() }],
    };
    Status::with_details(Code::AlreadyExists, &status.message, status.encode_to_vec().into())
}
