//! The traffic as the admin API shows it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::latency::BOUNDS;
use super::table::Row;
use super::{CODE_NAMES, Traffic};
use crate::{CertificateExpiry, UpstreamStatus};

/// The body of `GET /v1/traffic`. Its counts are since the host started.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrafficView {
    /// How long the counts have been running.
    pub uptime_seconds: f64,
    /// The open connections to the worker port.
    pub client_connections: usize,
    /// The upper bound of each of [`LatencyView::buckets`] but the last.
    pub bucket_bounds_seconds: Vec<f64>,
    /// The calls, sorted by namespace and method.
    pub methods: Vec<MethodView>,
    /// When each certificate in use expires.
    pub certificates: Vec<CertificateExpiry>,
    /// A gateway's upstream addresses.
    pub upstreams: Vec<UpstreamStatus>,
}

/// The calls of one method in one namespace.
#[derive(Debug, Serialize, Deserialize)]
pub struct MethodView {
    /// The namespace. It is empty for calls that name none, and may be `(unknown)` or `(other)`.
    pub namespace: String,
    /// The method's name, or `(unknown)`.
    pub method: String,
    /// Whether these calls wait for something to happen. A method may have an entry of each kind.
    pub long_poll: bool,
    /// How many calls have ended.
    pub calls: u64,
    /// How many ended with each code other than OK.
    pub failures: BTreeMap<String, u64>,
    /// How long they took.
    pub latency: LatencyView,
}

/// How long some calls took.
#[derive(Debug, Serialize, Deserialize)]
pub struct LatencyView {
    /// The time that all of them took.
    pub sum_seconds: f64,
    /// The median, estimated from the buckets.
    pub p50_seconds: f64,
    /// The 99th percentile, estimated from the buckets.
    pub p99_seconds: f64,
    /// The calls in each bucket. A call is in one only.
    pub buckets: Vec<u64>,
}

impl Traffic {
    /// Returns the parts of the view that are about calls and clients.
    pub(crate) fn view(&self) -> TrafficView {
        let mut rows = self.table.lock().rows();
        rows.sort_by_key(|row| (row.namespace.clone(), row.operation));
        TrafficView {
            uptime_seconds: self.started.elapsed().as_secs_f64(),
            client_connections: self.connections.get(),
            bucket_bounds_seconds: BOUNDS.into(),
            methods: rows.iter().map(MethodView::of).collect(),
            ..TrafficView::default()
        }
    }
}

impl MethodView {
    fn of(row: &Row) -> Self {
        let by_code = CODE_NAMES.into_iter().zip(row.calls_by_code);
        let failures = by_code.filter(|&(code, calls)| code != "OK" && calls > 0);
        Self {
            namespace: row.namespace.to_string(),
            method: row.operation.method.into(),
            long_poll: row.operation.is_long_poll,
            calls: row.latency.count(),
            failures: failures.map(|(code, calls)| (code.into(), calls)).collect(),
            latency: LatencyView {
                sum_seconds: row.latency.sum_seconds,
                p50_seconds: row.latency.quantile(0.5),
                p99_seconds: row.latency.quantile(0.99),
                buckets: row.latency.buckets.into(),
            },
        }
    }
}
