//! What workers say on the wire, in the fleet view's terms.

use std::time::Instant;

use evenkeel_fleet::{Fleets, Heartbeat, Poll, PoolHeartbeat, Worker};
use evenkeel_policy::poller::PoolKind;
use evenkeel_wire::workflow::deployment_options::Mode;
use evenkeel_wire::workflow::task_queue::Kind;
use evenkeel_wire::workflow::worker_heartbeat::Status;
use evenkeel_wire::workflow::{
    DeploymentOptions, NexusPollRequest, PollRequest, PollerInfo, QueueMetadata, ShutdownRequest, SlotsInfo,
    WorkerHeartbeat,
};
use prost::Message;

pub(crate) fn activity_poll(request: PollRequest) -> Poll {
    let metadata = QueueMetadata::decode(request.task_queue_metadata.clone()).unwrap_or_default();
    poll(request, Poll::activity).max_tasks_per_second(metadata.max_tasks_per_second)
}

/// Returns `None` for a sticky poll from an SDK so old that it does not name the normal queue.
pub(super) fn workflow_poll(mut request: PollRequest) -> Option<Poll> {
    let Some(queue) = request.task_queue.as_mut().filter(|queue| queue.kind() == Kind::Sticky) else {
        return Some(poll(request, Poll::workflow));
    };
    if queue.normal_name.is_empty() {
        return None;
    }

    // A sticky pool belongs to the fleet of its normal queue.
    let sticky_name = std::mem::take(&mut queue.name);
    queue.name = std::mem::take(&mut queue.normal_name);
    Some(poll(request, |worker| Poll::sticky(worker, sticky_name)))
}

/// Returns `None` for the poll with which a process waits for commands, which belongs to no pool.
pub(super) fn nexus_poll(request: NexusPollRequest) -> Option<Poll> {
    let is_for_commands =
        request.task_queue.as_ref().is_some_and(|queue| queue.kind() == Kind::WorkerCommands);
    if is_for_commands {
        return None;
    }

    // A Nexus poll has the fields of the other polls, under other numbers.
    let request = PollRequest {
        namespace: request.namespace,
        task_queue: request.task_queue,
        identity: request.identity,
        task_queue_metadata: Default::default(),
        deployment_options: request.deployment_options,
        worker_instance_key: request.worker_instance_key,
        poller_pool_info: request.poller_pool_info,
    };
    Some(poll(request, Poll::nexus))
}

fn poll(request: PollRequest, of_kind: impl FnOnce(Worker) -> Poll) -> Poll {
    let queue = request.task_queue.unwrap_or_default().name;
    let worker =
        Worker::new(request.namespace, queue, request.identity).instance_key(request.worker_instance_key);
    let target = request.poller_pool_info.map_or(0, |pool| count(pool.target_pollers));

    of_kind(worker).target(target).deployment(version_of(request.deployment_options))
}

/// Returns the deployment version of a versioned worker. SDKs send a build id with versioning off too.
pub(super) fn version_of(options: Option<DeploymentOptions>) -> Option<String> {
    let options = options.filter(|options| options.worker_versioning_mode() == Mode::Versioned)?;
    Some(deployment(&options.deployment_name, &options.build_id))
}

/// Writes a deployment version as a fleet's name has it.
pub(super) fn deployment(name: &str, build_id: &str) -> String {
    format!("{name}.{build_id}")
}

/// One pool of pollers, as a heartbeat reports it.
pub(super) struct ReportedPool {
    pub(super) kind: PoolKind,
    pub(super) pollers: PollerInfo,
    slots: Option<SlotsInfo>,
}

/// Returns the pools that a heartbeat reports.
pub(super) fn pools(beat: &WorkerHeartbeat) -> impl Iterator<Item = ReportedPool> {
    let pool =
        |kind, pollers: Option<PollerInfo>, slots| Some(ReportedPool { kind, pollers: pollers?, slots });
    let pools = [
        pool(PoolKind::Workflow, beat.workflow_poller_info, beat.workflow_task_slots_info),
        pool(PoolKind::Sticky, beat.workflow_sticky_poller_info, beat.workflow_task_slots_info),
        pool(PoolKind::Activity, beat.activity_poller_info, beat.activity_task_slots_info),
        pool(PoolKind::Nexus, beat.nexus_poller_info, beat.nexus_task_slots_info),
    ];
    pools.into_iter().flatten()
}

pub(crate) fn record_heartbeat(fleets: &Fleets, now: Instant, namespace: &str, beat: &WorkerHeartbeat) {
    let worker = worker_of(namespace, beat);
    if beat.status() == Status::Shutdown {
        fleets.handle_shutdown(now, &worker);
        return;
    }

    let mut heartbeat = Heartbeat::new(worker);
    for pool in pools(beat) {
        let target = count(pool.pollers.target_pollers);
        let slots = pool.slots.and_then(total_slots);
        heartbeat = heartbeat.pool(pool.kind, PoolHeartbeat::new(pool.pollers.is_autoscaling, target, slots));
    }
    fleets.handle_heartbeat(now, &heartbeat);
}

pub(crate) fn record_shutdown(fleets: &Fleets, now: Instant, request: ShutdownRequest) {
    let worker = match &request.worker_heartbeat {
        Some(last_beat) => worker_of(&request.namespace, last_beat),
        None => Worker::new(request.namespace, request.task_queue, request.identity)
            .instance_key(request.worker_instance_key),
    };
    fleets.handle_shutdown(now, &worker);
}

fn worker_of(namespace: &str, beat: &WorkerHeartbeat) -> Worker {
    Worker::new(namespace, &beat.task_queue, &beat.worker_identity).instance_key(&beat.worker_instance_key)
}

/// Returns `None` if the worker does not know how many slots are free, which it says with a negative number.
fn total_slots(slots: SlotsInfo) -> Option<u32> {
    let available = u32::try_from(slots.current_available_slots).ok()?;
    Some(available + count(slots.current_used_slots))
}

/// Reads a negative count as 0.
fn count(number: i32) -> u32 {
    number.try_into().unwrap_or(0)
}
