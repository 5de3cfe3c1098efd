//! The API's errors.

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use evenkeel_engine::{Error as EngineError, Refusal};
use serde::{Deserialize, Serialize};

use super::{Outcome, body};

/// The body of every error.
#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    /// The cause and the next step.
    pub error: String,
}

pub(super) struct ApiError {
    status: StatusCode,
    message: String,
    /// Whether the change has been made in spite of the error.
    is_in_effect: bool,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, message: error.to_string(), is_in_effect: false }
    }

    pub(super) fn bad_request(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub(super) fn forbidden(error: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub(super) fn not_found(error: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub(super) fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }

    pub(super) fn unavailable(error: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let outcome = Outcome(self.message.clone());
        let mut body = serde_json::json!(ErrorBody { error: self.message });
        if self.is_in_effect {
            body["in_effect"] = true.into();
        }
        (self.status, Extension(outcome), Json(body)).into_response()
    }
}

impl From<EngineError> for ApiError {
    fn from(error: EngineError) -> Self {
        let status = match error {
            EngineError::Refused(Refusal::TooLarge { .. }) => StatusCode::PAYLOAD_TOO_LARGE,
            EngineError::Refused(Refusal::NoRoom(_)) => StatusCode::INTERNAL_SERVER_ERROR,
            EngineError::Refused(_) => StatusCode::UNPROCESSABLE_ENTITY,
            EngineError::NothingToRollBack(_) | EngineError::Conflict(_) => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let is_in_effect = matches!(error, EngineError::PauseNotSaved(_));
        Self { is_in_effect, ..Self::new(status, error) }
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Self::new(rejection.status(), body::TOO_LARGE),
            // The cause names the field, and reads better without the library's preamble.
            StatusCode::UNPROCESSABLE_ENTITY => match std::error::Error::source(&rejection) {
                Some(cause) => Self::bad_request(format!("the request is wrong: {cause}")),
                None => Self::bad_request(rejection.body_text()),
            },
            _ => Self::bad_request(rejection.body_text()),
        }
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}
