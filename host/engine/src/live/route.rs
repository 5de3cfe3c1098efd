//! Which of a hook's versions rules a subject.

use std::sync::Arc;

use super::{LiveVersion, LossySender};
use crate::{BindingScope, Digest, Exchange, Guards, Stage};

/// The versions of one hook, with their roles. A change publishes a whole new table.
#[derive(Clone)]
pub(crate) struct Routes {
    /// A number that rises with each table that is published.
    pub(crate) generation: u64,
    pub(crate) is_paused: bool,
    pub(crate) default: Arc<LiveVersion>,
    /// The other bindings, most specific first.
    pub(crate) bindings: Vec<LiveBinding>,
    pub(crate) candidate: Option<LiveCandidate>,
    pub(crate) recorder: Option<LossySender<LiveDecision>>,
}

#[derive(Clone)]
pub(crate) struct LiveBinding {
    pub(crate) scope: BindingScope,
    pub(crate) live: Arc<LiveVersion>,
}

#[derive(Clone)]
pub(crate) struct LiveCandidate {
    pub(crate) scope: BindingScope,
    pub(crate) stage: Stage,
    pub(crate) guards: Guards,
    pub(crate) live: Arc<LiveVersion>,
}

/// A decision on its way to a recorder.
pub(crate) struct LiveDecision {
    pub(crate) made_by: Arc<LiveVersion>,
    pub(crate) exchange: Exchange,
}

/// The role of the version that rules a subject.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Route {
    /// No version rules it, as during a pause.
    #[default]
    Stock,
    Default,
    /// The version at this index of [`Routes::bindings`] rules it.
    Binding(usize),
    Canary,
}

impl Route {
    pub(super) fn choose(key: &RouteKey, routes: &Routes) -> Self {
        if routes.is_paused {
            return Self::Stock;
        }
        if let Some(LiveCandidate { stage: Stage::Canary(percent), .. }) = key.candidate(routes)
            && key.percentile() < *percent
        {
            return Self::Canary;
        }
        let binding = routes.bindings.iter().position(|binding| key.is_in(&binding.scope));
        binding.map_or(Self::Default, Self::Binding)
    }

    #[inline]
    pub(super) fn resolve(self, routes: &Routes) -> Option<&Arc<LiveVersion>> {
        match self {
            Self::Stock => None,
            Self::Default => Some(&routes.default),
            Self::Binding(index) => Some(&routes.bindings[index].live),
            Self::Canary => routes.candidate.as_ref().map(|candidate| &candidate.live),
        }
    }
}

/// What routing knows of a subject.
pub(crate) struct RouteKey {
    /// The name that operators see. Canaries select by its hash, so it must not change between releases.
    pub(crate) name: String,
    /// The names that a scope's patterns are matched against. Without them, only the default scope fits.
    queue: Option<QueueName>,
    /// Whether the subject is in every canary or in none, if its name does not decide that.
    is_in_canary: Option<bool>,
}

struct QueueName {
    namespace: String,
    queue: String,
}

impl RouteKey {
    /// The key of a subject that only the default binding covers.
    pub(crate) fn named(name: String) -> Self {
        Self { name, queue: None, is_in_canary: None }
    }

    /// The key of a subject that a version can be bound to.
    pub(crate) fn on_queue(name: String, namespace: &str, queue: &str) -> Self {
        Self {
            queue: Some(QueueName { namespace: namespace.into(), queue: queue.into() }),
            ..Self::named(name)
        }
    }

    /// Puts the subject in every canary, or in none.
    pub(super) fn placed(self, is_in_canary: bool) -> Self {
        Self { is_in_canary: Some(is_in_canary), ..self }
    }

    /// The subject is in any canary of more than this percentage, on every host and after any restart.
    pub(crate) fn percentile(&self) -> f64 {
        match self.is_in_canary {
            Some(true) => 0.0,
            Some(false) => 100.0,
            None => percentile_of(&self.name),
        }
    }

    /// The hook's candidate, if it would rule this subject once it is promoted.
    pub(super) fn candidate<'a>(&self, routes: &'a Routes) -> Option<&'a LiveCandidate> {
        routes.candidate.as_ref().filter(|candidate| self.would_follow(&candidate.scope, routes))
    }

    /// Whether a version that is bound to this scope would rule the subject.
    pub(super) fn would_follow(&self, scope: &BindingScope, routes: &Routes) -> bool {
        let outranks =
            |binding: &LiveBinding| binding.scope.rank() < scope.rank() && self.is_in(&binding.scope);
        self.is_in(scope) && !routes.bindings.iter().any(outranks)
    }

    fn is_in(&self, scope: &BindingScope) -> bool {
        match &self.queue {
            Some(QueueName { namespace, queue }) => scope.covers(namespace, queue),
            None => scope.is_default(),
        }
    }
}

pub(super) fn percentile_of(name: &str) -> f64 {
    let digits = Digest::of(name.as_bytes()).hex();
    let hash = u64::from_str_radix(&digits[..12], 16).unwrap_or(0);
    (hash % 10_000) as f64 / 100.0
}
