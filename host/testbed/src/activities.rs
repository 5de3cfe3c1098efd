//! Small requests for standalone activities.

use std::time::Duration;

use evenkeel_wire::workflow::workflow_service_client::WorkflowServiceClient;
use evenkeel_wire::workflow::{ActivityType, PollRequest, PoolInfo, StartRequest, TaskQueue};
use tonic::Request;
use tonic::transport::Channel;

/// The typed client.
pub type Client = WorkflowServiceClient<Channel>;

/// Returns a client on a connection of its own.
pub async fn connect(address: impl std::fmt::Display) -> Client {
    Client::new(channel(address).await)
}

/// Opens a connection without TLS.
pub async fn channel(address: impl std::fmt::Display) -> Channel {
    Channel::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap()
}

fn queue() -> Option<TaskQueue> {
    Some(TaskQueue { name: "queue".into(), ..TaskQueue::default() })
}

/// Returns a request that starts an activity on `default`/`queue`.
pub fn start_request(id: &str) -> StartRequest {
    StartRequest {
        namespace: "default".into(),
        activity_id: id.into(),
        activity_type: Some(ActivityType { name: "work".into() }),
        task_queue: queue(),
        start_to_close_timeout: Duration::from_secs(60).try_into().ok(),
        ..StartRequest::default()
    }
}

/// Returns a poll of that queue from the worker with this instance key.
pub fn poll_request(worker: &str, target_pollers: i32, deadline_seconds: u64) -> Request<PollRequest> {
    let mut request = Request::new(PollRequest {
        namespace: "default".into(),
        task_queue: queue(),
        identity: "1@host".into(),
        worker_instance_key: worker.into(),
        poller_pool_info: Some(PoolInfo { target_pollers }),
        ..PollRequest::default()
    });
    request.set_timeout(Duration::from_secs(deadline_seconds));
    request
}
