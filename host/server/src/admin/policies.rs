//! `/v1/policies`.

use std::borrow::Cow;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use evenkeel_engine::{
    Builtin, Error, HistoryEntry, Hook, MAX_COMPONENT_BYTES, Refusal, Settings, Status, Upload, Version,
};
use serde::{Deserialize, Serialize};

use super::{ApiError, Shared, blocking};

/// The largest component in base64, with room for the settings.
pub(super) const MAX_BODY_BYTES: usize = MAX_COMPONENT_BYTES.div_ceil(3) * 4 + (1 << 20);

/// The body of `POST /v1/policies`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UploadRequest {
    /// The component, in base64. Give this or `builtin`.
    pub component: Option<String>,
    /// The name of one of the server's built-ins.
    pub builtin: Option<String>,
    /// By default, every hook that the component exports.
    pub hook: Option<Hook>,
    /// By default, none.
    pub settings: Option<Settings>,
    /// For each call.
    pub fuel: Option<u64>,
    /// For each instance.
    pub memory_bytes: Option<u64>,
}

impl UploadRequest {
    /// An upload of this component.
    pub fn of(component: &[u8]) -> Self {
        Self { component: Some(BASE64_STANDARD.encode(component)), ..Self::default() }
    }

    fn component(&self) -> Result<Cow<'static, [u8]>, ApiError> {
        let bad_request = |message: String| ApiError::new(StatusCode::BAD_REQUEST, message);
        match (&self.component, &self.builtin) {
            // `base64` wraps its lines unless told not to.
            (Some(text), None) => (BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")))
                .map(Cow::Owned)
                .map_err(|error| bad_request(format!("`component` is not base64: {error}"))),
            (None, Some(name)) => Ok(name.parse::<Builtin>().map_err(Error::from)?.component().into()),
            _ => Err(bad_request("give either `component` or `builtin`".into())),
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Refused(Refusal::TooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Refused(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::NothingToRollBack(_) => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

pub(super) async fn upload(
    state: Shared,
    request: Result<Json<UploadRequest>, JsonRejection>,
) -> Result<Json<Vec<HistoryEntry>>, ApiError> {
    let Json(request) = request.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => Error::from(Refusal::TooLarge).into(),
        _ => ApiError::new(StatusCode::BAD_REQUEST, rejection.body_text()),
    })?;
    blocking(state, move |admin| {
        let component = request.component()?;
        let UploadRequest { hook, settings, fuel, memory_bytes, .. } = request;
        Ok(Json(admin.engine.upload(
            Upload::new(component).hook(hook).settings(settings).fuel(fuel).memory_bytes(memory_bytes),
        )?))
    })
    .await
}

pub(super) async fn status(state: Shared) -> Result<Json<Status>, ApiError> {
    blocking(state, |admin| Ok(Json(admin.engine.status()))).await
}

pub(super) async fn history(state: Shared) -> Result<Json<Vec<HistoryEntry>>, ApiError> {
    blocking(state, |admin| Ok(Json(admin.engine.history()))).await
}

pub(super) async fn rollback(state: Shared, Path(hook): Path<String>) -> Result<Json<Version>, ApiError> {
    let hook = hook.parse().map_err(|error| ApiError::new(StatusCode::NOT_FOUND, error))?;
    blocking(state, move |admin| Ok(Json(admin.engine.rollback(hook)?))).await
}
