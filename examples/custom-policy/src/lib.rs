//! `fair-share`, except that workers on chosen queues are never told to shrink below a floor.

use evenkeel_fair_share::{FairShare, Ledger, PoolMemory};
use evenkeel_policy::Pattern;
use evenkeel_policy::poller::{Decision, Observation, Policy, Verdict};
use serde::Deserialize;

/// The policy.
pub struct KeepWarm {
    queues: Pattern,
    floor: u32,
    fair_share: FairShare,
}

/// What the operator writes.
#[derive(Deserialize)]
pub struct Settings {
    queues: Pattern,
    floor: u32,
    #[serde(default)]
    fair_share: evenkeel_fair_share::Settings,
}

impl Policy for KeepWarm {
    const NAME: &str = "keep-warm";
    // The memory is that of `fair-share`, so a swap between the two forgets nothing.
    const MEMORY_LAYOUT: &str = FairShare::MEMORY_LAYOUT;
    type Settings = Settings;
    type FleetMemory = Ledger;
    type PoolMemory = PoolMemory;

    fn new(Settings { queues, floor, fair_share }: Settings) -> Result<Self, String> {
        if floor == 0 {
            return Err("`floor` must be at least 1".into());
        }
        Ok(Self { queues, floor, fair_share: FairShare::new(fair_share)? })
    }

    fn decide(&self, seen: &Observation, ledger: &mut Ledger, pool: &mut PoolMemory) -> Decision {
        let decision = self.fair_share.decide(seen, ledger, pool);
        let spare = seen.pool.target().saturating_sub(self.floor);
        let delta = decision.verdict.delta(seen.proposed);
        // Names cost a call to the host, so they come last.
        if delta < 0 && delta.unsigned_abs() > spare && self.queues.matches(&seen.names().queue) {
            return Decision { verdict: Verdict::Replace(-(spare as i32)), ..decision };
        }
        decision
    }
}

evenkeel_policy::export_poller!(KeepWarm);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::TestFleet;

    use super::*;

    fn after_shrinking(queues: &str) -> Vec<u32> {
        let settings = format!(r#"{{"queues": "{queues}", "floor": 4}}"#);
        let mut fleet = TestFleet::<KeepWarm>::new(&settings, &[10, 10]).unwrap();
        fleet.offer_to_all(20, -1);
        fleet.targets()
    }

    #[test]
    fn only_the_chosen_queues_keep_their_floor() {
        assert_eq!(after_shrinking("qu*"), [4, 4]);
        assert_eq!(after_shrinking("payments"), [1, 1]);
    }

    #[test]
    fn the_fleet_is_still_levelled() {
        let mut fleet = TestFleet::<KeepWarm>::new(r#"{"queues": "*", "floor": 4}"#, &[18, 2]).unwrap();
        fleet.offer_to_all(50, 0);
        assert_eq!(fleet.targets(), [10, 10]);
    }
}
