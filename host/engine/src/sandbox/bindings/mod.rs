//! The hooks in their WIT form.

pub(super) mod poller;
pub(super) mod throttle;

wasmtime::component::bindgen!({ world: "policy", imports: { default: trappable } });
