//! A built-in policy, except that no pool is told to shrink below a floor.

use evenkeel_policy::poller::{Decision, Observation, Policy, Verdict};
use serde::Deserialize;

type Base = BaseType;

/// What the operator writes, in TOML or JSON. An unknown key is refused.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// No pool is told to shrink below this. By default there is no floor.
    floor: u32,
    /// The built-in's own settings.
    base: <Base as Policy>::Settings,
}

pub struct MyPolicy {
    floor: u32,
    base: Base,
}

impl Policy for MyPolicy {
    const NAME: &str = "{{name}}";
    // The memory is the built-in's, so a swap between the two forgets nothing.
    const MEMORY_LAYOUT: &str = <Base as Policy>::MEMORY_LAYOUT;
    type Settings = Settings;
    type FleetMemory = <Base as Policy>::FleetMemory;
    type PoolMemory = <Base as Policy>::PoolMemory;

    fn new(Settings { floor, base }: Settings) -> Result<Self, String> {
        Ok(Self { floor, base: Base::new(base)? })
    }

    fn decide(
        &self,
        seen: &Observation,
        fleet: &mut Self::FleetMemory,
        pool: &mut Self::PoolMemory,
    ) -> Decision {
        let decision = self.base.decide(seen, fleet, pool);

        let above_floor = seen.pool.target().saturating_sub(self.floor) as i32;
        let change = decision.verdict.delta(seen.proposed);
        if change < -above_floor {
            return Decision { verdict: Verdict::Replace(-above_floor), ..decision };
        }
        decision
    }
}

evenkeel_policy::export_poller!(MyPolicy);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::TestFleet;

    use super::*;

    /// Returns the targets of two pools after the server has proposed the same change to each 50 times.
    fn targets_after<P: Policy>(settings: &str, proposed: i32) -> Vec<u32> {
        let mut fleet = TestFleet::<P>::new(settings, &[18, 6]).unwrap();
        fleet.offer_to_all(50, proposed);
        fleet.targets()
    }

    #[test]
    fn pools_stop_shrinking_at_the_floor() {
        assert_eq!(targets_after::<MyPolicy>(r#"{"floor": 4}"#, -1), [4, 4]);
    }

    #[test]
    fn above_the_floor_it_is_the_built_in() {
        assert_eq!(targets_after::<MyPolicy>(r#"{"floor": 4}"#, 0), targets_after::<Base>("{}", 0));
    }

    #[test]
    fn an_unknown_setting_is_refused() {
        assert!(TestFleet::<MyPolicy>::new(r#"{"base": {"unknown": 1}}"#, &[]).is_err());
    }
}
