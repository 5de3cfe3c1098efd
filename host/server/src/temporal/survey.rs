//! How level a Temporal cluster's fleets are, from the heartbeats that it keeps. It needs no gateway.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use evenkeel_policy::poller::PoolKind;
use evenkeel_wire::workflow::worker_heartbeat::Status as WorkerStatus;
use evenkeel_wire::workflow::workflow_service_client::WorkflowServiceClient;
use evenkeel_wire::workflow::{ListNamespacesRequest, ListWorkersRequest, NamespaceInfo, WorkerHeartbeat};
use serde::Serialize;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use crate::net::dial::{Target, explain};
use crate::temporal::workers;
use crate::{ConfigError, UpstreamTls};

const PAGE_SIZE: i32 = 500;
/// Of one listing. More is an error, as a ranking of some of the workers would mislead.
const MAX_PAGES: usize = 400;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGE_BYTES: usize = 64 << 20;
/// Temporal keeps a crashed worker for some minutes. This far behind the newest heartbeat, it is left out.
const STALE_SECONDS: i64 = 130;

/// Why a survey failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SurveyError(String);

/// One fleet of a cluster.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SurveyedFleet {
    /// The Temporal namespace.
    pub namespace: String,
    /// The task queue.
    pub queue: String,
    /// The kind of the pools.
    pub kind: PoolKind,
    /// `deployment.build-id`, if the workers report one.
    pub deployment: Option<String>,
    /// The largest autoscaling pool over the smallest. `None` with fewer than two.
    pub max_over_min: Option<f64>,
    /// The autoscaling pools' targets, largest first. For one that reports none, its open polls.
    pub targets: Vec<u32>,
    /// Pools that ignore suggestions.
    pub fixed_pools: usize,
    /// Autoscaling pools that report no target, and that a policy therefore cannot level.
    pub pools_without_target: usize,
}

/// A client for a cluster's listings.
pub struct Survey {
    client: WorkflowServiceClient<Channel>,
    authorization: Option<MetadataValue<Ascii>>,
}

impl Survey {
    /// Nothing connects until it is needed. Call it inside a runtime.
    pub fn new(address: &str, tls: Option<&UpstreamTls>, api_key: Option<&str>) -> Result<Self, ConfigError> {
        let authorization = api_key.map(|key| format!("Bearer {}", key.trim()).parse()).transpose();
        let mut survey =
            Self::over(Target::parse_all(&[address.into()], tls)?.remove(0).channel(|endpoint| endpoint));
        survey.authorization =
            authorization.map_err(|_| ConfigError("the API key is not printable ASCII".into()))?;
        Ok(survey)
    }

    pub(crate) fn over(channel: Channel) -> Self {
        Self {
            client: WorkflowServiceClient::new(channel).max_decoding_message_size(MAX_PAGE_BYTES),
            authorization: None,
        }
    }

    /// The fleets of these namespaces, or with none, of all. The least level come first.
    pub async fn fleets(&self, namespaces: &[String]) -> Result<Vec<SurveyedFleet>, SurveyError> {
        let mut namespaces = namespaces.to_vec();
        if namespaces.is_empty() {
            let listed = self.namespaces().await.map_err(|status| failure("namespaces", &status))?;
            namespaces
                .extend(listed.into_iter().map(|info| info.name).filter(|name| name != "temporal-system"));
        }
        let mut fleets = Vec::new();
        for namespace in &namespaces {
            let beats = self
                .heartbeats(namespace)
                .await
                .map_err(|status| failure(&format!("the workers of {namespace}"), &status))?;
            fleets.extend(group(namespace, &beats));
        }
        fleets.sort_by(|a, b| b.max_over_min.unwrap_or(0.0).total_cmp(&a.max_over_min.unwrap_or(0.0)));
        Ok(fleets)
    }

    pub(crate) async fn namespaces(&self) -> Result<Vec<NamespaceInfo>, Status> {
        all_pages(|next_page_token| async move {
            let request = self.request(ListNamespacesRequest { page_size: PAGE_SIZE, next_page_token }, None);
            let page = self.client.clone().list_namespaces(request).await?.into_inner();
            Ok((
                page.namespaces.into_iter().filter_map(|namespace| namespace.namespace_info).collect(),
                page.next_page_token,
            ))
        })
        .await
    }

    async fn heartbeats(&self, namespace: &str) -> Result<Vec<WorkerHeartbeat>, Status> {
        all_pages(|next_page_token| async move {
            let request = ListWorkersRequest {
                query: String::new(),
                namespace: namespace.into(),
                page_size: PAGE_SIZE,
                next_page_token,
            };
            let page =
                self.client.clone().list_workers(self.request(request, Some(namespace))).await?.into_inner();
            if page.workers_info.is_empty() && !page.workers.is_empty() {
                return Err(Status::unimplemented("its list of workers has no heartbeats"));
            }
            Ok((
                page.workers_info
                    .into_iter()
                    .filter_map(|info| prost::Message::decode(info.worker_heartbeat?).ok())
                    .collect(),
                page.next_page_token,
            ))
        })
        .await
    }

    fn request<T>(&self, message: T, namespace: Option<&str>) -> Request<T> {
        let mut request = Request::new(message);
        request.set_timeout(CALL_TIMEOUT);
        let namespace = namespace.and_then(|name| name.parse().ok());
        for (key, value) in [("authorization", self.authorization.clone()), ("temporal-namespace", namespace)]
        {
            value.map(|value| request.metadata_mut().insert(key, value));
        }
        request
    }
}

async fn all_pages<T, F>(mut fetch: impl FnMut(bytes::Bytes) -> F) -> Result<Vec<T>, Status>
where
    F: Future<Output = Result<(Vec<T>, bytes::Bytes), Status>>,
{
    let (mut items, mut token) = (Vec::new(), bytes::Bytes::new());
    for _ in 0..MAX_PAGES {
        let (page, next) = fetch(token).await?;
        items.extend(page);
        if next.is_empty() {
            return Ok(items);
        }
        token = next;
    }
    Err(Status::out_of_range(format!("the list has over {MAX_PAGES} pages")))
}

fn failure(what: &str, status: &Status) -> SurveyError {
    let remedy = match status.code() {
        Code::Unimplemented => {
            "this needs worker heartbeats on the server; `evenkeel serve --upstream --observe` does not"
        }
        Code::Unauthenticated | Code::PermissionDenied => {
            "set TEMPORAL_API_KEY, or name the namespaces that you may read with --namespace"
        }
        Code::NotFound => "check --namespace",
        _ => "check --upstream and `gateway.tls`",
    };
    SurveyError(format!("cannot list {what}: {}; {remedy}", explain(status)))
}

fn group(namespace: &str, beats: &[WorkerHeartbeat]) -> impl Iterator<Item = SurveyedFleet> + use<> {
    let sent_at = |beat: &WorkerHeartbeat| beat.heartbeat_time.map_or(0, |time| time.seconds);
    // Neither a worker's fast clock nor ours may make the others look stale.
    let now = prost_types::Timestamp::from(SystemTime::now()).seconds;
    let newest = beats.iter().map(sent_at).max().unwrap_or(0).min(now);
    let is_live = |beat: &&WorkerHeartbeat| {
        beat.status() == WorkerStatus::Running && newest.saturating_sub(sent_at(beat)) < STALE_SECONDS
    };

    let mut fleets = BTreeMap::new();
    for beat in beats.iter().filter(is_live) {
        let version = beat.deployment_version.as_ref().filter(|version| !version.deployment_name.is_empty());
        let deployment =
            version.map(|version| workers::deployment(&version.deployment_name, &version.build_id));
        for (kind, pollers, _) in workers::pools(beat)
            .filter(|(_, pollers, _)| pollers.target_pollers > 0 || pollers.current_pollers > 0)
        {
            let fleet =
                fleets.entry((beat.task_queue.clone(), kind, deployment.clone())).or_insert_with(|| {
                    SurveyedFleet {
                        namespace: namespace.into(),
                        queue: beat.task_queue.clone(),
                        kind,
                        deployment: deployment.clone(),
                        max_over_min: None,
                        targets: Vec::new(),
                        fixed_pools: 0,
                        pools_without_target: 0,
                    }
                });
            match (pollers.is_autoscaling, pollers.target_pollers) {
                (false, _) => fleet.fixed_pools += 1,
                (true, target @ 1..) => fleet.targets.push(target as u32),
                (true, _) => {
                    fleet.pools_without_target += 1;
                    fleet.targets.push(pollers.current_pollers as u32);
                }
            }
        }
    }
    fleets.into_values().map(|mut fleet| {
        fleet.targets.sort_unstable_by(|a, b| b.cmp(a));
        if let [largest, .., smallest] = fleet.targets[..] {
            fleet.max_over_min = Some(f64::from(largest) / f64::from(smallest));
        }
        fleet
    })
}
