//! Decodes a worker's request once, for all the interceptors that come later.

use std::sync::Arc;

use super::RequestNotes;
use super::metrics::UnreadCounts;
use crate::proxy::{Interceptor, Message, Request, Unread, Verdict, Wants};
use crate::temporal::fields::Malformed;
use crate::temporal::methods::{DecodeError, Method, WorkerRequest};

/// Fills in [`RequestNotes::request`].
pub(super) struct Decoding {
    unread: Arc<UnreadCounts>,
}

impl Decoding {
    pub(super) fn new(unread: Arc<UnreadCounts>) -> Self {
        Self { unread }
    }
}

impl Interceptor for Decoding {
    type Notes = RequestNotes;
    type State = Option<Method>;

    fn start(&self, path: &str) -> Option<Method> {
        Method::of(path)
    }

    fn wants(&self, method: &Option<Method>) -> Wants {
        Wants { request: method.is_some(), ..Wants::NOTHING }
    }

    async fn on_request(
        &self,
        method: &mut Option<Method>,
        request: &mut Request<'_>,
        notes: &mut RequestNotes,
    ) -> Verdict {
        if let Some(method) = *method {
            match decode(method, &request.message) {
                Ok(decoded) => notes.request = Some(decoded),
                Err(reason) => self.unread.counter(reason).increment(),
            }
        }
        Verdict::Forward
    }
}

fn decode(method: Method, request: &Message<'_>) -> Result<WorkerRequest, Unread> {
    let message = request.read()?.message;
    WorkerRequest::decode(method, message).map_err(|error| match error {
        DecodeError::Malformed => Unread::Malformed,
        DecodeError::TooManyFields => Unread::TooLarge,
    })
}

impl From<Malformed> for Unread {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}
