//! Pulls a component from an OCI registry, in the CNCF Wasm layout.

mod credentials;
mod http;
mod login;
mod reference;
mod session;
mod watcher;

use anyhow::{Context, bail, ensure};
use evenkeel::engine::{Digest, MAX_COMPONENT_BYTES, Version};
use serde::Deserialize;

pub(crate) use reference::Reference;
use session::{MAX_JSON_BYTES, Session};
pub(crate) use watcher::Watcher;

const WASM_MEDIA_TYPE: &str = "application/wasm";

/// Downloads the component that a reference names, and returns it with its artifact.
pub(crate) fn pull(reference: &Reference) -> anyhow::Result<(Artifact, Vec<u8>)> {
    let cannot_pull = || format!("cannot pull {reference}");
    let mut session = Session::open(reference).with_context(cannot_pull)?;
    let artifact = Artifact::find(&mut session, reference).with_context(cannot_pull)?;
    let component = artifact.pull(&mut session).with_context(cannot_pull)?;
    Ok((artifact, component))
}

/// An artifact whose manifest has been read, and whose component can be pulled.
#[derive(Clone)]
pub(crate) struct Artifact {
    /// The reference, with the digest of the manifest that was read.
    pub(crate) pinned: Reference,
    pub(crate) component_digest: Digest,
}

impl Artifact {
    /// Returns the artifact that a version was pulled from, if that is in the repository of `reference`.
    pub(crate) fn of_version(version: &Version, reference: &Reference) -> Option<Self> {
        let source: Reference = version.source.as_ref()?.strip_prefix("oci://")?.parse().ok()?;
        let pinned = reference.pinned_to(source.digest?);
        let is_same_repository =
            source.registry == reference.registry && source.repository == reference.repository;
        is_same_repository.then_some(Self { pinned, component_digest: version.digest })
    }

    /// Reads the manifest that a reference names.
    fn find(session: &mut Session, reference: &Reference) -> anyhow::Result<Self> {
        let bytes = session.get(&format!("manifests/{}", reference.digest_or_tag()), MAX_JSON_BYTES)?;
        let manifest_digest = Digest::of(&bytes);
        ensure!(
            reference.digest.is_none_or(|pinned| pinned == manifest_digest),
            "the registry sent another manifest; do not trust it"
        );

        let manifest: Manifest = serde_json::from_slice(&bytes).context("its manifest does not parse")?;
        let layer = match &manifest.layers[..] {
            [layer] if layer.media_type == WASM_MEDIA_TYPE => layer,
            _ => bail!(
                "it is not a Wasm artifact; push the component as its one layer, of type {WASM_MEDIA_TYPE}"
            ),
        };
        ensure!(
            layer.size <= MAX_COMPONENT_BYTES as u64,
            "it has {} bytes, over the limit of {MAX_COMPONENT_BYTES}; build it for release",
            layer.size
        );
        Ok(Self { pinned: reference.pinned_to(manifest_digest), component_digest: layer.digest })
    }

    /// Downloads the component, and checks it against the manifest.
    fn pull(&self, session: &mut Session) -> anyhow::Result<Vec<u8>> {
        let path = format!("blobs/{}", self.component_digest);
        let component = session.get(&path, MAX_COMPONENT_BYTES as u64 + 1)?;
        ensure!(
            Digest::of(&component) == self.component_digest,
            "the registry sent another component; do not trust it"
        );
        Ok(component)
    }
}

#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: Digest,
    size: u64,
}
