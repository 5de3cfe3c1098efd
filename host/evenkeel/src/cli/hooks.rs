//! All that the commands know of particular hooks. They get the rest from [`Hook::ALL`] and a hook's name.

use std::sync::Arc;

use evenkeel::engine::{Builtin, Hook, PerHook, Sandboxed};
use evenkeel_sim::{self as sim, Scenario, Subject};

/// How a message refers to all of the hooks together.
pub(crate) const ALL_IN_WORDS: &str = "all hooks";

/// What a scenario must have to exercise each hook.
pub(crate) const SCENARIO_NEEDS: &str = "a poller policy needs workers, a throttle policy namespaces, a dispatch policy activities, and an admission \
     policy tenants";

/// Returns the built-in that does a hook's job. It is the default, unless that is to change nothing.
pub(crate) fn main_builtin(hook: Hook) -> Builtin {
    match hook {
        Hook::Dispatch => Builtin::LeastLoaded,
        Hook::Admission => Builtin::FairTenants,
        _ => Builtin::default_for(hook),
    }
}

/// Raises the limits on fuel for a policy that runs in this process, to leave room for what only some hosts allow.
pub(crate) fn raise_fuel_limits(max_fuel: &mut PerHook<u64>) {
    max_fuel[Hook::Poller] = 1_000_000_000;
    max_fuel[Hook::Dispatch] = 1_000_000_000;
    max_fuel[Hook::Admission] = 1_000_000_000;
    max_fuel[Hook::Throttle] = 4_000_000_000;
}

/// Returns the hook that a scenario exercises.
pub(crate) fn of_scenario(scenario: &Scenario) -> Hook {
    match scenario.subject() {
        Subject::Poller => Hook::Poller,
        Subject::Throttle => Hook::Throttle,
        Subject::Dispatch => Hook::Dispatch,
        Subject::Admission => Hook::Admission,
    }
}

/// Hands a started policy to the simulator.
pub(crate) fn for_simulator(hook: Hook, policy: Sandboxed) -> Result<sim::Policy, String> {
    match hook {
        Hook::Poller => Ok(sim::Policy::Poller(Arc::new(policy))),
        Hook::Throttle => Ok(sim::Policy::Throttle(Arc::new(policy))),
        Hook::Dispatch => Ok(sim::Policy::Dispatch(Arc::new(policy))),
        Hook::Admission => Ok(sim::Policy::Admission(Arc::new(policy))),
        _ => Err(format!("the {hook} hook cannot be simulated")),
    }
}
