//! The sound and the faulty policies that the operator uploads.

use evenkeel::engine::{Builtin, Hook, Settings, Upload};
use evenkeel_test_guests::{Guest, misdeed};
use fastrand::Rng;

use crate::clients::TENANT_HEADER;

/// The workers have more pollers than this allows, and the load needs far fewer.
pub(crate) const FLEET_LIMIT: &str = "max_per_fleet = 16";
const DISPATCH_SETTINGS: [&str; 4] =
    ["", FLEET_LIMIT, "max_per_worker = 3", "max_per_fleet = 24\nmax_per_worker = 4"];
/// A quiet tenant stays well below this, and a flood takes ten seconds.
pub(crate) const TENANT_RATE: &str = "rate = 100\nburst = 20";

const POLLER_TIME: &str = "(local.get $now_ms)";
const THROTTLE_NAMESPACES: &str = "(i64.extend_i32_u (local.get $len))";
/// This reads `fleet.size` from the observation of `dispatch.wit`.
const DISPATCH_FLEET_SIZE: &str = "(i64.load32_u offset=48 (local.get $seen))";

pub(crate) fn default_for(hook: Hook) -> Upload {
    Upload::new(Builtin::default_for(hook).component()).hook(hook)
}

pub(crate) fn pass_through(hook: Hook) -> Upload {
    Upload::new(Builtin::PassThrough.component()).hook(hook)
}

pub(crate) fn least_loaded(settings: &str) -> Upload {
    Upload::new(Builtin::LeastLoaded.component()).settings(settings.parse::<Settings>().unwrap())
}

pub(crate) fn fair_tenants(rate: &str) -> Upload {
    let settings = format!("tenant_from = \"header:{TENANT_HEADER}\"\n{rate}");
    Upload::new(Builtin::FairTenants.component()).settings(settings.parse::<Settings>().unwrap())
}

/// Picks the built-in that does the hook's work, with some settings.
pub(crate) fn sound(hook: Hook, rng: &mut Rng) -> Upload {
    match hook {
        Hook::Dispatch => least_loaded(DISPATCH_SETTINGS[rng.usize(..DISPATCH_SETTINGS.len())]),
        Hook::Admission => fair_tenants(if rng.u8(..4) == 0 { "" } else { TENANT_RATE }),
        _ => default_for(hook),
    }
}

/// Makes a policy that faults or talks nonsense, but not in its trial. No trial call has a fleet from 10 s to an hour
/// old, from 5 to 1,000 workers, or from 10 to 1,000 namespaces.
pub(crate) fn faulty(hook: Hook, rng: &mut Rng) -> Upload {
    let name = rng.u64(..).to_string();
    let wat =
        [misdeed::PANIC, misdeed::LOOP, misdeed::RECURSE, misdeed::HOARD, misdeed::CHATTER][rng.usize(..5)];
    let when_between = |value: &str, least: u64, most: u64| {
        format!(
            "(if (i32.and (i64.ge_u {value} (i64.const {least})) (i64.le_u {value} (i64.const {most}))) (then {wat}))"
        )
    };

    let talks_nonsense = rng.u8(..4) == 0;
    let guest = match hook {
        Hook::Poller if talks_nonsense => Guest::poller(&name).replacing(-1),
        Hook::Poller => Guest::poller(&name).always(&when_between(POLLER_TIME, 10_000, 3_600_000)),
        Hook::Throttle if talks_nonsense => Guest::throttle(&name).listing_everybody(),
        Hook::Throttle => Guest::throttle(&name).always(&when_between(THROTTLE_NAMESPACES, 10, 1000)),
        Hook::Dispatch => Guest::dispatch(&name).always(&when_between(DISPATCH_FLEET_SIZE, 5, 1000)),
        Hook::Admission => Guest::admission(&name).when_triggered(wat),
        _ => unreachable!("the soak has no faulty {hook} policy"),
    };
    Upload::new(guest.build())
}
