//! `DescribeTaskQueue` and `UpdateTaskQueueConfig`, in the matcher's terms.

use std::time::SystemTime;

use evenkeel_matcher::{self as matcher, Description, Matcher, QueueId, RateLimitSource, TaskKind};
use evenkeel_wire::workflow::describe_queue_request::{Mode, Type};
use evenkeel_wire::workflow::describe_queue_response::{self as response, limit::Source};
use evenkeel_wire::workflow::task_queue::Kind;
use evenkeel_wire::workflow::*;
use tonic::Status;

use super::Refusal;
use crate::embedded::activities::{check_queue, refuse_if};

/// What Temporal shows for a poller that asked for no limit.
const UNLIMITED_POLLER: f64 = 100_000.0;

pub(super) async fn describe(
    matcher: &Matcher,
    request: DescribeQueueRequest,
) -> Result<DescribeQueueResponse, Refusal> {
    let queue = request.task_queue.clone().unwrap_or_default();
    check_queue(&request.namespace, &queue.name)?;
    let names_versions = request.versions.as_ref().is_some_and(|versions| !versions.build_ids.is_empty());
    refuse_if(
        names_versions || request.report_task_reachability,
        "queues have no versions here; ask for the unversioned one",
    )?;
    let id = |kind| match queue.kind() {
        Kind::Sticky => QueueId::sticky(&request.namespace, &queue.name),
        _ => queue_id(&request.namespace, &queue.name, kind),
    };
    let total = |described: &Description| request.report_stats.then(|| stats(described.total(), described));

    // The `temporal` command asks in this older mode.
    if request.api_mode() == Mode::Enhanced {
        let (mut version, asked) = (response::Version::default(), Vec::from_iter(request.task_queue_types()));
        for kind in [Type::Workflow, Type::Activity, Type::Nexus] {
            if asked.contains(&kind) || (asked.is_empty() && kind != Type::Nexus) {
                let described = matcher.describe(&id(kind)).await?;
                let pollers = if request.report_pollers { pollers(&described) } else { Vec::new() };
                version
                    .types_info
                    .insert(kind.into(), response::OfType { pollers, stats: total(&described) });
            }
        }
        return Ok(DescribeQueueResponse {
            versions_info: [(String::new(), version)].into(),
            ..Default::default()
        });
    }

    let described = matcher.describe(&id(request.task_queue_type())).await?;
    let is_in_use =
        |level: &matcher::QueueStats| request.report_stats && *level != matcher::QueueStats::default();
    let levels = (1..).zip(described.by_priority).filter(|(_, level)| is_in_use(level));
    let backlog_count_hint = described.total().backlog as i64;
    Ok(DescribeQueueResponse {
        pollers: pollers(&described),
        stats: total(&described),
        stats_by_priority_key: levels.map(|(key, level)| (key, stats(level, &described))).collect(),
        task_queue_status: request
            .include_task_queue_status
            .then_some(response::Status { backlog_count_hint }),
        effective_rate_limit: described.rate_limit.map(|(rate, source)| response::Limit {
            requests_per_second: rate as f32,
            rate_limit_source: if source == RateLimitSource::Config { Source::Api } else { Source::Worker }
                .into(),
        }),
        config: request.report_config.then(|| config(described.config)),
        versions_info: Default::default(),
    })
}

pub(super) async fn update(
    matcher: &Matcher,
    request: UpdateQueueRequest,
) -> Result<UpdateQueueResponse, Refusal> {
    check(&request)?;
    let limit = |update: &update_queue_request::Limit| {
        let mut limit = matcher::RateLimit::new(update.rate_limit?.requests_per_second);
        (limit.reason, limit.set_by, limit.set_at) =
            (update.reason.clone(), request.identity.clone(), Some(SystemTime::now()));
        Some(limit)
    };
    let change = |config: &mut matcher::QueueConfig| {
        config.rate_limit = request.update_queue_rate_limit.as_ref().map_or(config.rate_limit.take(), limit);
        config.key_rate_limit = request
            .update_fairness_key_rate_limit_default
            .as_ref()
            .map_or(config.key_rate_limit.take(), limit);
        config.weights.extend(request.set_fairness_weight_overrides.clone());
        for key in &request.unset_fairness_weight_overrides {
            config.weights.remove(key);
        }
    };
    let id = queue_id(&request.namespace, &request.task_queue, request.task_queue_type());
    Ok(UpdateQueueResponse { config: Some(config(matcher.update_config(&id, change).await?)) })
}

fn check(request: &UpdateQueueRequest) -> Result<(), Status> {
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

fn queue_id(namespace: &str, name: &str, kind: Type) -> QueueId {
    let kind = match kind {
        Type::Unspecified | Type::Workflow => TaskKind::Workflow,
        Type::Activity => TaskKind::Activity,
        Type::Nexus => TaskKind::Nexus,
    };
    QueueId::new(namespace, name, kind)
}

fn pollers(described: &Description) -> Vec<QueuePoller> {
    let poller = |poller: &matcher::Poller| QueuePoller {
        last_access_time: Some(poller.last_poll.into()),
        identity: poller.identity.clone(),
        rate_per_second: poller.max_tasks_per_second.unwrap_or(UNLIMITED_POLLER),
    };
    described.pollers.iter().map(poller).collect()
}

fn stats(stats: matcher::QueueStats, queue: &Description) -> QueueStats {
    QueueStats {
        approximate_backlog_count: stats.backlog as i64,
        approximate_backlog_age: stats.backlog_age.try_into().ok(),
        tasks_add_rate: stats.add_rate as f32,
        tasks_dispatch_rate: stats.dispatch_rate as f32,
        rate_limiting_active: queue.is_rate_limited,
    }
}

fn config(config: matcher::QueueConfig) -> QueueConfig {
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
