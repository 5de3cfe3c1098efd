//! Pulling a component from an OCI registry, in the CNCF Wasm layout.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use docker_credential::DockerCredential;
use evenkeel::engine::{Digest, MAX_COMPONENT_BYTES};
use evenkeel_server::admin::is_loopback;
use serde::Deserialize;
use ureq::http::{Response, StatusCode, Uri};
use ureq::{Agent, Body};

use crate::support::http;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const LAYER: &str = "application/wasm";
const MAX_JSON_BYTES: u64 = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
const PULL_TIMEOUT: Duration = Duration::from_secs(120);

/// `REGISTRY/REPOSITORY`, then `:TAG`, `@DIGEST` or both. The digest is the manifest's, and wins.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reference {
    registry: String,
    repository: String,
    /// None only beside a digest.
    tag: Option<String>,
    digest: Option<Digest>,
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (registry, path) = name.split_once('/').unwrap_or_default();
        let (repository, tag) = match path.split_once(':') {
            Some((repository, tag)) => (repository, Some(tag)),
            None => (path, digest.is_none().then_some("latest")),
        };
        let is_word = |part: &str, extra: &str| {
            !part.is_empty()
                && part != ".."
                && part.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        let is_valid = is_word(registry, ".-:[]")
            && tag.is_none_or(|tag| is_word(tag, "._-"))
            && repository.split('/').all(|part| is_word(part, "._-"));
        ensure!(
            is_valid,
            "`oci://{text}` is not a reference; write it as oci://REGISTRY/REPOSITORY:TAG, or with @sha256:DIGEST"
        );
        let digest = digest
            .map(|digest| Digest::try_from(digest.to_owned()))
            .transpose()
            .map_err(|problem| anyhow!(problem))?;
        Ok(Self {
            registry: registry.into(),
            repository: repository.into(),
            tag: tag.map(Into::into),
            digest,
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "oci://{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(out, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(out, "@{digest}"))
    }
}

/// A reference whose manifest has been read.
pub(crate) struct Resolved {
    /// With the manifest's digest.
    pub(crate) pinned: Reference,
    /// Of the component.
    pub(crate) digest: Digest,
    session: Session,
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

impl Reference {
    pub(crate) fn resolve(&self) -> anyhow::Result<Resolved> {
        let resolve = || {
            let mut session = Session::open(self)?;
            let bytes = session.get(
                &format!(
                    "manifests/{}",
                    self.digest.map(String::from).or(self.tag.clone()).unwrap_or_default()
                ),
                MAX_JSON_BYTES,
            )?;
            ensure!(
                self.digest.is_none_or(|pinned| pinned == Digest::of(&bytes)),
                "the registry sent another manifest; do not trust it"
            );
            let manifest: Manifest = serde_json::from_slice(&bytes).context("its manifest does not parse")?;
            let Some([layer]) =
                manifest.layers.as_array().filter(|[layer]: &&[Layer; 1]| layer.media_type == LAYER)
            else {
                bail!("it is not a Wasm artifact; push the component as its one layer, of type {LAYER}");
            };
            ensure!(
                layer.size <= MAX_COMPONENT_BYTES as u64,
                "it has {} bytes, over the limit of {MAX_COMPONENT_BYTES}; build it for release",
                layer.size
            );
            Ok(Resolved {
                pinned: Self { digest: Some(Digest::of(&bytes)), ..self.clone() },
                digest: layer.digest,
                session,
            })
        };
        resolve().with_context(|| format!("cannot pull {self}"))
    }
}

impl Resolved {
    pub(crate) fn pull(&mut self) -> anyhow::Result<Vec<u8>> {
        let component = self
            .session
            .get(&format!("blobs/{}", self.digest), MAX_COMPONENT_BYTES as u64 + 1)
            .with_context(|| format!("cannot pull {}", self.pinned))?;
        ensure!(
            Digest::of(&component) == self.digest,
            "the registry sent another component for {}; do not trust it",
            self.pinned
        );
        Ok(component)
    }
}

struct Session {
    agent: Agent,
    base: String,
    reference: Reference,
    authorization: Option<String>,
}

impl Session {
    fn open(reference: &Reference) -> anyhow::Result<Self> {
        let host =
            if reference.registry == "docker.io" { "registry-1.docker.io" } else { &reference.registry };
        // As Docker does, for a registry on this machine.
        let is_local = format!("http://{host}").parse::<Uri>()?.host().is_some_and(is_loopback);
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .https_only(!is_local)
            .tls_config(http::tls(None)?);
        let config = config
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT))
            .timeout_global(Some(PULL_TIMEOUT));
        let (config, scheme) = if is_local { (config.proxy(None), "http") } else { (config, "https") };
        Ok(Self {
            agent: config.build().into(),
            base: format!("{scheme}://{host}/v2/{}", reference.repository),
            reference: reference.clone(),
            authorization: None,
        })
    }

    fn get(&mut self, path: &str, limit: u64) -> anyhow::Result<Vec<u8>> {
        let mut response = self.call(path)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let challenge = response.headers().get("www-authenticate").and_then(|value| value.to_str().ok());
            self.authorization = self.answer(challenge.unwrap_or_default())?;
            response = self.call(path)?;
        }
        self.read(response, limit)
    }

    /// A redirect, as to a blob store, does not get the credentials.
    fn call(&self, path: &str) -> anyhow::Result<Response<Body>> {
        let request = self.agent.get(format!("{}/{path}", self.base)).header("accept", MANIFEST);
        let request =
            self.authorization.iter().fold(request, |request, value| request.header("authorization", value));
        request.call().context("the registry cannot be reached; check its name, and that it runs")
    }

    fn read(&self, response: Response<Body>, limit: u64) -> anyhow::Result<Vec<u8>> {
        match response.status() {
            StatusCode::OK => Ok(response.into_body().into_with_config().limit(limit).read_to_vec()?),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                bail!("access is denied; run `docker login {}`", self.reference.registry)
            }
            StatusCode::NOT_FOUND => {
                bail!("the registry has no such artifact; check the repository and the tag")
            }
            status => bail!("the registry answered {status}; try again later"),
        }
    }

    /// Turns Docker's credentials for this registry, if there are any, into what it has asked for.
    fn answer(&self, challenge: &str) -> anyhow::Result<Option<String>> {
        let registry = &self.reference.registry;
        let credential = docker_credential::get_credential(if registry == "docker.io" {
            "https://index.docker.io/v1/"
        } else {
            registry
        })
        .ok();
        let basic = match &credential {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
            }
            _ => None,
        };
        let parameter = |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        let Some(realm) = parameter("realm").filter(|_| challenge.to_lowercase().starts_with("bearer"))
        else {
            return Ok(basic);
        };

        let scope = format!("repository:{}:pull", self.reference.repository);
        let asked = [("service", parameter("service").unwrap_or_default()), ("scope", &scope)];
        let response = match &credential {
            Some(DockerCredential::IdentityToken(token)) => {
                self.agent.post(realm).send_form(asked.into_iter().chain([
                    ("grant_type", "refresh_token"),
                    ("refresh_token", token),
                    ("client_id", "evenkeel"),
                ]))
            }
            _ => basic
                .iter()
                .fold(self.agent.get(realm).query_pairs(asked), |request, basic| {
                    request.header("authorization", basic)
                })
                .call(),
        };
        let granted: serde_json::Value = serde_json::from_slice(
            &self.read(response.context("its token service cannot be reached")?, MAX_JSON_BYTES)?,
        )?;
        Ok(granted["token"]
            .as_str()
            .or(granted["access_token"].as_str())
            .map(|token| format!("Bearer {token}")))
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
