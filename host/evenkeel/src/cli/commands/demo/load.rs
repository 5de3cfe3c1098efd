//! The demo's client, which starts activities at a steady rate.

use std::time::Duration;

use evenkeel_wire::workflow::{ActivityType, StartRequest, TaskQueue};
use uuid::Uuid;

use super::{Frontend, NAMESPACE};

pub(super) async fn run(mut frontend: Frontend, queue: &str, per_second: u32) -> anyhow::Result<()> {
    let mut pace = tokio::time::interval(Duration::from_secs(1) / per_second);
    loop {
        pace.tick().await;
        start_activity(&mut frontend, queue).await?;
    }
}

pub(super) async fn start_activity(frontend: &mut Frontend, queue: &str) -> anyhow::Result<()> {
    let request = StartRequest {
        namespace: NAMESPACE.into(),
        activity_id: Uuid::new_v4().to_string(),
        activity_type: Some(ActivityType { name: "work".into() }),
        task_queue: Some(TaskQueue { name: queue.into(), ..TaskQueue::default() }),
        start_to_close_timeout: Some(Duration::from_secs(60).try_into()?),
        ..StartRequest::default()
    };
    frontend.start_activity_execution(request).await?;
    Ok(())
}
