//! The metrics of connections and budgets. Those of calls come from the interceptors.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_metrics::{Metric, Report, Sink};

use super::{Interceptor, Proxy, UpstreamState};

static DEAD_CONNECTIONS: Metric =
    Metric::counter("evenkeel_gateway_dead_connections_total", "Worker connections that failed a ping.", &[]);
static BUFFERED_BYTES: Metric =
    Metric::gauge("evenkeel_gateway_buffered_bytes", "Bytes charged to the total budget.", &[]);
static UPSTREAM_CONNECTIONS: Metric =
    Metric::gauge("evenkeel_gateway_upstream_connections", "Connections that take new calls.", &["address"]);
static UPSTREAM_CALLS: Metric = Metric::gauge("evenkeel_gateway_upstream_calls", "Open calls.", &["address"]);
static UPSTREAM_STATE: Metric = Metric::gauge(
    "evenkeel_gateway_upstream_state",
    "1 for the state that an address is in.",
    &["address", "state"],
);

impl<I: Interceptor> Report for Proxy<I> {
    fn report(&self, sink: &mut dyn Sink) {
        self.interceptor.report(sink);

        sink.sample(&DEAD_CONNECTIONS, &[], self.dead_connections.get());
        sink.sample(&BUFFERED_BYTES, &[], self.budget.used() as f64);
        for upstream in self.upstreams() {
            let address = upstream.address.to_string();
            sink.sample(&UPSTREAM_CONNECTIONS, &[&address], upstream.connections as f64);
            sink.sample(&UPSTREAM_CALLS, &[&address], upstream.open_calls as f64);
            for state in UpstreamState::ALL {
                sink.sample(
                    &UPSTREAM_STATE,
                    &[&address, state.as_str()],
                    u8::from(state == upstream.state).into(),
                );
            }
        }
    }
}

/// A count that many tasks add to.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn increment(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(crate) fn get(&self) -> f64 {
        self.0.load(Relaxed) as f64
    }
}
