//! Finds what `docker login` or `oras login` has stored for a registry.

use std::path::PathBuf;

use anyhow::{Context, bail};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use serde_json::Value;

use super::session::DOCKER_HUB;
use crate::support::text_file;

/// What a credential helper prints when it works, and has nothing for the registry.
const NOT_FOUND: &str = "credentials not found";

/// Returns `None` if nothing is stored, and fails if something may be but cannot be read.
pub(super) fn stored_for(registry: &str) -> anyhow::Result<Option<DockerCredential>> {
    let Some(path) = config_file().filter(|path| path.exists()) else { return Ok(None) };
    let server = if registry == DOCKER_HUB { "https://index.docker.io/v1/" } else { registry };
    look_up(&text_file::read(&path)?, server).with_context(|| format!("in {}", path.display()))
}

fn config_file() -> Option<PathBuf> {
    let directory = match std::env::var_os("DOCKER_CONFIG").filter(|name| !name.is_empty()) {
        Some(name) => PathBuf::from(name),
        None => std::env::home_dir()?.join(".docker"),
    };
    Some(directory.join("config.json"))
}

fn look_up(text: &str, server: &str) -> anyhow::Result<Option<DockerCredential>> {
    let mut config: Value = serde_json::from_str(text).context("it is not JSON")?;
    remove_empty_values(&mut config);

    match docker_credential::get_credential_from_reader(config.to_string().as_bytes(), server) {
        Ok(credential) => Ok(Some(credential)),
        Err(CredentialRetrievalError::NoCredentialConfigured) => Ok(None),
        Err(CredentialRetrievalError::HelperFailure { stdout, .. }) if stdout.contains(NOT_FOUND) => Ok(None),
        // What the helper printed is left out, as it may hold a secret.
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
            bail!("the credential helper `{helper}` failed; run `echo {server} | {helper} get` to see why")
        }
        Err(CredentialRetrievalError::HelperCommunicationError) => {
            let name = config["credHelpers"][server].as_str().or(config["credsStore"].as_str());
            let name = name.unwrap_or_default();
            bail!("the credential helper `docker-credential-{name}` cannot be run; put it on PATH")
        }
        Err(error) => bail!("{error}; log in to {server} again"),
    }
}

/// To Docker an empty value is a missing one, but the library would use it.
fn remove_empty_values(value: &mut Value) {
    if let Value::Object(entries) = value {
        entries.retain(|_, value| value.as_str() != Some(""));
        entries.values_mut().for_each(remove_empty_values);
    }
}
