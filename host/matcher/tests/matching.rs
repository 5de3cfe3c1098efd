//! The matcher on paused time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_fleet::{FleetConfig, Fleets, Poll, Worker};
use evenkeel_matcher::{Config, Dispatch, Error, Matcher, QueueId, TaskKind};
use evenkeel_metrics::Report;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::Native;
use futures_util::FutureExt;
use tokio::time::{Instant, advance};

fn matcher(configure: impl FnOnce(&mut Config)) -> Matcher {
    let mut config = Config::default();
    configure(&mut config);
    Matcher::new(config, Arc::new(Fleets::new(Arc::new(Native(PassThrough)), FleetConfig::default())))
}

fn orders() -> QueueId {
    QueueId::new("default", "orders", TaskKind::Activity)
}

fn worker() -> Worker {
    Worker::new("default", "orders", "1@host")
}

fn poll() -> Poll {
    Poll::activity(worker()).target(5)
}

/// Starts a poll and checks that it has to wait.
fn waiting<F: Future>(poll: F) -> std::pin::Pin<Box<F>> {
    let mut poll = Box::pin(poll);
    assert!(poll.as_mut().now_or_never().is_none());
    poll
}

fn got(result: Result<Option<Dispatch>, Error>) -> (String, Option<i32>) {
    let dispatch = result.unwrap().unwrap();
    (String::from_utf8(dispatch.task.into()).unwrap(), dispatch.suggestion)
}

#[tokio::test(start_paused = true)]
async fn the_oldest_poll_gets_a_new_task_and_a_long_wait_suggests_fewer() {
    let (matcher, poll) = (matcher(|_| ()), poll());
    let first = waiting(matcher.poll(&poll));
    advance(Duration::from_secs(1)).await;
    let second = waiting(matcher.poll(&poll));
    matcher.add(&orders(), "a").await.unwrap();
    matcher.add(&orders(), "b").await.unwrap();
    assert_eq!(got(second.await), ("b".into(), None));
    assert_eq!(got(first.await), ("a".into(), Some(-1)));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_leaves_in_order_and_suggests_more() {
    let matcher = matcher(|_| ());
    matcher.add(&orders(), "a").await.unwrap();
    matcher.add(&orders(), "b").await.unwrap();
    advance(Duration::from_secs(1)).await;
    assert_eq!(got(matcher.poll(&poll()).await), ("a".into(), Some(1)));
    assert_eq!(got(matcher.poll(&poll()).await), ("b".into(), None));
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_poll_reads_its_own_queue() {
    let matcher = matcher(|_| ());
    let cases = [
        (Poll::workflow(worker()), "orders", TaskKind::Workflow),
        (Poll::sticky(worker(), "private"), "private", TaskKind::Workflow),
        (Poll::activity(worker()), "orders", TaskKind::Activity),
        (Poll::nexus(worker()), "orders", TaskKind::Nexus),
    ];
    for (poll, name, kind) in cases.iter().rev() {
        matcher.add(&QueueId::new("default", *name, *kind), poll.kind.as_str()).await.unwrap();
    }
    for (poll, ..) in &cases {
        assert_eq!(got(matcher.poll(poll).await).0, poll.kind.as_str());
    }
}

#[tokio::test(start_paused = true)]
async fn a_poll_ends_empty_at_the_earlier_of_two_timeouts() {
    let matcher = matcher(|_| ());
    for (patience, expected) in [(4, 4), (69, 60)] {
        let start = Instant::now();
        assert!(matcher.poll_with(&poll(), Duration::from_secs(patience), Some).await.unwrap().is_none());
        assert_eq!(start.elapsed().as_secs(), expected);
    }
    assert_eq!(matcher.metric("evenkeel_open_polls", &[]), Some(0.0));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_poll_takes_no_task_with_it() {
    let (matcher, poll) = (matcher(|_| ()), poll());
    drop(waiting(matcher.poll(&poll)));
    let matched_but_cancelled = waiting(matcher.poll(&poll));
    matcher.add(&orders(), "a").await.unwrap();
    matcher.add(&orders(), "b").await.unwrap();
    drop(matched_but_cancelled);
    assert_eq!([got(matcher.poll(&poll).await).0, got(matcher.poll(&poll).await).0], ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_poll_keeps_its_place_after_an_obsolete_task() {
    let (matcher, poll) = (matcher(|_| ()), poll());
    let mut first =
        waiting(matcher.poll_with(&poll, Duration::MAX, |task| (task != "obsolete").then_some(task)));
    let _second = waiting(matcher.poll(&poll));
    matcher.add(&orders(), "obsolete").await.unwrap();
    assert!(pin!(&mut first).now_or_never().is_none());
    matcher.add(&orders(), "live").await.unwrap();
    assert_eq!(got(first.await).0, "live");
}

#[tokio::test(start_paused = true)]
async fn each_bound_refuses_what_is_past_it() {
    let matcher = matcher(|config| (config.max_backlog, config.max_polls, config.max_queues) = (1, 1, 2));
    let named = |name: &str| QueueId::new("default", name, TaskKind::Activity);
    assert_eq!(matcher.add(&named(&"x".repeat(1001)), "").await, Err(Error::NameTooLong));
    matcher.add(&named("full"), "").await.unwrap();
    assert_eq!(matcher.add(&named("full"), "").await, Err(Error::BacklogFull(1)));
    let poll = poll();
    let _open = waiting(matcher.poll(&poll));
    assert_eq!(matcher.poll(&poll).await.unwrap_err(), Error::TooManyPolls(1));
    assert_eq!(matcher.add(&named("third"), "").await, Err(Error::TooManyQueues(2)));
}

#[tokio::test(start_paused = true)]
async fn only_an_empty_queue_is_unloaded() {
    let matcher = matcher(|_| ());
    matcher.poll(&Poll::nexus(worker())).await.unwrap();
    matcher.add(&orders(), "kept").await.unwrap();
    advance(Duration::from_secs(300)).await;
    matcher.tick(Instant::now().into_std());
    assert_eq!(matcher.metric("evenkeel_partitions_loaded", &[]), Some(1.0));
    assert_eq!(got(matcher.poll(&poll()).await).0, "kept");
}
