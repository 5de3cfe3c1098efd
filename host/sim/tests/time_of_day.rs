//! What a scenario tells a policy of the time of day, and of a request's size.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use evenkeel_policy::admission::{Decision, Observation};
use evenkeel_policy::hook::{AdmissionHook, DispatchAnswer, DispatchHook, DispatchQuestion, MemoryEpoch};
use evenkeel_sim::{Contender, Options, Policy, Scenario};

const NINE_O_CLOCK: Duration = Duration::from_secs(9 * 3600);

/// Keeps what it is shown, and decides nothing.
#[derive(Default)]
struct Witness {
    times: Mutex<Vec<Duration>>,
    sizes: Mutex<Vec<u32>>,
}

impl AdmissionHook for Witness {
    fn decide(&self, _: Instant, seen: &Arc<Observation>) -> Option<Decision> {
        self.times.lock().unwrap().push(seen.time);
        self.sizes.lock().unwrap().push(seen.size_bytes);
        None
    }
}

impl DispatchHook for Witness {
    fn decide(
        &self,
        _: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer> {
        self.times.lock().unwrap().push(ask(MemoryEpoch(0)).seen.time());
        None
    }
}

fn run(scenario: &str, policy: Policy) {
    let contender = Contender { name: "witness".into(), start: Box::new(move || Ok(policy.clone())) };
    let options = Options { seeds: 1..2, guard: true, progress: &|_| () };
    scenario.parse::<Scenario>().unwrap().compare(&[contender], &options).unwrap();
}

fn assert_runs_from_nine(witness: &Witness) {
    let times = witness.times.lock().unwrap();
    assert_eq!(times[0], NINE_O_CLOCK);
    assert!(times.contains(&(NINE_O_CLOCK + Duration::from_secs(4))), "{times:?}");
}

#[test]
fn a_tenants_calls_have_the_scenarios_time_and_their_own_size() {
    let witness = Arc::new(Witness::default());
    let scenario =
        "duration = '5s'\nstarts_at = 1970-01-01T09:00:00Z\ntenant = [{ rate = 20, size_bytes = 77 }]";
    run(scenario, Policy::Admission(witness.clone()));
    assert_runs_from_nine(&witness);
    assert!(witness.sizes.lock().unwrap().iter().all(|&size| size == 77));
}

#[test]
fn a_dispatch_policy_sees_the_scenarios_time() {
    let witness = Arc::new(Witness::default());
    let scenario =
        "duration = '5s'\nstarts_at = '1970-01-01 09:00:00'\nactivity = [{ rate = 20 }]\nworker = [{}]";
    run(scenario, Policy::Dispatch(witness.clone()));
    assert_runs_from_nine(&witness);
}

#[test]
fn a_start_that_is_no_moment_in_utc_and_a_size_with_no_use_are_refused() {
    for (rest, advice) in [
        ("starts_at = '9am'\ntenant = [{ rate = 1 }]", "in UTC"),
        ("starts_at = 2027-01-04T09:00:00+02:00\ntenant = [{ rate = 1 }]", "in UTC"),
        ("namespace = [{ rate = 1, size_bytes = 5 }]", "[[tenant]]"),
    ] {
        let problem = format!("duration = '5s'\n{rest}").parse::<Scenario>().unwrap_err();
        assert!(problem.contains(advice), "{problem}");
    }
}
