//! The admin port: health, metrics, and the API under `/v1/`.

mod matcher;
mod policies;
mod prometheus;
mod replication;

use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use evenkeel_engine::Engine;
use evenkeel_fleet::{FleetSnapshot, Fleets};
use evenkeel_matcher::Matcher;
use evenkeel_metrics::Report;
use evenkeel_replication::Receiver;
use evenkeel_replication::sender::Sender;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;

use crate::Listener;

pub use matcher::MatcherChange;
pub use policies::UploadRequest;
pub use replication::{DeadLetterView, Purged, ReplicationStatus, TaskView};

/// What the admin port serves.
pub struct Admin {
    /// The policies.
    pub engine: Arc<Engine>,
    /// The workers.
    pub fleets: Arc<Fleets>,
    /// The embedded matcher. A gateway has none.
    pub matcher: Option<Arc<Matcher>>,
    /// The replication streams, if there are any.
    pub receiver: Option<Arc<Receiver>>,
    /// The replication sender, if there is one.
    pub sender: Option<Arc<Sender>>,
    /// What `/metrics` shows.
    pub metrics: Arc<dyn Report + Send + Sync>,
    /// Every call under `/v1/` must carry this as its bearer token.
    pub token: String,
    /// `/readyz` fails once this is cancelled.
    pub draining: CancellationToken,
}

impl Admin {
    /// Serves until `stop` is cancelled.
    pub async fn serve(self, listener: Listener, stop: CancellationToken) {
        let admin = Arc::new(self);
        let api = Router::new()
            .route("/policies", get(policies::status).post(policies::upload))
            .route("/policies/history", get(policies::history))
            .route("/policies/{hook}/rollback", post(policies::rollback))
            .route("/fleets", get(fleets))
            .route("/matcher", get(matcher::status).post(matcher::change))
            .route("/matcher/config", get(matcher::watch_config))
            .route("/replication", get(replication::status))
            .route("/replication/tasks", post(replication::append))
            .route("/dead-letters", get(replication::dead_letters))
            .route("/dead-letters/retry", post(replication::retry))
            .route("/dead-letters/purge", post(replication::purge))
            .layer(DefaultBodyLimit::max(policies::MAX_BODY_BYTES))
            .layer(middleware::from_fn_with_state(admin.clone(), require_token));
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .nest("/v1", api)
            .fallback(async || {
                ApiError::new(
                    StatusCode::NOT_FOUND,
                    "no such route; see /healthz, /readyz, /metrics and /v1/",
                )
            })
            .with_state(admin);
        listener.serve(routes, &stop).await;
    }
}

type Shared = State<Arc<Admin>>;

async fn require_token(State(admin): Shared, request: Request, next: Next) -> Response {
    let credential =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let is_valid = |(scheme, token): (&str, &str)| {
        scheme.eq_ignore_ascii_case("bearer")
            && bool::from(token.trim().as_bytes().ct_eq(admin.token.as_bytes()))
    };
    if credential.is_some_and(is_valid) {
        return next.run(request).await;
    }
    let error = ApiError::new(
        StatusCode::UNAUTHORIZED,
        "the admin token is missing or wrong; send it as a bearer token",
    );
    ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
}

async fn readiness(State(admin): Shared) -> (StatusCode, &'static str) {
    if admin.draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(state: Shared) -> Result<impl IntoResponse, ApiError> {
    let text =
        blocking(state, |admin| prometheus::encode(&*admin.metrics).map_err(ApiError::internal)).await?;
    Ok(([(header::CONTENT_TYPE, ::prometheus::TEXT_FORMAT)], text))
}

async fn fleets(state: Shared) -> Result<Json<Vec<FleetSnapshot>>, ApiError> {
    blocking(state, |admin| Ok(Json(admin.fleets.snapshot()))).await
}

/// For what compiles, writes to disk or walks every worker.
async fn blocking<T: Send + 'static>(
    State(admin): Shared,
    work: impl FnOnce(&Admin) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(move || work(&admin)).await.map_err(ApiError::internal)?
}

/// The body of every error.
#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    /// The cause and the next step.
    pub error: String,
}

struct ApiError(StatusCode, ErrorBody);

impl ApiError {
    fn new(status: StatusCode, error: impl ToString) -> Self {
        Self(status, ErrorBody { error: error.to_string() })
    }

    fn bad_request(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
