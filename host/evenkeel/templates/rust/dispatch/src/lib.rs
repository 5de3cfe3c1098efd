//! Gives each task to the worker that has the fewest, up to a ceiling.

use evenkeel_policy::dispatch::{Decision, Event, Observation, Policy};
use serde::{Deserialize, Serialize};

/// What the operator writes, in TOML or JSON. An unknown key is refused.
#[derive(Deserialize)]
#[serde(default)]
pub struct Settings {
    /// No worker runs more tasks than this at once.
    ceiling: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { ceiling: 50 }
    }
}

/// What the host keeps for each worker between calls, in up to 256 bytes.
#[derive(Default, Serialize, Deserialize)]
pub struct WorkerMemory {
    has_reached_ceiling: bool,
}

pub struct MyPolicy {
    settings: Settings,
}

impl Policy for MyPolicy {
    const NAME: &str = "{{name}}";
    // Change this whenever a memory type changes.
    const MEMORY_LAYOUT: &str = "{{name}}/1";
    type Settings = Settings;
    type FleetMemory = ();
    type WorkerMemory = WorkerMemory;

    fn new(settings: Settings) -> Result<Self, String> {
        if settings.ceiling == 0 {
            return Err("`ceiling` must be at least 1".into());
        }
        Ok(Self { settings })
    }

    fn decide(&self, seen: &Observation, _fleet: &mut (), worker: &mut WorkerMemory) -> Decision {
        if seen.worker.in_flight >= self.settings.ceiling && !worker.has_reached_ceiling {
            worker.has_reached_ceiling = true;
            evenkeel_policy::log(&format!("{} has reached the ceiling", seen.names().identity));
        }

        // A worker that fails at once would look idle, so its failures count as load.
        let load = seen.worker.in_flight + seen.worker.recent_failures.min(3);
        Decision::ranked(load as f32, 1.0).with_limit(self.settings.ceiling).with_floor(floor(seen))
    }
}

/// A task that waited longer than its poll shows that too few polls are upstream.
fn floor(seen: &Observation) -> u32 {
    match seen.event {
        Event::Started(task) if task.task_wait > task.poll_wait => seen.fleet.floor.saturating_add(1),
        Event::Started(_) => seen.fleet.floor / 2,
        _ => seen.fleet.floor,
    }
}

evenkeel_policy::export_dispatch!(MyPolicy);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::TestWorkers;

    use super::*;

    #[test]
    fn a_busy_worker_ranks_behind_an_idle_one() {
        let mut workers = TestWorkers::<MyPolicy>::new("{}", 2).unwrap();
        let busy = workers.start(0);
        let idle = workers.poll(1);
        assert!(idle.rank < busy.rank);
    }

    #[test]
    fn the_ceiling_is_the_limit() {
        let mut workers = TestWorkers::<MyPolicy>::new(r#"{"ceiling": 10}"#, 1).unwrap();
        assert_eq!(workers.poll(0).limit, Some(10));
    }

    #[test]
    fn bad_settings_are_refused() {
        for settings in [r#"{"ceiling": 0}"#, r#"{"celing": 5}"#] {
            assert!(TestWorkers::<MyPolicy>::new(settings, 0).is_err());
        }
    }
}
