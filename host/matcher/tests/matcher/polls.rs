//! Polls: their order, their timeouts, and what becomes of a task that they do not start.

use std::future::{pending, ready};

use bytes::Bytes;
use evenkeel_matcher::{Added, Dispatch, Error};
use tokio::time::{Instant, advance, sleep};

use crate::*;

fn got(result: Result<Option<Dispatch>, Error>) -> (String, Option<i32>) {
    let dispatch = result.unwrap().unwrap();
    (String::from_utf8(dispatch.task.into()).unwrap(), dispatch.suggestion)
}

#[tokio::test(start_paused = true)]
async fn the_oldest_poll_gets_a_new_task_unstored_and_a_long_wait_suggests_fewer() {
    let matcher = matcher(|_| ());
    let poll = poll();
    let queue = orders();
    let first = waiting(matcher.poll(&poll)).await;
    advance(Duration::from_secs(1)).await;
    let second = waiting(matcher.poll(&poll)).await;
    let (added_a, added_b, first, second) =
        tokio::join!(biased; matcher.add(&queue, "a"), matcher.add(&queue, "b"), first, second);
    assert_eq!((added_a, added_b), (Ok(Added::Taken), Ok(Added::Taken)));
    assert_eq!([got(first), got(second)], [("a".into(), Some(-1)), ("b".into(), None)]);
}

#[tokio::test(start_paused = true)]
async fn a_stale_backlog_suggests_more() {
    let matcher = matcher(|_| ());
    add_all(&matcher, ["a", "b"]).await;
    advance(Duration::from_secs(1)).await;
    assert_eq!(got(matcher.poll(&poll()).await), ("a".into(), Some(1)));
    assert_eq!(got(matcher.poll(&poll()).await), ("b".into(), None));
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_poll_reads_its_own_queue() {
    let matcher = matcher(|_| ());
    let cases = [
        (Poll::workflow(worker()), QueueId::new("default", "orders", TaskKind::Workflow)),
        (Poll::sticky(worker(), "orders"), QueueId::sticky("default", "orders")),
        (Poll::activity(worker()), orders()),
        (Poll::nexus(worker()), QueueId::new("default", "orders", TaskKind::Nexus)),
    ];
    let polls = waiting(try_join_all(cases.iter().map(|(poll, _)| matcher.poll(poll)))).await;
    let adds = try_join_all(cases.iter().rev().map(|(_, queue)| matcher.add(queue, queue.type_name())));
    let tasks = tokio::try_join!(polls, adds).unwrap().0.into_iter().map(|dispatch| got(Ok(dispatch)).0);
    assert_eq!(tasks.collect::<Vec<_>>(), ["workflow", "sticky", "activity", "nexus"]);
    assert_eq!(matcher.status().partitions, 4 + 1 + 4);
}

#[tokio::test(start_paused = true)]
async fn a_sticky_queue_takes_tasks_only_while_its_worker_is_there() {
    let matcher = matcher(|_| ());
    let queue = QueueId::sticky("default", "own");
    let poll = Poll::sticky(worker(), "own");
    assert_eq!(matcher.add(&queue, "early").await, Err(Error::NoPoller));
    assert_eq!(matcher.status().queues, 0);
    assert!(matcher.poll(&poll).await.unwrap().is_none());
    sleep(Duration::from_secs(9)).await;
    assert_eq!(matcher.add(&queue, "between polls").await, Ok(Added::Stored));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(matcher.add(&queue, "late").await, Err(Error::NoPoller));
    assert_eq!(
        (alive(&matcher, &["priority-manager"]), got(matcher.poll(&poll).await).0),
        (1, "between polls".into())
    );
}

#[tokio::test(start_paused = true)]
async fn a_nexus_task_waits_for_a_poll_and_is_never_stored() {
    let matcher = matcher(|_| ());
    let queue = QueueId::new("default", "orders", TaskKind::Nexus);
    let poll = Poll::nexus(worker());
    assert_eq!(matcher.add(&queue, "unwanted").await, Err(Error::NoPoller));
    let add = waiting(matcher.add(&queue, "wanted")).await;
    let (added, polled) = tokio::join!(add, matcher.poll(&poll));
    assert_eq!((added, got(polled).0), (Ok(Added::Taken), "wanted".into()));

    let crowd = futures_util::future::join_all((0..1001).map(|_| matcher.add(&queue, ""))).await;
    assert_eq!(crowd.iter().filter(|added| **added == Err(Error::TooManyAdds(1000))).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_poll_ends_empty_at_the_earlier_of_two_timeouts() {
    let matcher = matcher(|_| ());
    for (patience, expected) in [(4, 4), (69, 5)] {
        let start = Instant::now();
        let give_up = sleep(Duration::from_secs(patience));
        let polled = matcher.poll_with(&poll(), give_up, |task| ready(Ok::<_, Error>(Some(task)))).await;
        assert_eq!((polled.unwrap().is_none(), start.elapsed().as_secs()), (true, expected));
    }
    assert_eq!(matcher.metric("evenkeel_open_polls", &[]), Some(0.0));
}

#[tokio::test(start_paused = true)]
async fn a_poll_that_is_cancelled_or_fails_to_start_takes_no_task_with_it() {
    let matcher = matcher(|_| ());
    let poll = poll();
    let queue = orders();
    let matched_but_cancelled = waiting(matcher.poll(&poll)).await;
    let add = waiting(matcher.add(&queue, "a")).await;
    drop(matched_but_cancelled);
    assert_eq!(add.await, Ok(Added::Stored));
    add_all(&matcher, ["b"]).await;

    drop(waiting(matcher.poll_with(&poll, pending(), |_| pending::<Result<Option<()>, Error>>())).await);
    let failed = matcher.poll_with(&poll, pending(), |_| ready(Err::<Option<()>, _>(Error::NoPoller))).await;
    assert_eq!(failed.unwrap_err(), Error::NoPoller);
    assert_eq!(take(&matcher, 3).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_poll_keeps_its_place_after_an_obsolete_task_and_its_timeout_never_interrupts_a_start() {
    let matcher = matcher(|_| ());
    let poll = poll();
    let start = async |task: Bytes| {
        sleep(Duration::from_secs(if task == "live" { 60 } else { 0 })).await;
        Ok((task != "obsolete").then_some(task))
    };
    let first = waiting(matcher.poll_with(&poll, pending(), start)).await;
    let second = waiting(matcher.poll(&poll)).await;
    let adds = async {
        add_all(&matcher, ["obsolete"]).await;
        add_all(&matcher, ["live"]).await;
    };
    let (first, second, ()) = tokio::join!(first, second, adds);
    assert_eq!((got(first).0, second.unwrap().is_none()), ("live".into(), true));
}

#[tokio::test(start_paused = true)]
async fn each_bound_refuses_what_is_past_it() {
    let matcher = matcher(|config| {
        config.max_polls = 1;
        config.max_queues = 2;
        config.partitions = 1;
    });
    let named = |name: &str| QueueId::new("default", name, TaskKind::Activity);
    let poll = poll();
    let full = named("full");
    let bad_tasks = [
        Task::new(vec![0; (4 << 20) + 1]),
        Task::new("").priority(-1),
        Task::new("").fairness("k".repeat(65), 1.0),
        Task::new("").fairness("k", -1.0),
        Task::new("").fairness("k", f32::NAN),
    ];
    for (queue, task) in
        bad_tasks.map(|task| (orders(), task)).into_iter().chain([(named(&"x".repeat(1001)), "".into())])
    {
        assert!(matches!(matcher.add(&queue, task).await, Err(Error::Invalid(_))));
    }
    assert!(matches!(matcher.poll(&poll.clone().max_tasks_per_second(-1.0)).await, Err(Error::Invalid(_))));

    let _open = (waiting(matcher.poll(&poll)).await, waiting(matcher.watch_config(&full, 0)).await);
    assert_eq!(matcher.poll(&poll).await.unwrap_err(), Error::TooManyPolls(1));
    assert_eq!(matcher.watch_config(&full, 0).await, Err(Error::TooManyPolls(1)));
    matcher.add(&full, "").await.unwrap();
    assert_eq!(matcher.add(&named("third"), "").await, Err(Error::TooManyQueues(2)));
}

#[test]
fn a_long_poll_may_not_outlast_the_idle_timeout() {
    let production = Config::default();
    let test = testing::config();
    let seconds =
        |c: &Config| [c.idle_timeout, c.long_poll_timeout, c.config_poll_timeout].map(|time| time.as_secs());
    assert_eq!([seconds(&production), seconds(&test)], [[300, 60, 290], [30, 5, 5]]);
    type Case = (fn(&mut Config), &'static str);
    let cases: [Case; 4] = [
        (|config| config.long_poll_timeout = Duration::from_secs(31), "`matcher.long_poll_timeout`"),
        (|config| config.config_poll_timeout = Duration::from_secs(31), "`matcher.config_poll_timeout`"),
        (|config| config.partitions = 0, "`matcher.partitions`"),
        (|config| config.write_partitions = Some(5), "`matcher.write_partitions`"),
    ];
    for (change, key) in cases {
        let mut config = test.clone();
        change(&mut config);
        assert!(config.check().unwrap_err().starts_with(key));
    }
}
