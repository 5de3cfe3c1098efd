//! The embedded matcher: its migration switch, and a watch on a queue's configuration.

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use evenkeel_matcher::{Error, Matcher, MatcherStatus, QueueId, TaskKind};
use serde::{Deserialize, Serialize};

use super::{Admin, AdminState, ApiError, audited_response, run_blocking};

/// The body of `POST /v1/matcher`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MatcherChange {
    /// Replaces `matcher.fairness` until the next restart.
    pub fairness: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WatchQuery {
    namespace: String,
    queue: String,
    r#type: TaskKind,
    #[serde(default)]
    after: u64,
}

fn matcher(admin: &Admin) -> Result<&Matcher, ApiError> {
    admin
        .matcher
        .as_deref()
        .ok_or_else(|| ApiError::not_found("this host is a gateway; its upstream does the matching"))
}

pub(super) async fn status(state: AdminState) -> Result<Json<MatcherStatus>, ApiError> {
    run_blocking(state, |admin| Ok(Json(matcher(admin)?.status()))).await
}

pub(super) async fn change(
    state: AdminState,
    body: Result<Json<MatcherChange>, JsonRejection>,
) -> Result<Response, ApiError> {
    let Json(MatcherChange { fairness }) = body?;
    tracing::info!(fairness, "switching the matcher");
    matcher(&state)?.set_fairness(fairness);

    let Json(status) = status(state).await?;
    Ok(audited_response(format!("set fairness to {fairness}"), status))
}

pub(super) async fn watch_config(
    State(admin): AdminState,
    query: Result<Query<WatchQuery>, QueryRejection>,
) -> Result<Response, ApiError> {
    let Query(watch) = query?;
    let queue = QueueId::new(watch.namespace, watch.queue, watch.r#type);
    match matcher(&admin)?.watch_config(&queue, watch.after).await {
        Ok(Some(config)) => Ok(Json(config).into_response()),
        Ok(None) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(error @ Error::Invalid(_)) => Err(ApiError::bad_request(error)),
        Err(error) => Err(ApiError::unavailable(error)),
    }
}
