//! What an embedder can ask about a host's health.

use std::time::Duration;

use tokio::time::sleep;

use crate::Host;
use crate::host::Parts;

/// The engine's threads have no runtime through which to tell of their death, so the parts are asked in turn.
const LOOK_FOR_FAILURE_EVERY: Duration = Duration::from_millis(200);

/// A background task or thread of a [`Host`] has panicked. The host cannot mend that: stop it, and start another.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct HostFailure(String);

impl Host {
    /// Returns every reason why the host should get no work now. It is ready if there is none.
    pub fn not_ready(&self) -> Vec<String> {
        #[cfg(feature = "server")]
        return self.parts.health.not_ready();
        #[cfg(not(feature = "server"))]
        return self
            .parts
            .failure()
            .map(|failure| failure.0)
            .into_iter()
            .chain(self.parts.why_writes_fail())
            .collect();
    }

    /// Waits until a background task or thread panics. The rest go on, so that [`Host::try_shutdown`] can save.
    pub async fn failed(&self) -> HostFailure {
        loop {
            if let Some(failure) = self.parts.failure() {
                return failure;
            }
            sleep(LOOK_FOR_FAILURE_EVERY).await;
        }
    }
}

impl Parts {
    pub(crate) fn failure(&self) -> Option<HostFailure> {
        let of_task = self.all_tasks.first_failure();
        #[cfg(feature = "server")]
        let of_task = of_task.or_else(|| self.gateway.as_ref()?.failure());

        of_task
            .map(ToString::to_string)
            .or_else(|| self.engine.failure())
            .or_else(|| self.matcher.failure())
            .or_else(|| self.sender.as_ref()?.failure())
            .map(HostFailure)
    }

    /// The policy store is left out, as a host that cannot save a change of policy still serves.
    fn why_writes_fail(&self) -> Option<String> {
        self.matcher_store.why_writes_fail().or_else(|| self.sender.as_ref()?.log().why_writes_fail())
    }

    /// Adds the parts' checks to their `health`. The checks hold the parts weakly, as the parts hold them.
    #[cfg(feature = "server")]
    pub(crate) fn add_health_checks(self: &std::sync::Arc<Self>) {
        use std::sync::Arc;

        let parts = Arc::downgrade(self);
        self.health.add_vital(Arc::new(move || Some(parts.upgrade()?.failure()?.0)));
        let parts = Arc::downgrade(self);
        self.health.add(Arc::new(move || parts.upgrade()?.why_writes_fail()));
    }
}
