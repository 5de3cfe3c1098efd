//! Which of a hook's versions rules a fleet or stream.

use std::fmt;
use std::sync::Arc;

use evenkeel_policy::poller::Names;
use evenkeel_policy::throttle::StreamId;

use super::{Routes, Running};
use crate::{Digest, Scope};

pub(crate) enum Key {
    /// With no identity.
    Fleet(Names),
    Stream(StreamId),
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fleet(Names { namespace, queue, kind, deployment: None, .. }) => {
                write!(out, "{namespace}/{queue} {kind}")
            }
            Self::Fleet(Names { namespace, queue, kind, deployment: Some(version), .. }) => {
                write!(out, "{namespace}/{queue} {kind} {version}")
            }
            Self::Stream(stream) => stream.fmt(out),
        }
    }
}

impl Key {
    pub(super) fn is_in(&self, scope: &Scope) -> bool {
        if let Self::Fleet(names) = self {
            scope.covers(&names.namespace, &names.queue)
        } else {
            scope.is_default()
        }
    }

    /// Whether a candidate for this scope would be this one's version once promoted.
    pub(crate) fn would_follow(&self, scope: &Scope, routes: &Routes) -> bool {
        self.is_in(scope)
            && !routes.bindings.iter().any(|(bound, _)| bound.rank() < scope.rank() && self.is_in(bound))
    }

    /// It is in a canary of more than this percentage, on every host and after any restart.
    pub(crate) fn percentile(&self) -> f64 {
        let hash = u64::from_str_radix(&Digest::of(self.to_string().as_bytes()).hex()[..12], 16).unwrap_or(0);
        (hash % 10_000) as f64 / 100.0
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Route {
    #[default]
    Stock,
    Default,
    Binding(usize),
    Canary,
}

impl Route {
    #[inline]
    pub(super) fn resolve(self, routes: &Routes) -> Option<&Arc<Running>> {
        match self {
            Self::Stock => None,
            Self::Default => Some(&routes.default),
            Self::Binding(index) => Some(&routes.bindings[index].1),
            Self::Canary => routes.candidate.as_ref().map(|(_, running)| running),
        }
    }
}
