//! Members that act as one, over a channel in memory that delivers late and in order.

mod world;

use std::time::Duration;

use evenkeel_fleet::group::{About, BadReport, MAX_MEMBERS, Member, merge_fleets, merge_tenants};
use evenkeel_fleet::{Poll, Worker};

use world::{Route, TASK_TIME, World};

const SECOND: Duration = Duration::from_secs(1);

fn seeds() -> impl Iterator<Item = u64> {
    (0..8).inspect(|seed| println!("seed {seed}"))
}

#[test]
fn a_fleets_limit_is_never_passed_and_is_mostly_used() {
    for seed in seeds() {
        for route in [Route::Spread, Route::Pinned, Route::AllToFirst] {
            let mut world = World::new(seed, 3, r#"{"max_per_fleet": 4}"#, "{}");
            world.add_workers(5, route);
            let run = world.run(10 * SECOND);
            assert_eq!(run.most_at_once, 4, "{route:?}");
            assert!(run.busy_slots > 2.0, "{route:?}: {}", run.busy_slots);
        }
    }
}

#[test]
fn a_worker_that_spreads_its_calls_is_one_worker_with_one_limit() {
    for seed in seeds() {
        let mut world = World::new(seed, 3, r#"{"max_per_worker": 2}"#, "{}");
        world.add_workers(2, Route::Spread);
        let run = world.run(10 * SECOND);
        assert_eq!(run.most_on_one_worker, 2);
        assert!(run.busy_slots > 2.0, "{}", run.busy_slots);

        let fleets = merge_fleets(world.fleets().flat_map(|fleets| fleets.snapshot()));
        assert_eq!((fleets.len(), fleets[0].workers), (1, 2));
    }
}

#[test]
fn a_member_that_a_limited_worker_does_not_poll_gives_it_no_eager_task() {
    let mut world = World::new(1, 3, r#"{"max_per_fleet": 4}"#, "{}");
    world.add_workers(1, Route::AllToFirst);
    world.run(SECOND);
    let worker = Worker::new("default", "orders", "worker-0");
    assert!(world.fleets().all(|fleets| !fleets.dispatcher().allows_eager_tasks(&worker, None)));
}

#[test]
fn a_dead_members_part_returns_within_ten_seconds() {
    for seed in seeds() {
        let mut world = World::new(seed, 3, r#"{"max_per_fleet": 6}"#, "{}");
        world.add_workers(6, Route::Spread);
        world.run(3 * SECOND);
        world.kill(2);
        assert!(world.run(7 * SECOND).most_at_once <= 6);

        let run = world.run(3 * SECOND);
        assert_eq!(run.most_at_once, 6);
        assert!(run.busy_slots > 4.1, "{}", run.busy_slots);
    }
}

#[test]
fn work_goes_on_with_the_store_away_and_the_limit_is_exact_once_it_is_back() {
    for seed in seeds() {
        let mut world = World::new(seed, 3, r#"{"max_per_fleet": 4}"#, "{}");
        world.add_workers(5, Route::Spread);
        world.run(5 * SECOND);

        world.set_store(false);
        world.run(5 * SECOND);
        let away = world.run(20 * SECOND);
        assert!(away.most_at_once <= 4 + 2 && away.tasks > 20, "{} {}", away.most_at_once, away.tasks);

        world.set_store(true);
        world.run(3 * SECOND);
        let back = world.run(5 * SECOND);
        assert_eq!(back.most_at_once, 4);
        assert!(back.busy_slots > 2.0, "{}", back.busy_slots);
    }
}

#[test]
fn a_failing_worker_is_benched_by_a_member_that_has_no_other() {
    for seed in seeds() {
        let mut world = World::new(seed, 3, "{}", "{}");
        world.add_workers(3, Route::Pinned);
        world.tasks_per_second = 8.0;
        world.failing = Some(0);
        world.run(10 * SECOND);
        let run = world.run(30 * SECOND);
        assert!(run.failures * 20 < run.tasks, "{} of {}", run.failures, run.tasks);
    }
}

#[test]
fn with_a_near_store_a_slow_worker_costs_a_group_little_more_than_one_member() {
    let mean_latency = |members| {
        let of_seed = |seed| {
            let mut world = World::new(seed, members, "{}", "{}");
            world.add_workers(4, Route::Spread);
            world.longest_delay_ms = 0;
            world.speeds = Some(vec![0.25, 1.0, 1.0, 1.0]);
            world.tasks_per_second = 0.75 * 3.25 / TASK_TIME.as_secs_f64();
            let run = world.run(60 * SECOND);
            run.task_seconds / run.tasks as f64
        };
        let latencies = Vec::from_iter((0..20).map(of_seed));
        println!("{members} members, seeds from 0: {latencies:.2?}");
        latencies.iter().sum::<f64>() / 20.0
    };
    let [alone, in_group] = [1, 3].map(mean_latency);
    println!("{:.2}x", in_group / alone);
    assert!(in_group <= 1.25 * alone);
}

#[test]
fn a_tenants_rate_holds_for_the_group_wherever_its_calls_go() {
    for (members_called, has_store) in [(3, true), (1, true), (3, false), (1, false)] {
        let mut world = World::new(1, 3, "{}", r#"{"rate": 5, "burst": 5}"#);
        world.flood("noisy", members_called, 20 * SECOND);
        let tenants = merge_tenants(world.fleets().flat_map(|fleets| fleets.admitter().snapshot(world.now)));
        assert_eq!((tenants.len(), tenants[0].calls), (1, 400));

        world.set_store(has_store);
        let admitted = world.flood("noisy", members_called, 40 * SECOND);
        let tolerance = if has_store { 10 } else { 40 };
        assert!(admitted.abs_diff(200) <= tolerance, "{members_called} {has_store}: {admitted}");
    }
}

#[test]
fn levelling_sees_the_pools_of_all_members_once_each() {
    let mut world = World::new(1, 2, "{}", "{}");
    let poll = |identity: &str, target| Poll::workflow(Worker::new("a", "q", identity)).target(target);
    let [first, second] = [0, 1].map(|member| world.fleets().nth(member).unwrap().clone());
    let _open = [
        first.open_poll(world.now, &poll("both", 10)),
        second.open_poll(world.now, &poll("both", 10)),
        second.open_poll(world.now, &poll("large", 40)),
    ];
    let seen_by_first = |world: &World| {
        let _ = first.open_poll(world.now, &poll("both", 10)).answer(world.now, 0, None);
        let fleet = world.last_poller_fleet();
        (fleet.size, fleet.total_target)
    };

    world.run(SECOND);
    assert_eq!(seen_by_first(&world), (2, 50));
    world.set_store(false);
    assert_eq!(seen_by_first(&world), (1, 10));
}

#[test]
fn the_stores_load_does_not_grow_with_the_tasks() {
    let load_at = |tasks_per_second| {
        let mut world = World::new(1, 50, "{}", "{}");
        world.tasks_per_second = tasks_per_second;
        world.add_workers(10_000, Route::Pinned);
        world.run(SECOND + TASK_TIME);
        let run = world.run(2 * SECOND);
        println!(
            "50 members, 10,000 workers, {} tasks a second: {} reports and {} kB a second go in, and 50 times that comes out",
            run.tasks / 2,
            run.reports / 2,
            run.report_bytes / 2000
        );
        run
    };
    let [slow, fast] = [500.0, 5000.0].map(load_at);
    assert!(fast.tasks > 8 * slow.tasks);
    assert!(fast.reports <= slow.reports * 11 / 10 && fast.report_bytes <= slow.report_bytes * 11 / 10);
}

#[test]
fn damaged_reports_and_members_beyond_the_bound_are_refused() {
    let mut world = World::new(1, 2, r#"{"max_per_fleet": 4}"#, r#"{"rate": 5}"#);
    world.add_workers(3, Route::Spread);
    world.flood("a", 2, SECOND);
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..300 {
        world.run(Duration::from_millis(20));
        let mut report = world.last_report.clone();
        for _ in 0..rng.usize(1..4) {
            // The first bytes have the member's id, and each new one would be a member.
            let index = rng.usize(3..report.len());
            report[index] = rng.u8(..);
        }
        world.publish(report);
    }
    world.run(10 * SECOND);
    assert_eq!(world.run(3 * SECOND).most_at_once, 4);

    let fleets = world.fleets().next().unwrap();
    let mut member = Member::new(0, fleets.clone());
    let mut hear =
        |id| member.hear(world.now, &Member::new(id, fleets.clone()).report(world.now, About::default()));
    assert!((1..MAX_MEMBERS as u64).all(|id| hear(id).is_ok()));
    assert_eq!(hear(u64::MAX), Err(BadReport::TooManyMembers));
    assert_eq!(member.hear(world.now, &[2, 0]), Err(BadReport::Format));
    assert_eq!(member.hear(world.now, &[1, 0]), Err(BadReport::Damaged));
}
