//! **Do not run this.** When the server has no suggestion, it nudges a pool towards the mean.
//!
//! A pool that is told to shrink opens no poll, so it still looks large and is told again. It overshoots, the
//! mean falls, and the next pool follows. No +1 has paid for these -1s, so the fleet collapses. To see it:
//!
//! ```text
//! evenkeel policy build examples/cautionary/unpaired-nudges -o collapsing.wasm
//! evenkeel simulate examples/cautionary/unpaired-nudges/quiet.toml --policy collapsing.wasm --no-guard
//! ```

use evenkeel_policy::NoSettings;
use evenkeel_policy::poller::{Decision, Observation, Policy};

/// The policy.
pub struct UnpairedNudges;

impl Policy for UnpairedNudges {
    const NAME: &str = "unpaired-nudges";
    type Settings = NoSettings;
    type FleetMemory = ();
    type PoolMemory = ();

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }

    fn decide(&self, seen: &Observation, _: &mut (), _: &mut ()) -> Decision {
        let mean = seen.fleet.total_target as f32 / seen.fleet.size as f32;
        let gap = seen.pool.reported_target as f32 - mean;
        if seen.proposed == 0 && gap.abs() > (mean / 10.0).max(1.0) {
            Decision::replace(-gap.signum() as i32)
        } else {
            Decision::forward()
        }
    }
}

evenkeel_policy::export_poller!(UnpairedNudges);
