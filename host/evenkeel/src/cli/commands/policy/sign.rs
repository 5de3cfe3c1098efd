//! `policy keygen` and `policy sign`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, anyhow};
use evenkeel::engine::Digest;
use evenkeel::engine::signing::SecretKey;
use serde_json::json;

use crate::distribution::source::{read_component, refused};
use crate::support::output::Output;
use crate::support::text_file;

pub(super) fn keygen(path: &Path, out: Output) -> anyhow::Result<()> {
    let ((secret, public), public_path) = (SecretKey::generate(), path.with_added_extension("pub"));
    let write = || -> anyhow::Result<()> {
        // A temporary file is created with mode 0600.
        let mut file = tempfile::NamedTempFile::new_in(
            std::path::absolute(path)?.parent().context("it has no directory")?,
        )?;
        file.write_all(secret.to_pem().as_bytes())?;
        file.persist_noclobber(path).map_err(|error| error.error)?;
        Ok(std::fs::write(&public_path, public.to_pem())?)
    };
    write().with_context(|| format!("cannot write a new key to {}; choose another path", path.display()))?;
    out.result(&json!({ "secret_key": path, "public_key": public_path }), |_| {
        format!(
            "Wrote {}. Keep it secret, and add {} to each host's `policies.trusted_keys`.",
            path.display(),
            public_path.display()
        )
    })
}

pub(super) fn sign(component: &Path, key: &Path, output: &Path, out: Output) -> anyhow::Result<()> {
    let key = SecretKey::parse(&text_file::read_key(key)?)
        .map_err(|problem| anyhow!("{}: {problem}", key.display()))?;
    let signed = key.sign(&read_component(component)?).map_err(refused)?;
    text_file::replace(output, &signed)?;
    let digest = Digest::of(&signed);
    out.result(&json!({ "path": output, "digest": digest }), |_| {
        format!("Wrote {}, signed: {digest}", output.display())
    })
}
