//! Stops a pool from growing past a ceiling.

use evenkeel_policy::poller::{Decision, Observation, Policy};
use serde::{Deserialize, Serialize};

/// What the operator writes, in TOML or JSON. An unknown key is refused.
#[derive(Deserialize)]
#[serde(default)]
pub struct Settings {
    /// No pool is told to grow past this.
    ceiling: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { ceiling: 50 }
    }
}

/// What the host keeps for each pool between calls, in up to 32 bytes.
#[derive(Default, Serialize, Deserialize)]
pub struct PoolMemory {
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
    type PoolMemory = PoolMemory;

    fn new(settings: Settings) -> Result<Self, String> {
        if settings.ceiling == 0 {
            return Err("`ceiling` must be at least 1".into());
        }
        Ok(Self { settings })
    }

    fn decide(&self, seen: &Observation, _fleet: &mut (), pool: &mut PoolMemory) -> Decision {
        if seen.proposed <= 0 || seen.pool.target() < self.settings.ceiling {
            return Decision::forward();
        }

        if !pool.has_reached_ceiling {
            pool.has_reached_ceiling = true;
            evenkeel_policy::log(&format!("{} has reached the ceiling", seen.names().identity));
        }
        Decision::withhold()
    }
}

evenkeel_policy::export_poller!(MyPolicy);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::TestFleet;

    use super::*;

    #[test]
    fn pools_grow_up_to_the_ceiling() {
        let mut fleet = TestFleet::<MyPolicy>::new(r#"{"ceiling": 10}"#, &[1, 8]).unwrap();
        fleet.offer_to_all(5, 1);
        assert_eq!(fleet.targets(), [6, 10]);
    }

    #[test]
    fn a_pool_at_the_ceiling_may_shrink() {
        let mut fleet = TestFleet::<MyPolicy>::new("{}", &[50]).unwrap();
        assert_eq!(fleet.offer(0, 1), 0);
        assert_eq!(fleet.offer(0, -1), -1);
    }

    #[test]
    fn bad_settings_are_refused() {
        for settings in [r#"{"ceiling": 0}"#, r#"{"celing": 5}"#] {
            assert!(TestFleet::<MyPolicy>::new(settings, &[]).is_err());
        }
    }
}
