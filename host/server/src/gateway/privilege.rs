//! Keeps clients from administering Temporal with the gateway's own certificate.

use tonic::Status;

use super::{GatewayConfig, RequestNotes};
use crate::proxy::{Answer, Interceptor, Request, Verdict, Wants};
use crate::temporal::methods::is_privileged;

/// Refuses Admin and Operator calls, if the gateway has a certificate and has not been told to allow them.
pub(super) struct PrivilegeGuard {
    is_on: bool,
}

pub(super) struct GuardedCall {
    is_refused: bool,
}

impl PrivilegeGuard {
    pub(super) fn new(config: &GatewayConfig) -> Self {
        Self { is_on: config.has_identity() && !config.allow_admin }
    }
}

impl Interceptor for PrivilegeGuard {
    type Notes = RequestNotes;
    type State = GuardedCall;

    fn start(&self, path: &str) -> GuardedCall {
        GuardedCall { is_refused: self.is_on && is_privileged(path) }
    }

    fn wants(&self, call: &GuardedCall) -> Wants {
        Wants { request_headers: call.is_refused, ..Wants::NOTHING }
    }

    async fn on_request(&self, _: &mut GuardedCall, _: &mut Request<'_>, _: &mut RequestNotes) -> Verdict {
        let status = Status::permission_denied(
            "this call would run with the gateway's certificate; call Temporal directly, or set `gateway.allow_admin`",
        );
        Verdict::Answer(Answer { message: None, status })
    }
}
