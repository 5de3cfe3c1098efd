//! A built-in policy, except that some workers are kept in reserve for when the others are busy.

use evenkeel_policy::Pattern;
use evenkeel_policy::dispatch::{Decision, Observation, Policy};
use serde::Deserialize;

type Base = BaseType;

/// A worker in reserve ranks as if it had this many more tasks.
const HANDICAP: f32 = 4.0;

/// What the operator writes, in TOML or JSON. An unknown key is refused.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The identities of the workers in reserve. By default there are none.
    reserve: Option<Pattern>,
    /// The built-in's own settings.
    base: <Base as Policy>::Settings,
}

pub struct MyPolicy {
    reserve: Option<Pattern>,
    base: Base,
}

impl Policy for MyPolicy {
    const NAME: &str = "{{name}}";
    // The memory is the built-in's, so a swap between the two forgets nothing.
    const MEMORY_LAYOUT: &str = <Base as Policy>::MEMORY_LAYOUT;
    type Settings = Settings;
    type FleetMemory = <Base as Policy>::FleetMemory;
    type WorkerMemory = <Base as Policy>::WorkerMemory;

    fn new(Settings { reserve, base }: Settings) -> Result<Self, String> {
        Ok(Self { reserve, base: Base::new(base)? })
    }

    fn decide(
        &self,
        seen: &Observation,
        fleet: &mut Self::FleetMemory,
        worker: &mut Self::WorkerMemory,
    ) -> Decision {
        let decision = self.base.decide(seen, fleet, worker);

        let is_in_reserve = self.reserve.as_ref().is_some_and(|pattern| pattern.matches(&seen.names().identity));
        if is_in_reserve {
            return Decision { rank: decision.rank + HANDICAP, ..decision };
        }
        decision
    }
}

evenkeel_policy::export_dispatch!(MyPolicy);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::TestWorkers;

    use super::*;

    #[test]
    fn a_worker_in_reserve_ranks_behind_the_others() {
        let mut workers = TestWorkers::<MyPolicy>::new(r#"{"reserve": "*-1"}"#, 2).unwrap();
        assert_eq!(workers.poll(1).rank, workers.poll(0).rank + HANDICAP);
    }

    #[test]
    fn with_no_reserve_it_is_the_built_in() {
        let own = TestWorkers::<MyPolicy>::new("{}", 1).unwrap().start(0);
        assert_eq!(own, TestWorkers::<Base>::new("{}", 1).unwrap().start(0));
    }

    #[test]
    fn an_unknown_setting_is_refused() {
        assert!(TestWorkers::<MyPolicy>::new(r#"{"base": {"unknown": 1}}"#, 0).is_err());
    }
}
