//! What workers say on the wire, in the fleet view's terms.

use std::time::Instant;

use evenkeel_fleet::{Fleets, Heartbeat, Poll, PoolHeartbeat, Worker};
use evenkeel_policy::poller::PoolKind;
use evenkeel_wire::workflow::deployment_options::Mode;
use evenkeel_wire::workflow::task_queue::Kind;
use evenkeel_wire::workflow::worker_heartbeat::Status;
use evenkeel_wire::workflow::{
    NexusPollRequest, PollRequest, PollerInfo, QueueMetadata, ShutdownRequest, SlotsInfo, WorkerHeartbeat,
};
use prost::Message;

pub(crate) fn activity_poll(request: PollRequest) -> Poll {
    let metadata = QueueMetadata::decode(request.task_queue_metadata.clone()).unwrap_or_default();
    poll(request, Poll::activity).max_tasks_per_second(metadata.max_tasks_per_second)
}

/// `None` for a sticky poll from an SDK so old that it does not name the normal queue.
pub(crate) fn workflow_poll(mut request: PollRequest) -> Option<Poll> {
    let Some(queue) = request.task_queue.as_mut().filter(|queue| queue.kind() == Kind::Sticky) else {
        return Some(poll(request, Poll::workflow));
    };
    let sticky_name = std::mem::replace(&mut queue.name, std::mem::take(&mut queue.normal_name));
    (!queue.name.is_empty()).then(|| poll(request, |worker| Poll::sticky(worker, sticky_name)))
}

/// `None` for the poll with which a process waits for commands, which belongs to no pool.
pub(crate) fn nexus_poll(request: PollRequest) -> Option<Poll> {
    let is_for_commands =
        request.task_queue.as_ref().is_some_and(|queue| queue.kind() == Kind::WorkerCommands);
    (!is_for_commands).then(|| poll(request, Poll::nexus))
}

/// A Nexus poll has other field numbers, and may carry heartbeats.
pub(crate) fn split_nexus_poll(request: NexusPollRequest) -> (PollRequest, Vec<WorkerHeartbeat>) {
    let NexusPollRequest {
        namespace,
        identity,
        task_queue,
        deployment_options,
        worker_instance_key,
        poller_pool_info,
        ..
    } = request;
    (
        PollRequest {
            namespace,
            task_queue,
            identity,
            task_queue_metadata: Default::default(),
            deployment_options,
            worker_instance_key,
            poller_pool_info,
        },
        request.worker_heartbeat,
    )
}

fn poll(request: PollRequest, of_kind: impl FnOnce(Worker) -> Poll) -> Poll {
    let queue = request.task_queue.unwrap_or_default().name;
    let worker =
        Worker::new(request.namespace, queue, request.identity).instance_key(request.worker_instance_key);
    // SDKs send a build id with versioning off too.
    let versioned =
        request.deployment_options.filter(|options| options.worker_versioning_mode() == Mode::Versioned);
    of_kind(worker)
        .target(request.poller_pool_info.map_or(0, |pool| count(pool.target_pollers)))
        .deployment(versioned.map(|options| deployment(&options.deployment_name, &options.build_id)))
}

/// A deployment version, as a fleet's name has it.
pub(crate) fn deployment(name: &str, build_id: &str) -> String {
    format!("{name}.{build_id}")
}

/// The pools that a heartbeat reports.
pub(crate) fn pools(
    beat: &WorkerHeartbeat,
) -> impl Iterator<Item = (PoolKind, PollerInfo, Option<SlotsInfo>)> {
    let pools = [
        (PoolKind::Workflow, beat.workflow_poller_info, beat.workflow_task_slots_info),
        (PoolKind::Sticky, beat.workflow_sticky_poller_info, beat.workflow_task_slots_info),
        (PoolKind::Activity, beat.activity_poller_info, beat.activity_task_slots_info),
        (PoolKind::Nexus, beat.nexus_poller_info, beat.nexus_task_slots_info),
    ];
    pools.into_iter().filter_map(|(kind, pollers, slots)| Some((kind, pollers?, slots)))
}

pub(crate) fn record_heartbeat(fleets: &Fleets, now: Instant, namespace: &str, beat: &WorkerHeartbeat) {
    let worker = sender(namespace, beat);
    if beat.status() == Status::Shutdown {
        return fleets.handle_shutdown(now, &worker);
    }
    let heartbeat = pools(beat).fold(Heartbeat::new(worker), |heartbeat, (kind, pollers, slots)| {
        let (autoscaling, target) = (pollers.is_autoscaling, count(pollers.target_pollers));
        heartbeat.pool(kind, PoolHeartbeat::new(autoscaling, target, slots.and_then(total_slots)))
    });
    fleets.handle_heartbeat(now, &heartbeat);
}

pub(crate) fn record_shutdown(fleets: &Fleets, now: Instant, request: ShutdownRequest) {
    let worker = match &request.worker_heartbeat {
        Some(last_beat) => sender(&request.namespace, last_beat),
        None => Worker::new(request.namespace, request.task_queue, request.identity)
            .instance_key(request.worker_instance_key),
    };
    fleets.handle_shutdown(now, &worker);
}

fn sender(namespace: &str, beat: &WorkerHeartbeat) -> Worker {
    Worker::new(namespace, &beat.task_queue, &beat.worker_identity).instance_key(&beat.worker_instance_key)
}

fn total_slots(slots: SlotsInfo) -> Option<u32> {
    u32::try_from(slots.current_available_slots)
        .ok()
        .map(|available| available + count(slots.current_used_slots))
}

fn count(number: i32) -> u32 {
    number.try_into().unwrap_or(0)
}
