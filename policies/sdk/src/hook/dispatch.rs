//! The dispatch hook as a host calls it.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{MemoryEpoch, Native, read_bytes};
use crate::dispatch::{Decision, MEMORY_BYTES, Names, Observation, Policy};
use crate::{memory, settings};

/// Answers dispatch questions.
pub trait DispatchHook: Send + Sync {
    /// Calls `ask` at most once. `None` means that there is no answer and the fleet's polls must pass.
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer>;

    /// A hook to use in this one's place for the fleet with these names, so that fleets can be told apart.
    fn for_fleet(&self, _names: &Names) -> Option<Arc<dyn DispatchHook>> {
        None
    }

    /// Hears that the host's guard forwarded a poll past the policy's limits, as the fleet was idle.
    fn note_override(&self) {}
}

/// A dispatch policy's input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DispatchQuestion {
    /// What the host knows.
    pub seen: Observation,
    /// What the last answers for this fleet and worker left.
    pub memory: DispatchMemory,
}

/// A dispatch policy's memory, in which no bytes is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DispatchMemory {
    /// The memory that the fleet's workers share.
    pub fleet: Vec<u8>,
    /// The worker's own memory.
    pub worker: Vec<u8>,
}

impl DispatchMemory {
    /// Whether both parts are within [`MEMORY_BYTES`].
    #[doc(hidden)]
    pub fn fits(&self) -> bool {
        self.fleet.len() <= MEMORY_BYTES && self.worker.len() <= MEMORY_BYTES
    }
}

/// A dispatch policy's output, not yet checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DispatchAnswer {
    /// The numbers to enforce.
    pub decision: Decision,
    /// The memory to keep.
    pub memory: DispatchMemory,
}

impl<P: Policy> Native<P> {
    /// Builds a dispatch policy from settings in JSON.
    pub fn dispatch(settings: &str) -> Result<Self, String> {
        let settings = settings::parse(settings)?;
        P::new(settings).map(Self)
    }
}

impl<P: Policy> DispatchHook for Native<P> {
    fn decide(
        &self,
        _: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer> {
        let question = ask(MemoryEpoch::default());
        Some(call(&self.0, &question, &mut false))
    }
}

/// The one path from bytes to a typed policy and back, natively and in the sandbox.
pub fn call<P: Policy>(policy: &P, question: &DispatchQuestion, discarded: &mut bool) -> DispatchAnswer {
    let mut fleet = read_bytes(Some(&question.memory.fleet), discarded);
    let mut worker = read_bytes(Some(&question.memory.worker), discarded);
    let decision = policy.decide(&question.seen, &mut fleet, &mut worker);

    let mut room = [0; MEMORY_BYTES];
    let fleet = memory::encode(&fleet, &mut room).to_vec();
    let worker = memory::encode(&worker, &mut room).to_vec();
    DispatchAnswer { decision, memory: DispatchMemory { fleet, worker } }
}
