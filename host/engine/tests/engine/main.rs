//! The engine, with well and badly behaved components.

mod admission;
mod builtins;
mod faults;
mod full_disk;
mod mocks;
#[cfg(target_os = "linux")]
mod precedence;
mod recordings;
mod refusals;
mod rollout;
mod trust;
mod versions;

use std::time::Instant;

use evenkeel_engine::{DirectoryStore, Engine, Hook, Upload};
use evenkeel_policy::dispatch;
use evenkeel_policy::hook::{
    DispatchMemory, DispatchQuestion, MemoryEpoch, PollerMemory, PollerQuestion, ThrottleQuestion,
};
use evenkeel_policy::poller::{Details, Names, Observation};
use evenkeel_test_guests::{Guest, TRIGGER};
use tempfile::TempDir;

fn open_in(directory: &TempDir) -> Engine {
    Engine::open(DirectoryStore::open(directory.path()).unwrap(), Default::default()).unwrap()
}

fn upload(engine: &Engine, guest: &Guest) {
    engine.upload(Upload::new(guest.build())).unwrap();
}

/// The number and the name of the poller hook's active version, to compare in one assertion.
fn active(engine: &Engine) -> (u64, String) {
    let version = engine.status().poller.active;
    (version.number, version.name)
}

/// Calls a hook. Returns the epoch that it asked under, if it answered.
fn call(engine: &Engine, hook: Hook, now: Instant, triggered: bool) -> Option<MemoryEpoch> {
    let signal = if triggered { TRIGGER } else { 1 };
    let mut asked = None;
    let answered = match hook {
        Hook::Poller => {
            let mut seen = Observation::new(Names::default(), Details::default());
            seen.proposed = signal.into();
            let question = PollerQuestion { seen, memory: PollerMemory::default() };
            engine
                .poller_hook()
                .decide(now, &mut |epoch| {
                    asked = Some(epoch);
                    question.clone()
                })
                .is_some()
        }
        Hook::Dispatch => {
            let mut seen = dispatch::Observation::new(dispatch::Names::default(), None, None);
            seen.worker.in_flight = signal.into();
            let question = DispatchQuestion { seen, memory: DispatchMemory::default() };
            engine
                .dispatch_hook()
                .decide(now, &mut |epoch| {
                    asked = Some(epoch);
                    question.clone()
                })
                .is_some()
        }
        _ => {
            let mut question = ThrottleQuestion::default();
            question.seen.max_lanes = signal.into();
            engine
                .throttle_hook()
                .decide(now, &mut |epoch| {
                    asked = Some(epoch);
                    question.clone()
                })
                .is_some()
        }
    };
    asked.filter(|_| answered)
}
