//! The dashboard's files, from the binary. They hold no data, and so need no token.

use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

use super::ApiError;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/dashboard");

pub(super) async fn serve(uri: Uri) -> Result<Response, ApiError> {
    let name = match uri.path().trim_start_matches('/') {
        "" => "index.html",
        name => name,
    };
    let file = FILES.get_file(name).ok_or_else(|| ApiError::not_found("no such route; see /openapi.json"))?;

    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "text/html; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, content_type)], file.contents()).into_response())
}
