//! The glue between a typed policy and the component ABI. Only the export macros use it.
#![allow(missing_docs, unsafe_code)] // The generated bindings need both.

pub mod admission;
pub mod dispatch;
pub mod poller;
pub mod throttle;

use std::marker::PhantomData;
use std::sync::OnceLock;
use std::time::Duration;

pub(crate) use host::log;
use poller::bindings::evenkeel::policy::host;

/// Carries the generated `Guest` traits for the policy that `E` names.
pub struct Component<E>(PhantomData<E>);

/// Builds the policy and keeps it in `slot`, once for each instance.
fn configure<P>(slot: &OnceLock<P>, build: impl FnOnce() -> Result<P, String>) -> Result<(), String> {
    // A panic is a bare trap in Wasm, so its text has to leave first.
    std::panic::set_hook(Box::new(|panic| log(&panic.to_string())));

    let policy = build()?;
    slot.set(policy).map_err(|_| "configured twice".to_owned())
}

/// Calls the configured policy, and tells the host if memory had to be discarded.
fn decide<P, A>(slot: &OnceLock<P>, call: impl FnOnce(&P, &mut bool) -> A) -> A {
    let policy = slot.get().expect("the host configures before it asks");
    let mut discarded = false;
    let answer = call(policy, &mut discarded);
    if discarded {
        host::memory_discarded();
    }
    answer
}

fn duration(millis: u32) -> Duration {
    Duration::from_millis(millis.into())
}
