//! Keeps costly reserve workers idle until tasks wait, and eases new workers in.

use std::time::Duration;

use evenkeel_policy::Pattern;
use evenkeel_policy::dispatch::{Decision, Event, Observation, Policy};
use serde::{Deserialize, Serialize};

/// The settings, of which none is required.
#[derive(Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The identities of the reserve workers.
    reserve: Pattern,
    /// A task that has waited longer than this calls in the reserve.
    max_wait_ms: u64,
    /// The reserve stays for this long after such a task.
    linger_seconds: u64,
    /// For this long, a new worker may run one more task each second.
    ease_in_seconds: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { reserve: Pattern::new("*cloud*"), max_wait_ms: 2000, linger_seconds: 3, ease_in_seconds: 5 }
    }
}

/// What the policy knows of a fleet.
#[derive(Default, Serialize, Deserialize)]
pub struct FleetMemory {
    ordinary_workers: u32,
    spill_until: Duration,
    /// When a poll was last upstream. With none there, tasks could be waiting unseen.
    watched_at: Duration,
}

/// The policy.
pub struct SpillOver(Settings);

impl Policy for SpillOver {
    const NAME: &str = "spill-over";
    const MEMORY_LAYOUT: &str = "spill-over/1";
    type Settings = Settings;
    type FleetMemory = FleetMemory;
    /// Whether the worker is counted in `ordinary_workers`.
    type WorkerMemory = bool;

    fn new(settings: Settings) -> Result<Self, String> {
        if settings.linger_seconds == 0 {
            return Err("`linger_seconds` must be at least 1".into());
        }
        Ok(Self(settings))
    }

    fn decide(&self, seen: &Observation, fleet: &mut FleetMemory, counted: &mut bool) -> Decision {
        let Self(settings) = self;
        let max_wait = Duration::from_millis(settings.max_wait_ms);
        let is_reserve = settings.reserve.matches(&seen.names().identity);

        let is_ordinary = !is_reserve && !seen.is_drained() && seen.event != Event::Left;
        let was_ordinary = std::mem::replace(counted, is_ordinary);
        let others = fleet.ordinary_workers.saturating_sub(was_ordinary.into());
        fleet.ordinary_workers = others + u32::from(is_ordinary);

        if seen.fleet.upstream_polls > 0 || matches!(seen.event, Event::Started(_)) {
            fleet.watched_at = seen.now;
        }
        if matches!(seen.event, Event::Started(task) if task.task_wait > max_wait) {
            fleet.spill_until = seen.now + Duration::from_secs(settings.linger_seconds);
        }

        if !is_reserve || fleet.ordinary_workers == 0 || seen.now < fleet.spill_until {
            let age = seen.worker_age().as_secs();
            return Decision::pass().with_limit((age < settings.ease_in_seconds).then_some(age as u32 + 1));
        }
        // A wait shows only as a task starts. If nobody has polled for a while, let one poll through to look.
        let may_look = seen.now.saturating_sub(fleet.watched_at) > max_wait;
        Decision::ranked(1.0, 0.0).with_limit(if may_look { seen.worker.in_flight + 1 } else { 0 })
    }
}

evenkeel_policy::export_dispatch!(SpillOver);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::TestWorkers;

    use super::*;

    const ORDINARY: usize = 0;
    const RESERVE: usize = 1;

    /// Two workers past their first seconds, of which the ordinary one has just got a task.
    fn fleet() -> TestWorkers<SpillOver> {
        let mut workers = TestWorkers::new(r#"{"reserve": "worker-1"}"#, 2).unwrap();
        workers.now += Duration::from_secs(60);
        workers.start(ORDINARY);
        workers
    }

    #[test]
    fn the_reserve_works_only_while_tasks_wait() {
        let mut workers = fleet();
        assert_eq!(workers.poll(RESERVE).limit, Some(0));
        workers.start_after(ORDINARY, Duration::from_secs(3));
        assert_eq!(workers.poll(RESERVE).limit, None);
        workers.now += Duration::from_secs(3);
        workers.start(ORDINARY);
        assert_eq!(workers.poll(RESERVE).limit, Some(0));
    }

    #[test]
    fn the_reserve_takes_over_from_the_last_ordinary_worker() {
        let mut workers = fleet();
        workers.leave(ORDINARY);
        assert_eq!(workers.poll(0).limit, None);
    }

    #[test]
    fn a_drained_worker_does_not_count() {
        let mut workers = fleet();
        assert!(workers.worker_memory(ORDINARY));
        workers.workers[ORDINARY].is_drained = true;
        workers.ask(ORDINARY, Event::Tick);
        assert_eq!(workers.fleet_memory().ordinary_workers, 0);
        assert_eq!(workers.poll(RESERVE).limit, None);
    }

    #[test]
    fn the_reserve_looks_for_a_backlog_when_nobody_polls() {
        let mut workers = fleet();
        workers.now += Duration::from_secs(3);
        assert_eq!(workers.poll(RESERVE).limit, Some(1));
    }

    #[test]
    fn a_new_worker_is_eased_in() {
        let mut workers = TestWorkers::<SpillOver>::new("{}", 1).unwrap();
        for (age, limit) in [(0, Some(1)), (4, Some(5)), (5, None)] {
            workers.now = Duration::from_secs(age);
            assert_eq!(workers.poll(0).limit, limit);
        }
    }
}
