//! What a stream acks, and which of a sender's batches it refuses.

use super::*;

#[test]
fn the_oldest_unapplied_task_holds_the_watermark() {
    let mut rig = Rig::new(|_| ());
    assert_eq!(rig.stream.ack(rig.now), None);
    rig.send(single(&[10, 20, 30], 40));
    rig.apply(20);
    assert_eq!((rig.ack().overall.id, rig.ack().overall.time), (10, Some(rig.wall)));
    rig.apply(10);
    assert_eq!(rig.ack().overall.id, 30);
    rig.apply(30);
    let ack = rig.ack();
    assert_eq!((ack.overall.id, ack.tiers, ack.supports_isolation), (40, None, false));
}

#[test]
fn old_batches_and_tracked_tasks_are_skipped_but_a_finished_task_runs_again() {
    let mut rig = Rig::new(|_| ());
    rig.send(single(&[10], 20));
    rig.send(single(&[15], 20));
    rig.send(single(&[10, 25], 30));
    assert_eq!(rig.running(), [10, 25]);
    rig.apply(10);
    rig.apply(25);
    rig.send(single(&[25], 31));
    assert_eq!(rig.running(), [25]);
}

#[test]
fn a_tiered_stream_is_acked_only_after_both_shared_lanes_have_spoken() {
    let mut rig = Rig::new(|_| ());
    rig.send(high(&[], 200));
    rig.send(high(&[], 200).on_lane("a"));
    assert_eq!(rig.stream.ack(rig.now), None);
    rig.send(low(&[], 150));
    let ack = rig.ack();
    let tiers = ack.tiers.unwrap();
    assert_eq!((ack.overall.id, tiers.high.watermark.id, tiers.low.watermark.id), (150, 200, 150));
    assert!(ack.supports_isolation);
}

#[test]
fn a_tie_takes_the_time_of_high() {
    let mut rig = Rig::new(|_| ());
    for (mut batch, seconds) in [(high(&[], 9).on_lane("a"), 1), (low(&[], 9), 2), (high(&[], 9), 3)] {
        batch.watermark.time = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        rig.send(batch);
    }
    assert_eq!(rig.ack().overall.time, Some(SystemTime::UNIX_EPOCH + Duration::from_secs(3)));
}

#[test]
fn each_priority_pauses_strictly_above_its_threshold_and_lanes_count_as_high() {
    let mut rig = Rig::tiered(0, |config| config.pause_above = 2);
    let paused = |rig: &mut Rig| rig.ack().tiers.map(|tiers| (tiers.high.pause, tiers.low.pause)).unwrap();
    rig.send(high(&[1, 2], 3));
    rig.send(low(&[3, 4], 5));
    assert_eq!(paused(&mut rig), (false, false));
    rig.send(high(&[5], 6).on_lane("a"));
    assert_eq!(paused(&mut rig), (true, false));
    rig.apply(5);
    rig.send(low(&[6], 7));
    assert_eq!(paused(&mut rig), (false, true));
}

#[test]
fn a_broken_rule_fails_the_stream_and_takes_nothing() {
    let mut mixed = high(&[5], 9);
    mixed.tasks[0].priority = Some(Priority::Low);
    for (batch, expected) in [
        (single(&[5], 9), ProtocolError::ModeChanged),
        (mixed, ProtocolError::MixedPriorities(5)),
        (high(&[5], 5), ProtocolError::OutOfOrder(5)),
        (high(&[6, 5], 9), ProtocolError::OutOfOrder(6)),
        (low(&[5], 9).on_lane("a"), ProtocolError::LaneNotHigh),
        (single(&[5], 9).on_lane("a"), ProtocolError::LaneNotHigh),
        (high(&[5], 9).on_lane("x".repeat(256)), ProtocolError::LaneIdTooLong),
    ] {
        let mut rig = Rig::tiered(1, |_| ());
        let before = rig.ack();
        assert_eq!(rig.try_send(batch), Err(expected));
        assert_eq!((rig.ack(), rig.running()), (before, vec![]));
    }
}
