//! Namespace names from the sending cluster, cached away from the ack's path.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::throttle::MAX_NAME_BYTES;
use evenkeel_replication::NamespaceNames;
use evenkeel_wire::workflow::ListNamespacesRequest;
use evenkeel_wire::workflow::workflow_service_client::WorkflowServiceClient;
use parking_lot::RwLock;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::GrpcSource;

const REFRESH_EVERY: Duration = Duration::from_secs(60);
const RETRY_EVERY: Duration = Duration::from_secs(5);
const PAGE_SIZE: usize = 500;
/// Namespaces past these pages have no name.
const MAX_PAGES: usize = 100;

/// Resolves ids with another resolver first, and then with the source's `ListNamespaces`.
pub struct SourceNames {
    configured: Arc<dyn NamespaceNames>,
    listed: RwLock<HashMap<String, String>>,
    source: GrpcSource,
}

impl SourceNames {
    /// Knows only what `configured` does until [`SourceNames::keep_fresh`] runs.
    pub fn new(source: GrpcSource, configured: Arc<dyn NamespaceNames>) -> Self {
        Self { configured, listed: RwLock::default(), source }
    }

    /// Never returns. While the source does not answer, the last names stay.
    pub async fn keep_fresh(&self) {
        loop {
            let pause = match timeout(REFRESH_EVERY, self.list()).await {
                Ok(Ok(names)) => {
                    *self.listed.write() = names;
                    REFRESH_EVERY
                }
                Ok(Err(status)) if status.code() == Code::Unimplemented => REFRESH_EVERY,
                _ => RETRY_EVERY,
            };
            sleep(pause).await;
        }
    }

    async fn list(&self) -> Result<HashMap<String, String>, Status> {
        let mut client = WorkflowServiceClient::new(self.source.channel.clone());
        let mut request = ListNamespacesRequest { page_size: PAGE_SIZE as i32, ..Default::default() };
        let mut names = HashMap::new();
        for _ in 0..MAX_PAGES {
            let page = client.list_namespaces(request.clone()).await?.into_inner();
            let infos =
                page.namespaces.into_iter().take(PAGE_SIZE).filter_map(|namespace| namespace.namespace_info);
            names.extend(
                infos
                    .filter(|info| info.id.len().max(info.name.len()) <= MAX_NAME_BYTES)
                    .map(|info| (info.id, info.name)),
            );
            if page.next_page_token.is_empty() {
                break;
            }
            request.next_page_token = page.next_page_token;
        }
        Ok(names)
    }
}

impl NamespaceNames for SourceNames {
    fn name(&self, id: &str) -> Option<String> {
        self.configured.name(id).or_else(|| self.listed.read().get(id).cloned())
    }
}
