//! Single decisions. What they add up to is in the simulator's scenarios.

use std::time::Duration;

use evenkeel_least_loaded::LeastLoaded;
use evenkeel_policy::dispatch::{Decision, Outcome};
use evenkeel_policy::testing::TestWorkers;

const TASK_TIME: Duration = Duration::from_millis(100);

fn workers(settings: &str) -> TestWorkers<LeastLoaded> {
    TestWorkers::new(settings, 3).unwrap()
}

/// Runs this many tasks side by side on one worker, and returns the last decision.
fn run(
    fleet: &mut TestWorkers<LeastLoaded>,
    worker: usize,
    tasks: u32,
    outcome: Outcome,
    time: Duration,
) -> Decision {
    for _ in 1..tasks {
        fleet.start(worker);
    }
    fleet.start(worker);
    fleet.now += time;
    let decision = fleet.end(worker, outcome, time);
    fleet.workers[worker].load.in_flight = 0;
    decision
}

fn complete_on_all(fleet: &mut TestWorkers<LeastLoaded>, times: [Duration; 3]) {
    for _ in 0..10 {
        for (worker, time) in times.into_iter().enumerate() {
            run(fleet, worker, 1, Outcome::Completed, time);
        }
    }
}

#[test]
fn a_busy_or_slow_worker_ranks_behind_an_idle_fast_one() {
    let mut fleet = workers("{}");
    complete_on_all(&mut fleet, [TASK_TIME, TASK_TIME, 4 * TASK_TIME]);
    fleet.start(1);
    let [idle, busy, slow] = [0, 1, 2].map(|worker| fleet.poll(worker).rank);
    assert!(idle < busy && idle < slow, "{idle}, {busy}, {slow}");
}

#[test]
fn a_worker_is_limited_to_its_cores_and_work_that_waits_is_not_limited() {
    let limit_with = |cores: u32| {
        let mut fleet = workers("{}");
        // A poll upstream shows that no task waits, which would raise the limit.
        fleet.workers[1].load.upstream_polls = 1;
        for tasks in (1..=8).cycle().take(200) {
            let time = TASK_TIME * tasks.max(cores) / cores;
            run(&mut fleet, 0, tasks, Outcome::Completed, time);
        }
        (0..40).map(|_| run(&mut fleet, 0, 1, Outcome::Completed, TASK_TIME)).last().unwrap().limit
    };
    assert_eq!([1, 4, 1000].map(limit_with), [Some(1), Some(4), None]);
}

#[test]
fn a_worker_that_fails_alone_is_benched_and_tried_until_it_is_well() {
    let mut fleet = workers("{}");
    complete_on_all(&mut fleet, [TASK_TIME; 3]);
    let limits = [(); 3].map(|()| run(&mut fleet, 0, 1, Outcome::Failed, Duration::ZERO).limit);
    assert_eq!(limits, [None, None, Some(0)]);

    fleet.now += Duration::from_secs(5);
    assert_eq!(fleet.poll(0).limit, Some(1));
    assert_eq!(run(&mut fleet, 0, 1, Outcome::TimedOut, TASK_TIME).limit, Some(0));

    fleet.now += Duration::from_secs(10);
    assert_eq!(fleet.poll(0).limit, Some(1));
    assert_eq!(run(&mut fleet, 0, 1, Outcome::Completed, TASK_TIME).limit, None);
}

#[test]
fn a_fleet_in_which_every_worker_fails_is_left_alone() {
    let mut fleet = workers("{}");
    for worker in (0..3).cycle().take(60) {
        assert_eq!(run(&mut fleet, worker, 1, Outcome::Failed, TASK_TIME).limit, None);
    }
}

#[test]
fn the_settings_are_hard_limits_from_the_first_poll() {
    let decision = workers(r#"{"max_per_worker": 2, "max_per_fleet": 3}"#).poll(0);
    assert_eq!((decision.limit, decision.fleet_limit), (Some(2), Some(3)));

    for refused in [r#"{"max_per_fleet": 0}"#, r#"{"max_per_worker": -1}"#, r#"{"max_per_queue": 3}"#] {
        assert!(TestWorkers::<LeastLoaded>::new(refused, 1).is_err(), "{refused}");
    }
}
