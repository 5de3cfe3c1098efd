//! Shows each call that has ended to whoever makes traces of them.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue};

/// Is called on the call's own thread as it ends, and so must not block.
#[derive(Clone)]
pub struct CallObserver(pub Arc<dyn Fn(&TracedCall<'_>) + Send + Sync>);

/// A call that has just ended.
pub struct TracedCall<'a> {
    /// The name of its method.
    pub method: &'static str,
    /// Its namespace, if that could be read.
    pub namespace: Option<&'a str>,
    /// Its gRPC code.
    pub code: tonic::Code,
    /// The time from its arrival to its end.
    pub duration: Duration,
    /// The part of that time before it went upstream, or was answered here.
    pub held: Duration,
    /// What the dispatch or the admission policy made of it.
    pub decision: Option<&'static str>,
    /// The address that it was sent to.
    pub upstream: Option<SocketAddr>,
    /// The caller's `traceparent` and `tracestate`.
    pub context: &'a TraceContext,
}

/// The headers by which a caller names its span.
#[derive(Default)]
pub struct TraceContext {
    parent: Option<HeaderValue>,
    state: Option<HeaderValue>,
}

impl TraceContext {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        Self { parent: headers.get("traceparent").cloned(), state: headers.get("tracestate").cloned() }
    }

    /// Returns one of the two headers.
    pub fn header(&self, name: &str) -> Option<&str> {
        let value = match name {
            "traceparent" => &self.parent,
            "tracestate" => &self.state,
            _ => return None,
        };
        value.as_ref()?.to_str().ok()
    }
}

/// What a call keeps only if it is traced.
#[derive(Default)]
pub(crate) struct Trace {
    pub(super) context: TraceContext,
    pub(crate) held: Duration,
    pub(crate) decision: Option<&'static str>,
}

impl fmt::Debug for CallObserver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("CallObserver")
    }
}

// The options that hold an observer were released with these, and nothing reads an observer's state after a panic.
impl std::panic::UnwindSafe for CallObserver {}
impl std::panic::RefUnwindSafe for CallObserver {}
