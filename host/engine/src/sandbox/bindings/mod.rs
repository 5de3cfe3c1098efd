//! The hooks in their WIT form. A new hook gets a file here, and a line in each list below.

mod admission;
mod dispatch;
mod policy_package;
mod poller;
mod throttle;

use std::sync::Arc;

use evenkeel_policy::admission::Observation;
use evenkeel_policy::hook::{DispatchQuestion, PollerQuestion, ThrottleQuestion};
use wasmtime::Store;
use wasmtime::component::{Instance, InstancePre, Linker};

use super::host_state::HostState;
use super::instance::{Description, MAX_TEXT_BYTES};

/// How one hook's calls cross into the sandbox.
pub(crate) trait Bindings {
    type Question: Clone;
    type Answer: Clone;

    /// The most that one answer may copy out of the policy's memory.
    const MAX_ANSWER_BYTES: usize = MAX_TEXT_BYTES;

    /// Finds the hook's functions in an instance, and checks their types.
    fn load(
        linked: &InstancePre<HostState>,
        store: &mut Store<HostState>,
        instance: &Instance,
    ) -> wasmtime::Result<Exports>;

    fn describe(exports: &Exports, store: &mut Store<HostState>) -> wasmtime::Result<Description>;

    /// The inner error is the policy's reason to refuse the settings.
    fn configure(
        exports: &Exports,
        store: &mut Store<HostState>,
        settings: &str,
    ) -> wasmtime::Result<Result<(), String>>;

    /// Makes a decision, and leaves the question in [`Self::last_question`], where host functions can read it.
    fn decide(
        exports: &Exports,
        store: &mut Store<HostState>,
        question: Self::Question,
    ) -> wasmtime::Result<Self::Answer>;

    fn last_question(questions: &mut LastQuestions) -> &mut Option<Self::Question>;
}

/// The functions of the one hook that an instance serves.
pub(crate) enum Exports {
    Poller(poller::Functions),
    Throttle(throttle::Functions),
    Dispatch(dispatch::Functions),
    Admission(admission::Functions),
}

/// The question that an instance is answering, or has answered last. Only its own hook's is ever set.
#[derive(Default)]
pub(crate) struct LastQuestions {
    poller: Option<PollerQuestion>,
    throttle: Option<ThrottleQuestion>,
    dispatch: Option<DispatchQuestion>,
    admission: Option<Arc<Observation>>,
}

/// Offers the host functions of every WIT package.
pub(super) fn add_host_functions(linker: &mut Linker<HostState>) -> wasmtime::Result<()> {
    policy_package::add_host_functions(linker)?;
    dispatch::add_host_functions(linker)?;
    admission::add_host_functions(linker)
}
