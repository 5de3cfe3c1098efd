//! Rate limits, and the configuration that holds them.

use std::future::{pending, ready};

use evenkeel_matcher::{Error, QueueConfig, RateLimit, RateLimitSource};
use tokio::time::{Instant, sleep};

use crate::*;

async fn limit(matcher: &Matcher, per_second: impl Into<Option<f32>>) -> QueueConfig {
    let limit = per_second.into().map(RateLimit::new);
    matcher.update_config(&orders(), |config| config.rate_limit = limit.clone()).await.unwrap()
}

/// Returns how long it takes to get `count` tasks, in tenths of a second.
async fn time_to_take(matcher: &Matcher, poll: &Poll, count: usize) -> u128 {
    let start = Instant::now();
    for _ in 0..count {
        matcher.poll(poll).await.unwrap().unwrap();
    }
    (start.elapsed().as_millis() + 50) / 100
}

#[tokio::test(start_paused = true)]
async fn the_newest_poll_sets_the_limit_unless_one_is_configured() {
    let matcher = matcher(|_| ());
    let limited = poll().max_tasks_per_second(10.0);
    add_all(&matcher, numbered(200)).await;
    assert_eq!(time_to_take(&matcher, &limited, 30).await, 20, "a second's burst, then 10 a second");
    let described = matcher.describe(&orders()).await.unwrap();
    assert_eq!(
        (described.rate_limit, described.is_rate_limited),
        (Some((10.0, RateLimitSource::Worker)), true)
    );
    assert_eq!(time_to_take(&matcher, &poll(), 30).await, 0);
    limit(&matcher, 0.5).await;
    assert_eq!(time_to_take(&matcher, &limited, 3).await, 40);
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_zero_pauses_new_and_stored_tasks_until_it_is_lifted() {
    let matcher = matcher(|_| ());
    let poll = poll();
    limit(&matcher, 0.0).await;
    let open = waiting(matcher.poll(&poll)).await;
    add_all(&matcher, ["held"]).await;
    let open = waiting(open).await;
    limit(&matcher, None).await;
    assert_eq!(timeout(MOMENT, open).await.unwrap().unwrap().unwrap().task, "held");
}

#[tokio::test(start_paused = true)]
async fn an_obsolete_task_costs_no_token() {
    let matcher = matcher(|_| ());
    let start = Instant::now();
    limit(&matcher, 1.0).await;
    add_all(&matcher, numbered(50)).await;
    let only_the_last = |task| ready(Ok::<_, Error>((task == "49").then_some(())));
    assert!(matcher.poll_with(&poll(), pending(), only_the_last).await.unwrap().is_some());
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_key_at_its_limit_is_skipped_and_the_limit_follows_its_weight() {
    for fairness in [false, true] {
        let matcher = matcher(|config| config.fairness = fairness);
        matcher
            .update_config(&orders(), |config| config.key_rate_limit = Some(RateLimit::new(2.0)))
            .await
            .unwrap();
        for (key, weight) in [("slow", 1.0), ("fast", 5.0)] {
            add_all(&matcher, std::iter::repeat_n(Task::new(key).fairness(key, weight), 200)).await;
        }
        let start = Instant::now();
        let tasks = take(&matcher, 12 + 12 * 5).await;
        assert_eq!((start.elapsed().as_secs(), tasks.iter().filter(|key| *key == "slow").count()), (5, 12));
    }
}

#[tokio::test(start_paused = true)]
async fn a_configuration_is_stored_and_a_watch_hears_of_it_or_times_out() {
    let store = MemoryStore::default();
    let queue = orders();
    let matcher = matcher_on(&store, |config| config.config_poll_timeout = Duration::from_secs(7));
    let watch = waiting(matcher.watch_config(&queue, 0)).await;
    let stored = limit(&matcher, 3.0).await;
    assert_eq!((watch.await, stored.version), (Ok(Some(stored.clone())), 1));

    let start = Instant::now();
    assert_eq!((matcher.watch_config(&queue, 1).await, start.elapsed().as_secs()), (Ok(None), 7));
    assert_eq!(matcher_on(&store, |_| ()).watch_config(&queue, 0).await, Ok(Some(stored)));
}

#[tokio::test(start_paused = true)]
async fn concurrent_updates_all_count_and_a_bad_one_changes_nothing() {
    let store = testing::FaultyStore::new(MemoryStore::default());
    let queue = orders();
    store.set_rule(|_| testing::Fault::Delay(MOMENT));
    let matcher = matcher_on(&store, |_| ());
    let set = |key: String| {
        matcher.update_config(&queue, move |config| config.weights.extend([(key.clone(), 2.0)]))
    };
    try_join_all(numbered(10).into_iter().map(set)).await.unwrap();
    let bad: [fn(&mut QueueConfig); 4] = [
        |config| config.weights = numbered(1001).into_iter().map(|key| (key, 1.0)).collect(),
        |config| config.weights = [("a".into(), 0.0)].into(),
        |config| config.rate_limit = Some(RateLimit::new(-1.0)),
        |config| config.key_rate_limit = Some(RateLimit::new(f32::NAN)),
    ];
    for change in bad {
        assert!(matches!(matcher.update_config(&queue, change).await, Err(Error::Invalid(_))));
    }
    let config = matcher.describe(&queue).await.unwrap().config;
    assert_eq!((config.version, config.weights.len()), (10, 10));
}

#[tokio::test(start_paused = true)]
async fn watching_and_describing_neither_load_a_queue_nor_keep_it_loaded() {
    let matcher = matcher(|_| ());
    let queue = orders();
    add_all(&matcher, [Task::new("").priority(1), Task::new(""), Task::new("")]).await;
    for second in 1..=40 {
        let _watch = waiting(matcher.watch_config(&queue, 0)).await;
        sleep(Duration::from_secs(1)).await;
        let described = matcher.describe(&queue).await.unwrap();
        assert_eq!(described.by_priority.map(|level| level.backlog), [1, 0, 2, 0, 0]);
        assert_eq!(
            (described.total().backlog_age.as_secs(), matcher.status().queues),
            (second, usize::from(second < 30))
        );
    }
}
