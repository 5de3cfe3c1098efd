//! The name of an artifact in a registry.

use std::fmt;
use std::str::FromStr;

use anyhow::{anyhow, ensure};
use evenkeel::engine::Digest;

/// A reference is written `REGISTRY/REPOSITORY`, and then `:TAG`, `@DIGEST` or both.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reference {
    pub(super) registry: String,
    pub(super) repository: String,
    /// The tag is missing only if there is a digest.
    tag: Option<String>,
    /// The digest of the manifest.
    pub(super) digest: Option<Digest>,
}

impl Reference {
    /// Returns what the registry is asked for. A digest wins over a tag.
    pub(super) fn digest_or_tag(&self) -> String {
        match self.digest {
            Some(digest) => digest.into(),
            None => self.tag.clone().unwrap_or_default(),
        }
    }

    pub(super) fn pinned_to(&self, manifest: Digest) -> Self {
        Self { digest: Some(manifest), ..self.clone() }
    }
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (name, digest) = split_suffix(text, '@');
        let (registry, path) = name.split_once('/').unwrap_or_default();
        let (repository, mut tag) = split_suffix(path, ':');
        if tag.is_none() && digest.is_none() {
            tag = Some("latest");
        }

        let is_valid = is_word(registry, ".-:[]")
            && repository.split('/').all(|part| is_word(part, "._-"))
            && tag.is_none_or(|tag| is_word(tag, "._-"));
        ensure!(
            is_valid,
            "`oci://{text}` is not a reference; write it as oci://REGISTRY/REPOSITORY:TAG, or with @sha256:DIGEST"
        );

        let digest = digest.map(|digest| Digest::try_from(digest.to_owned()));
        Ok(Self {
            registry: registry.into(),
            repository: repository.into(),
            tag: tag.map(String::from),
            digest: digest.transpose().map_err(|problem| anyhow!(problem))?,
        })
    }
}

/// Splits a text at a separator that it need not have.
fn split_suffix(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((start, suffix)) => (start, Some(suffix)),
        None => (text, None),
    }
}

/// A word has only letters, digits and this punctuation, so it cannot change the meaning of a URL.
fn is_word(text: &str, punctuation: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    !text.is_empty() && text != ".." && text.chars().all(is_allowed)
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "oci://{}/{}", self.registry, self.repository)?;
        if let Some(tag) = &self.tag {
            write!(out, ":{tag}")?;
        }
        if let Some(digest) = &self.digest {
            write!(out, "@{digest}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_has_a_registry_and_nothing_that_could_change_a_url() {
        let pinned = format!("example.com/a/b:v1@{}", Digest::of(b""));
        let untagged = pinned.replace(":v1", "");
        for (text, expected) in
            [("localhost:5000/a", "localhost:5000/a:latest"), (&pinned, &pinned), (&untagged, &untagged)]
        {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), format!("oci://{expected}"));
        }
        for text in ["", "policy:v1", "host/../a", "host/a?b", "host/a:", "host/a@md5:0", "user@host/a"] {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }
}
