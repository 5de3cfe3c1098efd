//! The CLI's side of the admin API.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use evenkeel_server::admin::ErrorBody;
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Response, StatusCode, Uri};
use ureq::{Agent, Body};

use crate::args::Server;
use crate::{CheckFailed, data_dir};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A large component takes tens of seconds to compile.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_RESPONSE_BYTES: u64 = 256 << 20;
const TOKEN_REMEDY: &str = "set EVENKEEL_TOKEN, or for a host on this machine, give its --data-dir";

#[derive(Clone)]
pub(crate) struct Client {
    agent: Agent,
    base: String,
    token: Option<String>,
}

impl Client {
    pub(crate) fn new(address: &str, token: Option<String>) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(CALL_TIMEOUT));
        let base = if address.contains("://") {
            address.trim_end_matches('/').into()
        } else {
            format!("http://{address}")
        };
        Self { agent: config.build().into(), base, token }
    }

    pub(crate) fn connect(server: Server) -> anyhow::Result<Self> {
        let mut client = Self::new(&server.admin, data_dir::token_from_environment());
        let uri: Uri = client
            .base
            .parse()
            .map_err(|_| anyhow!("`{}` is not an address; write it as HOST:PORT", server.admin))?;
        // The default directory's token is not sent to another machine unasked.
        if client.token.is_none() && (server.data_dir.is_some() || uri.host().is_some_and(is_local)) {
            client.token = data_dir::stored_token(&data_dir::or_default(server.data_dir)?)?;
        }
        Ok(client)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.read(self.authorized(self.agent.get(format!("{}{path}", self.base))).call())
    }

    pub(crate) fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        // A refusal that comes while a large body is on its way would show as a broken pipe.
        let request = self.agent.post(format!("{}{path}", self.base)).header("expect", "100-continue");
        self.read(self.authorized(request).content_type("application/json").send(serde_json::to_vec(body)?))
    }

    fn authorized<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    fn read<T: DeserializeOwned>(&self, response: Result<Response<Body>, ureq::Error>) -> anyhow::Result<T> {
        let base = &self.base;
        let mut response = response.map_err(|error| {
            anyhow!("cannot reach {base} ({error}); start `evenkeel serve`, or check --admin")
        })?;
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec()?;
        let stranger =
            || format!("{base} answered {}, and not as Evenkeel does; check --admin", response.status());
        if response.status().is_success() {
            return serde_json::from_slice(&body).with_context(stranger);
        }
        let ErrorBody { error } = serde_json::from_slice(&body).map_err(|_| anyhow!(stranger()))?;
        match response.status() {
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

fn is_local(host: &str) -> bool {
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
}
