//! The routes that describe the host as a whole.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use evenkeel_fleet::FleetSnapshot;
use evenkeel_fleet::admission::TenantSnapshot;
use serde::{Deserialize, Serialize};

use super::{
    Access, Admin, AdminState, ApiError, AuditEntry, Caller, FollowStatus, prometheus, run_blocking,
};
use crate::{CertificateExpiry, GroupStatus};

/// The dashboard asks for the tenants each second.
const MAX_TENANTS_LISTED: usize = 1000;

/// The body of `GET /v1/host`.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostInfo {
    /// The version of Evenkeel.
    pub version: String,
    /// When each certificate in use expires.
    #[serde(default)]
    pub certificates: Vec<CertificateExpiry>,
    /// The name of the caller's token.
    pub token: String,
    /// What the caller's token allows.
    pub access: Access,
    /// Whether the policies are as the followed file says.
    pub follow_status: Option<FollowStatus>,
    /// See [`AdminOptions::follows`](super::AdminOptions::follows).
    pub follows: Option<String>,
    /// Why the host is not ready. It is ready if this is empty.
    #[serde(default)]
    pub not_ready: Vec<String>,
    /// The group, if the host is in one.
    pub group: Option<GroupStatus>,
}

pub(super) async fn info(State(admin): AdminState, Extension(token): Caller) -> Json<HostInfo> {
    Json(HostInfo {
        version: env!("CARGO_PKG_VERSION").into(),
        certificates: admin.certificates.expiries(),
        token: token.name,
        access: token.access,
        follow_status: admin
            .options
            .follow_status
            .as_ref()
            .and_then(|status| Some(status.lock().ok()?.clone())),
        follows: admin.options.follows.clone(),
        not_ready: admin.health.not_ready(),
        group: admin.group.as_ref().map(|group| group.status()),
    })
}

pub(super) async fn audit_log(State(admin): AdminState) -> Json<Vec<AuditEntry>> {
    Json(admin.audit.recent())
}

pub(super) async fn liveness(State(admin): AdminState) -> impl IntoResponse {
    ok_unless(&admin.health.not_alive())
}

pub(super) async fn readiness(State(admin): AdminState) -> impl IntoResponse {
    ok_unless(&admin.health.not_ready())
}

fn ok_unless(reasons: &[String]) -> (StatusCode, String) {
    if reasons.is_empty() {
        (StatusCode::OK, "ok\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n")
    }
}

pub(super) async fn metrics(state: AdminState) -> Result<impl IntoResponse, ApiError> {
    let encode = |admin: &Admin| prometheus::encode(&*admin.metrics).map_err(ApiError::internal);
    let text = run_blocking(state, encode).await?;
    Ok(([(header::CONTENT_TYPE, ::prometheus::TEXT_FORMAT)], text))
}

pub(super) async fn fleets(state: AdminState) -> Result<Json<Vec<FleetSnapshot>>, ApiError> {
    let own = run_blocking(state.clone(), |admin| Ok(admin.fleets.snapshot())).await?;
    Ok(Json(match &state.group {
        Some(group) => group.all_fleets(own).await,
        None => own,
    }))
}

pub(super) async fn tenants(state: AdminState) -> Result<Json<Vec<TenantSnapshot>>, ApiError> {
    let snapshot = |admin: &Admin| Ok(admin.fleets.admitter().snapshot(evenkeel_runtime::now()));
    let mut tenants = run_blocking(state.clone(), snapshot).await?;
    if let Some(group) = &state.group {
        tenants = group.all_tenants(tenants).await;
    }
    tenants.truncate(MAX_TENANTS_LISTED);
    Ok(Json(tenants))
}
