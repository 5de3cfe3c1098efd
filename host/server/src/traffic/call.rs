//! Follows one call from its start to its count and its log line.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tonic::Code;

use super::table::{EndedCall, Operation, UNKNOWN};
use super::trace::{Trace, TraceContext, TracedCall};
use super::{CODE_NAMES, Traffic};
use crate::net::grpc_timeout;
use crate::temporal::catalog::{Rpc, Waits};
use crate::temporal::subject::{Subject, SubjectReader};

/// A client's clock starts before ours, so it gives up a little before the deadline that we know.
const DEADLINE_SLACK: Duration = Duration::from_millis(100);
/// A caller chooses the names in a log line, so they are cut here.
const MAX_LOGGED_CHARS: usize = 200;

/// What is known of a call that is under way.
pub(crate) struct Call {
    rpc: Option<&'static Rpc>,
    /// The path of a method that is not known, which only the log shows.
    unknown_path: Option<String>,
    started: Instant,
    deadline: Option<Duration>,
    subject: Subject,
    /// The reader of a request that did not come in one piece.
    reader: Option<Arc<Mutex<SubjectReader>>>,
    /// The `temporal-namespace` header, which stands in if the message cannot be read. Upstream does not check it.
    claimed_namespace: Option<HeaderValue>,
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) upstream: Option<SocketAddr>,
    pub(crate) trace: Option<Box<Trace>>,
}

/// Takes the pieces of a request that follow the first.
pub(crate) struct RestOfRequest {
    reader: Arc<Mutex<SubjectReader>>,
    traffic: Arc<Traffic>,
}

impl RestOfRequest {
    pub(crate) fn read(&self, bytes: &[u8]) {
        self.reader.lock().read(bytes, |name| self.traffic.knows(name));
    }
}

impl Traffic {
    /// Begins to follow a call, unless it would be neither counted, logged nor traced.
    pub(crate) fn start(&self, path: &str) -> Option<Call> {
        let is_logging = tracing::enabled!(tracing::Level::DEBUG);
        if !self.is_counting && !is_logging && self.observer.is_none() {
            return None;
        }

        let rpc = Rpc::of(path);
        let mut subject = Subject::default();
        if rpc.is_some_and(|rpc| rpc.namespace_field.is_none()) {
            subject.namespace = Some(Default::default());
        }
        Some(Call {
            rpc,
            unknown_path: (is_logging && rpc.is_none()).then(|| shortened(path)),
            started: Instant::now(),
            deadline: None,
            subject,
            reader: None,
            claimed_namespace: None,
            peer: None,
            upstream: None,
            trace: self.observer.as_ref().map(|_| Box::default()),
        })
    }

    /// Counts and logs a call that has ended. One with no code was reset, or lost its connection.
    pub(crate) fn end(&self, call: &mut Call, code: Option<Code>) {
        let duration = call.started.elapsed();
        let code = code.unwrap_or_else(|| call.code_of_reset(duration));
        if let Some(reader) = call.reader.take() {
            call.subject = reader.lock().subject().clone();
        }

        let operation = call.operation();
        let namespace = call.namespace();
        if self.is_counting {
            let is_namespace_certain = call.subject.is_whole;
            self.table.lock().count(EndedCall { operation, namespace, is_namespace_certain, code, duration });
        }

        if let (Some(observer), Some(trace)) = (&self.observer, &call.trace) {
            let Trace { context, held, decision } = &**trace;
            let Call { upstream, .. } = *call;
            let method = operation.method;
            (observer.0)(&TracedCall {
                method,
                namespace,
                code,
                duration,
                held: *held,
                decision: *decision,
                upstream,
                context,
            });
        }

        // Names are logged as strings, which both formats quote and escape.
        tracing::debug!(
            method = call.unknown_path.as_deref().unwrap_or(operation.method),
            namespace = shortened(namespace.unwrap_or(UNKNOWN)).as_str(),
            code = CODE_NAMES[code as usize],
            duration_ms = duration.as_micros() as f64 / 1000.0,
            peer = call.peer.map(tracing::field::display),
            upstream = call.upstream.map(tracing::field::display),
            "call"
        );
    }

    fn knows(&self, namespace: &[u8]) -> bool {
        str::from_utf8(namespace).is_ok_and(|namespace| self.table.lock().knows(namespace))
    }
}

impl Call {
    /// Whether the request's message has anything to tell.
    pub(crate) fn needs_request(&self) -> bool {
        self.rpc.is_some_and(|rpc| rpc.namespace_field.is_some())
    }

    /// Takes the namespace from a request that has been decoded already.
    pub(crate) fn take_decoded(&mut self, headers: &HeaderMap, namespace: &str) {
        self.read_headers(headers);
        self.subject.namespace = Some(namespace.as_bytes().into());
        self.subject.is_whole = true;
    }

    /// Reads a request's headers, and as much of its body as has come.
    ///
    /// Returns a reader if the rest is needed too, which the caller may pass to [`Call::keep_reading`].
    pub(crate) fn read_start(
        &mut self,
        traffic: &Traffic,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Option<SubjectReader> {
        self.read_headers(headers);

        let mut unfinished = None;
        if let Some(rpc) = self.rpc.filter(|_| self.needs_request()) {
            let mut reader = SubjectReader::new(rpc);
            reader.read(body, |name| traffic.knows(name));
            self.subject = reader.subject().clone();
            if !reader.is_finished() {
                unfinished = Some(reader);
            }
        }

        if self.subject.namespace.is_none() {
            self.claimed_namespace = headers.get("temporal-namespace").cloned();
        }
        unfinished
    }

    pub(crate) fn keep_reading(&mut self, traffic: &Arc<Traffic>, reader: SubjectReader) -> RestOfRequest {
        let reader = Arc::new(Mutex::new(reader));
        self.reader = Some(reader.clone());
        RestOfRequest { reader, traffic: traffic.clone() }
    }

    fn read_headers(&mut self, headers: &HeaderMap) {
        self.deadline = grpc_timeout::read(headers);
        if let Some(trace) = &mut self.trace {
            trace.context = TraceContext::of(headers);
        }
    }

    fn operation(&self) -> Operation {
        let Some(rpc) = self.rpc else { return Operation { method: UNKNOWN, is_long_poll: false } };
        Operation { method: rpc.name, is_long_poll: rpc.waits == Waits::Always || self.subject.asks_to_wait }
    }

    fn namespace(&self) -> Option<&str> {
        match &self.subject.namespace {
            Some(name) => str::from_utf8(name).ok(),
            None => self.claimed_namespace.as_ref()?.to_str().ok(),
        }
    }

    /// At a deadline both sides only reset the stream, and the client makes up the code.
    fn code_of_reset(&self, duration: Duration) -> Code {
        match self.deadline {
            Some(deadline) if duration + DEADLINE_SLACK >= deadline => Code::DeadlineExceeded,
            _ => Code::Cancelled,
        }
    }
}

fn shortened(name: &str) -> String {
    name.chars().take(MAX_LOGGED_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_for_the_log() {
        assert_eq!(shortened(&"é".repeat(MAX_LOGGED_CHARS + 1)), "é".repeat(MAX_LOGGED_CHARS));
    }
}
