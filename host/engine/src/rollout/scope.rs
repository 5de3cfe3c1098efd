//! The namespaces and queues that a version is bound to.

use std::cmp::Reverse;
use std::fmt;

use evenkeel_policy::Pattern;
use serde::{Deserialize, Serialize};

use crate::Refusal;

const WILDCARDS: [char; 2] = ['*', '?'];

/// The fleets that a version is bound to. In each pattern, `*` is any text and `?` one character.
///
/// Where several fit, the one with more exact names wins, then the one with more plain characters, then the
/// one with more of those in its namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BindingScope {
    /// The pattern for the namespace, by default `*`.
    pub namespace: String,
    /// The pattern for the task queue, by default `*`.
    pub queue: String,
}

/// The default scope covers every fleet and every stream.
impl Default for BindingScope {
    fn default() -> Self {
        Self { namespace: "*".into(), queue: "*".into() }
    }
}

impl BindingScope {
    const MAX_PATTERN_BYTES: usize = 1000;

    /// A pattern that is not given is `*`.
    pub fn new(namespace: Option<String>, queue: Option<String>) -> Self {
        Self {
            namespace: namespace.unwrap_or_else(|| "*".into()),
            queue: queue.unwrap_or_else(|| "*".into()),
        }
    }

    /// Whether it is the default binding.
    pub fn is_default(&self) -> bool {
        self.namespace == "*" && self.queue == "*"
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let fits = |pattern: &str| (1..=Self::MAX_PATTERN_BYTES).contains(&pattern.len());
        if fits(&self.namespace) && fits(&self.queue) {
            return Ok(());
        }
        Err(Refusal::BadRollout("a pattern is 1 to 1000 bytes long; use `*` for any name"))
    }

    /// Whether every fleet that fits `inner` is sure to fit this scope too.
    pub(crate) fn contains(&self, inner: &Self) -> bool {
        let contains = |outer: &str, inner: &str| {
            // Read as text, a `*` would fit a `?`, which stands for less.
            let is_unsure = outer.contains('?') && inner.contains('*');
            outer == inner || (!is_unsure && Pattern::new(outer).matches(inner))
        };
        contains(&self.namespace, &inner.namespace) && contains(&self.queue, &inner.queue)
    }

    pub(crate) fn covers(&self, namespace: &str, queue: &str) -> bool {
        self.is_default()
            || (Pattern::new(&self.namespace).matches(namespace) && Pattern::new(&self.queue).matches(queue))
    }

    /// Of the scopes that fit a fleet, the one with the least rank wins.
    pub(crate) fn rank(&self) -> Rank {
        let exact_names =
            [&self.namespace, &self.queue].into_iter().filter(|pattern| !pattern.contains(WILDCARDS));
        let plain_in_namespace = plain_characters(&self.namespace);
        Rank {
            is_default: self.is_default(),
            exact_names: Reverse(exact_names.count()),
            plain_characters: Reverse(plain_in_namespace + plain_characters(&self.queue)),
            plain_in_namespace: Reverse(plain_in_namespace),
            text: self.to_string(),
        }
    }
}

/// How specific a scope is. The fields are compared in their order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    is_default: bool,
    exact_names: Reverse<usize>,
    plain_characters: Reverse<usize>,
    plain_in_namespace: Reverse<usize>,
    text: String,
}

fn plain_characters(pattern: &str) -> usize {
    pattern.chars().filter(|character| !WILDCARDS.contains(character)).count()
}

impl fmt::Display for BindingScope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.namespace, self.queue)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_comes_first() {
        let expected = ["a/b", "shop/orders-*", "shop/*", "*/shop", "long-prefix-*/*", "s*/*", "?*/*", "*/*"];
        let mut scopes = expected.map(|text| {
            text.split_once('/')
                .map(|(namespace, queue)| BindingScope::new(Some(namespace.into()), Some(queue.into())))
                .unwrap()
        });
        scopes.reverse();
        scopes.sort_by_key(BindingScope::rank);
        assert_eq!(scopes.map(|scope| scope.to_string()), expected);
    }
}
