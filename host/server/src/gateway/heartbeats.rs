//! Tells the fleet view of workers' heartbeats and shutdowns.

use std::sync::Arc;
use std::time::Instant;

use evenkeel_fleet::Fleets;
use tonic::Code;

use super::RequestNotes;
use crate::proxy::{Ending, Interceptor, Request, Reservation, Verdict, Wants};
use crate::temporal::methods::{Method, WorkerReport};
use crate::temporal::workers;

/// Records a trusted caller's report at once, and anybody else's when upstream has answered OK.
///
/// It takes the report out of the notes, so an interceptor that reads reports must come before it.
pub(super) struct Heartbeats {
    fleets: Arc<Fleets>,
}

pub(super) struct HeartbeatsCall {
    may_carry_report: bool,
    /// This is boxed, as few calls have one.
    unconfirmed: Option<Box<UnconfirmedReport>>,
}

/// A report that waits for upstream to vouch for its caller.
struct UnconfirmedReport {
    namespace: String,
    report: WorkerReport,
    _room: Reservation,
}

impl Heartbeats {
    pub(super) fn new(fleets: Arc<Fleets>) -> Self {
        Self { fleets }
    }

    fn record(&self, namespace: &str, report: WorkerReport) {
        let now = Instant::now();
        for heartbeat in &report.heartbeats {
            workers::record_heartbeat(&self.fleets, now, namespace, heartbeat);
        }
        if let Some(shutdown) = report.shutdown {
            workers::record_shutdown(&self.fleets, now, *shutdown);
        }
    }
}

impl Interceptor for Heartbeats {
    type Notes = RequestNotes;
    type State = HeartbeatsCall;

    fn start(&self, path: &str) -> HeartbeatsCall {
        HeartbeatsCall {
            may_carry_report: Method::of(path).is_some_and(Method::may_carry_report),
            unconfirmed: None,
        }
    }

    fn wants(&self, call: &HeartbeatsCall) -> Wants {
        Wants { request: call.may_carry_report, ending: call.unconfirmed.is_some(), ..Wants::NOTHING }
    }

    async fn on_request(
        &self,
        call: &mut HeartbeatsCall,
        request: &mut Request<'_>,
        notes: &mut RequestNotes,
    ) -> Verdict {
        let Some(decoded) = &mut notes.request else { return Verdict::Forward };
        let report = std::mem::take(&mut decoded.report);

        if notes.is_trusted {
            self.record(&decoded.namespace, report);
        } else if decoded.poll.is_none()
            && let Some(room) = request.message.reserve(decoded.memory_bytes)
        {
            let namespace = decoded.namespace.clone();
            call.unconfirmed = Some(Box::new(UnconfirmedReport { namespace, report, _room: room }));
        }
        Verdict::Forward
    }

    fn on_end(&self, call: &mut HeartbeatsCall, ending: Ending<'_>) {
        let Some(unconfirmed) = call.unconfirmed.take() else { return };
        if ending.upstream_code() == Some(Code::Ok) {
            self.record(&unconfirmed.namespace, unconfirmed.report);
        }
    }
}
