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

pub(super) fn keygen(secret_path: &Path, out: Output) -> anyhow::Result<()> {
    let public_path = secret_path.with_added_extension("pub");
    write_new_keys(secret_path, &public_path).with_context(|| {
        format!("cannot write a new key to {}; choose another path", secret_path.display())
    })?;

    out.result(&json!({ "secret_key": secret_path, "public_key": public_path }), |_| {
        format!(
            "Wrote {}. Keep it secret, and add {} to each host's `policies.trusted_keys`.",
            secret_path.display(),
            public_path.display()
        )
    })
}

/// Makes a key pair. It never replaces a secret key.
fn write_new_keys(secret_path: &Path, public_path: &Path) -> anyhow::Result<()> {
    let (secret, public) = SecretKey::generate();
    let absolute = std::path::absolute(secret_path)?;
    let directory = absolute.parent().context("it has no directory")?;

    // A temporary file is created with mode 0600.
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(secret.to_pem().as_bytes())?;
    file.persist_noclobber(secret_path).map_err(|error| error.error)?;

    std::fs::write(public_path, public.to_pem())?;
    Ok(())
}

pub(super) fn sign(component: &Path, key_path: &Path, output: &Path, out: Output) -> anyhow::Result<()> {
    let key = SecretKey::parse(&text_file::read_key(key_path)?)
        .map_err(|problem| anyhow!("{}: {problem}", key_path.display()))?;
    let signed = key.sign(&read_component(component)?).map_err(refused)?;
    text_file::replace(output, &signed)?;

    let digest = Digest::of(&signed);
    out.result(&json!({ "path": output, "digest": digest }), |_| {
        format!("Wrote {}, signed: {digest}", output.display())
    })
}
