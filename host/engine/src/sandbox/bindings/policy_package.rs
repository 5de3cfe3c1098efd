//! The WIT package `evenkeel:policy`, which holds the poller and throttle hooks, and its host functions.

use evenkeel_policy::poller::Observation;
use wasmtime::component::{HasSelf, Linker};
use wasmtime::format_err;

use self::evenkeel::policy::{host, types};
use super::poller;
use crate::sandbox::Description;
use crate::sandbox::host_state::HostState;

wasmtime::component::bindgen!({ world: "policy", imports: { default: trappable } });

pub(super) fn add_host_functions(linker: &mut Linker<HostState>) -> wasmtime::Result<()> {
    Policy::add_to_linker::<_, HasSelf<_>>(linker, |state| state)
}

impl From<types::Description> for Description {
    fn from(types::Description { name, memory_layout }: types::Description) -> Self {
        Self { name, memory_layout }
    }
}

impl types::Host for HostState {}

impl host::Host for HostState {
    fn current_names(&mut self) -> wasmtime::Result<host::PoolNames> {
        self.count_import_call()?;
        Ok(poller::lower_names(&current_pool(self)?.names()))
    }

    fn current_details(&mut self) -> wasmtime::Result<host::PoolDetails> {
        self.count_import_call()?;
        Ok(poller::lower_details(current_pool(self)?.details()))
    }

    fn log(&mut self, message: String) -> wasmtime::Result<()> {
        self.count_import_call()?;
        self.write_log_line(&message);
        Ok(())
    }

    fn memory_discarded(&mut self) -> wasmtime::Result<()> {
        self.count_memory_discard();
        self.count_import_call()
    }
}

fn current_pool(state: &HostState) -> wasmtime::Result<&Observation> {
    match &state.questions.poller {
        Some(question) => Ok(&question.seen),
        None => Err(format_err!("it asked about a pool outside a poller decision")),
    }
}
