//! Standalone activities: a thin layer over the matcher, with its own database.
//!
//! The matcher carries only a token. A run is stored first, and its token is offered until the matcher
//! confirms it, so a crash between the two loses nothing. A repeated or outdated token is obsolete.

mod options;
mod progress;
mod run;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod token;
mod view;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use evenkeel_matcher::{Added, Matcher};
use evenkeel_metrics::Report;
use evenkeel_runtime::Clock;
use evenkeel_runtime::sqlite::Database;
use evenkeel_wire::workflow::*;
use futures_util::future::join_all;
use prost::Message;
use tokio::time::timeout;
use tonic::{Code, Status};
use uuid::Uuid;

use crate::ConfigError;
use crate::damage::StoreDamage;
pub(crate) use options::{check_queue, refuse_if};
use progress::Progress;
use run::{Attempt, Reused, Run};
use store::{ActivityKey, RunStore, Signals, StoreResult};
use table::Table;
use token::TaskToken;

const MAX_RETENTION: Duration = Duration::from_secs(100 * 365 * 86_400);
/// Deadlines are handled together, so one can be this late.
const TIMER_RESOLUTION: Duration = Duration::from_millis(20);
const RETRY_TIMERS_AFTER: Duration = Duration::from_secs(1);
/// A wait for a deadline looks at the time of day this often, as no timer hears of a step of the clock.
const READ_CLOCK_EVERY: Duration = Duration::from_secs(1);

/// Where standalone activities are kept, and for how long.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ActivityConfig {
    /// The SQLite file. With none, activities are kept in memory.
    /// Give the matcher a store that lasts as long.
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
        if !(Duration::from_secs(1)..=MAX_RETENTION).contains(&self.retention) {
            return Err(ConfigError("`activities.retention` must be from 1s to 100 years".into()));
        }
        Ok(())
    }
}

/// The open database of activities.
pub struct Activities {
    database: Database,
    clock: Clock,
    retention: Duration,
    signals: Arc<Signals>,
    damage: Arc<StoreDamage>,
}

impl Activities {
    /// Opens the database, or creates it.
    pub fn open(config: &ActivityConfig) -> Result<Self, ConfigError> {
        config.check()?;
        let database = Database::open(config.path.as_deref(), &table::SCHEMA)
            .map_err(|error| ConfigError(error.to_string()))?;
        Ok(Self {
            database,
            clock: Clock::start(),
            retention: config.retention,
            signals: Arc::default(),
            damage: StoreDamage::of("activities"),
        })
    }

    /// Returns the metrics, which can be read while a frontend has the database.
    pub fn metrics(&self) -> Arc<dyn Report + Send + Sync> {
        self.damage.clone()
    }

    /// Returns a check that fails for as long as the database cannot be written.
    pub fn health_check(&self) -> Arc<dyn crate::HealthCheck> {
        let write_failure = self.database.write_failure().clone();
        Arc::new(move || write_failure.current())
    }

    pub(crate) async fn start(
        &self,
        matcher: &Matcher,
        mut request: StartRequest,
    ) -> Result<StartResponse, Status> {
        options::check(&request)?;
        let input = request.input.take();
        let run = Run::new(0, Uuid::new_v4(), request, Progress::new(self.clock.now()))?;
        let accepted = self.call(move |store| accept_start(store, run, input.as_deref())).await?;

        let started = accepted.first_attempt.is_some();
        if let Some(attempt) = accepted.first_attempt {
            // The run is stored, so it is accepted even if this offer fails.
            let _ = self.offer(matcher, attempt).await;
        }
        Ok(StartResponse { run_id: accepted.run_id.to_string(), started })
    }

    /// Records that a worker has the attempt. Returns `None` if the token is obsolete.
    pub(crate) async fn start_attempt(
        &self,
        token: Bytes,
        worker: String,
    ) -> Result<Option<ActivityTask>, Status> {
        let Ok(token) = TaskToken::decode(&token) else {
            tracing::warn!(
                "dropped a task that was added to an activity queue of the frontend by other means"
            );
            return Ok(None);
        };
        self.call(move |store| {
            let Ok(task) = store.change_attempt(token, |run| run.start(store.now, token, &worker))? else {
                return Ok(Ok(None));
            };
            let input = store.table.input(token.row)?;
            Ok(Ok(Some(ActivityTask { input, ..task })))
        })
        .await
    }

    pub(crate) async fn complete(
        &self,
        CompleteRequest { task_token, result }: CompleteRequest,
    ) -> Result<(), Status> {
        self.change_attempt(&task_token, |run, now, token| {
            run.complete(now, token, result.unwrap_or_default())
        })
        .await
    }

    pub(crate) async fn fail(&self, request: FailRequest) -> Result<(), Status> {
        let FailRequest { task_token, failure, last_heartbeat_details } = request;
        self.change_attempt(&task_token, |run, now, token| {
            run.fail(now, token, failure.unwrap_or_default(), last_heartbeat_details)
        })
        .await
    }

    /// Returns whether a cancel has been requested.
    pub(crate) async fn heartbeat(
        &self,
        ProgressRequest { task_token, details }: ProgressRequest,
    ) -> Result<bool, Status> {
        self.change_attempt(&task_token, |run, now, token| run.heartbeat(now, token, details)).await
    }

    pub(crate) async fn confirm_cancel(
        &self,
        ProgressRequest { task_token, details }: ProgressRequest,
    ) -> Result<(), Status> {
        self.change_attempt(&task_token, |run, now, token| run.confirm_cancel(now, token, details)).await
    }

    pub(crate) async fn request_cancel(&self, request: CancelRequest) -> Result<(), Status> {
        let CancelRequest { namespace, activity_id, run_id, request_id, reason } = request;
        self.with_run(ActivityRef { namespace, activity_id, run_id }, |store, run| {
            store.change(run, |run| run.request_cancel(store.now, request_id, reason))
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
        self.with_run(ActivityRef { namespace, activity_id, run_id }, move |store, run| {
            let input = if include_input { store.table.input(run.row)? } else { None };
            let outcome = if include_outcome { run.outcome() } else { None };
            Ok(Ok(DescribeActivityResponse {
                run_id: run.id.to_string(),
                info: Some(run.info()),
                input,
                outcome,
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
        let key =
            ActivityKey { namespace: activity.namespace.clone(), activity_id: activity.activity_id.clone() };
        let mut closed = self.signals.closed.register(key);
        let mut give_up = std::pin::pin!(give_up);
        loop {
            let read = |_: &RunStore, run: Run| {
                Ok(Ok(OutcomeResponse { run_id: run.id.to_string(), outcome: run.outcome() }))
            };
            let response = self.with_run(activity.clone(), read).await?;
            if response.outcome.is_some() {
                return Ok(response);
            }

            // A later run with the same activity id must not take this one's place.
            activity.run_id = response.run_id;
            tokio::select! {
                () = closed.woken() => {}
                _ = &mut give_up => return Ok(OutcomeResponse::default()),
            }
        }
    }

    /// Handles timeouts, retries and retention. It never returns.
    pub(crate) async fn run_timers(&self, matcher: &Matcher) {
        loop {
            let Ok(attempts) = self.call(|store| store.handle_deadlines().map(Ok)).await else {
                tokio::time::sleep(RETRY_TIMERS_AFTER).await;
                continue;
            };

            let offers = attempts.into_iter().map(|attempt| self.offer(matcher, attempt));
            let results = join_all(offers).await;
            if let Some(error) = results.into_iter().find_map(Result::err) {
                tracing::warn!("activities are waiting to enter their queues: {error}");
            }

            self.wait_for_next_deadline().await;
        }
    }

    async fn wait_for_next_deadline(&self) {
        loop {
            let due_sooner = self.signals.due_sooner.notified();
            let Some(wait) = self.time_to_next_deadline() else {
                due_sooner.await;
                continue;
            };
            let was_woken = timeout(wait.min(READ_CLOCK_EVERY), due_sooner).await.is_ok();
            if !was_woken && wait <= READ_CLOCK_EVERY {
                return;
            }
        }
    }

    fn time_to_next_deadline(&self) -> Option<Duration> {
        let next_due = (*self.signals.next_due.lock())?;
        let wait = match next_due.duration_since(self.clock.now()) {
            Ok(wait) => wait.max(TIMER_RESOLUTION),
            // With a backlog of deadlines there is no pause between rounds.
            Err(_) => Duration::ZERO,
        };
        Some(wait)
    }

    async fn offer(&self, matcher: &Matcher, attempt: Attempt) -> Result<(), evenkeel_matcher::Error> {
        let Attempt { queue, task, token } = attempt;
        if matcher.add(&queue, task).await? == Added::Stored {
            let confirm = self.with_store(move |store| {
                store.change_attempt(token, |run| run.confirm_stored(token)).map(drop)
            });
            // If the confirmation is lost, the attempt is offered twice and starts once.
            self.database.call_unheeded(confirm).await;
        }
        Ok(())
    }

    async fn change_attempt<T: Send + 'static>(
        &self,
        token: &[u8],
        change: impl FnOnce(&mut Run, SystemTime, TaskToken) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let token = TaskToken::decode(token)?;
        self.call(move |store| store.change_attempt(token, |run| change(run, store.now, token))).await
    }

    async fn with_run<T: Send + 'static>(
        &self,
        ActivityRef { namespace, activity_id, run_id }: ActivityRef,
        work: impl FnOnce(&RunStore, Run) -> StoreResult<T> + Send + 'static,
    ) -> Result<T, Status> {
        refuse_if(activity_id.is_empty(), "the activity id is missing")?;
        let id = match run_id.as_str() {
            "" => None,
            text => Some(text.parse().map_err(|_| Status::invalid_argument("the run id is not a UUID"))?),
        };

        self.call(move |store| {
            let Some(stored) = store.table.find(&namespace, &activity_id, id)? else {
                return Ok(Err(Status::not_found(
                    "no such activity, or it is older than `activities.retention`",
                )));
            };
            match store.unless_damaged(stored)? {
                Some(run) => work(store, run),
                None => Ok(Err(Status::failed_precondition(
                    "the stored activity is damaged, and has been set aside; start it again",
                ))),
            }
        })
        .await
    }

    /// Runs `work` on the database's thread. A failure of the database is UNAVAILABLE, which SDKs retry.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&RunStore) -> StoreResult<T> + Send + 'static,
    ) -> Result<T, Status> {
        self.database
            .call(self.with_store(work))
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?
    }

    /// Wraps `work` as a call for the database.
    fn with_store<T, W: FnOnce(&RunStore) -> T + Send>(
        &self,
        work: W,
    ) -> impl FnOnce(&rusqlite::Connection) -> T + Send + use<T, W> {
        let now = self.clock.now();
        let retention = self.retention;
        let signals = self.signals.clone();
        let damage = self.damage.clone();
        move |connection| {
            work(&RunStore {
                table: Table { connection },
                now,
                retention,
                signals: &signals,
                damaged: &damage.rows,
            })
        }
    }
}

struct AcceptedStart {
    run_id: Uuid,
    /// There is none if the start has joined a run that exists.
    first_attempt: Option<Attempt>,
}

/// Stores the run, unless an earlier run with its activity id stands in its place or in its way.
fn accept_start(store: &RunStore, mut run: Run, input: Option<&[u8]>) -> StoreResult<AcceptedStart> {
    if let Some(stored) = store.table.find(&run.request.namespace, &run.request.activity_id, None)?
        && let Some(earlier) = store.unless_damaged(stored)?
    {
        match earlier.reused_by(&run.request) {
            Reused::SameRun => return Ok(Ok(AcceptedStart { run_id: earlier.id, first_attempt: None })),
            Reused::Refused => return Ok(Err(already_started(&earlier))),
            Reused::NewRun => {}
        }
    }

    store.insert(&mut run, input)?;
    Ok(Ok(AcceptedStart { run_id: run.id, first_attempt: Some(run.attempt(store.now)) }))
}

/// Makes the refusal of a start whose id is taken. SDKs build their typed error from its detail.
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
