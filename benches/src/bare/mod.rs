//! The built-ins called straight through wasmtime, with fuel and nothing else of the engine's.

mod admission;
mod dispatch;
mod poller;

use evenkeel_engine::{Budgets, Builtin, Hook};
use wasmtime::component::Component;
use wasmtime::{Config, Store};

pub use admission::BareAdmission;
pub use dispatch::BareDispatch;
pub use poller::BarePoller;

/// A compiled built-in and a store for it, in an engine that is set up as Evenkeel's is.
struct Sandbox<T: 'static> {
    component: Component,
    store: Store<T>,
    fuel: u64,
}

impl<T> Sandbox<T> {
    fn new(builtin: Builtin, hook: Hook, imports: T) -> wasmtime::Result<Self> {
        let wasmtime = wasmtime::Engine::new(
            Config::new().consume_fuel(true).cranelift_nan_canonicalization(true).concurrency_support(false),
        )?;
        let mut sandbox = Self {
            component: Component::new(&wasmtime, builtin.component())?,
            store: Store::new(&wasmtime, imports),
            fuel: Budgets::default_for(hook).fuel,
        };
        sandbox.refuel()?;
        Ok(sandbox)
    }

    /// Returns the store, ready for one call.
    fn refuel(&mut self) -> wasmtime::Result<&mut Store<T>> {
        self.store.set_fuel(self.fuel)?;
        Ok(&mut self.store)
    }
}
