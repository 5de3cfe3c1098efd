//! The embedded matcher: its migration switch, and a watch on a queue's configuration.

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use evenkeel_matcher::{Error, Matcher, MatcherStatus, QueueId, TaskKind};
use serde::{Deserialize, Serialize};

use super::{Admin, ApiError, Shared, audited, blocking};

/// The body of `POST /v1/matcher`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MatcherChange {
    /// Replaces `matcher.fairness` until the next restart.
    pub fairness: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Watch {
    namespace: String,
    queue: String,
    r#type: TaskKind,
    #[serde(default)]
    after: u64,
}

fn matcher(admin: &Admin) -> Result<&Matcher, ApiError> {
    admin.matcher.as_deref().ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, "this host is a gateway; its upstream does the matching")
    })
}

pub(super) async fn status(state: Shared) -> Result<Json<MatcherStatus>, ApiError> {
    blocking(state, |admin| Ok(Json(matcher(admin)?.status()))).await
}

pub(super) async fn change(
    state: Shared,
    body: Result<Json<MatcherChange>, JsonRejection>,
) -> Result<Response, ApiError> {
    let Json(MatcherChange { fairness }) = body?;
    tracing::info!(fairness, "switching the matcher");
    matcher(&state)?.set_fairness(fairness);
    Ok(audited(format!("set fairness to {fairness}"), status(state).await?.0))
}

pub(super) async fn watch_config(
    State(admin): Shared,
    query: Result<Query<Watch>, QueryRejection>,
) -> Result<Response, ApiError> {
    let Query(watch) = query?;
    match matcher(&admin)?
        .watch_config(&QueueId::new(watch.namespace, watch.queue, watch.r#type), watch.after)
        .await
    {
        Ok(Some(config)) => Ok(Json(config).into_response()),
        Ok(None) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(error @ Error::Invalid(_)) => Err(ApiError::new(StatusCode::BAD_REQUEST, error)),
        Err(error) => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error)),
    }
}
