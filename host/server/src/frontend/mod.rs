//! The gRPC calls that an SDK needs to run an activity worker and to start standalone activities.

mod service;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_fleet::Fleets;
use evenkeel_matcher::Matcher;
use evenkeel_wire::workflow::workflow_service_server::WorkflowServiceServer;
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::Listener;
use crate::activities::{Activities, Attempt};

/// Temporal's limit, after inflating.
const MAX_REQUEST_BYTES: usize = 4 << 20;
/// How late an activity's timeout or retry can be.
const TIMER_RESOLUTION: Duration = Duration::from_millis(50);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const WHAT_IS_SERVED: &str = "Evenkeel's embedded server runs activity workers and standalone activities only; \
                              workflows, Nexus and operator calls need a Temporal server, which `--upstream` puts behind it";

/// A Temporal frontend over the embedded matcher. Every namespace exists.
pub struct Frontend {
    matcher: Arc<Matcher>,
    fleets: Arc<Fleets>,
    activities: Mutex<Activities>,
    started: (Instant, SystemTime),
    stop: CancellationToken,
}

impl Frontend {
    /// Serves until `stop` is cancelled. Open polls then come back empty.
    pub async fn serve(
        listener: Listener,
        matcher: Arc<Matcher>,
        fleets: Arc<Fleets>,
        stop: CancellationToken,
    ) {
        let started = (Instant::now(), SystemTime::now());
        let frontend =
            Arc::new(Self { matcher, fleets, activities: Mutex::default(), started, stop: stop.clone() });
        let service = WorkflowServiceServer::from_arc(frontend.clone())
            .accept_compressed(CompressionEncoding::Gzip)
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        let service =
            ServiceExt::<http::Request<hyper::body::Incoming>>::map_response(service, reword_refusal);
        tokio::join!(
            listener.serve(service, &stop),
            stop.run_until_cancelled(frontend.run_timers()),
            stop.run_until_cancelled(frontend.sweep_queues())
        );
    }

    async fn run_timers(&self) {
        let mut timer = interval(TIMER_RESOLUTION);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            timer.tick().await;
            let retries = self.activities.lock().handle_deadlines(self.now());
            for Attempt { queue, token } in retries {
                if self.matcher.add(&queue, token.encode()).await.is_err() {
                    self.activities.lock().postpone(self.now(), token.run);
                }
            }
        }
    }

    /// A queue that nobody polls would keep the tokens of activities that have timed out, and stay loaded.
    async fn sweep_queues(&self) {
        loop {
            sleep(SWEEP_EVERY).await;
            self.matcher.discard_obsolete(|task| self.activities.lock().is_obsolete(task));
        }
    }

    /// The time of day, but monotonic, so that a step of the clock times nothing out.
    fn now(&self) -> SystemTime {
        self.started.1 + self.started.0.elapsed()
    }
}

/// Puts tonic's own refusals into words that help a person, or that the SDKs recognise.
fn reword_refusal(response: http::Response<tonic::body::Body>) -> http::Response<tonic::body::Body> {
    let Some(status) = Status::from_header_map(response.headers()) else { return response };
    let is_too_large = status.message().contains(&MAX_REQUEST_BYTES.to_string());
    match status.code() {
        Code::Unimplemented if !status.message().contains("compress") => {
            Status::unimplemented(WHAT_IS_SERVED).into_http()
        }
        Code::OutOfRange | Code::ResourceExhausted
            if is_too_large && status.message().starts_with("Error") =>
        {
            Status::resource_exhausted(format!(
                "grpc: received message larger than max ({MAX_REQUEST_BYTES} bytes)"
            ))
            .into_http()
        }
        _ => response,
    }
}
