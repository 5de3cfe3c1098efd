use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use evenkeel_metrics::{Metric, Report, Sink};

use super::Gateway;
use crate::proxy::message::Unread;

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) calls: Counter,
    pub(crate) unavailable: Counter,
    pub(crate) denied: Counter,
    pub(crate) dead_connections: Counter,
    unread: [Counter; Unread::ALL.len()],
}

impl Counters {
    pub(crate) fn unread(&self, why: Unread) -> &Counter {
        &self.unread[why as usize]
    }
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn increment(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn get(&self) -> f64 {
        self.0.load(Relaxed) as f64
    }
}

static CALLS: Metric = Metric::counter("evenkeel_gateway_calls_total", "Calls received.", &[]);
static REFUSED: Metric =
    Metric::counter("evenkeel_gateway_refused_total", "Calls that the gateway itself ended.", &["code"]);
static UNREAD: Metric = Metric::counter(
    "evenkeel_gateway_unread_messages_total",
    "Messages passed unchanged as they could not be read.",
    &["reason"],
);
static DEAD: Metric =
    Metric::counter("evenkeel_gateway_dead_connections_total", "Worker connections that failed a ping.", &[]);
static BUFFERED: Metric =
    Metric::gauge("evenkeel_gateway_buffered_bytes", "Bytes charged to the total budget.", &[]);
static LINKS: Metric =
    Metric::gauge("evenkeel_gateway_upstream_connections", "Connections that take new calls.", &["address"]);
static OPEN: Metric = Metric::gauge("evenkeel_gateway_upstream_calls", "Open calls.", &["address"]);

impl Report for Gateway {
    fn report(&self, sink: &mut dyn Sink) {
        let counters = &self.counters;
        sink.sample(&CALLS, &[], counters.calls.get());
        sink.sample(&REFUSED, &["unavailable"], counters.unavailable.get());
        sink.sample(&REFUSED, &["permission_denied"], counters.denied.get());
        sink.sample(&DEAD, &[], counters.dead_connections.get());
        sink.sample(&BUFFERED, &[], self.budget.used() as f64);
        for why in Unread::ALL {
            sink.sample(&UNREAD, &[why.as_str()], counters.unread(why).get());
        }
        for (address, links, calls) in self.upstreams.load() {
            sink.sample(&LINKS, &[&address.to_string()], links as f64);
            sink.sample(&OPEN, &[&address.to_string()], calls as f64);
        }
    }
}
