//! What must hold across splits, merges and reconnects. The simulator's tests mix them at random.

use super::*;

#[test]
fn a_split_is_saved_at_the_shared_ack_so_what_was_in_flight_comes_again_after_a_reconnect() {
    let mut rig = Rig::resuming("abab", Cursors::default(), |_| ());
    rig.ack(1, "", &[]);
    rig.run();
    rig.ack(2, "a", &[]);
    rig.append("ab");
    rig.run_after(SECOND);
    rig.ack(2, "a", &[("a", 7)]);
    assert_eq!((rig.ids(SHARED), rig.ids("a"), rig.saved("a")), (vec![1, 2, 3, 4, 6], vec![5], Some(2)));

    let mut again = Rig::resuming("ababab", rig.outflow.cursors(), |_| ());
    again.ack(2, "a", &[]);
    again.run_after(SECOND);
    assert_eq!((again.ids(SHARED), again.ids("a")), (vec![2, 4, 6], vec![3, 5]));
}

#[test]
fn splitting_and_merging_one_namespace_moves_no_cursor_of_another() {
    let mut rig = Rig::listing("b");
    rig.append("bab");
    rig.run_after(SECOND);
    for listed in ["ba", "b", "b", "b", "ba"] {
        rig.ack(4, listed, &[("b", 3), ("a", 4)]);
        rig.run_after(COOLDOWN);
        assert_eq!((rig.ids("b"), rig.saved("b")), (vec![1, 3], Some(3)));
    }
}

#[test]
fn a_lane_sends_all_below_the_merge_first_and_stays_saved_until_acked_that_far() {
    let mut rig = Rig::listing("a");
    rig.append(&"a".repeat(300));
    rig.run_after(SECOND);
    rig.ack(1, "", &[("a", 1)]);
    rig.append("a");
    rig.run_after(COOLDOWN);
    assert_eq!((rig.ids(SHARED), rig.ids("a").len()), (vec![], 200), "it is calm, and has not caught up");

    rig.ack(302, "", &[("a", 201)]);
    rig.run();
    rig.append("a");
    rig.run();
    assert_eq!((rig.ids("a"), rig.ids(SHARED)), ((1..=301).collect(), vec![302]));
    rig.ack(303, "", &[("a", 301)]);
    rig.run();
    assert_eq!((rig.saved("a"), rig.last("a").retire), (Some(301), false));
    rig.ack(303, "", &[("a", 302)]);
    rig.run();
    assert_eq!((rig.saved("a"), rig.last("a").retire), (None, true));
}

#[test]
fn a_missing_lane_key_is_no_progress_and_one_listing_restarts_the_cooldown() {
    let mut rig = Rig::listing("a");
    rig.append("a");
    for listed in ["", "", "a", "", ""] {
        rig.run_after(SECOND);
        rig.ack(2, listed, &[]);
    }
    rig.append("a");
    rig.run_after(SECOND / 2);
    assert_eq!(rig.ids("a"), [1, 2]);
    for _ in 0..5 {
        rig.run_after(COOLDOWN);
        rig.ack(3, "", &[]);
    }
    assert_eq!((rig.saved("a"), rig.last("a").retire), (Some(1), false));
}

/// Makes a lane that is merged and acked to its end, with its marker yet to go.
fn about_to_retire() -> Rig {
    let mut rig = Rig::listing("a");
    rig.append("a");
    rig.run_after(SECOND);
    rig.ack_all("");
    rig.run_after(COOLDOWN);
    rig.ack_all("");
    rig.run();
    rig.ack_all("");
    rig
}

#[test]
fn nothing_follows_a_lanes_marker() {
    let mut rig = about_to_retire();
    for _ in 0..3 {
        rig.append("a");
        rig.run_after(SECOND);
    }
    assert!(rig.last("a").retire);
    assert_eq!(rig.sent.iter().filter(|batch| batch.retire).count(), 1);
    assert_eq!(rig.ids(SHARED), [2, 3, 4]);
}

#[test]
fn a_listing_cancels_a_marker_that_has_not_gone_out() {
    let mut rig = about_to_retire();
    rig.ack_all("a");
    rig.append("a");
    rig.run_after(SECOND);
    assert_eq!(rig.ids("a"), [1, 2]);
    assert!(!rig.sent.iter().any(|batch| batch.retire));
}

#[test]
fn a_read_that_ends_after_its_lane_has_merged_sends_nothing() {
    let mut rig = Rig::listing("a");
    rig.ack(1, "", &[("a", 1)]);
    rig.append("b");
    let shared_read = rig.begin_read().unwrap();
    let mut paused = ack(1, "", &[("a", 1)]);
    paused.tiers.as_mut().unwrap().low.pause = true;
    rig.outflow.handle_ack(rig.now, &paused).unwrap();
    drop(shared_read);

    rig.now += COOLDOWN;
    let isolated_read = rig.begin_read().unwrap();
    assert!(isolated_read.read.namespace_id.is_some());
    rig.ack(1, "", &[("a", 1)]);
    rig.append("a");
    rig.end_read(isolated_read);
    rig.run();
    assert_eq!((rig.ids("a"), rig.ids(SHARED)), (vec![], vec![1, 2]));
}

#[test]
fn a_saved_lane_holds_back_deletion_and_readiness_whatever_the_shared_ack() {
    let mut rig = Rig::resuming(&"b".repeat(899), cursors(900, &[("a", 100)]), |_| ());
    rig.ack(900, "", &[]);
    assert_eq!((rig.outflow.cursors().overall(), rig.outflow.cursors().all_high() - 1), (100, 99));
}

#[test]
fn without_the_capability_or_the_switch_no_lane_is_sent_and_high_resumes_from_the_lowest() {
    for (is_supported, is_on) in [(false, true), (true, false)] {
        let mut rig = Rig::resuming("abab", cursors(5, &[("a", 3)]), |config| config.isolation = is_on);
        let mut first = ack(3, "ab", &[]);
        first.supports_isolation = is_supported;
        rig.outflow.handle_ack(rig.now, &first).unwrap();
        rig.run_after(SECOND);
        assert!(rig.sent.iter().all(|batch| batch.lane.is_none()));
        assert_eq!(rig.sent[0].watermark.id, 3);
        assert_eq!((rig.ids(SHARED), rig.outflow.cursors().overall()), (vec![3, 4], 3));
    }
}

#[test]
fn the_cap_follows_the_lists_order_and_spares_saved_lanes() {
    let lanes_with = |saved, cap| {
        let mut rig = Rig::resuming("", saved, |config| config.max_lanes = cap);
        rig.ack(1, "cab", &[]);
        rig.outflow.cursors()
    };
    assert_eq!(lanes_with(Cursors::default(), 2).encode(), cursors(1, &[("a", 1), ("c", 1)]).encode());
    assert_eq!(lanes_with(cursors(1, &[("x", 1), ("y", 1)]), 1), cursors(1, &[("x", 1), ("y", 1)]));
    assert_eq!(lanes_with(Cursors::default(), 0), Cursors::default());
}

#[test]
fn a_damaged_saved_lane_is_reported_and_everything_resumes_from_the_overall_cursor() {
    let saved = cursors(900, &[("a", 100)]);
    assert_eq!(Cursors::decode(&saved.encode()), Ok(DecodedCursors { cursors: saved.clone(), damage: None }));

    let text = String::from_utf8(saved.encode().into()).unwrap();
    for (damaged, resumed) in [
        (text.replace(r#""a":100"#, r#""a":"?""#), 100),
        (text.replace(r#""a":100"#, ""), 100),
        ("garbage".into(), 1),
    ] {
        let DecodedCursors { cursors: read, damage } = Cursors::decode(damaged.as_bytes()).unwrap();
        assert!(read == cursors(resumed, &[]) && damage.is_some(), "{damaged}");
    }
    assert!(Cursors::decode(br#"{"format":2}"#).unwrap_err().contains("upgrade"));
}

#[test]
fn a_lower_report_changes_nothing_and_an_ack_past_the_log_is_an_error_that_is_not_saved() {
    let mut rig = Rig::listing("a");
    rig.append("aab");
    rig.run_after(SECOND);
    rig.ack(4, "a", &[("a", 4)]);
    rig.ack(2, "a", &[("a", 1)]);
    for bad in [ack(5, "", &[]), ack(4, "", &[("a", 5)]), Ack::default()] {
        assert!(rig.outflow.handle_ack(rig.now, &bad).is_err());
    }
    assert_eq!(rig.outflow.cursors(), cursors(4, &[("a", 4)]));
}

#[test]
fn an_idle_lane_and_a_paused_one_send_keepalives() {
    let mut rig = Rig::listing("a");
    rig.append("bbb");
    rig.run_after(SECOND);
    rig.run_after(SECOND);
    assert_eq!(rig.last("a").watermark.id, 4);

    let mut paused = ack(1, "a", &[]);
    let before = rig.sent.len();
    paused.tiers.as_mut().unwrap().high.pause = true;
    rig.outflow.handle_ack(rig.now, &paused).unwrap();
    rig.append("ab");
    rig.run_after(SECOND);
    assert_eq!(rig.sent.len(), before + 2);
    assert!(rig.sent[before..].iter().all(|batch| batch.tasks.is_empty()));
}

#[test]
fn a_large_range_is_paced_by_acks_which_allow_more_while_the_receiver_keeps_up() {
    let mut rig = Rig::resuming(&"b".repeat(5000), Cursors::default(), |_| ());
    let totals = [1, 251, 751, 752].map(|applied| {
        rig.ack(applied, "", &[]);
        rig.run();
        rig.ids(SHARED).len()
    });
    assert_eq!(totals, [250, 750, 1750, 2250]);
}
