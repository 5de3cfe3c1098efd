//! What the worker port has carried: counts and durations for each namespace and method, and a log line for each call.
//!
//! The gateway and the embedded frontend both follow each call with a [`Call`].

mod call;
mod latency;
mod metrics;
mod service;
mod table;
mod trace;
mod view;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::Listener;
use crate::net::listener::ConnectionCount;
pub(crate) use call::Call;
pub(crate) use service::Observed;
use table::Table;
pub use trace::{CallObserver, TraceContext, TracedCall};
pub use view::{LatencyView, MethodView, TrafficView};

/// The figures of one worker port.
pub struct Traffic {
    /// A call takes this lock once, as it ends.
    table: Mutex<Table>,
    is_counting: bool,
    observer: Option<CallObserver>,
    connections: Arc<ConnectionCount>,
    started: Instant,
}

impl Traffic {
    /// Starts the figures of the calls that will come through `listener`.
    pub fn new(listener: &Listener) -> Self {
        Self {
            table: Mutex::new(Table::new()),
            is_counting: listener.options.call_metrics,
            observer: listener.options.call_observer.clone(),
            connections: listener.connections.clone(),
            started: Instant::now(),
        }
    }
}

/// The name of each code, by its number, as gRPC spells it.
const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];
