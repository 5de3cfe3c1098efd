//! The poller hook as a host calls it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{MemoryEpoch, Native};
use crate::poller::{MEMORY_BYTES, Names, Observation, Policy, Verdict};
use crate::{Memory, memory, settings};

/// One slot of poller memory.
pub type Words = [u64; MEMORY_BYTES / 8];

/// Answers poller questions.
pub trait PollerHook: Send + Sync {
    /// Calls `ask` at most once. `None` means that there is no answer and the suggestion must pass.
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion,
    ) -> Option<PollerAnswer>;

    /// A hook to use in this one's place for the fleet with these names, so that fleets can be told apart.
    fn for_fleet(&self, _names: &Names) -> Option<Arc<dyn PollerHook>> {
        None
    }

    /// Hears that the host's guard sent the server's suggestion in place of the last answer.
    fn note_override(&self) {}

    /// Hears how long the task of the last question had waited, if that question showed no backlog.
    fn note_task_wait(&self, _wait: Duration) {}
}

/// A poller policy's input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PollerQuestion {
    /// What the host knows as the task goes out.
    pub seen: Observation,
    /// What the last answers for this fleet and pool left.
    pub memory: PollerMemory,
}

/// A poller policy's memory, in which all zeros is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PollerMemory {
    /// The memory that the fleet's pools share.
    pub fleet: Words,
    /// The pool's own memory.
    pub pool: Words,
}

/// A poller policy's output, not yet checked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PollerAnswer {
    /// What becomes of the suggestion.
    pub verdict: Verdict,
    /// The pool's weight from now on.
    pub weight: f32,
    /// The memory to keep.
    pub memory: PollerMemory,
}

impl<P: Policy> Native<P> {
    /// Builds a poller policy from settings in JSON.
    pub fn poller(settings: &str) -> Result<Self, String> {
        let settings = settings::parse(settings)?;
        P::new(settings).map(Self)
    }
}

impl<P: Policy> PollerHook for Native<P> {
    fn decide(&self, _: Instant, ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion) -> Option<PollerAnswer> {
        let question = ask(MemoryEpoch::default());
        Some(call(&self.0, &question, &mut false))
    }
}

/// The one path from bytes to a typed policy and back, natively and in the sandbox.
#[inline]
pub fn call<P: Policy>(policy: &P, question: &PollerQuestion, discarded: &mut bool) -> PollerAnswer {
    let mut fleet = read(question.memory.fleet, discarded);
    let mut pool = read(question.memory.pool, discarded);
    let decision = policy.decide(&question.seen, &mut fleet, &mut pool);
    PollerAnswer {
        verdict: decision.verdict,
        weight: decision.weight.unwrap_or(question.seen.pool.weight),
        memory: PollerMemory { fleet: write(&fleet), pool: write(&pool) },
    }
}

/// Stored words are masked with this, so that a value of all zeros is not mistaken for empty memory.
const MASK: u64 = 0x9e37_79b9_7f4a_7c15;

pub(crate) fn read<T: Memory>(words: Words, discarded: &mut bool) -> T {
    let bytes = words.map(|word| (word ^ MASK).to_le_bytes());
    let is_stored = words.iter().any(|&word| word != 0);
    memory::decode(is_stored.then_some(bytes.as_flattened()), discarded)
}

fn write<T: Memory>(value: &T) -> Words {
    let mut bytes = [[0; 8]; MEMORY_BYTES / 8];
    memory::encode(value, bytes.as_flattened_mut());
    bytes.map(|word| u64::from_le_bytes(word) ^ MASK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_zero_is_not_empty_memory() {
        #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        struct Countdown(u8);

        impl Default for Countdown {
            fn default() -> Self {
                Self(9)
            }
        }

        assert_eq!(read::<Countdown>(Words::default(), &mut false), Countdown(9));
        assert_eq!(read::<Countdown>(write(&Countdown(0)), &mut false), Countdown(0));
    }
}
