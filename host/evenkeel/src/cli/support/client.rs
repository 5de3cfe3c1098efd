//! The CLI's side of the admin API.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use evenkeel::Identity;
use evenkeel_server::admin::{ErrorBody, is_loopback};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Response, StatusCode, Uri};
use ureq::{Agent, Body, BodyReader};

use crate::CheckFailed;
use crate::args::Server;
use crate::support::http::{self, TlsFiles};
use crate::support::output::Output;
use crate::support::{data_dir, remedies};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A large component takes tens of seconds to compile.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_RESPONSE_BYTES: u64 = 256 << 20;
const TOKEN_REMEDY: &str = "set EVENKEEL_TOKEN, or for a host on this machine, give its --data-dir";

type CallResult = Result<Response<Body>, ureq::Error>;

#[derive(Clone)]
pub(crate) struct Client {
    agent: Agent,
    base: String,
    token: Option<String>,
}

impl Client {
    pub(crate) fn new(address: &str, token: Option<String>, tls: Option<TlsFiles>) -> anyhow::Result<Self> {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let base = if address.contains("://") {
            address.trim_end_matches('/').into()
        } else {
            format!("{scheme}://{address}")
        };

        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(CALL_TIMEOUT));
        if base.to_lowercase().starts_with("https:") {
            config = config.tls_config(http::tls(&tls.unwrap_or_default())?);
        } else if tls.is_some() {
            Output { json: false }
                .warn(&format!("{base} has no TLS, so no CA or certificate is used; write https://"));
        }
        Ok(Self { agent: config.build().into(), base, token })
    }

    /// Makes a client from the flags, with the token from the environment or from a data directory.
    pub(crate) fn connect(server: Server) -> anyhow::Result<Self> {
        let identity = server.admin_cert.zip(server.admin_key).map(|(cert, key)| Identity { cert, key });
        let wants_tls = server.admin_ca.is_some() || identity.is_some();
        let tls = wants_tls.then_some(TlsFiles { ca: server.admin_ca, identity });
        let mut client = Self::new(&server.admin, data_dir::token_from_environment(), tls)?;
        let uri: Uri = client
            .base
            .parse()
            .map_err(|_| anyhow!("`{}` is not an address; write it as HOST:PORT", server.admin))?;

        // The default directory's token is not sent to another machine unasked.
        let may_use_stored_token = server.data_dir.is_some() || uri.host().is_some_and(is_local);
        if client.token.is_none() && may_use_stored_token {
            let directory = data_dir::or_default(server.data_dir)?;
            client.token = data_dir::stored_token(&directory.join(data_dir::ADMIN_TOKEN))?;
        }
        Ok(client)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.query(path, [])
    }

    pub(crate) fn query<'a, T: DeserializeOwned>(
        &self,
        path: &str,
        pairs: impl IntoIterator<Item = (&'a str, String)>,
    ) -> anyhow::Result<T> {
        let request = self.authorized(self.agent.get(self.url(path))).query_pairs(pairs);
        self.parse(request.call())
    }

    pub(crate) fn download(&self, path: &str) -> anyhow::Result<Vec<u8>> {
        let request = self.authorized(self.agent.get(self.url(path)));
        read(self.accept(request.call())?)
    }

    pub(crate) fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        self.parse(self.send(path, body, CALL_TIMEOUT))
    }

    /// Posts a request whose response goes on for `length`, and returns a reader of that response.
    pub(crate) fn stream(
        &self,
        path: &str,
        body: &impl Serialize,
        length: Duration,
    ) -> anyhow::Result<BodyReader<'static>> {
        let answer = self.send(path, body, CALL_TIMEOUT.saturating_add(length));
        Ok(self.accept(answer)?.into_reader())
    }

    fn send(&self, path: &str, body: &impl Serialize, timeout: Duration) -> CallResult {
        // A refusal that comes while a large body is on its way would show as a broken pipe.
        let request = self.agent.post(self.url(path)).header("expect", "100-continue");
        let body = serde_json::to_vec(body).map_err(std::io::Error::other)?;
        self.authorized(request)
            .config()
            .timeout_global(Some(timeout))
            .build()
            .content_type("application/json")
            .send(body)
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    fn authorized<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    fn parse<T: DeserializeOwned>(&self, answer: CallResult) -> anyhow::Result<T> {
        let body = read(self.accept(answer)?)?;
        serde_json::from_slice(&body)
            .with_context(|| format!("{} does not answer as Evenkeel does; check --admin", self.base))
    }

    /// Returns the body of a success, and turns anything else into an error that says what to do.
    fn accept(&self, answer: CallResult) -> anyhow::Result<Body> {
        let base = &self.base;
        let response = answer.map_err(|error| {
            anyhow!("cannot reach {base} ({error}); start `evenkeel serve`, or check --admin (with TLS it starts with https://), --admin-ca and --admin-cert")
        })?;

        let status = response.status();
        let body = response.into_body();
        if status.is_success() {
            return Ok(body);
        }

        let not_evenkeel = |_| anyhow!("{base} answered {status}, and not as Evenkeel does; check --admin");
        let ErrorBody { error } = serde_json::from_slice(&read(body)?).map_err(not_evenkeel)?;
        let error = remedies::in_cli_terms(&error);
        match status {
            StatusCode::UNAUTHORIZED if self.token.is_none() => {
                bail!("{base} needs the admin token; {TOKEN_REMEDY}")
            }
            StatusCode::UNAUTHORIZED => bail!("{base} refused the admin token; {TOKEN_REMEDY}"),
            StatusCode::UNPROCESSABLE_ENTITY | StatusCode::PAYLOAD_TOO_LARGE => {
                Err(CheckFailed(error).into())
            }
            _ => bail!(error),
        }
    }
}

fn read(body: Body) -> anyhow::Result<Vec<u8>> {
    Ok(body.into_with_config().limit(MAX_RESPONSE_BYTES).read_to_vec()?)
}

fn is_local(host: &str) -> bool {
    is_loopback(host) || ["0.0.0.0", "[::]"].contains(&host)
}
