//! How level a Temporal cluster's fleets are, from the heartbeats that it keeps. It needs no gateway.

mod error;
mod fleets;

use std::time::Duration;

use bytes::Bytes;
use evenkeel_wire::workflow::workflow_service_client::WorkflowServiceClient;
use evenkeel_wire::workflow::{ListNamespacesRequest, ListWorkersRequest, NamespaceInfo, WorkerHeartbeat};
use prost::Message;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::transport::Channel;
use tonic::{Request, Status};

use crate::net::dial::Target;
use crate::{ConfigError, UpstreamTls};
pub use error::{SurveyError, SurveyErrorKind};
pub use fleets::SurveyedFleet;

const PAGE_SIZE: i32 = 500;
/// A listing with more pages is an error, as a ranking of only some of the workers would mislead.
const MAX_PAGES: usize = 400;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGE_BYTES: usize = 64 << 20;
/// The namespace of Temporal's own workers.
const SYSTEM_NAMESPACE: &str = "temporal-system";

/// A client for a cluster's listings.
pub struct Survey {
    client: WorkflowServiceClient<Channel>,
    authorization: Option<MetadataValue<Ascii>>,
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
        let mut survey = Self::over(target.channel(|endpoint| endpoint));
        survey.authorization = api_key.map(bearer).transpose()?;
        Ok(survey)
    }

    pub(crate) fn over(channel: Channel) -> Self {
        let client = WorkflowServiceClient::new(channel).max_decoding_message_size(MAX_PAGE_BYTES);
        Self { client, authorization: None }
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
        let request = self.request(ListNamespacesRequest { page_size: PAGE_SIZE, next_page_token }, None);
        let response = self.client.clone().list_namespaces(request).await?.into_inner();

        let items =
            response.namespaces.into_iter().filter_map(|namespace| namespace.namespace_info).collect();
        Ok(Page { items, next_token: response.next_page_token })
    }

    async fn heartbeat_page(
        &self,
        namespace: &str,
        next_page_token: Bytes,
    ) -> Result<Page<WorkerHeartbeat>, Status> {
        let message = ListWorkersRequest {
            query: String::new(),
            namespace: namespace.into(),
            page_size: PAGE_SIZE,
            next_page_token,
        };
        let request = self.request(message, Some(namespace));
        let response = self.client.clone().list_workers(request).await?.into_inner();
        if response.workers_info.is_empty() && !response.workers.is_empty() {
            return Err(Status::unimplemented("its list of workers has no heartbeats"));
        }

        let encoded = response.workers_info.into_iter().filter_map(|info| info.worker_heartbeat);
        let items = encoded.filter_map(|beat| WorkerHeartbeat::decode(beat).ok()).collect();
        Ok(Page { items, next_token: response.next_page_token })
    }

    fn request<T>(&self, message: T, namespace: Option<&str>) -> Request<T> {
        let mut request = Request::new(message);
        request.set_timeout(CALL_TIMEOUT);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        if let Some(namespace) = namespace.and_then(|name| name.parse().ok()) {
            request.metadata_mut().insert("temporal-namespace", namespace);
        }
        request
    }
}

fn bearer(api_key: &str) -> Result<MetadataValue<Ascii>, ConfigError> {
    let header = format!("Bearer {}", api_key.trim());
    header.parse().map_err(|_| ConfigError("the API key is not printable ASCII".into()))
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
