//! Reading an operator's settings into a policy's own type.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use wildmatch::WildMatch;

/// The settings of a policy that has none.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct NoSettings {}

/// A name pattern, in which `*` stands for any text and `?` for one character.
#[derive(Clone, Debug)]
pub struct Pattern(WildMatch);

impl Pattern {
    /// Makes a pattern. Every text is a valid one.
    pub fn new(pattern: &str) -> Self {
        Self(WildMatch::new(pattern))
    }

    /// Whether the whole of `name` fits the pattern. Case matters.
    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|pattern| Self::new(&pattern))
    }
}

/// Parses settings. Unknown keys are refused here, so that no author has to remember `deny_unknown_fields`.
pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    let mut unknown = None;
    let mut note_unknown = |path: serde_ignored::Path<'_>| {
        unknown.get_or_insert_with(|| path.to_string());
    };
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let noting_deserializer = serde_ignored::Deserializer::new(&mut deserializer, &mut note_unknown);
    let parsed = serde_path_to_error::deserialize(noting_deserializer);

    // A misspelt key is the likely cause of any "missing field" too.
    if let Some(key) = unknown {
        return Err(format!("unknown key `{key}`"));
    }
    parsed.map_err(|error| describe(&error))
}

/// Words an error for the operator, with the key at fault if there is one.
fn describe(error: &serde_path_to_error::Error<serde_json::Error>) -> String {
    // The position is left out, as it is in the host's JSON, which the operator never saw.
    let message = error.inner().to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);

    let names_a_key = error.path().iter().next().is_some();
    if names_a_key { format!("`{}`: {cause}", error.path()) } else { cause.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    struct Settings {
        limit: u32,
        #[serde(default)]
        rules: Vec<Rule>,
    }

    #[derive(Debug, Deserialize)]
    struct Rule {
        name: Pattern,
    }

    #[test]
    fn reads_typed_settings() {
        let settings: Settings = parse(r#"{"limit": 3, "rules": [{"name": "big-*"}]}"#).unwrap();
        assert_eq!(settings.limit, 3);
        assert!(settings.rules[0].name.matches("big-7"));
        assert!(!settings.rules[0].name.matches("a-big-7"));
    }

    #[test]
    fn errors_name_the_key() {
        for (json, expected) in [
            (r#"{"limt": 3}"#, "unknown key `limt`"),
            (r#"{"limit": 3, "rules": [{"name": "a", "nme": 1}]}"#, "unknown key `rules.0.nme`"),
            (r#"{"limit": "3"}"#, "`limit`: invalid type: string \"3\", expected u32"),
            ("{}", "missing field `limit`"),
        ] {
            assert_eq!(parse::<Settings>(json).unwrap_err(), expected);
        }
    }

    #[test]
    fn no_settings_accepts_no_key() {
        assert!(parse::<NoSettings>("{}").is_ok());
        assert_eq!(parse::<NoSettings>(r#"{"a": 1}"#).unwrap_err(), "unknown key `a`");
    }
}
