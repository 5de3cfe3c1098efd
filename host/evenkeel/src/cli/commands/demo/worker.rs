//! A worker that polls, scales and heartbeats as the Temporal SDKs do.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use evenkeel::policy::poller::PoolKind;
use evenkeel_sim::{Autoscaler, Gate, PollerBehavior};
use evenkeel_wire::workflow::{
    ActivityTask, CompleteRequest, HeartbeatRequest, PollRequest, PollerInfo, PoolInfo, TaskQueue,
    WorkerHeartbeat, worker_heartbeat,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use prost::Message;
use tokio::time::{interval, sleep};
use tonic::{Request, Status};
use uuid::Uuid;

use super::{Frontend, NAMESPACE, QUEUE};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
/// Loopback has no latency, and with none a single poller keeps up with any load.
const ROUND_TRIP: Duration = Duration::from_millis(50);

pub(super) struct Worker {
    identity: String,
    instance_key: String,
    /// Each kind scales by itself. The embedded server has tasks only for the activity pool.
    pools: BTreeMap<PoolKind, Pool>,
}

struct Pool {
    autoscaler: Autoscaler,
    open_polls: u32,
}

impl Pool {
    fn new(behavior: PollerBehavior) -> Self {
        Self { autoscaler: Autoscaler::new(Instant::now(), behavior, Gate::Core), open_polls: 0 }
    }

    fn info(&self) -> PollerInfo {
        let is_autoscaling = self.autoscaler.is_autoscaling();
        let target_pollers = if is_autoscaling { self.autoscaler.target() as i32 } else { 0 };
        PollerInfo { current_pollers: self.open_polls as i32, is_autoscaling, target_pollers }
    }
}

impl Worker {
    pub(super) fn new(identity: String, activities: PollerBehavior) -> Self {
        Self {
            identity,
            instance_key: Uuid::new_v4().to_string(),
            pools: [(PoolKind::Activity, Pool::new(activities))].into(),
        }
    }

    pub(super) async fn run(mut self, mut frontend: Frontend, delay: Duration) -> anyhow::Result<()> {
        sleep(delay).await;

        let mut polls = FuturesUnordered::new();
        let mut heartbeats = interval(HEARTBEAT_EVERY);
        loop {
            while let Some(request) = self.next_poll() {
                polls.push(poll_and_work(frontend.clone(), request));
            }
            tokio::select! {
                Some(task) = polls.next() => self.handle_response(&task?),
                _ = heartbeats.tick() => {
                    frontend.record_worker_heartbeat(self.heartbeat()).await?;
                }
            }
        }
    }

    /// Each poll is built anew, so that it carries the target of its moment.
    fn next_poll(&mut self) -> Option<Request<PollRequest>> {
        let pool = self.pools.get_mut(&PoolKind::Activity)?;
        if pool.open_polls >= pool.autoscaler.target() {
            return None;
        }
        pool.open_polls += 1;

        let mut request = Request::new(PollRequest {
            namespace: NAMESPACE.into(),
            task_queue: Some(TaskQueue { name: QUEUE.into(), ..TaskQueue::default() }),
            identity: self.identity.clone(),
            worker_instance_key: self.instance_key.clone(),
            poller_pool_info: Some(PoolInfo { target_pollers: pool.info().target_pollers }),
            ..PollRequest::default()
        });
        request.set_timeout(pool.autoscaler.poll_deadline(Instant::now()));
        Some(request)
    }

    fn handle_response(&mut self, task: &ActivityTask) {
        let Some(pool) = self.pools.get_mut(&PoolKind::Activity) else { return };
        pool.open_polls -= 1;

        if task.task_token.is_empty() {
            pool.autoscaler.handle_timeout();
        } else {
            let suggestion =
                task.poller_scaling_decision.map(|decision| decision.poll_request_delta_suggestion);
            pool.autoscaler.handle_task(Instant::now(), suggestion);
        }
    }

    fn heartbeat(&self) -> HeartbeatRequest {
        let info = |kind| self.pools.get(&kind).map(Pool::info);
        let beat = WorkerHeartbeat {
            worker_instance_key: self.instance_key.clone(),
            worker_identity: self.identity.clone(),
            task_queue: QUEUE.into(),
            status: worker_heartbeat::Status::Running.into(),
            workflow_poller_info: info(PoolKind::Workflow),
            workflow_sticky_poller_info: info(PoolKind::Sticky),
            activity_poller_info: info(PoolKind::Activity),
            nexus_poller_info: info(PoolKind::Nexus),
            ..WorkerHeartbeat::default()
        };
        HeartbeatRequest { namespace: NAMESPACE.into(), worker_heartbeat: vec![beat.encode_to_vec().into()] }
    }
}

async fn poll_and_work(
    mut frontend: Frontend,
    request: Request<PollRequest>,
) -> Result<ActivityTask, Status> {
    let task = frontend.poll_activity_task_queue(request).await?.into_inner();
    if !task.task_token.is_empty() {
        let completion = CompleteRequest { task_token: task.task_token.clone(), result: None };
        frontend.respond_activity_task_completed(completion).await?;
    }

    sleep(ROUND_TRIP).await;
    Ok(task)
}

#[cfg(test)]
mod tests {
    use evenkeel_wire::workflow::ScalingDecision;

    use super::*;

    #[test]
    fn each_poll_carries_the_target_of_its_moment() {
        let mut worker = Worker::new("w".into(), PollerBehavior::starting_at(1));
        let targets = |worker: &mut Worker| -> Vec<_> {
            std::iter::from_fn(|| worker.next_poll())
                .map(|poll| poll.get_ref().poller_pool_info.unwrap().target_pollers)
                .collect()
        };
        assert_eq!(targets(&mut worker), [1]);
        let decision = Some(ScalingDecision { poll_request_delta_suggestion: 2 });
        worker.handle_response(&ActivityTask {
            task_token: "t".into(),
            poller_scaling_decision: decision,
            ..Default::default()
        });
        assert_eq!(targets(&mut worker), [3, 3, 3]);
    }

    #[test]
    fn a_heartbeat_has_a_target_for_each_kind_and_0_for_a_fixed_pool() {
        let mut worker = Worker::new("w".into(), PollerBehavior::starting_at(3));
        worker.pools.insert(PoolKind::Workflow, Pool::new(PollerBehavior::starting_at(1)));
        worker.pools.insert(PoolKind::Sticky, Pool::new(PollerBehavior::starting_at(2)));
        worker.pools.insert(PoolKind::Nexus, Pool::new(PollerBehavior::Fixed(4)));
        let beat = WorkerHeartbeat::decode(worker.heartbeat().worker_heartbeat.remove(0)).unwrap();
        let pools = [
            beat.workflow_poller_info,
            beat.workflow_sticky_poller_info,
            beat.activity_poller_info,
            beat.nexus_poller_info,
        ];
        assert_eq!(pools.map(|pool| pool.unwrap().target_pollers), [1, 2, 3, 0]);
    }
}
