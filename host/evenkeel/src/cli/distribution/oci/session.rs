//! HTTP calls to one repository of a registry.

use std::time::Duration;

use anyhow::{Context, bail};
use evenkeel_server::admin::is_loopback;
use ureq::http::{Response, StatusCode, Uri};
use ureq::{Agent, Body};

use super::{Reference, login};
use crate::support::http;

pub(super) const MAX_JSON_BYTES: u64 = 1 << 20;
/// References name Docker Hub like this, but its API and its credentials go by other names.
pub(super) const DOCKER_HUB: &str = "docker.io";
const MANIFEST_MEDIA_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
const PULL_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Session {
    agent: Agent,
    repository_url: String,
    reference: Reference,
    /// The `Authorization` header, once the registry has asked for one.
    authorization: Option<String>,
}

impl Session {
    pub(super) fn open(reference: &Reference) -> anyhow::Result<Self> {
        let host =
            if reference.registry == DOCKER_HUB { "registry-1.docker.io" } else { &reference.registry };
        // As with Docker, a registry on this machine is reached without TLS.
        let is_local = format!("http://{host}").parse::<Uri>()?.host().is_some_and(is_loopback);
        let scheme = if is_local { "http" } else { "https" };

        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .https_only(!is_local)
            .tls_config(http::tls(None)?)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT))
            .timeout_global(Some(PULL_TIMEOUT));
        if is_local {
            config = config.proxy(None);
        }

        Ok(Self {
            agent: config.build().into(),
            repository_url: format!("{scheme}://{host}/v2/{}", reference.repository),
            reference: reference.clone(),
            authorization: None,
        })
    }

    /// Fetches a path below the repository, and logs in if the registry asks for that.
    pub(super) fn get(&mut self, path: &str, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
        let mut response = self.call(path)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let challenge = response.headers().get("www-authenticate").and_then(|value| value.to_str().ok());
            self.authorization =
                login::authorization(&self.agent, &self.reference, challenge.unwrap_or_default())?;
            response = self.call(path)?;
        }
        read_body(response, &self.reference.registry, max_bytes)
    }

    /// A redirect, as to a blob store, does not get the credentials.
    fn call(&self, path: &str) -> anyhow::Result<Response<Body>> {
        let url = format!("{}/{path}", self.repository_url);
        let mut request = self.agent.get(url).header("accept", MANIFEST_MEDIA_TYPE);
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        request.call().context("the registry cannot be reached; check its name, and that it runs")
    }
}

/// Returns the body of a success, and turns anything else into an error that says what to do.
pub(super) fn read_body(response: Response<Body>, registry: &str, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    match response.status() {
        StatusCode::OK => Ok(response.into_body().into_with_config().limit(max_bytes).read_to_vec()?),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            bail!("access is denied; run `docker login {registry}`")
        }
        StatusCode::NOT_FOUND => bail!("the registry has no such artifact; check the repository and the tag"),
        status => bail!("the registry answered {status}; try again later"),
    }
}
