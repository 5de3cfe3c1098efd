//! Ways in which a sender with lanes can go wrong without losing a task.

use super::*;

const ACK_EVERY: Duration = Duration::from_millis(50);

#[test]
fn a_listed_namespace_gets_all_that_is_left_and_something_even_when_nothing_is() {
    let mut rig = Rig::listing("a");
    rig.append(&"a".repeat(4000));
    for _ in 0..20 {
        rig.run_after(ACK_EVERY);
        rig.ack_all("a");
    }
    assert_eq!(rig.ids("a").len(), 4000);

    rig.append(&"ab".repeat(20_000));
    for _ in 0..50 {
        rig.run_after(ACK_EVERY);
        let lane = rig.last("a").watermark.id;
        rig.ack(4001, "a", &[("a", lane)]);
    }
    let shared = rig.ids(SHARED).len();
    let isolated = rig.ids("a").len() - 4000;
    assert!(shared >= 12_000 && (400..=800).contains(&isolated), "{shared} and {isolated}");
}

#[test]
fn a_lane_with_a_backlog_never_sends_the_empty_batch_that_says_it_has_caught_up() {
    let mut rig = Rig::listing("a");
    rig.append(&"a".repeat(1000));
    rig.run_after(ACK_EVERY);
    for _ in 0..5 {
        rig.run_after(SECOND);
    }
    assert!(!rig.last("a").tasks.is_empty());
}

#[test]
fn a_lane_merges_on_a_shard_that_is_never_idle_and_whose_acks_always_trail() {
    let mut rig = Rig::listing("a");
    for _ in 0..50 {
        rig.ack_all("");
        rig.append("abab");
        rig.run_after(ACK_EVERY);
    }
    let mut all = [rig.ids("a"), rig.ids(SHARED)].concat();
    all.sort();
    assert!(rig.last("a").retire);
    assert_eq!(all, Vec::from_iter(1..=200));
}

#[test]
fn a_reconnect_sends_no_task_before_the_first_ack_whose_list_applies_to_the_catch_up() {
    let mut rig = Rig::resuming("abcabc", cursors(1, &[("a", 1)]), |_| ());
    rig.run_after(SECOND);
    assert!(rig.ids(SHARED).is_empty());
    rig.ack(1, "ac", &[]);
    rig.run_after(SECOND);
    assert_eq!([SHARED, "a", "c"].map(|lane| rig.ids(lane)), [[2, 5], [1, 4], [3, 6]]);
}

#[test]
fn a_split_applies_to_a_read_that_is_under_way() {
    let mut rig = Rig::listing("");
    rig.append("abab");
    let request = rig.begin_read().unwrap();
    rig.ack(1, "a", &[]);
    rig.end_read(request);
    assert_eq!(rig.ids(SHARED), [2, 4]);
}

#[test]
fn lanes_stay_under_half_the_pause_threshold_and_a_stuck_one_does_not_stop_the_others() {
    let mut rig = Rig::listing("abc");
    rig.append(&"a".repeat(1000));
    rig.run_after(SECOND);
    rig.append(&"bc".repeat(1000));
    for _ in 0..20 {
        let acked = rig.ids("b").len() + rig.ids("c").len();
        rig.run_after(ACK_EVERY);
        let sent = rig.ids("a").len() + rig.ids("b").len() + rig.ids("c").len();
        let unacked = sent - acked;
        assert!(unacked < 250);
        let lanes = [("a", 1), ("b", rig.last("b").watermark.id), ("c", rig.last("c").watermark.id)];
        rig.ack(1, "abc", &lanes);
    }

    let sent_of_b = rig.ids("b").len();
    let sent_of_c = rig.ids("c").len();
    assert!(sent_of_b > 100 && sent_of_c > 100, "{sent_of_b} and {sent_of_c}");
}

#[test]
fn a_namespace_is_split_again_only_once_its_old_key_is_gone() {
    let mut rig = Rig::listing("a");
    while !rig.last("a").retire {
        rig.ack_all("");
        rig.run_after(COOLDOWN);
    }
    rig.ack(1, "a", &[("a", 1)]);
    rig.append("a");
    rig.run_after(SECOND);
    rig.ack(2, "a", &[]);
    rig.append("a");
    rig.run_after(SECOND);
    assert_eq!((rig.ids(SHARED), rig.ids("a")), (vec![1], vec![2]));
}
