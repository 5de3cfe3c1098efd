//! Sends a span for each call to an OpenTelemetry collector, over OTLP and HTTP.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_server::{CallObserver, TraceContext, TracedCall};
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span, SpanKind, Status, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider};
use tonic::Code;

use crate::support::http;

const PATH: &str = "/v1/traces";
const EXPORT_PATIENCE: Duration = Duration::from_secs(5);
/// A caller chooses the name, so it is cut here.
const MAX_NAMESPACE_BYTES: usize = 200;

/// Starts the exporter's thread. It sends what is left, and ends, when the last copy of the result is dropped.
///
/// A call that has a `traceparent` is sampled as that says, and any other by `sample_ratio`.
pub(super) fn observer(endpoint: &str, sample_ratio: f64) -> anyhow::Result<CallObserver> {
    let agent = ureq::Agent::config_builder()
        .tls_config(http::tls(&http::TlsFiles::default())?)
        .timeout_global(Some(EXPORT_PATIENCE))
        .build();
    let base = endpoint.trim_end_matches('/').trim_end_matches(PATH);
    let exporter = SpanExporter::builder()
        .with_http()
        .with_http_client(Collector(agent.into()))
        .with_endpoint(format!("{base}{PATH}"))
        .build()?;

    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(sample_ratio))))
        .with_resource(Resource::builder().with_service_name("evenkeel").build())
        .build();
    let tracer = provider.tracer("evenkeel");
    Ok(CallObserver(Arc::new(move |call| record(&tracer, call))))
}

fn record(tracer: &SdkTracer, call: &TracedCall<'_>) {
    let caller = TraceContextPropagator::new().extract_with_context(&Context::new(), &Headers(call.context));
    let mut span = tracer
        .span_builder(call.method)
        .with_kind(SpanKind::Server)
        .with_start_time(SystemTime::now() - call.duration)
        .start_with_context(tracer, &caller);
    if !span.is_recording() {
        return;
    }

    span.set_attributes([
        KeyValue::new("rpc.system", "grpc"),
        KeyValue::new("rpc.method", call.method),
        KeyValue::new("rpc.grpc.status_code", call.code as i64),
        KeyValue::new("evenkeel.held_ms", call.held.as_secs_f64() * 1000.0),
    ]);
    let namespace = call.namespace.map(shortened);
    span.set_attributes(namespace.map(|name| KeyValue::new("temporal.namespace", name)));
    span.set_attributes(call.decision.map(|decision| KeyValue::new("evenkeel.decision", decision)));
    span.set_attributes(call.upstream.map(|address| KeyValue::new("evenkeel.upstream", address.to_string())));

    // These are the codes that OpenTelemetry blames on a server.
    if matches!(
        call.code,
        Code::Unknown
            | Code::DeadlineExceeded
            | Code::Unimplemented
            | Code::Internal
            | Code::Unavailable
            | Code::DataLoss
    ) {
        span.set_status(Status::error(call.code.description()));
    }
}

fn shortened(namespace: &str) -> String {
    namespace[..namespace.floor_char_boundary(MAX_NAMESPACE_BYTES)].to_owned()
}

struct Headers<'a>(&'a TraceContext);

impl Extractor for Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.header(name)
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent", "tracestate"]
    }
}

#[derive(Debug)]
struct Collector(ureq::Agent);

#[async_trait::async_trait]
impl HttpClient for Collector {
    /// This blocks, which the exporter's own thread may do.
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let response = self.0.run(request.map(Vec::from)).inspect_err(|error| {
            tracing::warn!(%error, "cannot send traces; check `traces.endpoint`, which takes OTLP over HTTP");
        })?;
        let (head, mut body) = response.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec()?.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_namespace_is_cut_between_characters() {
        assert_eq!(shortened(&"€".repeat(MAX_NAMESPACE_BYTES)), "€".repeat(MAX_NAMESPACE_BYTES / "€".len()));
    }
}
