//! `DescribeTaskQueue` and `UpdateTaskQueueConfig`, in the matcher's terms.

use std::time::SystemTime;

use evenkeel_matcher::{self as matcher, Description, Matcher, QueueId, RateLimitSource, TaskKind};
use evenkeel_wire::workflow::describe_queue_request::{Mode, Type};
use evenkeel_wire::workflow::describe_queue_response::{self as response, limit::Source};
use evenkeel_wire::workflow::task_queue::Kind;
use evenkeel_wire::workflow::*;
use tonic::Status;

use super::CallError;
use crate::embedded::activities::{check_queue, refuse_if};

/// The rate that Temporal shows for a poller that asked for no limit.
const UNLIMITED_POLLER_RATE: f64 = 100_000.0;

pub(super) async fn describe(
    matcher: &Matcher,
    request: DescribeQueueRequest,
) -> Result<DescribeQueueResponse, CallError> {
    let queue = request.task_queue.clone().unwrap_or_default();
    check_queue(&request.namespace, &queue.name)?;
    let names_versions = request.versions.as_ref().is_some_and(|versions| !versions.build_ids.is_empty());
    refuse_if(
        names_versions || request.report_task_reachability,
        "queues have no versions here; ask for the unversioned one",
    )?;

    if request.api_mode() == Mode::Enhanced {
        describe_each_type(matcher, &request, &queue).await
    } else {
        describe_one_type(matcher, &request, &queue).await
    }
}

/// Answers in the older, "enhanced" mode, in which the `temporal` command asks.
async fn describe_each_type(
    matcher: &Matcher,
    request: &DescribeQueueRequest,
    queue: &TaskQueue,
) -> Result<DescribeQueueResponse, CallError> {
    let mut asked = Vec::from_iter(request.task_queue_types());
    if asked.is_empty() {
        asked = vec![Type::Workflow, Type::Activity];
    }

    let mut version = response::Version::default();
    for kind in [Type::Workflow, Type::Activity, Type::Nexus] {
        if !asked.contains(&kind) {
            continue;
        }
        let described = matcher.describe(&described_queue_id(&request.namespace, queue, kind)).await?;
        let info = response::OfType {
            pollers: if request.report_pollers { wire_pollers(&described) } else { Vec::new() },
            stats: request.report_stats.then(|| wire_stats(described.total(), &described)),
        };
        version.types_info.insert(kind.into(), info);
    }
    Ok(DescribeQueueResponse { versions_info: [(String::new(), version)].into(), ..Default::default() })
}

async fn describe_one_type(
    matcher: &Matcher,
    request: &DescribeQueueRequest,
    queue: &TaskQueue,
) -> Result<DescribeQueueResponse, CallError> {
    let id = described_queue_id(&request.namespace, queue, request.task_queue_type());
    let described = matcher.describe(&id).await?;

    let mut answer = DescribeQueueResponse { pollers: wire_pollers(&described), ..Default::default() };
    answer.effective_rate_limit = described.rate_limit.map(|(rate, source)| effective_limit(rate, source));
    if request.report_stats {
        answer.stats = Some(wire_stats(described.total(), &described));
        for (priority_key, level) in (1..).zip(described.by_priority) {
            let is_in_use = level != matcher::QueueStats::default();
            if is_in_use {
                answer.stats_by_priority_key.insert(priority_key, wire_stats(level, &described));
            }
        }
    }
    if request.include_task_queue_status {
        let backlog_count_hint = described.total().backlog as i64;
        answer.task_queue_status = Some(response::Status { backlog_count_hint });
    }
    if request.report_config {
        answer.config = Some(wire_config(described.config));
    }
    Ok(answer)
}

pub(super) async fn update(
    matcher: &Matcher,
    request: UpdateQueueRequest,
) -> Result<UpdateQueueResponse, CallError> {
    check_update(&request)?;
    let id = queue_id(&request.namespace, &request.task_queue, request.task_queue_type());
    let updated = matcher.update_config(&id, |config| apply_update(config, &request)).await?;
    Ok(UpdateQueueResponse { config: Some(wire_config(updated)) })
}

fn apply_update(config: &mut matcher::QueueConfig, request: &UpdateQueueRequest) {
    if let Some(update) = &request.update_queue_rate_limit {
        config.rate_limit = updated_limit(update, &request.identity);
    }
    if let Some(update) = &request.update_fairness_key_rate_limit_default {
        config.key_rate_limit = updated_limit(update, &request.identity);
    }

    config.weights.extend(request.set_fairness_weight_overrides.clone());
    for key in &request.unset_fairness_weight_overrides {
        config.weights.remove(key);
    }
}

/// An update that has no rate removes the limit.
fn updated_limit(update: &update_queue_request::Limit, identity: &str) -> Option<matcher::RateLimit> {
    let mut limit = matcher::RateLimit::new(update.rate_limit?.requests_per_second);
    limit.reason = update.reason.clone();
    limit.set_by = identity.to_owned();
    limit.set_at = Some(SystemTime::now());
    Some(limit)
}

fn check_update(request: &UpdateQueueRequest) -> Result<(), Status> {
    check_queue(&request.namespace, &request.task_queue)?;
    refuse_if(
        request.update_queue_concurrency_limit.is_some(),
        "concurrency limits are not supported; set a rate limit",
    )?;

    let sets_limit =
        request.update_queue_rate_limit.is_some() || request.update_fairness_key_rate_limit_default.is_some();
    let is_for_workflows = matches!(request.task_queue_type(), Type::Unspecified | Type::Workflow);
    refuse_if(
        sets_limit && is_for_workflows,
        "a workflow queue cannot have a rate limit; give the activity type",
    )?;

    let is_also_set = |key| request.set_fairness_weight_overrides.contains_key(key);
    refuse_if(
        request.unset_fairness_weight_overrides.iter().any(is_also_set),
        "a weight is both set and unset; choose one",
    )
}

fn described_queue_id(namespace: &str, queue: &TaskQueue, kind: Type) -> QueueId {
    match queue.kind() {
        Kind::Sticky => QueueId::sticky(namespace, &queue.name),
        _ => queue_id(namespace, &queue.name, kind),
    }
}

fn queue_id(namespace: &str, name: &str, kind: Type) -> QueueId {
    let kind = match kind {
        Type::Unspecified | Type::Workflow => TaskKind::Workflow,
        Type::Activity => TaskKind::Activity,
        Type::Nexus => TaskKind::Nexus,
    };
    QueueId::new(namespace, name, kind)
}

fn effective_limit(rate: f64, source: RateLimitSource) -> response::Limit {
    let source = if source == RateLimitSource::Config { Source::Api } else { Source::Worker };
    response::Limit { requests_per_second: rate as f32, rate_limit_source: source.into() }
}

fn wire_pollers(described: &Description) -> Vec<QueuePoller> {
    let poller = |poller: &matcher::Poller| QueuePoller {
        last_access_time: Some(poller.last_poll.into()),
        identity: poller.identity.clone(),
        rate_per_second: poller.max_tasks_per_second.unwrap_or(UNLIMITED_POLLER_RATE),
    };
    described.pollers.iter().map(poller).collect()
}

fn wire_stats(stats: matcher::QueueStats, queue: &Description) -> QueueStats {
    QueueStats {
        approximate_backlog_count: stats.backlog as i64,
        approximate_backlog_age: stats.backlog_age.try_into().ok(),
        tasks_add_rate: stats.add_rate as f32,
        tasks_dispatch_rate: stats.dispatch_rate as f32,
        rate_limiting_active: queue.is_rate_limited,
    }
}

fn wire_config(config: matcher::QueueConfig) -> QueueConfig {
    let limit = |limit: matcher::RateLimit| queue_config::Limit {
        rate_limit: Some(RateLimit { requests_per_second: limit.per_second }),
        metadata: Some(queue_config::Note {
            reason: limit.reason,
            update_identity: limit.set_by,
            update_time: limit.set_at.map(Into::into),
        }),
    };
    QueueConfig {
        queue_rate_limit: config.rate_limit.map(limit),
        fairness_keys_rate_limit_default: config.key_rate_limit.map(limit),
        fairness_weight_overrides: config.weights,
    }
}
