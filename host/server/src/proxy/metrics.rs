//! The metrics of connections and budgets. Those of calls come from the interceptors.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_metrics::{Metric, Report, Sink};

use super::{Interceptor, Proxy};

static DEAD_CONNECTIONS: Metric =
    Metric::counter("evenkeel_gateway_dead_connections_total", "Worker connections that failed a ping.", &[]);
static BUFFERED_BYTES: Metric =
    Metric::gauge("evenkeel_gateway_buffered_bytes", "Bytes charged to the total budget.", &[]);
static UPSTREAM_CONNECTIONS: Metric =
    Metric::gauge("evenkeel_gateway_upstream_connections", "Connections that take new calls.", &["address"]);
static UPSTREAM_CALLS: Metric = Metric::gauge("evenkeel_gateway_upstream_calls", "Open calls.", &["address"]);

impl<I: Interceptor> Report for Proxy<I> {
    fn report(&self, sink: &mut dyn Sink) {
        self.interceptor.report(sink);

        sink.sample(&DEAD_CONNECTIONS, &[], self.dead_connections.get());
        sink.sample(&BUFFERED_BYTES, &[], self.budget.used() as f64);
        for load in self.upstreams.loads() {
            let address = load.address.to_string();
            sink.sample(&UPSTREAM_CONNECTIONS, &[&address], load.links as f64);
            sink.sample(&UPSTREAM_CALLS, &[&address], load.open_calls as f64);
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
