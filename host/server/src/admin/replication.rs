//! `/v1/replication` and `/v1/dead-letters`.

use std::time::SystemTime;

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::{
    BoxError, DeadLetter, DeadLetterChoice, Priority, Receiver, StreamStatus, Task, sender,
};
use serde::{Deserialize, Serialize};

use super::{Admin, ApiError, Shared, audited, blocking, body};

/// The body of `GET /v1/replication`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReplicationStatus {
    /// The receiver's streams.
    pub receiving: Vec<StreamStatus>,
    /// The sender's.
    pub sending: Vec<sender::StreamStatus>,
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
        (task.task_type, task.priority, task.created) = (self.task_type, self.priority, self.created);
        task.check().map(|()| task).map_err(ApiError::bad_request)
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

/// The result of `POST /v1/dead-letters/purge`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Purged {
    /// How many letters are gone.
    pub purged: u64,
}

#[derive(Serialize)]
pub(super) struct Appended {
    shard: u32,
    id: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct After {
    #[serde(default)]
    after: i64,
}

type Choice = Result<Json<DeadLetterChoice>, JsonRejection>;

pub(super) async fn status(state: Shared) -> Result<Json<ReplicationStatus>, ApiError> {
    let status = |admin: &Admin| ReplicationStatus {
        receiving: admin.receiver.iter().flat_map(|receiver| receiver.status()).collect(),
        sending: admin.sender.iter().flat_map(|sender| sender.status()).collect(),
    };
    blocking(state, move |admin| Ok(Json(status(admin)))).await
}

pub(super) async fn append(
    State(admin): Shared,
    tasks: Result<Json<body::List<TaskView>>, JsonRejection>,
) -> Result<Response, ApiError> {
    let sender = admin.sender.as_ref().ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, "this host sends no replication; set `replication.receivers`")
    })?;
    let tasks = tasks?.0.0.into_iter().map(TaskView::into_task).collect::<Result<_, _>>()?;
    let places = sender.log().append(tasks).await.map_err(unavailable)?;
    Ok(audited(
        format!("appended {} tasks", places.len()),
        Vec::from_iter(places.into_iter().map(|(shard, id)| Appended { shard, id })),
    ))
}

pub(super) async fn dead_letters(
    State(admin): Shared,
    query: Result<Query<After>, QueryRejection>,
) -> Result<Json<Vec<DeadLetterView>>, ApiError> {
    let view = |DeadLetter { number, stream, task, reason, at, .. }| DeadLetterView {
        number,
        stream,
        task: task.into(),
        reason,
        at,
    };
    Ok(Json(
        receiver(&admin)?
            .dead_letters(query?.after)
            .await
            .map_err(unavailable)?
            .into_iter()
            .map(view)
            .collect(),
    ))
}

pub(super) async fn retry(State(admin): Shared, choice: Choice) -> Result<Response, ApiError> {
    let choice = choice?.0;
    let retried = receiver(&admin)?.retry_dead_letters(&choice).await.map_err(unavailable)?;
    Ok(audited(
        format!("applied {} dead letters of {choice:?}, and {} failed", retried.applied, retried.failed),
        retried,
    ))
}

pub(super) async fn purge(State(admin): Shared, choice: Choice) -> Result<Response, ApiError> {
    let choice = choice?.0;
    let purged = receiver(&admin)?.purge_dead_letters(&choice).await.map_err(unavailable)?;
    Ok(audited(format!("purged {purged} dead letters of {choice:?}"), Purged { purged }))
}

fn receiver(admin: &Admin) -> Result<&Receiver, ApiError> {
    admin.receiver.as_deref().ok_or_else(|| {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "this host receives no replication; start it with --replicate-from",
        )
    })
}

fn unavailable(error: BoxError) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error)
}
