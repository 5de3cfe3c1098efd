//! A policy's settings, and how they are read from text.

use std::fmt;
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::Refusal;

/// A policy's settings: a table of keys that only the policy understands.
///
/// ```
/// # use evenkeel_engine::Settings;
/// let toml: Settings = "withhold_only = true".parse()?;
/// assert_eq!(toml, r#"{"withhold_only": true}"#.parse()?);
/// # Ok::<(), evenkeel_engine::Refusal>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Settings(Map<String, Value>);

impl Settings {
    /// The most that settings may take, as JSON.
    pub(crate) const MAX_BYTES: usize = 64 << 10;
    /// Stored settings sit some levels down in a JSON file, whose reader stops at 128.
    pub(crate) const MAX_DEPTH: usize = 32;

    /// Whether there is no key.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn to_checked_json(&self) -> Result<String, Refusal> {
        let json = self.to_string();
        let is_too_deep = self.0.values().any(|value| depth(value) >= Self::MAX_DEPTH);
        if json.len() > Self::MAX_BYTES || is_too_deep {
            return Err(Refusal::SettingsTooLarge);
        }
        Ok(json)
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Says what is wrong with a value that is given in place of a table.
fn not_a_table(value: &Value) -> String {
    let found = if value.is_array() { "a list" } else { "a single value" };
    format!(r#"settings are a table of keys, such as {{"key": 1}}, and not {found}"#)
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Object(table) => Ok(Self(table)),
            other => Err(D::Error::custom(not_a_table(&other))),
        }
    }
}

/// Reads JSON if the text starts with `{`, and TOML otherwise.
impl FromStr for Settings {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        // Comments and indentation are free, up to a point.
        if text.len() > 16 * Self::MAX_BYTES {
            return Err(Refusal::SettingsTooLarge);
        }
        let text = text.trim_start_matches('\u{feff}');
        let parsed = if text.trim_start().starts_with('{') {
            serde_json::from_str(text).map_err(|error| format!("JSON parse error: {error}"))
        } else if text.trim_start().starts_with(['/', '`']) {
            Err("they start with a `//` comment or a Markdown fence, which neither TOML nor JSON has".into())
        } else {
            toml::from_str(text).map_err(|error| match serde_json::from_str(text) {
                Ok(json) => not_a_table(&json),
                Err(_) => error.to_string().trim_end().to_owned(),
            })
        };
        parsed.map(Self).map_err(Refusal::UnreadableSettings)
    }
}

/// Writes JSON.
impl fmt::Display for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&serde_json::to_string(&self.0).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn toml_and_json_agree_however_they_are_saved() {
        for text in [
            "a = 1\n[[b]]\nc = 'x'",
            "\u{feff}# note\r\na = 1\r\nb = [{ c = \"x\" }]\r\n",
            "\u{feff}\r\n {\"b\": [{\"c\": \"x\"}], \"a\": 1}",
        ] {
            assert_eq!(text.parse::<Settings>().unwrap().to_string(), r#"{"a":1,"b":[{"c":"x"}]}"#);
        }
        assert!("".parse::<Settings>().unwrap().is_empty());
    }

    #[test]
    fn errors_give_the_line_or_the_limit() {
        let error = |text: &str| {
            text.parse::<Settings>().and_then(|settings| settings.to_checked_json()).unwrap_err().to_string()
        };
        assert!(error("a = 1\nb: 2").contains("line 2"));
        assert!(error("[]").contains("and not a list") && error("3").contains("and not a single value"));
        assert!(serde_json::from_str::<Settings>("[]").unwrap_err().to_string().contains("and not a list"));
        assert!(error("// note\n{}").contains("comment"));
        assert!(error("{\n\"a\": 1,}").contains("line 2"));
        assert!(error(&format!("a = '{}'", "x".repeat(Settings::MAX_BYTES))).contains("65536 bytes"));
        assert!(error(&format!("{{\"a\": {}{}}}", "[".repeat(40), "]".repeat(40))).contains("32 deep"));
    }
}
