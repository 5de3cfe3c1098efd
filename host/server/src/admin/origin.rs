//! Keeps pages of other origins away from the admin port.

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::access::{is_loopback, parse_ip};
use super::{AdminState, ApiError};

/// The dashboard runs only its own files, talks only to its own host, and cannot be framed.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Refuses what a browser sends for another page, and gives every response the headers that confine ours.
pub(super) async fn refuse_other_origins(State(admin): AdminState, request: Request, next: Next) -> Response {
    let mut response = if is_from_another_origin(&request) {
        ApiError::forbidden("a page of another origin cannot use this port; open its own dashboard")
            .into_response()
    } else if admin.is_on_loopback && asks_for_metrics_by_foreign_name(&request) {
        ApiError::forbidden("a loopback port serves metrics only as `localhost` or by its address")
            .into_response()
    } else {
        next.run(request).await
    };

    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// A browser names the origin of any request that can change or read something for another page.
fn is_from_another_origin(request: &Request) -> bool {
    let Some(origin) = request.headers().get(header::ORIGIN) else { return false };
    if request.headers().get("sec-fetch-site").is_some_and(|site| site == "same-origin") {
        return false;
    }
    let origin = origin_authority(origin);
    origin.is_none() || origin != requested_authority(request)
}

/// A page whose name has been made to resolve to loopback would share our origin. The metrics are the only
/// data that it could read with no token.
fn asks_for_metrics_by_foreign_name(request: &Request) -> bool {
    let is_foreign_name = |host: &str| !is_loopback(host) && parse_ip(host).is_none();
    request.uri().path() == "/metrics"
        && requested_authority(request).is_some_and(|authority| is_foreign_name(authority.host()))
}

fn origin_authority(origin: &HeaderValue) -> Option<Authority> {
    let (_scheme, authority) = origin.to_str().ok()?.split_once("://")?;
    authority.parse().ok()
}

fn requested_authority(request: &Request) -> Option<Authority> {
    if let Some(authority) = request.uri().authority() {
        return Some(authority.clone());
    }
    request.headers().get(header::HOST)?.to_str().ok()?.parse().ok()
}
