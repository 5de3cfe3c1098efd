use std::cmp::Reverse;
use std::fmt;

use evenkeel_policy::Pattern;
use serde::{Deserialize, Serialize};

/// The fleets that a poller version is bound to. In each pattern, `*` is any text and `?` one character.
///
/// Where several fit, the one with more exact names wins, then the one with more plain characters, then the
/// one with more of those in its namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Scope {
    /// Default `*`.
    pub namespace: String,
    /// Default `*`.
    pub queue: String,
}

/// Every fleet, and every stream.
impl Default for Scope {
    fn default() -> Self {
        Self { namespace: "*".into(), queue: "*".into() }
    }
}

impl Scope {
    pub(crate) const MAX_PATTERN_BYTES: usize = 1000;

    /// A pattern that is not given is `*`.
    pub fn new(namespace: Option<String>, queue: Option<String>) -> Self {
        let [namespace, queue] = [namespace, queue].map(|pattern| pattern.unwrap_or_else(|| "*".into()));
        Self { namespace, queue }
    }

    /// Whether it is the default binding.
    pub fn is_default(&self) -> bool {
        self.namespace == "*" && self.queue == "*"
    }

    pub(crate) fn covers(&self, namespace: &str, queue: &str) -> bool {
        self.is_default()
            || (Pattern::new(&self.namespace).matches(namespace) && Pattern::new(&self.queue).matches(queue))
    }

    /// The least wins.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        let [namespace, queue] = [&self.namespace, &self.queue].map(|pattern| {
            let plain = pattern.chars().filter(|character| !"*?".contains(*character)).count();
            (usize::from(plain == pattern.chars().count()), plain)
        });
        (
            self.is_default(),
            Reverse((namespace.0 + queue.0, namespace.1 + queue.1, namespace.1)),
            self.to_string(),
        )
    }
}

impl fmt::Display for Scope {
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
                .map(|(namespace, queue)| Scope::new(Some(namespace.into()), Some(queue.into())))
                .unwrap()
        });
        scopes.reverse();
        scopes.sort_by_key(Scope::rank);
        assert_eq!(scopes.map(|scope| scope.to_string()), expected);
    }
}
