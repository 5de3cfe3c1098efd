//! Counts calls, and those that the gateway ended itself or could not read.

use std::sync::Arc;

use evenkeel_metrics::{Metric, Sink};
use tonic::Code;

use super::RequestNotes;
use crate::proxy::{Counter, Ending, Interceptor, Unread, Wants};

static CALLS: Metric = Metric::counter("evenkeel_gateway_calls_total", "Calls received.", &[]);
static REFUSED: Metric =
    Metric::counter("evenkeel_gateway_refused_total", "Calls that the gateway itself ended.", &["code"]);
static UNREAD: Metric = Metric::counter(
    "evenkeel_gateway_unread_messages_total",
    "Messages passed unchanged as they could not be read.",
    &["reason"],
);

/// Counts every call. It reads no message.
#[derive(Default)]
pub(super) struct CallMetrics {
    calls: Counter,
    unavailable: Counter,
    denied: Counter,
    unread: Arc<UnreadCounts>,
}

impl CallMetrics {
    pub(super) fn new(unread: Arc<UnreadCounts>) -> Self {
        Self { unread, ..Self::default() }
    }
}

impl Interceptor for CallMetrics {
    type Notes = RequestNotes;
    type State = ();

    fn start(&self, _path: &str) {
        self.calls.increment();
    }

    fn wants(&self, _state: &()) -> Wants {
        Wants { ending: true, ..Wants::NOTHING }
    }

    fn on_end(&self, _state: &mut (), ending: Ending<'_>) {
        match ending {
            Ending::Unavailable => self.unavailable.increment(),
            Ending::Answered(Code::PermissionDenied) => self.denied.increment(),
            Ending::Answered(_) | Ending::Upstream(_) | Ending::Reset => {}
        }
    }

    fn report(&self, sink: &mut dyn Sink) {
        sink.sample(&CALLS, &[], self.calls.get());
        sink.sample(&REFUSED, &["unavailable"], self.unavailable.get());
        sink.sample(&REFUSED, &["permission_denied"], self.denied.get());
        for reason in Unread::ALL {
            sink.sample(&UNREAD, &[reason.as_str()], self.unread.counter(reason).get());
        }
    }
}

/// How many messages went on unread, for each reason. Every interceptor that reads messages adds to it.
#[derive(Default)]
pub(super) struct UnreadCounts {
    by_reason: [Counter; Unread::ALL.len()],
}

impl UnreadCounts {
    pub(super) fn counter(&self, reason: Unread) -> &Counter {
        &self.by_reason[reason as usize]
    }
}
