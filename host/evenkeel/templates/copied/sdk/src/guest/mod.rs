//! The glue between a typed policy and the component ABI. Only the export macros use it.
#![allow(missing_docs, unsafe_code)] // Generated bindings.

pub mod poller;
pub mod throttle;

use std::marker::PhantomData;
use std::sync::OnceLock;
use std::time::Duration;

pub(crate) use host::log;
use poller::bindings::evenkeel::policy::host;

/// Carries the generated `Guest` traits for the policy that `E` names.
pub struct Component<E>(PhantomData<E>);

fn configure<P>(slot: &OnceLock<P>, build: impl FnOnce() -> Result<P, String>) -> Result<(), String> {
    // A panic is a bare trap in Wasm, so its text has to leave first.
    std::panic::set_hook(Box::new(|panic| log(&panic.to_string())));
    slot.set(build()?).map_err(|_| "configured twice".to_owned())
}

fn decide<P, A>(slot: &OnceLock<P>, call: impl FnOnce(&P, &mut bool) -> A) -> A {
    let mut discarded = false;
    let answer = call(slot.get().expect("the host configures before it asks"), &mut discarded);
    if discarded {
        host::memory_discarded();
    }
    answer
}

fn duration(millis: u32) -> Duration {
    Duration::from_millis(millis.into())
}
