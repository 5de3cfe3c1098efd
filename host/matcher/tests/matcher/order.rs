//! The order in which stored tasks go out: by priority, by fairness and by age.

use tokio::time::sleep;

use crate::*;

fn of_tenant(key: &'static str, weight: f32, count: usize) -> impl Iterator<Item = Task> {
    std::iter::repeat_n(Task::new(key).fairness(key, weight), count)
}

#[tokio::test(start_paused = true)]
async fn a_backlog_larger_than_the_window_leaves_in_order_across_partitions() {
    for fairness in [false, true] {
        let matcher = matcher(|config| config.fairness = fairness);
        add_all(&matcher, numbered(6000)).await;
        assert!(take(&matcher, usize::MAX).await == numbered(6000), "fairness {fairness}");
    }
}

#[tokio::test(start_paused = true)]
async fn priorities_are_strict_with_0_in_the_middle_and_large_keys_last() {
    let matcher = matcher(|_| ());
    add_all(&matcher, [5, 0, 1, 3, 9, 2].map(|key| Task::new(key.to_string()).priority(key))).await;
    assert_eq!(take(&matcher, 9).await.concat(), "120359");
}

#[tokio::test(start_paused = true)]
async fn keys_take_turns_as_in_temporal_only_while_fairness_is_on() {
    for (fairness, partitions, expected) in
        [(true, 1, "BBBABBBABBAAAAAA"), (true, 4, "BBBABBBABBAAAAAA"), (false, 4, "AAAAAAAABBBBBBBB")]
    {
        let matcher = matcher(|config| {
            config.fairness = fairness;
            config.partitions = partitions;
        });
        add_all(&matcher, of_tenant("A", 1.0, 8).chain(of_tenant("B", 3.0, 8))).await;
        assert_eq!(take(&matcher, 16).await.concat(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn ten_tasks_behind_ten_thousand_go_out_at_once_also_after_a_crash() {
    for (partitions, taken_before, crashes) in
        [(1, 0, false), (4, 0, false), (1, 3000, false), (4, 3000, true)]
    {
        let store = MemoryStore::default();
        let mut matcher = matcher_on(&store, |config| config.partitions = partitions);
        add_all(&matcher, of_tenant("A", 1.0, 10_000 + taken_before)).await;
        take(&matcher, taken_before).await;
        if crashes {
            sleep(Duration::from_secs(20)).await;
            matcher = matcher_on(&store, |config| config.partitions = partitions);
        }
        // More of A must not jump A's own backlog either.
        add_all(&matcher, of_tenant("A", 1.0, 50).chain(of_tenant("B", 1.0, 10))).await;
        let last_of_b = take(&matcher, 100).await.iter().rposition(|key| key == "B").unwrap() + 1;
        println!("{partitions} partitions: the last of B is dispatch {last_of_b}");
        assert!((17..=21).contains(&last_of_b));
    }
}

#[tokio::test(start_paused = true)]
async fn weights_of_three_to_one_give_three_to_one_whether_on_the_task_or_configured() {
    for (partitions, is_configured) in [(1, false), (4, false), (4, true)] {
        let matcher = matcher(|config| config.partitions = partitions);
        if is_configured {
            matcher
                .update_config(&orders(), |config| config.weights = [("A".into(), 3.0)].into())
                .await
                .unwrap();
        }
        add_all(&matcher, of_tenant("A", if is_configured { 0.5 } else { 3.0 }, 5000)).await;
        add_all(&matcher, of_tenant("B", 0.0, 5000)).await;
        for hundred in take(&matcher, 6000).await.chunks(100) {
            assert!((74..=76).contains(&hundred.iter().filter(|key| *key == "A").count()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn expired_tasks_are_dropped_in_memory_and_in_the_store() {
    let matcher = matcher(|config| config.partitions = 1);
    let expiring = |seconds| Task::new(format!("{seconds} s")).expires_after(Duration::from_secs(seconds));
    add_all(&matcher, std::iter::repeat_n(expiring(1), 3000).chain([expiring(3), expiring(u64::MAX)])).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(take(&matcher, 9).await, ["3 s".into(), format!("{} s", u64::MAX)]);
    assert_eq!(matcher.describe(&orders()).await.unwrap().total().backlog, 0);
}
