//! Whether a host should be given work. `/readyz`, gRPC health and the embedder all ask here, so they agree.

use std::sync::Arc;

use evenkeel_metrics::{Metric, Report, Sink};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

static READY: Metric = Metric::gauge("evenkeel_ready", "1 while the host takes work, as /readyz says.", &[]);

/// One thing that a host needs before it should be given work.
pub trait HealthCheck: Send + Sync {
    /// Returns the reason if the host is not ready. It must not block, and anybody may get to read the reason.
    fn why_not_ready(&self) -> Option<String>;
}

/// All of a host's checks.
pub struct Health {
    checks: RwLock<Vec<Arc<dyn HealthCheck>>>,
    draining: CancellationToken,
}

impl Health {
    /// The host is not ready once `draining` is cancelled.
    pub fn new(checks: Vec<Arc<dyn HealthCheck>>, draining: CancellationToken) -> Self {
        Self { checks: RwLock::new(checks), draining }
    }

    /// Returns every reason why the host is not ready. It is ready if there is none.
    pub fn not_ready(&self) -> Vec<String> {
        let draining = self.draining.is_cancelled().then(|| "draining".to_owned());
        let checks = self.checks.read();
        draining.into_iter().chain(checks.iter().filter_map(|check| check.why_not_ready())).collect()
    }
}

impl Report for Health {
    fn report(&self, sink: &mut dyn Sink) {
        sink.sample(&READY, &[], u8::from(self.not_ready().is_empty()).into());
    }
}
