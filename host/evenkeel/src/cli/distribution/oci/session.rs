//! HTTP calls to one repository of a registry.

use std::time::Duration;

use anyhow::{Context, anyhow};
use evenkeel::engine::Digest;
use evenkeel_server::admin::is_loopback;
use ureq::http::{Method, Response, StatusCode, Uri};
use ureq::{Agent, Body};

use super::http::{Answer, Denied, Request, check_rate_limit, header, read_body};
use super::{Reference, credentials, login};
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
    /// Why the stored credentials could not be read. That matters only if the registry wants any.
    credential_problem: Option<anyhow::Error>,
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
            .max_redirects(0)
            .https_only(!is_local)
            .tls_config(http::tls(&http::TlsFiles::default())?)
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
            credential_problem: None,
        })
    }

    /// Fetches a path below the repository.
    pub(super) fn get(&mut self, path: &str, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
        let body = self.call(&Method::GET, path).and_then(|response| read_body(response, max_bytes));
        body.map_err(|error| self.with_remedy(error))
    }

    /// Asks for only the digest of a manifest. With `None`, a `GET` must tell the digest or what is wrong.
    pub(super) fn manifest_digest(&mut self, reference: &Reference) -> anyhow::Result<Option<Digest>> {
        let path = format!("manifests/{}", reference.digest_or_tag());
        let response = self.call(&Method::HEAD, &path).map_err(|error| self.with_remedy(error))?;
        check_rate_limit(&response)?;

        let digest = header(&response, "docker-content-digest").filter(|_| response.status().is_success());
        Ok(digest.and_then(|digest| Digest::try_from(digest.to_owned()).ok()))
    }

    /// Makes a request, and logs in if the registry asks for that.
    fn call(&mut self, method: &Method, path: &str) -> anyhow::Result<Response<Body>> {
        let Answer { response, is_from_origin } = self.send(method, path)?;
        // Only the registry may name a token service, as that is given the credentials.
        if response.status() != StatusCode::UNAUTHORIZED || !is_from_origin {
            return Ok(response);
        }

        let credential = credentials::stored_for(&self.reference.registry).unwrap_or_else(|problem| {
            self.credential_problem = Some(problem);
            None
        });
        let headers = response.headers().get_all("www-authenticate");
        let challenges: Vec<_> = headers.iter().filter_map(|value| value.to_str().ok()).collect();
        self.authorization =
            login::authorization(&self.agent, &self.reference, &challenges.join(", "), credential.as_ref())?;
        Ok(self.send(method, path)?.response)
    }

    fn send(&self, method: &Method, path: &str) -> anyhow::Result<Answer> {
        let url = format!("{}/{path}", self.repository_url);
        let request = Request {
            method: method.clone(),
            url: &url,
            query: &[],
            accept: MANIFEST_MEDIA_TYPE,
            authorization: self.authorization.as_deref(),
        };
        request.send(&self.agent).context("the registry cannot be reached; check its name, and that it runs")
    }

    fn with_remedy(&self, error: anyhow::Error) -> anyhow::Error {
        if !error.is::<Denied>() {
            return error;
        }
        match &self.credential_problem {
            Some(problem) => anyhow!("the registry needs credentials: {problem:#}"),
            None => anyhow!("{error}; run `docker login {}`", self.reference.registry),
        }
    }
}
