//! `/v1/replication` and `/v1/dead-letters`.

use std::time::SystemTime;

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::logic::Relay;
use evenkeel_replication::relay::RelayStatus;
use evenkeel_replication::{DeadLetter, DeadLetterChoice, Priority, Receiver, StreamStatus, Task, sender};
use serde::{Deserialize, Serialize};

use super::{Admin, AdminState, ApiError, audited_response, body, run_blocking};
use crate::{Gateway, remedy};

/// The body of `GET /v1/replication`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReplicationStatus {
    /// The receiver's streams.
    pub receiving: Vec<StreamStatus>,
    /// The sender's streams.
    pub sending: Vec<sender::StreamStatus>,
    /// The size of the dead-letter queue, if the host has one.
    #[serde(default)]
    pub dead_letters: Option<u64>,
    /// The relay, if the host is one.
    #[serde(default)]
    pub relay: Option<RelayStatus>,
}

/// A [`Task`] in JSON, with its payload in base64.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "as in `Task`")]
pub struct TaskView {
    pub id: i64,
    pub task_type: i32,
    pub priority: Option<Priority>,
    pub namespace_id: String,
    pub workflow_id: String,
    pub run_id: String,
    #[serde(with = "humantime_serde")]
    pub created: Option<SystemTime>,
    pub payload: String,
}

impl From<Task> for TaskView {
    fn from(task: Task) -> Self {
        let Task { id, task_type, priority, namespace_id, workflow_id, run_id, created, payload, .. } = task;
        Self {
            id,
            task_type,
            priority,
            namespace_id,
            workflow_id,
            run_id,
            created,
            payload: BASE64_STANDARD.encode(payload),
        }
    }
}

impl TaskView {
    fn into_task(self) -> Result<Task, ApiError> {
        let payload = body::from_base64("payload", &self.payload)?;
        let mut task = Task::new(0, self.namespace_id, self.workflow_id, self.run_id).carrying(payload);
        task.task_type = self.task_type;
        task.priority = self.priority;
        task.created = self.created;

        task.check().map_err(ApiError::bad_request)?;
        Ok(task)
    }
}

/// A [`DeadLetter`] in JSON.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as in `DeadLetter`")]
pub struct DeadLetterView {
    pub number: i64,
    pub stream: StreamId,
    pub task: TaskView,
    pub reason: String,
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
}

impl From<DeadLetter> for DeadLetterView {
    fn from(letter: DeadLetter) -> Self {
        let DeadLetter { number, stream, task, reason, at, .. } = letter;
        Self { number, stream, task: task.into(), reason, at }
    }
}

/// The result of `POST /v1/dead-letters/purge`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Purged {
    /// How many letters are gone.
    pub purged: u64,
}

/// Where in the log a task was put.
#[derive(Serialize)]
struct Appended {
    shard: u32,
    id: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DeadLettersQuery {
    #[serde(default)]
    after: i64,
}

type ChoiceBody = Result<Json<DeadLetterChoice>, JsonRejection>;

pub(super) async fn status(state: AdminState) -> Result<Json<ReplicationStatus>, ApiError> {
    let status = |admin: &Admin| ReplicationStatus {
        receiving: admin.receiver.iter().flat_map(|receiver| receiver.status()).collect(),
        sending: admin.sender.iter().flat_map(|sender| sender.status()).collect(),
        dead_letters: admin.receiver.as_deref().and_then(Receiver::dead_letter_count),
        relay: admin.gateway.as_deref().and_then(Gateway::relay).map(Relay::status),
    };
    run_blocking(state, move |admin| Ok(Json(status(admin)))).await
}

pub(super) async fn append(
    State(admin): AdminState,
    tasks: Result<Json<body::BoundedList<TaskView>>, JsonRejection>,
) -> Result<Response, ApiError> {
    let sender = admin
        .sender
        .as_ref()
        .ok_or_else(|| ApiError::not_found("this host sends no replication; set `replication.receivers`"))?;
    let Json(body::BoundedList(views)) = tasks?;
    let tasks = views.into_iter().map(TaskView::into_task).collect::<Result<_, _>>()?;

    let places = sender.log().append(tasks).await.map_err(ApiError::unavailable)?;
    let appended: Vec<_> = places.into_iter().map(|(shard, id)| Appended { shard, id }).collect();
    Ok(audited_response(format!("appended {} tasks", appended.len()), appended))
}

pub(super) async fn dead_letters(
    State(admin): AdminState,
    query: Result<Query<DeadLettersQuery>, QueryRejection>,
) -> Result<Json<Vec<DeadLetterView>>, ApiError> {
    let receiver = receiver(&admin)?;
    let Query(query) = query?;
    let letters = receiver.dead_letters(query.after).await.map_err(ApiError::unavailable)?;
    Ok(Json(letters.into_iter().map(DeadLetterView::from).collect()))
}

pub(super) async fn retry(State(admin): AdminState, body: ChoiceBody) -> Result<Response, ApiError> {
    let Json(choice) = body?;
    let retried = receiver(&admin)?.retry_dead_letters(&choice).await.map_err(ApiError::unavailable)?;
    let outcome =
        format!("applied {} dead letters of {choice:?}, and {} failed", retried.applied, retried.failed);
    Ok(audited_response(outcome, retried))
}

pub(super) async fn purge(State(admin): AdminState, body: ChoiceBody) -> Result<Response, ApiError> {
    let Json(choice) = body?;
    let purged = receiver(&admin)?.purge_dead_letters(&choice).await.map_err(ApiError::unavailable)?;
    Ok(audited_response(format!("purged {purged} dead letters of {choice:?}"), Purged { purged }))
}

fn receiver(admin: &Admin) -> Result<&Receiver, ApiError> {
    admin.receiver.as_deref().ok_or_else(|| {
        ApiError::not_found(format!("this host receives no replication; {}", remedy::ADD_REPLICATION_SOURCE))
    })
}
