//! The same Rust code as the built-in. Words go in and out with no encoding, which is Extism's fastest way.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use evenkeel_fair_share::FairShare;
use evenkeel_policy::hook::{Native, PollerMemory, PollerQuestion, call_poller};
use evenkeel_policy::poller::{Details, Fleet, Names, Observation, Pool};
use extism_pdk::{FnResult, plugin_fn};

static POLICY: LazyLock<(FairShare, Arc<Names>)> =
    LazyLock::new(|| (Native::poller("{}").expect("it needs no settings").0, Arc::default()));

#[plugin_fn]
pub fn decide(input: Vec<u8>) -> FnResult<Vec<u8>> {
    let words: [u64; 18] = std::array::from_fn(|index| u64::from_le_bytes(input.as_chunks().0[index]));
    let [
        proposed,
        reported,
        sent,
        weight,
        size,
        total_weight,
        total_target,
        now,
        slots,
        poll_wait,
        memory @ ..,
    ] = words;
    let (policy, names) = &*POLICY;

    let mut details = Details::default();
    details.slots = (slots > 0).then_some(slots as u32);
    details.poll_wait = Duration::from_millis(poll_wait);
    let mut seen = Observation::new(names.clone(), details);
    seen.proposed = proposed as i32;
    seen.now = Duration::from_millis(now);
    seen.pool =
        Pool { reported_target: reported as u32, sent_since_report: sent as i32, weight: weight as f32 };
    seen.fleet =
        Fleet { size: size as u32, total_weight: total_weight as f32, total_target: total_target as u32 };
    let memory = PollerMemory { fleet: memory.as_chunks().0[0], pool: memory.as_chunks().0[1] };

    let answer = call_poller(policy, &PollerQuestion { seen, memory }, &mut false);
    let decided = [answer.verdict.delta(proposed as i32) as u64, answer.weight as u64];
    Ok(decided
        .into_iter()
        .chain(answer.memory.fleet)
        .chain(answer.memory.pool)
        .flat_map(u64::to_le_bytes)
        .collect())
}
