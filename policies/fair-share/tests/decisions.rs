//! Single decisions and short runs. `evenkeel-sim` tests the policy against modelled SDKs.

use evenkeel_fair_share::FairShare;
use evenkeel_policy::testing::TestFleet;

fn fleet(settings: &str, targets: &[u32]) -> TestFleet<FairShare> {
    TestFleet::new(settings, targets).unwrap()
}

#[test]
fn a_level_fleet_and_a_lone_worker_get_what_the_server_said() {
    for targets in [&[10, 10, 10][..], &[10]] {
        for proposed in [-1, 0, 1] {
            assert_eq!(fleet("{}", targets).offer(0, proposed), proposed);
        }
    }
}

#[test]
fn a_suggestion_that_adds_to_the_skew_moves_to_another_pool() {
    let mut growing = fleet("{}", &[11, 10, 10]);
    assert_eq!([growing.offer(0, 1), growing.offer(1, 0)], [0, 1]);

    let mut shrinking = fleet("{}", &[9, 10, 10]);
    assert_eq!([shrinking.offer(0, -1), shrinking.offer(1, 0)], [0, -1]);
}

#[test]
fn suggestions_pass_once_the_ledger_is_full() {
    let mut fleet = fleet("{}", &[10, 1, 1]);
    assert_eq!([1; 4].map(|proposed| fleet.offer(0, proposed)), [0, 0, 1, 1]);
}

#[test]
fn a_quiet_fleet_is_levelled_at_its_own_total() {
    let mut fleet = fleet("{}", &[37, 6, 8]);
    fleet.offer_to_all(200, 0);
    assert_eq!(fleet.targets(), [17, 17, 17]);
}

#[test]
fn one_large_pool_among_many_is_brought_down() {
    let mut targets = [10; 200];
    targets[0] = 100;
    let mut fleet = fleet("{}", &targets);
    // The large pool has ten times the polls, and so ten times the tasks.
    for task in 0..4000 {
        fleet.offer(if task % 21 == 0 { 0 } else { task % 200 }, 0);
    }
    assert!(fleet.targets().iter().all(|target| (10..=11).contains(target)), "{:?}", fleet.targets());
}

#[test]
fn nobody_pays_for_a_loan_that_was_not_taken() {
    let mut fleet = fleet("{}", &[20, 20, 2]);
    fleet.pools[2].maximum = 2;
    fleet.offer_to_all(1000, 0);
    assert_eq!(fleet.targets(), [20, 20, 2]);
    assert_eq!(fleet.pools[2].weight, 0.0);
}

#[test]
fn a_capped_pool_holds_nobody_back_in_either_mode() {
    for settings in ["{}", r#"{"withhold_only": true}"#] {
        let mut fleet = fleet(settings, &[2, 2, 2]);
        fleet.pools[2].maximum = 2;
        fleet.offer_to_all(80, 1);
        assert!(fleet.targets()[..2].iter().all(|&target| target > 30), "{settings}: {:?}", fleet.targets());
    }
}

#[test]
fn a_pool_whose_cap_is_lifted_is_counted_again() {
    let mut fleet = fleet("{}", &[20, 20, 2]);
    fleet.pools[2].maximum = 2;
    fleet.offer_to_all(100, 0);
    fleet.pools[2].maximum = 100;
    fleet.offer_to_all(400, 0);
    assert!(fleet.targets().iter().all(|target| (14..=15).contains(target)), "{:?}", fleet.targets());
}

#[test]
fn a_pool_that_cannot_shrink_does_not_drag_the_others_up() {
    let mut fleet = fleet("{}", &[5, 5, 90]);
    fleet.pools[2].minimum = 90;
    for _ in 0..200 {
        fleet.offer_to_all(1, 0);
        fleet.now += std::time::Duration::from_millis(200);
    }
    assert_eq!(fleet.pools[2].weight, 0.0);
    assert!(fleet.targets()[..2].iter().all(|&target| target < 30), "{:?}", fleet.targets());
}

#[test]
fn a_pool_without_free_slots_is_left_alone() {
    let mut fleet = fleet("{}", &[20, 20, 4]);
    fleet.pools[2].slots = Some(4);
    fleet.offer_to_all(50, 0);
    assert_eq!(fleet.targets(), [20, 20, 4]);
}

#[test]
fn withhold_only_never_adds_a_suggestion() {
    let mut fleet = fleet(r#"{"withhold_only": true}"#, &[30, 5]);
    let offers = [(0, 1), (0, 0), (0, -1), (1, 1), (1, 0), (1, -1)];
    assert_eq!(offers.map(|(pool, proposed)| fleet.offer(pool, proposed)), [0, 0, -1, 1, 0, 0]);
}

#[test]
fn weights_follow_the_identity_and_a_change_of_settings() {
    let mut fleet = fleet(r#"{"weights": [{"identity": "*-0", "weight": 2}]}"#, &[20, 20, 20]);
    fleet.offer_to_all(300, 0);
    assert_eq!(fleet.targets(), [30, 15, 15]);

    fleet.configure(r#"{"weights": [{"identity": "*-1", "weight": 4}]}"#).unwrap();
    fleet.offer_to_all(300, 0);
    assert!(fleet.targets().iter().zip([10, 40, 10]).all(|(&got, share)| got.abs_diff(share) <= 1));
}

#[test]
fn extreme_figures_neither_overflow_nor_outgrow_the_memory() {
    let mut fleet = fleet(r#"{"weights": [{"identity": "*", "weight": 1000}]}"#, &[u32::MAX / 2, 1]);
    fleet.pools[0].maximum = u32::MAX / 2;
    fleet.now = std::time::Duration::from_millis(u64::from(u32::MAX) - 20);
    for proposed in [i32::MAX, i32::MIN, 1, -1, 0] {
        fleet.offer_to_all(3, proposed);
    }
    fleet.pools[0].target = 30;
    fleet.pools[1].target = 2;
    assert!(fleet.offer(1, 1) >= 1);
}

#[test]
fn bad_settings_are_named() {
    let error = |settings| TestFleet::<FairShare>::new(settings, &[]).unwrap_err();
    assert_eq!(
        error(r#"{"weights": [{"identity": "a", "weight": -1}]}"#),
        "`weights[0].weight` must be from 0 to 1000"
    );
    assert!(error(r#"{"withold_only": true}"#).contains("expected `withhold_only` or `weights`"));
    let rules = vec![r#"{"identity": "a", "weight": 1}"#; 65].join(",");
    assert!(error(&format!(r#"{{"weights": [{rules}]}}"#)).contains("may have 64 rules"));
}
