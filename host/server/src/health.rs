//! Whether a host should be given work. `/readyz`, gRPC health and the embedder all ask here, so they agree.

pub(crate) mod grpc;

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

impl<F: Fn() -> Option<String> + Send + Sync> HealthCheck for F {
    fn why_not_ready(&self) -> Option<String> {
        self()
    }
}

/// All of a host's checks.
#[derive(Default)]
pub struct Health {
    /// The checks that only a restart can mend.
    vital_checks: RwLock<Vec<Arc<dyn HealthCheck>>>,
    checks: RwLock<Vec<Arc<dyn HealthCheck>>>,
    draining: CancellationToken,
}

impl Health {
    /// The host is not ready once `draining` is cancelled.
    pub fn new(checks: Vec<Arc<dyn HealthCheck>>, draining: CancellationToken) -> Self {
        Self { vital_checks: RwLock::default(), checks: RwLock::new(checks), draining }
    }

    /// Makes the host not ready for as long as `check` gives a reason.
    pub fn add(&self, check: Arc<dyn HealthCheck>) {
        self.checks.write().push(check);
    }

    /// Like [`Health::add`], for a reason that only a restart can mend, and so fails `/healthz` too.
    pub fn add_vital(&self, check: Arc<dyn HealthCheck>) {
        self.vital_checks.write().push(check);
    }

    /// Returns every reason why the host should be restarted.
    pub(crate) fn not_alive(&self) -> Vec<String> {
        reasons(&self.vital_checks.read())
    }

    /// Returns every reason why the host is not ready. It is ready if there is none.
    pub fn not_ready(&self) -> Vec<String> {
        let mut all = self.not_alive();
        if self.draining.is_cancelled() {
            all.push("draining".into());
        }
        all.extend(reasons(&self.checks.read()));
        all
    }
}

fn reasons(checks: &[Arc<dyn HealthCheck>]) -> Vec<String> {
    checks.iter().filter_map(|check| check.why_not_ready()).collect()
}

impl Report for Health {
    fn report(&self, sink: &mut dyn Sink) {
        sink.sample(&READY, &[], u8::from(self.not_ready().is_empty()).into());
    }
}
