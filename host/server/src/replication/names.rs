//! Namespace names from the sending cluster, cached away from the ack's path.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::throttle::MAX_NAME_BYTES;
use evenkeel_replication::NamespaceNames;
use parking_lot::RwLock;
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
    source: Survey,
}

impl SourceNames {
    /// Makes a resolver that knows only what `configured` does until [`SourceNames::keep_fresh`] runs.
    pub fn new(source: GrpcSource, configured: Arc<dyn NamespaceNames>) -> Self {
        Self {
            configured,
            listed: RwLock::default(),
            source: Survey::over(source.channel, source.credential),
        }
    }

    /// Lists the source's namespaces again and again, and never returns.
    /// While the source does not answer, the last names stay.
    pub async fn keep_fresh(&self) {
        loop {
            let pause = self.refresh().await;
            sleep(pause).await;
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
        self.configured.name(id).or_else(|| self.listed.read().get(id).cloned())
    }
}
