//! The order in which tasks are applied, and what follows a failure.

use evenkeel_replication::ApplyError;
use evenkeel_replication::logic::Step;

use super::*;

fn in_run(run: &str, id: i64) -> Task {
    Task::new(id, "a", "workflow", run)
}

#[test]
fn a_run_goes_one_task_at_a_time_lowest_id_first_across_lanes() {
    let mut rig = Rig::tiered(0, |_| ());
    rig.send(Batch::new(Some(Priority::High), [in_run("x", 10), in_run("x", 30), in_run("y", 40)], 50));
    rig.send(Batch::new(Some(Priority::High), [in_run("x", 20)], 50).on_lane("a"));
    assert_eq!(rig.running(), [10, 40]);
    rig.apply(10);
    assert_eq!(rig.running(), [40, 20]);
    rig.apply(20);
    assert_eq!(rig.running(), [40, 30]);
}

#[test]
fn low_tasks_are_serial_across_a_workflows_runs_and_never_wait_for_high() {
    let mut rig = Rig::tiered(0, |_| ());
    rig.send(Batch::new(Some(Priority::High), [in_run("x", 1)], 2));
    rig.send(Batch::new(Some(Priority::Low), [in_run("x", 2), in_run("y", 3)], 4));
    assert_eq!(rig.running(), [1, 2]);
}

#[test]
fn single_stack_forced_replication_uses_the_low_pool_and_the_one_tracker() {
    let mut rig = Rig::new(|_| ());
    let mut batch = single(&[1, 2], 3);
    batch.tasks[0].task_type = 7;
    rig.send(batch);
    assert_eq!([rig.take(1).pool, rig.take(2).pool], [Priority::Low, Priority::High]);
    assert_eq!(rig.ack().overall.id, 1);
}

#[derive(Debug, PartialEq)]
struct Failed {
    step: Step,
    wait_for_next: Duration,
}

/// Fails the step of task 1 that is due while other tasks apply, and waits until its next step is due.
fn fail(rig: &mut Rig, error: ApplyError) -> Failed {
    let work = rig.take(1);
    // The clock stands in for a count of other tasks that keeps rising.
    let successes = rig.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64;
    let evidence = Evidence { successes, is_outage: false };
    rig.stream.handle_outcome(rig.now, work.id, Duration::ZERO, Err(error), evidence);

    let wait = rig.stream.poll_deadline().unwrap() - rig.now;
    assert!(wait.is_zero() || rig.running().is_empty(), "the run waits behind its failed task");
    rig.wait(wait);
    Failed { step: work.step, wait_for_next: wait }
}

fn two_in_one_run() -> Rig {
    let mut rig = Rig::new(|_| ());
    rig.send(Batch::new(None, [in_run("x", 1), in_run("x", 2)], 3));
    rig
}

#[test]
fn a_task_is_retried_with_backoff_and_then_set_aside() {
    let mut rig = two_in_one_run();
    let waits: Vec<_> = (0..=80)
        .map(|_| fail(&mut rig, ApplyError::Retry("down".into())).wait_for_next.as_millis())
        .collect();
    assert_eq!((&waits[..3], &waits[79..]), (&[1000, 1200, 1440][..], &[5000, 0][..]));

    let work = rig.take(1);
    assert_eq!((work.step, rig.ack().overall.id), (Step::DeadLetter("down".into()), 1));
    rig.stream.handle_outcome(rig.now, work.id, Duration::ZERO, Ok(()), Evidence::default());
    assert_eq!(rig.running(), [2]);
    assert_eq!(rig.ack().overall.id, 2);
    assert_eq!(rig.stream.status(rig.now, rig.wall).dead_letters, 1);
}

#[test]
fn ten_minutes_of_failure_end_the_retries_too() {
    let mut rig = two_in_one_run();
    fail(&mut rig, ApplyError::Retry("slow".into()));
    fail(&mut rig, ApplyError::Retry("slow".into()));
    rig.wait(Duration::from_secs(600));
    fail(&mut rig, ApplyError::Retry("slow".into()));
    fail(&mut rig, ApplyError::Retry("slow".into()));
    assert_eq!(fail(&mut rig, ApplyError::Retry("full".into())).step, Step::DeadLetter("slow".into()));
    assert_eq!(rig.take(1).step, Step::Apply, "with nowhere to set it aside, it is tried again");
}

#[test]
fn an_invalid_task_that_cannot_be_set_aside_is_never_dropped() {
    let mut rig = two_in_one_run();
    assert_eq!(
        fail(&mut rig, ApplyError::Invalid("bad".into())),
        Failed { step: Step::Apply, wait_for_next: Duration::ZERO }
    );
    for _ in 0..200 {
        assert_eq!(fail(&mut rig, ApplyError::Retry("full".into())).step, Step::DeadLetter("bad".into()));
        assert_eq!(rig.ack().overall.id, 1);
    }
}
