//! The routes that take workers out of service and put them back.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::response::Response;
use evenkeel_fleet::dispatch::DrainStatus;
use serde::{Deserialize, Serialize};

use super::{AdminState, ApiError, audited_response, run_blocking};
use crate::drains::DrainError;

/// The body of `POST /v1/workers/drain` and of `POST /v1/workers/resume`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkerRequest {
    /// The name that the workers give themselves.
    pub identity: String,
}

/// The answer to a [`WorkerRequest`].
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerChange {
    /// The identity of the request.
    pub identity: String,
    /// Whether the workers were not already as asked.
    pub changed: bool,
    /// How far their drain has got, if they are drained.
    pub drain: Option<DrainStatus>,
}

type Body = Result<Json<WorkerRequest>, JsonRejection>;

pub(super) async fn drains(state: AdminState) -> Result<Json<Vec<DrainStatus>>, ApiError> {
    statuses(state).await.map(Json)
}

async fn statuses(state: AdminState) -> Result<Vec<DrainStatus>, ApiError> {
    let own = run_blocking(state.clone(), |admin| Ok(admin.drains.statuses())).await?;
    Ok(match &state.group {
        Some(group) => group.all_drains(own).await,
        None => own,
    })
}

pub(super) async fn drain(state: AdminState, body: Body) -> Result<Response, ApiError> {
    set_drained(state, body, true).await
}

pub(super) async fn resume(state: AdminState, body: Body) -> Result<Response, ApiError> {
    set_drained(state, body, false).await
}

async fn set_drained(state: AdminState, body: Body, is_drained: bool) -> Result<Response, ApiError> {
    let Json(WorkerRequest { identity }) = body?;
    let named = identity.clone();
    let changed = run_blocking(state.clone(), move |admin| Ok(admin.drains.set(&named, is_drained)?)).await?;
    let outcome = match (changed, is_drained) {
        (true, true) => format!("drained {identity:?}"),
        (true, false) => format!("resumed {identity:?}"),
        (false, _) => format!("nothing changed for {identity:?}"),
    };
    tracing::info!("{outcome}");

    let drain = statuses(state).await?.into_iter().find(|drain| drain.identity == identity);
    Ok(audited_response(outcome, WorkerChange { identity, changed, drain }))
}

impl From<DrainError> for ApiError {
    fn from(error: DrainError) -> Self {
        match error {
            DrainError::BadIdentity => Self::bad_request(error),
            DrainError::TooMany => Self::new(StatusCode::CONFLICT, error),
            DrainError::NotSaved(_) => Self::internal(error),
        }
    }
}
