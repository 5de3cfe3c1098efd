//! The admin port: health, metrics, the dashboard, and the API under `/v1/`.

mod access;
mod audit;
mod body;
mod dashboard;
mod decisions;
mod matcher;
mod policies;
mod prometheus;
mod replication;

use std::sync::Arc;

use axum::extract::State;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use evenkeel_engine::Engine;
use evenkeel_fleet::{FleetSnapshot, Fleets};
use evenkeel_matcher::Matcher;
use evenkeel_metrics::Report;
use evenkeel_replication::Receiver;
use evenkeel_replication::sender::Sender;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::Listener;
pub use access::{Access, AdminOptions, Token, is_loopback};
use audit::Outcome;
pub use audit::{Audit, AuditEntry};
pub use decisions::RecordRequest;
pub use matcher::MatcherChange;
pub use policies::{ChangeRequest, UploadRequest};
pub use replication::{DeadLetterView, Purged, ReplicationStatus, TaskView};

const OPENAPI: &str = include_str!("../../openapi.json");

/// What the admin port serves.
pub struct Admin {
    /// The policies.
    pub engine: Arc<Engine>,
    /// The workers.
    pub fleets: Arc<Fleets>,
    /// The embedded matcher. A gateway has none.
    pub matcher: Option<Arc<Matcher>>,
    /// The replication receiver, if there is one.
    pub receiver: Option<Arc<Receiver>>,
    /// The replication sender, if there is one.
    pub sender: Option<Arc<Sender>>,
    /// What `/metrics` shows.
    pub metrics: Arc<dyn Report + Send + Sync>,
    /// Every call under `/v1/` must carry one of its tokens.
    pub options: AdminOptions,
    /// Of the calls that are not reads.
    pub audit: Audit,
    /// Whether only this machine can reach the port.
    pub is_on_loopback: bool,
    /// `/readyz` fails once this is cancelled.
    pub draining: CancellationToken,
}

type Routes = Vec<(&'static str, MethodRouter<Arc<Admin>>)>;

fn api() -> Routes {
    vec![
        ("/v1/host", get(host)),
        ("/v1/audit", get(async |State(admin): Shared| Json(admin.audit.recent()))),
        ("/v1/policies", get(policies::status).post(policies::upload).layer(body::LARGE)),
        ("/v1/policies/history", get(policies::history)),
        ("/v1/policies/explain", get(decisions::explain)),
        ("/v1/policies/pause", post(policies::pause)),
        ("/v1/policies/resume", post(policies::resume)),
        ("/v1/policies/{hook}/configure", post(policies::configure).layer(body::LARGE)),
        ("/v1/policies/{hook}/promote", post(policies::promote)),
        ("/v1/policies/{hook}/rollback", post(policies::rollback)),
        ("/v1/policies/{hook}/unbind", post(policies::unbind)),
        ("/v1/policies/{hook}/record", post(decisions::record)),
        ("/v1/components/{digest}", get(policies::component)),
        ("/v1/fleets", get(fleets)),
        ("/v1/matcher", get(matcher::status).post(matcher::change)),
        ("/v1/matcher/config", get(matcher::watch_config)),
        ("/v1/replication", get(replication::status)),
        ("/v1/replication/tasks", post(replication::append).layer(body::LARGE)),
        ("/v1/dead-letters", get(replication::dead_letters)),
        ("/v1/dead-letters/retry", post(replication::retry)),
        ("/v1/dead-letters/purge", post(replication::purge)),
    ]
}

/// These need no token.
fn open() -> Routes {
    vec![
        ("/healthz", get(async || "ok\n")),
        ("/readyz", get(readiness)),
        ("/metrics", get(metrics)),
        ("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], OPENAPI))),
    ]
}

impl Admin {
    /// Serves until `stop` is cancelled.
    pub async fn serve(self, listener: Listener, stop: CancellationToken) {
        let admin = Arc::new(self);
        let router = |routes: Routes| {
            routes.into_iter().fold(Router::new(), |router, (path, route)| router.route(path, route))
        };
        let routes = (router(api()).layer(body::USUAL))
            .layer(Extension(policies::UploadSlots::default()))
            .route_layer(from_fn_with_state(admin.clone(), access::require_token))
            .merge(router(open()))
            .fallback(dashboard::serve)
            .layer(from_fn_with_state(admin.clone(), access::refuse_other_origins));
        listener.serve(routes.with_state(admin), &stop).await;
    }
}

type Shared = State<Arc<Admin>>;
type Caller = Extension<Token>;

/// The body of `GET /v1/host`.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostInfo {
    /// Of Evenkeel.
    pub version: String,
    /// The name of the caller's token.
    pub token: String,
    /// What that allows.
    pub access: Access,
    /// See [`AdminOptions::follows`].
    pub follows: Option<String>,
}

async fn host(State(admin): Shared, Extension(Token { name, access, .. }): Caller) -> Json<HostInfo> {
    Json(HostInfo {
        version: env!("CARGO_PKG_VERSION").into(),
        token: name,
        access,
        follows: admin.options.follows.clone(),
    })
}

/// A result, with words for the audit log.
fn audited(outcome: String, body: impl Serialize) -> Response {
    (Extension(Outcome(outcome)), Json(body)).into_response()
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
        match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Self::new(rejection.status(), body::TOO_LARGE),
            _ => Self::bad_request(rejection.body_text()),
        }
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Extension(Outcome(self.1.error.clone())), Json(self.1)).into_response()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_openapi_document_has_exactly_the_routes_that_are_served() {
        let document: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let documented =
            BTreeSet::from_iter(document["paths"].as_object().unwrap().keys().map(String::as_str));
        assert_eq!(documented, api().into_iter().chain(open()).map(|(path, _)| path).collect());
    }
}
