//! The calls that a policy must get through before it goes live.
//!
//! The made-up observations are public so that tests can put the same ones to a native policy.

use std::time::Duration;

use fastrand::Rng;

pub use crate::hook::admission::plausible_observation as admission_observation;
pub use crate::hook::dispatch::plausible_observation as dispatch_observation;
pub use crate::hook::poller::plausible_observation as poller_observation;
pub use crate::hook::throttle::plausible_observation as throttle_observation;
use crate::hook::{HookKind, with_kind};
use crate::sandbox::Instance;
use crate::{Budgets, Hook, Refusal};

/// How many everyday questions a trial has, before its largest one.
pub(crate) const PLAUSIBLE_CALLS: u32 = 24;
/// The seed is fixed, so that a refusal can be reproduced.
const SEED: u64 = 1;

struct TrialCall<K: HookKind> {
    question: K::Question,
    answer: K::Answer,
}

/// Runs the trial on instances that `start` makes, and returns the most that a call used.
pub(crate) fn run(hook: Hook, start: impl Fn() -> Result<Instance, Refusal>) -> Result<Budgets, Refusal> {
    with_kind!(hook, |Kind| compare_fresh_with_warm::<Kind>(start))
}

/// Puts each question to a fresh instance, then all of them, shuffled, to one that grows warm.
fn compare_fresh_with_warm<K: HookKind>(
    start: impl Fn() -> Result<Instance, Refusal>,
) -> Result<Budgets, Refusal> {
    let mut most_used = Budgets { fuel: 0, memory_bytes: 0 };

    let mut calls: Vec<TrialCall<K>> = Vec::new();
    for mut question in K::trial_questions(&mut Rng::with_seed(SEED)) {
        // Memory is carried from answer to question, as made-up bytes could hold a state that cannot arise.
        if let Some(earlier) = calls.last() {
            K::carry_memory(&earlier.answer, &mut question);
        }
        let answer = measured_call::<K>(&mut start()?, question.clone(), &mut most_used)?;
        calls.push(TrialCall { question, answer });
    }

    Rng::with_seed(SEED).shuffle(&mut calls);
    let mut warm = start()?;
    for TrialCall { question, answer } in calls {
        let warm_answer = measured_call::<K>(&mut warm, question, &mut most_used)?;
        if !K::is_identical(&warm_answer, &answer) {
            return Err(Refusal::Impure(K::HOOK));
        }
    }
    Ok(most_used)
}

fn measured_call<K: HookKind>(
    instance: &mut Instance,
    question: K::Question,
    most_used: &mut Budgets,
) -> Result<K::Answer, Refusal> {
    let answer = instance.decide::<K>(question);
    most_used.fuel = most_used.fuel.max(instance.fuel_used());
    most_used.memory_bytes = most_used.memory_bytes.max(instance.memory_used());
    answer.map_err(|fault| Refusal::Faulted { hook: K::HOOK, stage: "a trial call", fault })
}

pub(crate) fn random_millis(rng: &mut Rng, below: u64) -> Duration {
    Duration::from_millis(rng.u64(..below))
}
