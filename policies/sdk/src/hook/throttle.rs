//! The throttle hook as a host calls it.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{MemoryEpoch, Native};
use crate::throttle::{NAMESPACE_MEMORY_BYTES, Observation, Policy, STREAM_MEMORY_BYTES, StreamId};
use crate::{Memory, memory, settings};

/// Answers throttle questions.
pub trait ThrottleHook: Send + Sync {
    /// Calls `ask` at most once. `None` means that there is no answer this tick.
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer>;

    /// A hook to use in this one's place for this stream, so that streams can be told apart.
    fn for_stream(&self, _stream: StreamId) -> Option<Arc<dyn ThrottleHook>> {
        None
    }

    /// The digest of the active component, for logs.
    fn digest(&self) -> String {
        "native".into()
    }
}

/// A throttle policy's input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThrottleQuestion {
    /// What the receiver knows about the stream.
    pub seen: Observation,
    /// What the last answer for this stream left.
    pub memory: ThrottleMemory,
}

/// A throttle policy's memory, in which a value without bytes is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThrottleMemory {
    /// The stream's own memory.
    pub stream: Vec<u8>,
    /// One entry for each observed namespace, in order. Missing entries are empty.
    pub namespaces: Vec<Vec<u8>>,
}

/// A throttle policy's output. The list is not yet checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThrottleAnswer {
    /// Namespace ids, worst first.
    pub listed: Vec<String>,
    /// The memory to keep.
    pub memory: ThrottleMemory,
}

impl<P: Policy> Native<P> {
    /// Builds a throttle policy from settings in JSON.
    pub fn throttle(settings: &str) -> Result<Self, String> {
        let settings = settings::parse(settings)?;
        P::new(settings).map(Self)
    }
}

impl<P: Policy> ThrottleHook for Native<P> {
    fn decide(
        &self,
        _: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        let question = ask(MemoryEpoch::default());
        Some(call(&self.0, &question, &mut false))
    }
}

/// The one path from bytes to a typed policy and back, natively and in the sandbox.
pub fn call<P: Policy>(policy: &P, question: &ThrottleQuestion, discarded: &mut bool) -> ThrottleAnswer {
    let ThrottleQuestion { seen, memory: kept } = question;
    let mut stream = read(Some(&kept.stream), discarded);
    let mut namespaces: Vec<_> =
        (0..seen.namespaces.len()).map(|index| read(kept.namespaces.get(index), discarded)).collect();
    let listed = policy.decide(seen, &mut stream, &mut namespaces);

    let mut room = [0; STREAM_MEMORY_BYTES];
    let stream = memory::encode(&stream, &mut room).to_vec();
    let room = &mut room[..NAMESPACE_MEMORY_BYTES];
    let namespaces = namespaces.iter().map(|value| memory::encode(value, room).to_vec()).collect();
    ThrottleAnswer { listed, memory: ThrottleMemory { stream, namespaces } }
}

pub(crate) fn read<T: Memory>(bytes: Option<&Vec<u8>>, discarded: &mut bool) -> T {
    memory::decode(bytes.filter(|bytes| !bytes.is_empty()).map(Vec::as_slice), discarded)
}
