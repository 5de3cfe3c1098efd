//! Why a survey failed.

use tonic::{Code, Status};

use crate::net::dial::explain;

/// A listing that failed. The message gives the cause, and the kind lets a caller add the next step.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SurveyError {
    message: String,
    /// The kind of the cause.
    pub kind: SurveyErrorKind,
}

/// The causes of a failed survey that have different remedies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurveyErrorKind {
    /// The server keeps no worker heartbeats.
    NoHeartbeats,
    /// The server refused the credential, or its lack.
    Refused,
    /// The server has no such namespace.
    UnknownNamespace,
    /// The server could not be reached, or failed in another way.
    Other,
}

impl SurveyError {
    pub(super) fn new(listing: &str, status: &Status) -> Self {
        let kind = match status.code() {
            Code::Unimplemented => SurveyErrorKind::NoHeartbeats,
            Code::Unauthenticated | Code::PermissionDenied => SurveyErrorKind::Refused,
            Code::NotFound => SurveyErrorKind::UnknownNamespace,
            _ => SurveyErrorKind::Other,
        };
        Self { message: format!("cannot list {listing}: {}", explain(status)), kind }
    }
}
