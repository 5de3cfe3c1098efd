//! Namespace names from the sending cluster, cached away from the ack's path.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::throttle::{MAX_NAME_BYTES, MAX_NAMESPACES};
use evenkeel_replication::NamespaceNames;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tonic::Code;

use super::GrpcSource;
use crate::temporal::survey::Survey;

const REFRESH_EVERY: Duration = Duration::from_secs(60);
const RETRY_EVERY: Duration = Duration::from_secs(5);

/// Resolves ids with another resolver first, and then with the source's `ListNamespaces`.
pub struct SourceNames {
    configured: Arc<dyn NamespaceNames>,
    listed: RwLock<HashMap<String, String>>,
    /// The ids that had no name when they were asked for. Each brings the next listing forward, once.
    missed: Mutex<HashSet<String>>,
    newly_missed: Notify,
    source: Survey,
}

impl SourceNames {
    /// Makes a resolver that knows only what `configured` does until [`SourceNames::keep_fresh`] runs.
    pub fn new(source: GrpcSource, configured: Arc<dyn NamespaceNames>) -> Self {
        Self {
            configured,
            listed: RwLock::default(),
            missed: Mutex::default(),
            newly_missed: Notify::new(),
            source: Survey::over(source.channel, source.credential),
        }
    }

    /// Lists the source's namespaces again and again, and never returns.
    /// While the source does not answer, the last names stay.
    pub async fn keep_fresh(&self) {
        loop {
            let pause = self.refresh().await;
            sleep(RETRY_EVERY).await;
            let _ = timeout(pause - RETRY_EVERY, self.newly_missed.notified()).await;
        }
    }

    /// Asks the source once, and returns how long to wait before asking again.
    async fn refresh(&self) -> Duration {
        let namespaces = match timeout(REFRESH_EVERY, self.source.namespaces()).await {
            Ok(Ok(namespaces)) => namespaces,
            Ok(Err(status)) if status.code() == Code::Unimplemented => return REFRESH_EVERY,
            _ => return RETRY_EVERY,
        };

        let names_by_id = namespaces
            .into_iter()
            .filter(|info| info.id.len() <= MAX_NAME_BYTES && info.name.len() <= MAX_NAME_BYTES)
            .map(|info| (info.id, info.name))
            .collect();
        *self.listed.write() = names_by_id;
        REFRESH_EVERY
    }
}

impl NamespaceNames for SourceNames {
    fn name(&self, id: &str) -> Option<String> {
        let name = self.configured.name(id).or_else(|| self.listed.read().get(id).cloned());
        if name.is_none() && id.len() <= MAX_NAME_BYTES {
            let mut missed = self.missed.lock();
            if missed.len() < MAX_NAMESPACES && missed.insert(id.into()) {
                self.newly_missed.notify_one();
            }
        }
        name
    }
}
