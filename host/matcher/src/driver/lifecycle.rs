//! The one task of a loaded queue: it loads the partitions, runs their migrations, and unloads them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_runtime::{TaskGroup, shrink_if_sparse, sleep_until};
use futures_util::future::{join_all, try_join_all};
use tokio::time::sleep;

use super::loaded_queue::{LoadedQueue, Phase, QueueLogic};
use super::partition::Partition;
use super::{Context, set_aside};
use crate::logic::{DecodeError, Metadata, newer_format};
use crate::store::Format;
use crate::{Error, TaskKind};

pub(super) const TASK_KIND: &str = "queue";
const TICK_EVERY: Duration = Duration::from_secs(60);
const RETRY_MIGRATION_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn run(context: Arc<Context>, loaded: Arc<LoadedQueue>, tasks: TaskGroup) {
    let mut partitions = Vec::new();
    let serve = async {
        load(&context, &loaded, &tasks, &mut partitions).await?;
        loaded.phase.send_replace(Phase::Open);
        tokio::select! {
            result = supervise(&context, &loaded, &mut partitions) => result,
            never = lift_rate_limits(&loaded) => never,
        }
    };
    let outcome = context.stopping.run_until_cancelled(serve).await;
    let error = outcome.unwrap_or(Err(Error::ShuttingDown)).err();
    if error == Some(Error::OwnershipLost) {
        tracing::warn!(namespace = ?loaded.id.namespace, queue = ?loaded.id.name, "another host has taken over a queue");
    }

    unload(&context, &loaded, partitions, error).await;
}

/// Turns away the polls, stops the partitions, and takes the queue out of the matcher's map.
async fn unload(context: &Context, loaded: &LoadedQueue, partitions: Vec<Partition>, error: Option<Error>) {
    loaded.update(|queue, _| {
        loaded.phase.send_replace(Phase::Closing(error.clone()));
        queue.dismiss_polls();
    });
    join_all(partitions.into_iter().map(Partition::stop)).await;

    let mut queues = context.queues.lock();
    queues.remove(&loaded.id);
    shrink_if_sparse(&mut queues);
    loaded.phase.send_replace(Phase::Closed(error));
}

/// Loads the queue into `partitions`, which the caller must stop even if this fails or is dropped.
async fn load(
    context: &Context,
    loaded: &Arc<LoadedQueue>,
    tasks: &TaskGroup,
    partitions: &mut Vec<Partition>,
) -> Result<(), Error> {
    let id = &loaded.id;
    let list_backlogs = async { Ok(context.store.backlogs(id).await?) };
    let (config, stored) = tokio::try_join!(context.queue_config(id), list_backlogs)?;

    let mut count = match id.kind {
        TaskKind::Nexus => 0,
        _ if id.is_sticky => 1,
        _ => context.config.partitions as usize,
    };
    // Any further partition that holds tasks is loaded too, so that lowering the count strands nothing.
    for (backlog, metadata) in stored {
        let may_have_tasks = match Metadata::decode(&metadata) {
            Ok(metadata) => metadata.has_tasks(),
            Err(DecodeError::Damaged) => true,
            Err(DecodeError::NewerFormat(found)) => return Err(newer_format(found).into()),
        };
        if may_have_tasks && backlog.partition != set_aside::PARTITION {
            count = count.max(backlog.partition as usize + 1);
        }
    }

    loaded.update(|queue, _| {
        queue.set_config(config);
        queue.set_partitions(count, wanted_format(loaded, *context.fairness.borrow()));
    });
    partitions.extend(
        (0..count).map(|number| Partition::new(tasks, loaded, &context.store, &context.set_aside, number)),
    );
    try_join_all(partitions.iter_mut().map(Partition::load)).await?;
    Ok(())
}

/// Runs the migrations and the ticks. Returns once the queue is idle, or another host owns it.
async fn supervise(
    context: &Context,
    loaded: &LoadedQueue,
    partitions: &mut [Partition],
) -> Result<(), Error> {
    let mut fairness = context.fairness.subscribe();
    loop {
        let format = wanted_format(loaded, *fairness.borrow_and_update());
        let migrations = join_all(partitions.iter_mut().map(|partition| partition.migrate(format))).await;

        let next_tick = loaded.update(|queue, now| tick(context, loaded, queue, now))?;
        if next_tick.is_none() {
            return Ok(());
        }
        if migrations.iter().any(Result::is_err) {
            sleep(RETRY_MIGRATION_AFTER).await;
            continue;
        }

        tokio::select! {
            () = loaded.drained_or_lost.notified() => {}
            _ = fairness.changed() => {}
            () = sleep_until(next_tick) => {
                // An update whose caller went away, or that failed and yet landed, was never published.
                if let Ok(config) = context.queue_config(&loaded.id).await {
                    loaded.update(|queue, _| queue.set_config(config));
                }
            }
        }
    }
}

/// Ticks the queue, and returns when to do so again. If the queue is idle, it begins to close it and returns
/// `None`.
fn tick(
    context: &Context,
    loaded: &LoadedQueue,
    queue: &mut QueueLogic,
    now: Instant,
) -> Result<Option<Instant>, Error> {
    if queue.backlogs().any(|side| side.backlog.is_lost()) {
        return Err(Error::OwnershipLost);
    }

    let last_used = queue.tick(now);
    let idle_at = last_used + context.config.idle_timeout;
    if idle_at <= now {
        // This runs under the queue's lock, so nobody enters between the decision and the stop.
        loaded.phase.send_replace(Phase::Closing(None));
        return Ok(None);
    }
    Ok(Some(idle_at.min(now + TICK_EVERY)))
}

/// Matches again whenever a rate limit lets a task go.
async fn lift_rate_limits<Never>(loaded: &LoadedQueue) -> Never {
    loop {
        let unblocks_at = loaded.read(|queue, _| queue.unblocks_at());
        tokio::select! {
            () = loaded.unblock_time_changed.notified() => {}
            () = sleep_until(unblocks_at) => loaded.update(|_, _| ()),
        }
    }
}

fn wanted_format(loaded: &LoadedQueue, fairness: bool) -> Format {
    if fairness && !loaded.id.is_sticky { Format::Fairness } else { Format::Priority }
}
