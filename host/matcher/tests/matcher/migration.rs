//! Switching `fairness`, in both directions.

use std::sync::Mutex;

use evenkeel_matcher::store::{Format, Position, Read};
use evenkeel_matcher::testing::{Call, Fault, FaultyStore};
use tokio::time::sleep;

use crate::*;

const REPEATS: usize = 20;

fn managers(matcher: &Matcher, fairness: bool) -> usize {
    alive(matcher, &[if fairness { "fairness-manager" } else { "priority-manager" }])
}

fn format(fairness: bool) -> Format {
    if fairness { Format::Fairness } else { Format::Priority }
}

async fn eventually(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            sleep(MOMENT).await;
        }
    };
    timeout(Duration::from_secs(20), wait).await.expect("it never happened");
}

/// Returns a matcher that is migrating to `fairness`, with these tasks on its old side.
async fn migrating(store: &FaultyStore, fairness: bool, at_restart: bool, old: Vec<String>) -> Matcher {
    let mut matcher = matcher_on(store, |config| {
        config.fairness = !fairness;
        config.partitions = 2;
    });
    add_all(&matcher, old).await;
    if at_restart {
        matcher.shutdown().await;
        matcher = matcher_on(store, |config| {
            config.fairness = fairness;
            config.partitions = 2;
        });
    } else {
        matcher.set_fairness(fairness);
        eventually(|| {
            matcher.metric("evenkeel_backlog_managers", &["active", format(fairness).as_str()]) == Some(2.0)
        })
        .await;
    }
    matcher
}

#[derive(Clone, Copy)]
struct Migration {
    /// The setting that the matcher changes to.
    fairness: bool,
    at_restart: bool,
}

/// Yields each kind of migration [`REPEATS`] times in a row.
fn every_way() -> impl Iterator<Item = Migration> {
    [(true, true), (true, false), (false, true), (false, false)]
        .into_iter()
        .flat_map(|(fairness, at_restart)| [Migration { fairness, at_restart }; REPEATS])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_ends_with_the_active_save_then_the_gc_then_the_stop_and_the_queue_lives_on() {
    for Migration { fairness, at_restart } in every_way() {
        let store = FaultyStore::new(MemoryStore::default());
        let matcher = Arc::new(migrating(&store, fairness, at_restart, numbered(6)).await);
        assert_eq!(take(&matcher, 1).await, ["0"]);
        assert_eq!((matcher.status().partitions, matcher.status().draining), (2, 2));

        let writes = Arc::new(Mutex::new(Vec::new()));
        let watching = Arc::downgrade(&matcher);
        let seen = writes.clone();
        store.set_rule(move |call| {
            if let Call::Write(id, write) = call
                && id.partition == 0
                && let Some(matcher) = watching.upgrade()
            {
                let step = (id.format, write.delete_through.len(), managers(&matcher, !fairness) > 0);
                seen.lock().unwrap().push(step);
            }
            Fault::None
        });
        assert_eq!(take(&matcher, 5).await, numbered(6)[1..]);
        eventually(|| matcher.status().draining == 0).await;
        let writes = writes.lock().unwrap().clone();
        assert!(writes.ends_with(&[(format(fairness), 0, true), (format(!fairness), 5, true)]), "{writes:?}");
        assert_eq!(
            (managers(&matcher, fairness), managers(&matcher, !fairness), matcher.status().partitions),
            (2, 0, 2)
        );
        for (id, _) in store.backlogs(&orders()).await.unwrap() {
            let read =
                Read { after: Position { level: 2, ..Position::default() }, max_tasks: 1, max_bytes: 1 };
            assert_eq!(store.read(&id, read).await.unwrap(), []);
        }
        add_all(&matcher, ["afterwards"]).await;
        assert_eq!(take(&matcher, 1).await, ["afterwards"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_that_races_the_end_of_a_drain_leaves_no_task_running_and_loses_none() {
    for (round, Migration { fairness, at_restart }) in every_way().enumerate() {
        let store = FaultyStore::new(MemoryStore::default());
        let matcher = migrating(&store, fairness, at_restart, numbered(2)).await;
        add_all(&matcher, ["new"]).await;
        store.set_rule(|_| Fault::Delay(MOMENT));
        assert_eq!(take(&matcher, 2).await, ["0", "1"]);
        sleep(MOMENT * (round % 10) as u32).await;
        timeout(Duration::from_secs(20), async { tokio::join!(matcher.shutdown(), matcher.shutdown()) })
            .await
            .unwrap();
        assert_eq!((alive(&matcher, &[]), matcher.status().queues), (0, 0));
        assert_eq!(take(&matcher_on(&store, |config| config.fairness = fairness), 1).await, ["new"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_old_side_goes_first_whatever_its_priority_and_switching_back_midway_loses_nothing() {
    for Migration { fairness, at_restart } in every_way().step_by(REPEATS) {
        let store = FaultyStore::new(MemoryStore::default());
        let matcher = migrating(&store, fairness, at_restart, numbered(4)).await;
        add_all(&matcher, [Task::new("urgent").priority(1)]).await;
        assert_eq!((take(&matcher, 2).await, matcher.status().backlog), (numbered(2), 3));
        matcher.set_fairness(!fairness);
        sleep(MOMENT).await;
        assert_eq!(take(&matcher, 9).await, ["urgent", "2", "3"]);
        assert_eq!((managers(&matcher, fairness), managers(&matcher, !fairness)), (0, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_whose_last_steps_fail_keeps_both_sides_and_ends_once_the_store_is_back() {
    for (fairness, failing) in [(true, true), (true, false), (false, true), (false, false)] {
        let store = FaultyStore::new(MemoryStore::default());
        let matcher = migrating(&store, fairness, false, numbered(2)).await;
        let is_hit = move |call: Call| matches!(call, Call::Write(id, _) if id.format == format(failing));
        store.set_rule(move |call| if is_hit(call) { Fault::Fail } else { Fault::None });
        assert_eq!((take(&matcher, 9).await, matcher.status().draining), (numbered(2), 2));
        store.set_rule(|_| Fault::None);
        sleep(Duration::from_secs(2)).await;
        assert_eq!((matcher.status().draining, managers(&matcher, !fairness)), (0, 0));
    }
}
