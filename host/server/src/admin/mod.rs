//! The admin port: health, metrics, the dashboard, and the API under `/v1/`.

mod access;
mod audit;
mod body;
mod dashboard;
mod deadline;
mod decisions;
mod error;
mod following;
mod host;
mod matcher;
mod origin;
mod policies;
mod prometheus;
mod replication;
mod traffic;
mod workers;

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::middleware::{from_fn_with_state, map_request};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use evenkeel_engine::Engine;
use evenkeel_fleet::Fleets;
use evenkeel_matcher::Matcher;
use evenkeel_metrics::Report;
use evenkeel_replication::Receiver;
use evenkeel_replication::sender::Sender;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::{Certificates, Drains, Gateway, Group, Health, Listener, Traffic};
pub use access::{Access, AdminOptions, Token, is_loopback};
use audit::Outcome;
pub use audit::{Audit, AuditEntry};
pub use decisions::RecordRequest;
use error::ApiError;
pub use error::ErrorBody;
pub use following::{FollowStatus, OutOfSync};
pub use host::HostInfo;
pub use matcher::MatcherChange;
pub use policies::{CanaryRequest, ChangeRequest, UnbarRequest, UploadRequest};
pub use replication::{DeadLetterView, Purged, ReplicationStatus, TaskView};
pub use workers::{WorkerChange, WorkerRequest};

const OPENAPI: &str = include_str!("../../openapi.json");

/// What the admin port serves.
pub struct Admin {
    /// The engine that runs the policies.
    pub engine: Arc<Engine>,
    /// The view of the workers.
    pub fleets: Arc<Fleets>,
    /// The workers that are out of service.
    pub drains: Arc<Drains>,
    /// The group, if the host is in one.
    pub group: Option<Arc<Group>>,
    /// The embedded matcher. A gateway has none.
    pub matcher: Option<Arc<Matcher>>,
    /// The gateway, if the host is one.
    pub gateway: Option<Arc<Gateway>>,
    /// The replication receiver, if there is one.
    pub receiver: Option<Arc<Receiver>>,
    /// The replication sender, if there is one.
    pub sender: Option<Arc<Sender>>,
    /// The calls of the worker port, if there is one.
    pub traffic: Option<Arc<Traffic>>,
    /// What `/metrics` shows.
    pub metrics: Arc<dyn Report + Send + Sync>,
    /// The certificates that the host has in use.
    pub certificates: Certificates,
    /// How the port is protected. Every call under `/v1/` must carry one of these options' tokens.
    pub options: AdminOptions,
    /// The log of the calls that are not reads.
    pub audit: Audit,
    /// Whether only this machine can reach the port.
    pub is_on_loopback: bool,
    /// This is cancelled when the host begins to stop.
    pub draining: CancellationToken,
    /// What `/readyz` goes by.
    pub health: Arc<Health>,
}

impl Admin {
    /// Serves until `stop` is cancelled.
    pub async fn serve(self, listener: Listener, stop: CancellationToken) {
        let admin = Arc::new(self);
        let router = router_of(api_routes())
            .layer(body::USUAL_LIMIT)
            .layer(map_request(deadline::limit_body))
            .layer(Extension(policies::UploadSlots::default()))
            .layer(Extension(policies::ChangeSlots::default()))
            .route_layer(from_fn_with_state(admin.clone(), access::require_token))
            .merge(router_of(open_routes()))
            .fallback(dashboard::serve)
            .layer(from_fn_with_state(admin.clone(), origin::refuse_other_origins));
        listener.serve(router.with_state(admin), &stop).await;
    }
}

type Routes = Vec<(&'static str, MethodRouter<Arc<Admin>>)>;

/// The routes that need a token.
fn api_routes() -> Routes {
    vec![
        ("/v1/host", get(host::info)),
        ("/v1/audit", get(host::audit_log)),
        ("/v1/policies", get(policies::status).post(policies::upload).layer(body::LARGE_LIMIT)),
        ("/v1/policies/history", get(policies::history)),
        ("/v1/policies/explain", get(decisions::explain)),
        ("/v1/policies/pause", post(policies::pause)),
        ("/v1/policies/resume", post(policies::resume)),
        ("/v1/policies/{hook}/configure", post(policies::configure).layer(body::LARGE_LIMIT)),
        ("/v1/policies/{hook}/canary", post(policies::canary)),
        ("/v1/policies/{hook}/promote", post(policies::promote)),
        ("/v1/policies/{hook}/rollback", post(policies::rollback)),
        ("/v1/policies/{hook}/unbar", post(policies::unbar)),
        ("/v1/policies/{hook}/unbind", post(policies::unbind)),
        ("/v1/policies/{hook}/record", post(decisions::record)),
        ("/v1/components/{digest}", get(policies::component)),
        ("/v1/fleets", get(host::fleets)),
        ("/v1/tenants", get(host::tenants)),
        ("/v1/workers/drains", get(workers::drains)),
        ("/v1/workers/drain", post(workers::drain)),
        ("/v1/workers/resume", post(workers::resume)),
        ("/v1/traffic", get(traffic::view)),
        ("/v1/matcher", get(matcher::status).post(matcher::change)),
        ("/v1/matcher/config", get(matcher::watch_config)),
        ("/v1/replication", get(replication::status)),
        ("/v1/replication/tasks", post(replication::append).layer(body::LARGE_LIMIT)),
        ("/v1/dead-letters", get(replication::dead_letters)),
        ("/v1/dead-letters/retry", post(replication::retry)),
        ("/v1/dead-letters/purge", post(replication::purge)),
    ]
}

/// The routes that need no token.
fn open_routes() -> Routes {
    vec![
        ("/healthz", get(host::liveness)),
        ("/readyz", get(host::readiness)),
        ("/metrics", get(host::metrics)),
        ("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], OPENAPI))),
    ]
}

fn router_of(routes: Routes) -> Router<Arc<Admin>> {
    routes.into_iter().fold(Router::new(), |router, (path, route)| router.route(path, route))
}

type AdminState = State<Arc<Admin>>;
/// The token that a call carried.
type Caller = Extension<Token>;

/// Makes a JSON response that also carries the words for the audit log.
fn audited_response(outcome: String, body: impl Serialize) -> Response {
    (Extension(Outcome(outcome)), Json(body)).into_response()
}

/// Runs work that compiles, writes to disk or walks every worker, away from the async threads.
async fn run_blocking<T: Send + 'static>(
    State(admin): AdminState,
    work: impl FnOnce(&Admin) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(move || work(&admin)).await.map_err(ApiError::internal)?
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use evenkeel_engine::Hook;

    use super::*;

    #[test]
    fn the_openapi_document_has_exactly_the_routes_that_are_served() {
        let document: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let documented =
            BTreeSet::from_iter(document["paths"].as_object().unwrap().keys().map(String::as_str));
        let served = api_routes().into_iter().chain(open_routes());
        assert_eq!(documented, served.map(|(path, _)| path).collect());
    }

    #[test]
    fn the_openapi_document_has_every_hook() {
        let document: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let schemas = &document["components"]["schemas"];
        assert_eq!(schemas["Hook"]["enum"], serde_json::json!(Hook::ALL));
        for hook in Hook::ALL {
            let status = &schemas["Status"]["properties"][hook.as_str()];
            assert_eq!(status["$ref"], "#/components/schemas/HookStatus", "{hook}");
        }
    }
}
