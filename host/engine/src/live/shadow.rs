//! A candidate that answers copies of live questions, on its own thread and with its own memory.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_utils::sync::Unparker;
use evenkeel_policy::admission::Decision;
use parking_lot::Mutex;

use super::LiveVersion;
use super::configured_policy::thread_index;
use crate::Exchange;
use crate::bounded::push_bounded;
use crate::hook::{HookKind, with_exchange};

const MAX_SAMPLES: usize = 10;

/// One live decision, for the shadow to make again.
pub(crate) struct ShadowJob {
    pub(super) now: Instant,
    pub(super) candidate: Arc<LiveVersion>,
    pub(super) memory: Arc<ShadowMemory>,
    /// What the active version was asked, and what it answered.
    pub(super) exchange: Exchange,
    pub(super) supervisor: Unparker,
}

/// What the shadow keeps for one subject.
pub(super) struct ShadowMemory {
    /// The number of the shadow's version.
    pub(super) version: u64,
    /// The hook's [`HookKind::ShadowMemory`], from the first job on.
    kept: Mutex<Option<Box<dyn Any + Send>>>,
}

impl ShadowMemory {
    pub(super) fn new(version: u64) -> Arc<Self> {
        Arc::new(Self { version, kept: Mutex::default() })
    }
}

impl ShadowJob {
    pub(crate) fn run(self) {
        let shadowed = with_exchange!(&self.exchange, |Kind, question, _| self.ask_shadow::<Kind>(question));
        if let Some(shadowed) = shadowed {
            self.record_comparison(&shadowed);
        }
    }

    /// Returns `None` if the shadow faults, or is in its backoff.
    fn ask_shadow<K: HookKind>(&self, question: &K::Question) -> Option<Exchange> {
        let mut kept = self.memory.kept.lock();
        let memory = kept.get_or_insert_with(|| Box::new(K::ShadowMemory::default()));
        let memory = memory.downcast_mut().expect("all of a subject's decisions are of one hook");

        let result = self.candidate.call(self.now, thread_index(), &self.supervisor, |instance| {
            let result = K::decide_as_shadow(memory, self.now, instance, question.clone());
            self.candidate.count_candidate_call(instance);
            result
        });
        result?.ok()
    }

    fn record_comparison(&self, shadowed: &Exchange) {
        let active = &self.exchange;
        let mut record = self.candidate.record.lock();
        if let (Exchange::Admission(seen, own), Exchange::Admission(_, Some(other))) = (active, shadowed) {
            record.refusals.compare(self.now, seen, own.as_ref().unwrap_or(&Decision::Pass), other);
        }

        let Some(disagreement) = active.disagreement(shadowed) else {
            record.agreements += 1;
            return;
        };

        *record.disagreements.entry(disagreement).or_default() += 1;
        let sample = format!(
            "{}: active {}, shadow {}",
            active.situation(),
            active.answer_beside(shadowed),
            shadowed.answer_beside(active)
        );
        push_bounded(&mut record.samples, sample, MAX_SAMPLES);
    }
}
