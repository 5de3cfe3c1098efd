//! A hook behind a pointer is a hook, so that one can be chosen at run time.
//!
//! Of boxes, only `Box<dyn Trait>` has an impl. One for every `Box<T>` could overlap an impl that an embedder
//! has written for a box of their own type.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{
    AdmissionHook, DispatchAnswer, DispatchHook, DispatchQuestion, MemoryEpoch, PollerAnswer, PollerHook,
    PollerQuestion, ThrottleAnswer, ThrottleHook, ThrottleQuestion,
};
use crate::poller::Names;
use crate::throttle::StreamId;
use crate::{admission, dispatch};

macro_rules! for_arc_and_box {
    (impl $name:ident $methods:tt) => {
        impl<T: $name + ?Sized> $name for Arc<T> $methods
        impl $name for Box<dyn $name> $methods
    };
}

for_arc_and_box!(impl PollerHook {
    fn decide(&self, now: Instant, ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion) -> Option<PollerAnswer> {
        (**self).decide(now, ask)
    }

    fn for_fleet(&self, names: &Names) -> Option<Arc<dyn PollerHook>> {
        (**self).for_fleet(names)
    }

    fn note_override(&self) {
        (**self).note_override();
    }

    fn note_task_wait(&self, wait: Duration) {
        (**self).note_task_wait(wait);
    }
});

for_arc_and_box!(impl DispatchHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer> {
        (**self).decide(now, ask)
    }

    fn for_fleet(&self, names: &dispatch::Names) -> Option<Arc<dyn DispatchHook>> {
        (**self).for_fleet(names)
    }

    fn note_override(&self) {
        (**self).note_override();
    }
});

for_arc_and_box!(impl ThrottleHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        (**self).decide(now, ask)
    }

    fn for_stream(&self, stream: StreamId) -> Option<Arc<dyn ThrottleHook>> {
        (**self).for_stream(stream)
    }

    fn digest(&self) -> String {
        (**self).digest()
    }
});

for_arc_and_box!(impl AdmissionHook {
    fn decide(&self, now: Instant, seen: &Arc<admission::Observation>) -> Option<admission::Decision> {
        (**self).decide(now, seen)
    }

    fn is_idle(&self) -> bool {
        (**self).is_idle()
    }
});
