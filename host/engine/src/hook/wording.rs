//! The hooks' names as text, so that no message lists them by hand.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::Hook;

impl fmt::Display for Hook {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

impl FromStr for Hook {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        static UNKNOWN: LazyLock<String> =
            LazyLock::new(|| format!("the hooks are {}", list_hooks("and", |hook| format!("`{hook}`"))));

        Self::ALL.into_iter().find(|hook| hook.as_str() == name).ok_or(UNKNOWN.as_str())
    }
}

/// Lists a phrase for each hook, as in "a, b or c". A phrase that hooks share comes once.
pub(crate) fn list_hooks(conjunction: &str, phrase: impl Fn(Hook) -> String) -> String {
    list(conjunction, Hook::ALL.map(phrase))
}

/// The refusal of a scope for a hook that takes none.
pub(crate) fn cannot_be_bound() -> &'static str {
    static MESSAGE: LazyLock<String> = LazyLock::new(|| {
        let bindable = Hook::ALL.into_iter().filter(|hook| hook.can_be_bound());
        let names = list("or", bindable.map(|hook| hook.to_string()));
        format!("only a {names} version can be bound; leave out the namespace and the queue")
    });
    &MESSAGE
}

fn list(conjunction: &str, phrases: impl IntoIterator<Item = String>) -> String {
    let mut distinct = Vec::new();
    for phrase in phrases {
        if !distinct.contains(&phrase) {
            distinct.push(phrase);
        }
    }

    let last = distinct.pop().unwrap_or_default();
    if distinct.is_empty() { last } else { format!("{} {conjunction} {last}", distinct.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_names_each_phrase_once() {
        let listed = |phrases: &[&str]| list("or", phrases.iter().map(ToString::to_string));
        assert_eq!(listed(&["a", "a"]), "a");
        assert_eq!(listed(&["a", "b"]), "a or b");
        assert_eq!(listed(&["a", "b", "a", "c"]), "a, b or c");
    }

    #[test]
    fn a_hook_has_one_name_in_text_and_in_json() {
        for hook in Hook::ALL {
            assert_eq!(hook.as_str().parse(), Ok(hook));
            assert_eq!(serde_json::to_value(hook).unwrap(), hook.as_str());
        }
    }
}
