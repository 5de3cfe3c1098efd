//! The one task of a loaded queue: it loads the partitions, runs their migrations, and unloads them.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::{TaskGroup, shrink_if_sparse, sleep_until};
use futures_util::future::{join_all, try_join_all};
use tokio::time::sleep;

use super::Context;
use super::partition::Partition;
use super::shared::{Phase, Queue, Shared};
use crate::logic::Metadata;
use crate::store::Format;
use crate::{Error, TaskKind};

pub(super) const TASK_KIND: &str = "queue";
const TICK_EVERY: Duration = Duration::from_secs(60);
const RETRY_MIGRATION_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn run(context: Arc<Context>, shared: Arc<Shared>, tasks: TaskGroup) {
    let mut partitions = Vec::new();
    let serve = async {
        load(&context, &shared, &tasks, &mut partitions).await?;
        shared.phase.send_replace(Phase::Open);
        tokio::select! {
            result = look_after(&context, &shared, &mut partitions) => result,
            never = lift_rate_limits(&shared) => never,
        }
    };
    let error = context.stopping.run_until_cancelled(serve).await.unwrap_or(Err(Error::ShuttingDown)).err();
    if error == Some(Error::OwnershipLost) {
        tracing::warn!(namespace = ?shared.id.namespace, queue = ?shared.id.name, "another host has taken over a queue");
    }
    shared.update(|queue, _| {
        shared.phase.send_replace(Phase::Closing(error.clone()));
        queue.dismiss_polls();
    });
    join_all(partitions.into_iter().map(Partition::stop)).await;

    let mut queues = context.queues.lock();
    queues.remove(&shared.id);
    shrink_if_sparse(&mut queues);
    shared.phase.send_replace(Phase::Closed(error));
}

async fn load(
    context: &Context,
    shared: &Arc<Shared>,
    tasks: &TaskGroup,
    partitions: &mut Vec<Partition>,
) -> Result<(), Error> {
    let id = &shared.id;
    let (config, stored) =
        tokio::try_join!(context.queue_config(id), async { Ok(context.store.backlogs(id).await?) })?;
    let mut count = match id.kind {
        TaskKind::Nexus => 0,
        _ if id.is_sticky => 1,
        _ => context.config.partitions as usize,
    };
    // Lowering the count strands nothing.
    for (backlog, metadata) in stored {
        if Metadata::decode(&metadata)?.has_tasks() {
            count = count.max(backlog.partition as usize + 1);
        }
    }
    shared.update(|queue, _| {
        queue.set_config(config);
        queue.set_partitions(count, format(shared, *context.fairness.borrow()));
    });
    partitions.extend((0..count).map(|number| Partition::new(tasks, shared, &context.store, number)));
    try_join_all(partitions.iter_mut().map(Partition::load)).await?;
    Ok(())
}

/// Returns once the queue is idle, or is no longer ours.
async fn look_after(context: &Context, shared: &Shared, partitions: &mut [Partition]) -> Result<(), Error> {
    let mut fairness = context.fairness.subscribe();
    loop {
        let format = format(shared, *fairness.borrow_and_update());
        let migrations = join_all(partitions.iter_mut().map(|partition| partition.migrate(format))).await;
        let look_again_at = shared.update(|queue: &mut Queue, now| {
            if queue.backlogs().any(|(.., backlog)| backlog.is_lost()) {
                return Err(Error::OwnershipLost);
            }
            let idle_at = queue.tick(now) + context.config.idle_timeout;
            if idle_at <= now {
                // Under the lock, so that nobody enters between the decision and the stop.
                shared.phase.send_replace(Phase::Closing(None));
            }
            Ok((idle_at > now).then(|| idle_at.min(now + TICK_EVERY)))
        })?;
        if look_again_at.is_none() {
            return Ok(());
        } else if migrations.iter().any(Result::is_err) {
            sleep(RETRY_MIGRATION_AFTER).await;
            continue;
        }
        tokio::select! {
            () = shared.chores.notified() => {}
            _ = fairness.changed() => {}
            () = sleep_until(look_again_at) => {
                // An update whose caller went away, or that failed and yet landed, was never published.
                if let Ok(config) = context.queue_config(&shared.id).await {
                    shared.update(|queue, _| queue.set_config(config));
                }
            }
        }
    }
}

async fn lift_rate_limits<Never>(shared: &Shared) -> Never {
    loop {
        tokio::select! {
            () = shared.timer.notified() => {}
            () = sleep_until(shared.read(|queue, _| queue.unblocks_at())) => shared.update(|_, _| ()),
        }
    }
}

fn format(shared: &Shared, fairness: bool) -> Format {
    if fairness && !shared.id.is_sticky { Format::Fairness } else { Format::Priority }
}
