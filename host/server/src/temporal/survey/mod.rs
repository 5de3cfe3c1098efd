//! How level a Temporal cluster's fleets are, from the heartbeats that it keeps. It needs no gateway.

mod error;
mod fleets;

use std::time::Duration;

use bytes::Bytes;
use evenkeel_wire::workflow::worker_heartbeat::Status as WorkerStatus;
use evenkeel_wire::workflow::workflow_service_client::WorkflowServiceClient;
use evenkeel_wire::workflow::{
    DescribeWorkerRequest, ListNamespacesRequest, ListWorkersRequest, ListedWorker, NamespaceInfo,
    WorkerHeartbeat,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use crate::net::credential::Credential;
use crate::net::dial::Target;
use crate::{ConfigError, UpstreamTls};
pub use error::{SurveyError, SurveyErrorKind};
pub use fleets::SurveyedFleet;

const PAGE_SIZE: i32 = 500;
/// A listing with more pages is an error, as a ranking of only some of the workers would mislead.
const MAX_PAGES: usize = 400;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGE_BYTES: usize = 64 << 20;
const MAX_ATTEMPTS: u32 = 5;
/// The wait before a call's second attempt. It doubles for each further one.
const FIRST_RETRY_AFTER: Duration = Duration::from_millis(200);
/// Few workers are described at once, as the calls count against the namespace's rate limit.
const MAX_OPEN_DESCRIPTIONS: usize = 4;
/// The namespace of Temporal's own workers.
const SYSTEM_NAMESPACE: &str = "temporal-system";

/// A client for a cluster's listings.
pub struct Survey {
    client: WorkflowServiceClient<Channel>,
    credential: Credential,
}

/// One page of a listing.
struct Page<T> {
    items: Vec<T>,
    /// The token that asks for the next page. It is empty on the last.
    next_token: Bytes,
}

impl Survey {
    /// Nothing connects until it is needed. Call this inside a runtime.
    pub fn new(address: &str, tls: Option<&UpstreamTls>, api_key: Option<&str>) -> Result<Self, ConfigError> {
        let target = Target::parse_all(&[address.into()], tls)?.remove(0);
        let credential = api_key.map_or(Ok(Credential::None), Credential::api_key)?;
        Ok(Self::over(target.channel(|endpoint| endpoint), credential))
    }

    pub(crate) fn over(channel: Channel, credential: Credential) -> Self {
        let client = WorkflowServiceClient::new(channel).max_decoding_message_size(MAX_PAGE_BYTES);
        Self { client, credential }
    }

    /// Returns the fleets of these namespaces, or of all if none is named. The least level come first.
    pub async fn fleets(&self, namespaces: &[String]) -> Result<Vec<SurveyedFleet>, SurveyError> {
        let namespaces =
            if namespaces.is_empty() { self.user_namespaces().await? } else { namespaces.to_vec() };

        let mut fleets = Vec::new();
        for namespace in &namespaces {
            let listed = all_pages(|token| self.heartbeat_page(namespace, token)).await;
            let beats =
                listed.map_err(|status| SurveyError::new(&format!("the workers of {namespace}"), &status))?;
            fleets.extend(fleets::group(namespace, &beats));
        }

        let skew = |fleet: &SurveyedFleet| fleet.max_over_min.unwrap_or(0.0);
        fleets.sort_by(|a, b| skew(b).total_cmp(&skew(a)));
        Ok(fleets)
    }

    pub(crate) async fn namespaces(&self) -> Result<Vec<NamespaceInfo>, Status> {
        all_pages(|token| self.namespace_page(token)).await
    }

    async fn user_namespaces(&self) -> Result<Vec<String>, SurveyError> {
        let listed = self.namespaces().await.map_err(|status| SurveyError::new("namespaces", &status))?;
        Ok(listed.into_iter().map(|info| info.name).filter(|name| name != SYSTEM_NAMESPACE).collect())
    }

    async fn namespace_page(&self, next_page_token: Bytes) -> Result<Page<NamespaceInfo>, Status> {
        let message = &ListNamespacesRequest { page_size: PAGE_SIZE, next_page_token };
        let list = || async move {
            let request = self.request(message.clone(), None).await?;
            self.client.clone().list_namespaces(request).await
        };
        let response = with_retries(list).await?.into_inner();

        let items =
            response.namespaces.into_iter().filter_map(|namespace| namespace.namespace_info).collect();
        Ok(Page { items, next_token: response.next_page_token })
    }

    async fn heartbeat_page(
        &self,
        namespace: &str,
        next_page_token: Bytes,
    ) -> Result<Page<WorkerHeartbeat>, Status> {
        let message = &ListWorkersRequest {
            query: String::new(),
            namespace: namespace.into(),
            page_size: PAGE_SIZE,
            next_page_token,
        };
        let list = || async move {
            let request = self.request(message.clone(), Some(namespace)).await?;
            self.client.clone().list_workers(request).await
        };
        let response = with_retries(list).await?.into_inner();

        // Only the deprecated `workers_info` holds heartbeats. Without it, each worker costs a call of its own.
        let encoded = if response.workers_info.is_empty() {
            self.heartbeats_of(namespace, response.workers).await?
        } else {
            response.workers_info.into_iter().map(|info| info.worker_heartbeat).collect()
        };
        let items = encoded.into_iter().filter_map(|beat| WorkerHeartbeat::decode(beat?).ok()).collect();
        Ok(Page { items, next_token: response.next_page_token })
    }

    async fn heartbeats_of(
        &self,
        namespace: &str,
        mut workers: Vec<ListedWorker>,
    ) -> Result<Vec<Option<Bytes>>, Status> {
        workers.retain(|worker| worker.status() == WorkerStatus::Running);
        let calls =
            stream::iter(workers).map(|worker| self.heartbeat_of(namespace, worker.worker_instance_key));
        calls.buffer_unordered(MAX_OPEN_DESCRIPTIONS).try_collect().await
    }

    /// Returns `None` for a worker that has gone since it was listed.
    async fn heartbeat_of(
        &self,
        namespace: &str,
        worker_instance_key: String,
    ) -> Result<Option<Bytes>, Status> {
        let message = &DescribeWorkerRequest { namespace: namespace.into(), worker_instance_key };
        let describe = || async move {
            let request = self.request(message.clone(), Some(namespace)).await?;
            self.client.clone().describe_worker(request).await
        };
        match with_retries(describe).await {
            Ok(response) => Ok(response.into_inner().worker_info.and_then(|info| info.worker_heartbeat)),
            Err(status) if status.code() == Code::NotFound => Ok(None),
            Err(status) => Err(status),
        }
    }

    async fn request<T>(&self, message: T, namespace: Option<&str>) -> Result<Request<T>, Status> {
        let mut request = self.credential.request(message).await?;
        request.set_timeout(CALL_TIMEOUT);
        if let Some(namespace) = namespace.and_then(|name| name.parse().ok()) {
            request.metadata_mut().insert("temporal-namespace", namespace);
        }
        Ok(request)
    }
}

/// Repeats a call while the server is restarting or is at a rate limit.
async fn with_retries<T, F>(mut call: impl FnMut() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<T, Status>>,
{
    let mut wait = FIRST_RETRY_AFTER;
    for _ in 1..MAX_ATTEMPTS {
        match call().await {
            Err(status)
                if matches!(status.code(), Code::Unavailable | Code::ResourceExhausted | Code::Aborted) => {}
            result => return result,
        }
        tokio::time::sleep(wait).await;
        wait *= 2;
    }
    call().await
}

async fn all_pages<T, F>(mut fetch: impl FnMut(Bytes) -> F) -> Result<Vec<T>, Status>
where
    F: Future<Output = Result<Page<T>, Status>>,
{
    let mut items = Vec::new();
    let mut token = Bytes::new();
    for _ in 0..MAX_PAGES {
        let page = fetch(token).await?;
        items.extend(page.items);
        if page.next_token.is_empty() {
            return Ok(items);
        }
        token = page.next_token;
    }
    Err(Status::out_of_range(format!("the list has over {MAX_PAGES} pages")))
}
