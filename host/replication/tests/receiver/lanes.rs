//! The life of an isolated lane, from its first batch to its retirement.

use super::*;

fn lane(id: &str, watermark: i64) -> (String, i64) {
    (id.into(), watermark)
}

#[test]
fn lanes_are_created_lazily_and_never_go_backwards() {
    let mut rig = Rig::tiered(100, |_| ());
    assert_eq!(rig.lanes(), []);
    rig.send(high(&[], 60).on_lane("a"));
    rig.send(high(&[40], 50).on_lane("a"));
    assert_eq!((rig.lanes(), rig.running()), (vec![lane("a", 60)], vec![]));
}

#[test]
fn a_lane_folds_into_the_overall_watermark_and_not_into_high() {
    let mut rig = Rig::tiered(100, |_| ());
    rig.send(high(&[40], 50).on_lane("a"));
    rig.send(high(&[], 70).on_lane("b"));
    let ack = rig.ack();
    assert_eq!((ack.overall.id, ack.tiers.unwrap().high.watermark.id), (40, 100));
    assert_eq!(rig.lanes(), [lane("a", 40), lane("b", 70)]);
}

#[test]
fn a_retiring_batch_is_tracked_first_and_its_lane_goes_only_when_drained() {
    let mut rig = Rig::tiered(100, |_| ());
    rig.send(high(&[], 30).on_lane("a").retiring());
    rig.send(high(&[40], 50).on_lane("a").retiring());
    assert_eq!((rig.lanes(), rig.ack().overall.id), (vec![lane("a", 40)], 40));
    rig.apply(40);
    assert_eq!((rig.lanes(), rig.ack().overall.id), (vec![], 100));
}

#[test]
fn a_drained_lane_stays_until_a_batch_retires_it_even_an_old_one() {
    let mut rig = Rig::tiered(100, |_| ());
    rig.send(high(&[], 50).on_lane("a"));
    assert_eq!([rig.lanes(), rig.lanes()], [[lane("a", 50)], [lane("a", 50)]]);
    rig.send(high(&[], 10).on_lane("a").retiring());
    assert_eq!(rig.lanes(), []);
}

#[test]
fn a_lane_whose_only_batch_retires_it_still_delivers_that_batch() {
    let mut rig = Rig::tiered(100, |_| ());
    rig.send(high(&[40], 50).on_lane("a").retiring());
    assert_eq!((rig.lanes(), rig.running()), (vec![lane("a", 40)], vec![40]));
}

#[test]
fn other_traffic_revives_a_retiring_lane_with_its_watermark() {
    let mut rig = Rig::tiered(100, |_| ());
    rig.send(high(&[], 50).on_lane("a").retiring());
    rig.send(high(&[], 20).on_lane("a"));
    assert_eq!([rig.lanes(), rig.lanes()], [[lane("a", 50)], [lane("a", 50)]]);
}

#[test]
fn a_lane_after_a_drop_is_fresh() {
    let mut rig = Rig::tiered(100, |_| ());
    rig.send(high(&[], 50).on_lane("a").retiring());
    rig.ack();
    rig.send(high(&[10], 20).on_lane("a"));
    assert_eq!((rig.lanes(), rig.running()), (vec![lane("a", 10)], vec![10]));
}

#[test]
fn a_lane_created_during_a_stop_starts_cancelled() {
    let mut rig = Rig::tiered(100, |_| ());
    rig.send(high(&[110], 120));
    let under_way = rig.take(110);
    rig.stream.handle_stop();
    rig.send(high(&[40], 50).on_lane("a"));
    rig.stream.handle_outcome(rig.now, under_way.id, Duration::ZERO, Ok(()), Evidence::default());
    let ack = rig.ack();
    assert_eq!((rig.running(), ack.overall.id, ack.tiers.unwrap().high.watermark.id), (vec![], 40, 110));
}

#[test]
fn lanes_are_capped_and_retiring_ones_have_a_cap_of_their_own() {
    let mut rig = Rig::tiered(100, |config| config.max_lanes = 1);
    rig.send(high(&[1], 2).on_lane("a"));
    assert_eq!(rig.try_send(high(&[], 2).on_lane("b")), Err(ProtocolError::TooManyLanes(1)));
    rig.send(high(&[], 3).on_lane("a").retiring());
    rig.send(high(&[2], 3).on_lane("b"));
    assert_eq!(rig.try_send(high(&[], 3).on_lane("c").retiring()), Err(ProtocolError::TooManyLanes(1)));
}
