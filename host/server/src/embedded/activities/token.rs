//! The task token, which the matcher carries and a worker sends back.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tonic::Status;
use uuid::Uuid;

/// This prefix tells a token from an embedder's own task in the same matcher, and gives its format.
const PREFIX: &[u8] = b"evenkeel/1:";

/// Names one attempt of one run. It is the task in the matcher, and the worker's task token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TaskToken {
    pub(super) row: i64,
    #[serde(with = "uuid::serde::compact")]
    pub(super) run: Uuid,
    pub(super) attempt: i32,
}

impl TaskToken {
    pub(super) fn encode(self) -> Bytes {
        postcard::to_extend(&self, PREFIX.to_vec()).expect("numbers always encode").into()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Status> {
        let token = bytes.strip_prefix(PREFIX).and_then(|rest| postcard::from_bytes(rest).ok());
        token.ok_or_else(|| Status::invalid_argument("the task token is not one of this server's"))
    }
}
