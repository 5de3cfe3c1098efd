//! Sends each activity task to the worker that will finish it soonest.
//!
//! - A worker's rank is how long it would take for one more task, from its speed and its tasks in flight.
//! - Its limit follows from how its task times grow with concurrency. Work that only waits gets none.
//! - A worker that fails where the others succeed gets one task now and then, until it completes one.

mod capacity;
mod failures;
mod limit;
mod task_types;

use std::num::NonZeroU32;
use std::time::Duration;

use evenkeel_policy::dispatch::{Decision, EndedTask, Event, Observation, Outcome, Policy, StartedTask};
use serde::{Deserialize, Serialize};

use capacity::{FleetFit, Sample, WorkerFit};
use failures::{Record, Standing, Tally};
use limit::LearnedLimit;
use task_types::TaskTypes;

/// The most polls that the floor keeps upstream for each worker.
const MAX_FLOOR_PER_WORKER: u32 = 100;
/// A task that waited no longer than this did not lack a poll. It was on its way through Temporal.
const USUAL_TASK_WAIT: Duration = Duration::from_millis(50);
/// A worker that is this many times slower than its fleet is kept for when tasks wait.
const SLOWNESS_OF_RESERVE: f32 = 2.0;
/// A worker that has ended no task for this many usual task times ranks as slower and slower, up to a point.
const TASK_TIMES_TO_BE_OVERDUE: f32 = 2.0;
const MAX_SLOWNESS_IF_OVERDUE: f32 = 4.0;

/// The `least-loaded` policy.
#[derive(Clone, Debug)]
pub struct LeastLoaded {
    settings: Settings,
}

/// The settings of [`LeastLoaded`]. None is required.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// The most activities that one worker runs at once.
    pub max_per_worker: Option<NonZeroU32>,
    /// The most activities that run at once on one queue and deployment version.
    pub max_per_fleet: Option<NonZeroU32>,
}

/// What [`LeastLoaded`] knows of a fleet.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FleetMemory {
    fit: FleetFit,
    task_types: TaskTypes,
    outcomes: Tally,
    /// When the fleet's last task started, and how long it had waited.
    last_start: Duration,
    last_wait: Duration,
}

/// What [`LeastLoaded`] knows of a worker.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WorkerMemory {
    fit: WorkerFit,
    record: Record,
    limit: LearnedLimit,
}

impl Policy for LeastLoaded {
    const NAME: &str = "least-loaded";
    type Settings = Settings;
    type FleetMemory = FleetMemory;
    type WorkerMemory = WorkerMemory;

    fn new(settings: Settings) -> Result<Self, String> {
        Ok(Self { settings })
    }

    fn decide(&self, seen: &Observation, fleet: &mut FleetMemory, worker: &mut WorkerMemory) -> Decision {
        let mut floor = seen.fleet.floor.max(1);
        match seen.event {
            Event::Started(task) => {
                floor = next_floor(seen, task);
                fleet.last_start = seen.now;
                fleet.last_wait = task.task_wait;
            }
            Event::Ended(task) => learn(seen, task, fleet, worker),
            Event::Poll | Event::Tick | Event::Left => {}
        }

        let slowness = worker.fit.slowness(&fleet.fit, worker.limit.idle_for(seen));
        let wait = fleet.likely_wait(seen);
        let mut learned_limit = worker.limit.follow(seen, worker.fit.limit(&fleet.fit), wait);

        // A task is better off waiting for a fast worker, unless that would take longer than a slow one loses.
        let time_lost = seen.worker.mean_task_time.mul_f32((1.0 - 1.0 / slowness).max(0.0));
        if learned_limit.is_some() && slowness >= SLOWNESS_OF_RESERVE && wait < time_lost {
            learned_limit = Some(0);
        }

        // A slow worker shows first by the results that it does not send.
        let stuck_for = worker.limit.stuck_for(seen).as_secs_f32();
        let overdue = fleet
            .task_types
            .usual_seconds()
            .map_or(0.0, |usual| stuck_for / (usual * TASK_TIMES_TO_BE_OVERDUE));
        let rank_step = slowness.max(overdue.min(MAX_SLOWNESS_IF_OVERDUE));
        let rank = rank_step * (seen.worker.in_flight + 1) as f32;

        let decision = match worker.record.standing(seen, &fleet.outcomes) {
            Standing::Working { penalty } => {
                Decision::ranked(rank * penalty, rank_step * penalty).with_limit(learned_limit)
            }
            Standing::Benched => Decision::ranked(evenkeel_policy::dispatch::MAX_RANK, 0.0).with_limit(0),
            Standing::OnTrial => Decision::ranked(1.0, 0.0).with_limit(1),
        };
        let limit = decision.limit.into_iter().chain(self.settings.max_per_worker.map(NonZeroU32::get)).min();
        decision
            .with_limit(limit)
            .with_fleet_limit(self.settings.max_per_fleet.map(NonZeroU32::get))
            .with_floor(floor)
    }
}

fn learn(seen: &Observation, task: EndedTask, fleet: &mut FleetMemory, worker: &mut WorkerMemory) {
    if task.outcome != Outcome::Cancelled {
        worker.record.add(seen, task.outcome.is_failure(), &mut fleet.outcomes);
    }

    // The time of any other outcome says nothing of how fast the worker is.
    if task.outcome == Outcome::Completed
        && let Some(log_time) =
            fleet.task_types.comparable_log_time(&seen.activity_type().unwrap_or_default(), task.duration)
    {
        let sample = Sample {
            log_time,
            concurrency: task.concurrency,
            concurrency_at_start: task.concurrency_at_start,
        };
        worker.fit.add(sample, &mut fleet.fit);
    }
}

/// A task that waited longer than its poll shows that too few polls are upstream.
fn next_floor(seen: &Observation, task: StartedTask) -> u32 {
    let floor = seen.fleet.floor.max(1);
    let lacked_a_poll = task.task_wait > task.poll_wait + USUAL_TASK_WAIT;
    // Under a limit the polls upstream stay below the floor, and raising it further would change nothing.
    let is_floor_reached = seen.fleet.upstream_polls + 1 >= floor;
    match (lacked_a_poll, is_floor_reached) {
        (true, true) => floor.saturating_mul(2).min(seen.fleet.size.saturating_mul(MAX_FLOOR_PER_WORKER)),
        (true, false) => floor,
        (false, _) => floor.div_ceil(2),
    }
}

impl FleetMemory {
    /// How long the next task may have waited. With a poll upstream there is none, or it is on its way.
    fn likely_wait(&self, seen: &Observation) -> Duration {
        let since_last_start = seen.now.saturating_sub(self.last_start);
        if seen.fleet.upstream_polls == 0 {
            self.last_wait + since_last_start
        } else {
            self.last_wait.saturating_sub(since_last_start)
        }
    }
}

evenkeel_policy::export_dispatch!(LeastLoaded);
