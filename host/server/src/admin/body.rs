//! Request bodies, bounded before they are parsed: a value in memory can be hundreds of times its JSON.

use std::fmt;
use std::marker::PhantomData;

use axum::extract::DefaultBodyLimit;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use evenkeel_engine::{MAX_COMPONENT_BYTES, Settings};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::ApiError;

/// The limit for a route that takes no component and no tasks.
const MAX_USUAL_BYTES: usize = 1 << 20;
/// The limit for the other routes holds the largest component in base64, with room for the settings.
pub(super) const MAX_LARGE_BYTES: usize = MAX_COMPONENT_BYTES.div_ceil(3) * 4 + MAX_USUAL_BYTES;
const MAX_ITEMS: usize = 10_000;
/// The memory that parsed JSON takes follows its punctuation. With more than this, even
/// compact settings are over the engine's limit.
const MAX_SETTINGS_PUNCTUATION: usize = 64 << 10;

pub(super) const USUAL_LIMIT: DefaultBodyLimit = DefaultBodyLimit::max(MAX_USUAL_BYTES);
pub(super) const LARGE_LIMIT: DefaultBodyLimit = DefaultBodyLimit::max(MAX_LARGE_BYTES);
pub(super) const TOO_LARGE: &str =
    "the body is over the limit of 1 MiB, or 43 MiB for a policy or tasks; send less at once";

/// Decodes a field. Line breaks are dropped, as the `base64` command wraps its lines unless told not to.
pub(super) fn from_base64(field: &str, text: &str) -> Result<Vec<u8>, ApiError> {
    let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
    bytes.map_err(|error| ApiError::bad_request(format!("`{field}` is not base64: {error}")))
}

/// Deserializes settings, unless their JSON shows that they would be too large.
pub(super) fn settings<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Settings>, D::Error> {
    let json = <&RawValue>::deserialize(deserializer)?.get();
    let punctuation = || json.bytes().filter(|byte| b"{}[],:\"".contains(byte)).count();
    if json.len() > MAX_USUAL_BYTES || punctuation() > MAX_SETTINGS_PUNCTUATION {
        return Err(Error::custom(evenkeel_engine::Refusal::SettingsTooLarge));
    }
    serde_json::from_str(json).map_err(Error::custom)
}

/// A list that is refused at its first item past the limit.
pub(super) struct BoundedList<T>(pub(super) Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for BoundedList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ListVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
            type Value = BoundedList<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<BoundedList<T>, A::Error> {
                let mut list = Vec::new();
                while let Some(item) = items.next_element()? {
                    if list.len() == MAX_ITEMS {
                        return Err(Error::custom(format!(
                            "the list has over {MAX_ITEMS} items; send fewer at once"
                        )));
                    }
                    list.push(item);
                }
                Ok(BoundedList(list))
            }
        }

        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::UploadRequest;

    #[test]
    fn long_lists_and_large_settings_are_refused_before_they_are_built() {
        let zeros = |count| format!("[{}]", vec!["0"; count].join(","));
        assert!(serde_json::from_str::<BoundedList<u8>>(&zeros(MAX_ITEMS)).is_ok());
        assert!(
            serde_json::from_str::<BoundedList<u8>>(&zeros(MAX_ITEMS + 1))
                .is_err_and(|error| error.to_string().contains("fewer"))
        );

        let upload = |count| {
            serde_json::from_str::<UploadRequest>(&format!(r#"{{"settings": {{"a": {}}}}}"#, zeros(count)))
        };
        assert!(upload(3).is_ok_and(|request| request.settings == "a = [0, 0, 0]".parse().ok()));
        assert!(upload(MAX_SETTINGS_PUNCTUATION / 2).is_ok());
        for count in [MAX_SETTINGS_PUNCTUATION, MAX_USUAL_BYTES] {
            assert!(upload(count).is_err_and(|error| error.to_string().contains("over the limit")));
        }
    }
}
