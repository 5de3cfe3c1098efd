//! What workers say on the wire, in the fleet view's terms.

use std::time::Instant;

use evenkeel_fleet::{Fleets, Heartbeat, Poll, PoolHeartbeat, Worker};
use evenkeel_policy::poller::PoolKind;
use evenkeel_wire::workflow::deployment_options::Mode;
use evenkeel_wire::workflow::worker_heartbeat::Status;
use evenkeel_wire::workflow::{PollRequest, ShutdownRequest, SlotsInfo, WorkerHeartbeat};

pub(crate) fn activity_poll(request: PollRequest) -> Poll {
    let queue = request.task_queue.unwrap_or_default().name;
    let worker =
        Worker::new(request.namespace, queue, request.identity).instance_key(request.worker_instance_key);
    // SDKs send a build id with versioning off too.
    let versioned =
        request.deployment_options.filter(|options| options.worker_versioning_mode() == Mode::Versioned);
    Poll::activity(worker)
        .target(request.poller_pool_info.map_or(0, |pool| count(pool.target_pollers)))
        .deployment(versioned.map(|options| format!("{}.{}", options.deployment_name, options.build_id)))
}

pub(crate) fn record_heartbeat(fleets: &Fleets, now: Instant, namespace: &str, beat: &WorkerHeartbeat) {
    let worker = sender(namespace, beat);
    if beat.status() == Status::Shutdown {
        return fleets.handle_shutdown(now, &worker);
    }
    let mut heartbeat = Heartbeat::new(worker);
    for (kind, pollers, slots) in [
        (PoolKind::Workflow, beat.workflow_poller_info, beat.workflow_task_slots_info),
        (PoolKind::Sticky, beat.workflow_sticky_poller_info, beat.workflow_task_slots_info),
        (PoolKind::Activity, beat.activity_poller_info, beat.activity_task_slots_info),
        (PoolKind::Nexus, beat.nexus_poller_info, beat.nexus_task_slots_info),
    ] {
        if let Some(pollers) = pollers {
            let (autoscaling, target) = (pollers.is_autoscaling, count(pollers.target_pollers));
            heartbeat = heartbeat
                .pool(kind, PoolHeartbeat { autoscaling, target, slots: slots.and_then(total_slots) });
        }
    }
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
