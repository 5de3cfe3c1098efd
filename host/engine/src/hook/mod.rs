//! The list of hooks. Each has a file here that implements [`HookKind`], and the rest of the engine is
//! written once over that trait.
//!
//! A new hook gets a line in each item of this file.

pub(crate) mod admission;
pub(crate) mod dispatch;
pub(crate) mod exchange;
mod kind;
pub(crate) mod poller;
pub(crate) mod throttle;
pub(crate) mod wording;

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use evenkeel_policy::admission::{Decision, Observation};
use evenkeel_policy::hook::{
    DispatchAnswer, DispatchQuestion, PollerAnswer, PollerQuestion, ThrottleAnswer, ThrottleQuestion,
};
use serde::{Deserialize, Serialize};

pub(crate) use kind::{HookFacts, HookKind};

/// One of the decisions that a policy can make.
// Recordings store the position of a variant, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Hook {
    /// Forward, withhold or replace a poller-scaling suggestion.
    Poller,
    /// List the namespaces that overwhelm a replication stream.
    Throttle,
    /// Choose the worker that gets the next activity task.
    Dispatch,
    /// Name the tenant of a client's call, and admit or refuse the call.
    Admission,
}

impl Hook {
    /// Every hook. It is hidden because its length is part of its type.
    #[doc(hidden)]
    pub const ALL: [Self; 4] = [Self::Poller, Self::Throttle, Self::Dispatch, Self::Admission];

    /// The hook that is meant where one is needed and none is named.
    #[doc(hidden)]
    pub const IMPLIED: Self = Self::Poller;
}

/// A question, and its answer unless the policy faulted.
// Recordings store the position of a variant, so a new one goes last.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
#[non_exhaustive]
pub enum Exchange {
    /// A decision of the poller hook.
    Poller(PollerQuestion, Option<PollerAnswer>),
    /// A decision of the throttle hook.
    Throttle(ThrottleQuestion, Option<ThrottleAnswer>),
    /// A decision of the dispatch hook.
    Dispatch(DispatchQuestion, Option<DispatchAnswer>),
    /// A decision of the admission hook.
    Admission(Arc<Observation>, Option<Decision>),
}

/// Evaluates an expression in which `$kind` is the [`HookKind`] of a [`Hook`].
macro_rules! with_kind {
    ($hook:expr, |$kind:ident| $body:expr) => {
        match $hook {
            $crate::Hook::Poller => {
                type $kind = $crate::hook::poller::Poller;
                $body
            }
            $crate::Hook::Throttle => {
                type $kind = $crate::hook::throttle::Throttle;
                $body
            }
            $crate::Hook::Dispatch => {
                type $kind = $crate::hook::dispatch::Dispatch;
                $body
            }
            $crate::Hook::Admission => {
                type $kind = $crate::hook::admission::Admission;
                $body
            }
        }
    };
}
pub(crate) use with_kind;

/// Evaluates an expression with the [`HookKind`], the question and the answer of an [`Exchange`].
macro_rules! with_exchange {
    ($exchange:expr, |$kind:ident, $question:pat_param, $answer:pat_param| $body:expr) => {
        match $exchange {
            $crate::Exchange::Poller($question, $answer) => {
                type $kind = $crate::hook::poller::Poller;
                $body
            }
            $crate::Exchange::Throttle($question, $answer) => {
                type $kind = $crate::hook::throttle::Throttle;
                $body
            }
            $crate::Exchange::Dispatch($question, $answer) => {
                type $kind = $crate::hook::dispatch::Dispatch;
                $body
            }
            $crate::Exchange::Admission($question, $answer) => {
                type $kind = $crate::hook::admission::Admission;
                $body
            }
        }
    };
}
pub(crate) use with_exchange;

/// A value for each hook.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PerHook<T> {
    /// The value for [`Hook::Poller`].
    pub poller: T,
    /// The value for [`Hook::Throttle`].
    pub throttle: T,
    /// The value for [`Hook::Dispatch`].
    pub dispatch: T,
    /// The value for [`Hook::Admission`].
    pub admission: T,
}

impl<T> PerHook<T> {
    /// Makes each hook's value.
    #[doc(hidden)]
    pub fn from_fn(mut make: impl FnMut(Hook) -> T) -> Self {
        Self {
            poller: make(Hook::Poller),
            throttle: make(Hook::Throttle),
            dispatch: make(Hook::Dispatch),
            admission: make(Hook::Admission),
        }
    }
}

impl<T> Index<Hook> for PerHook<T> {
    type Output = T;

    fn index(&self, hook: Hook) -> &T {
        match hook {
            Hook::Poller => &self.poller,
            Hook::Throttle => &self.throttle,
            Hook::Dispatch => &self.dispatch,
            Hook::Admission => &self.admission,
        }
    }
}

impl<T> IndexMut<Hook> for PerHook<T> {
    fn index_mut(&mut self, hook: Hook) -> &mut T {
        match hook {
            Hook::Poller => &mut self.poller,
            Hook::Throttle => &mut self.throttle,
            Hook::Dispatch => &mut self.dispatch,
            Hook::Admission => &mut self.admission,
        }
    }
}
