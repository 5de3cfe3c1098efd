//! The route that shows the worker port's traffic.

use axum::Json;

use super::{Admin, AdminState, ApiError, run_blocking};
use crate::{Gateway, Traffic, TrafficView};

pub(super) async fn view(state: AdminState) -> Result<Json<TrafficView>, ApiError> {
    run_blocking(state, |admin| Ok(Json(view_of(admin)))).await
}

fn view_of(admin: &Admin) -> TrafficView {
    let calls = admin.traffic.as_deref().map(Traffic::view).unwrap_or_default();
    let upstreams = admin.gateway.as_deref().map(Gateway::upstreams).unwrap_or_default();
    TrafficView { certificates: admin.certificates.expiries(), upstreams, ..calls }
}
