//! Pulls a component from an OCI registry, in the CNCF Wasm layout.

mod login;
mod reference;
mod session;

use anyhow::{Context, bail, ensure};
use evenkeel::engine::{Digest, MAX_COMPONENT_BYTES};
use serde::Deserialize;

pub(crate) use reference::Reference;
use session::{MAX_JSON_BYTES, Session};

const WASM_MEDIA_TYPE: &str = "application/wasm";

/// An artifact whose manifest has been read, and whose component can be pulled.
pub(crate) struct Artifact {
    /// The reference, with the digest of the manifest that was read.
    pub(crate) pinned: Reference,
    pub(crate) component_digest: Digest,
    session: Session,
}

impl Artifact {
    /// Reads the manifest that a reference names.
    pub(crate) fn find(reference: &Reference) -> anyhow::Result<Self> {
        Self::read_manifest(reference).with_context(|| format!("cannot pull {reference}"))
    }

    fn read_manifest(reference: &Reference) -> anyhow::Result<Self> {
        let mut session = Session::open(reference)?;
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
        Ok(Self { pinned: reference.pinned_to(manifest_digest), component_digest: layer.digest, session })
    }

    /// Downloads the component, and checks it against the manifest.
    pub(crate) fn pull(&mut self) -> anyhow::Result<Vec<u8>> {
        let path = format!("blobs/{}", self.component_digest);
        let component = self
            .session
            .get(&path, MAX_COMPONENT_BYTES as u64 + 1)
            .with_context(|| format!("cannot pull {}", self.pinned))?;
        ensure!(
            Digest::of(&component) == self.component_digest,
            "the registry sent another component for {}; do not trust it",
            self.pinned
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
