//! **Do not run this.** It withholds a +1 from a pool above the mean, and a -1 from one below it.
//!
//! That looks harmless, and it levels a cold start. But one worker that cannot grow pins the mean, so every
//! other +1 is dropped and the fleet freezes while its backlog grows. To see it:
//!
//! ```text
//! evenkeel policy build examples/cautionary/plain-withholding -o frozen.wasm
//! evenkeel simulate capped-worker --policy frozen.wasm --no-guard
//! ```

use evenkeel_policy::NoSettings;
use evenkeel_policy::poller::{Decision, Observation, Policy};

/// The policy.
pub struct PlainWithholding;

impl Policy for PlainWithholding {
    const NAME: &str = "plain-withholding";
    type Settings = NoSettings;
    type FleetMemory = ();
    type PoolMemory = ();

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }

    fn decide(&self, seen: &Observation, _: &mut (), _: &mut ()) -> Decision {
        let mean = seen.fleet.total_target as f32 / seen.fleet.size as f32;
        let gap = seen.pool.reported_target as f32 - mean;
        let widens_the_gap = gap * seen.proposed as f32 > 0.0;
        if widens_the_gap { Decision::withhold() } else { Decision::forward() }
    }
}

evenkeel_policy::export_poller!(PlainWithholding);
