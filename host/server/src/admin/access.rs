//! Who may call the API, and how the port is protected.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{AdminState, ApiError, FollowStatus};
use crate::{ConfigError, ListenerOptions, ListenerTls, remedy};

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Access {
    /// The token allows every `GET`.
    ReadOnly,
    /// The token allows every call.
    ReadWrite,
}

/// A bearer token for the admin API. Only its hash is kept.
#[derive(Clone)]
pub struct Token {
    pub(super) name: String,
    pub(super) access: Access,
    hash: [u8; 32],
    is_well_formed: bool,
}

impl Token {
    /// Makes a token. The name stands for it in the history and the audit log.
    pub fn new(name: impl Into<String>, secret: &str, access: Access) -> Self {
        let is_well_formed = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
        Self { name: name.into(), access, hash: Sha256::digest(secret).into(), is_well_formed }
    }

    fn has_hash(&self, hash: &[u8]) -> bool {
        self.hash.ct_eq(hash).into()
    }
}

/// How the admin port is protected.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct AdminOptions {
    /// The tokens that are accepted beside the host's own, which is named `admin`.
    pub tokens: Vec<Token>,
    /// The port's TLS. By default it has none.
    pub tls: Option<ListenerTls>,
    /// Allows an address other than loopback with no TLS, where tokens can be overheard.
    pub allow_plaintext: bool,
    /// Where changes are logged. By default the log is only in memory.
    pub audit_log: Option<PathBuf>,
    /// The file that decides this host's policies. The API can then only pause, resume and roll back.
    pub follows: Option<String>,
    /// Whether the policies are as that file says. Whoever follows the file keeps this up to date.
    #[doc(hidden)]
    pub follow_status: Option<Arc<Mutex<FollowStatus>>>,
}

impl AdminOptions {
    /// Says why a port at `HOST:PORT` cannot be served like this, if it cannot.
    pub fn check(&self, address: &str) -> Result<(), ConfigError> {
        self.check_tokens()?;

        let host = address.rsplit_once(':').map_or(address, |(host, _port)| host);
        if self.tls.is_none() && !self.allow_plaintext && !is_loopback(host) {
            return Err(ConfigError(format!(
                "the admin address {address} is not loopback and has no TLS; set `access.tls`, or {}",
                remedy::ALLOW_PLAINTEXT
            )));
        }

        self.listener_options().check()
    }

    fn check_tokens(&self) -> Result<(), ConfigError> {
        for (index, token) in self.tokens.iter().enumerate() {
            let name = &token.name;
            if !token.is_well_formed {
                return Err(ConfigError(format!(
                    "the {name} token must be printable ASCII with no spaces, and not empty"
                )));
            }

            let clashes = |other: &&Token| other.name == token.name || other.hash == token.hash;
            if let Some(earlier) = self.tokens[..index].iter().find(clashes) {
                return Err(ConfigError(format!(
                    "the tokens `{}` and `{name}` share a name or a secret; give each its own",
                    earlier.name
                )));
            }
        }
        Ok(())
    }

    /// Returns the options for the admin port's listener.
    #[doc(hidden)]
    pub fn listener_options(&self) -> ListenerOptions {
        ListenerOptions { tls: self.tls.clone(), ..ListenerOptions::default() }
    }
}

pub(super) fn parse_ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// Whether a host name or an address can only mean this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || parse_ip(host).is_some_and(|ip| ip.is_loopback())
}

/// Gives the handlers the caller's [`Token`], and audits whatever is not a read.
pub(super) async fn require_token(State(admin): AdminState, mut request: Request, next: Next) -> Response {
    let token = bearer_secret(&request).and_then(|secret| find_token(&admin.options.tokens, secret));
    let Some(token) = token else {
        let error = ApiError::new(
            StatusCode::UNAUTHORIZED,
            "the admin token is missing or wrong; send it as a bearer token",
        );
        return ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response();
    };
    request.extensions_mut().insert(token.clone());

    if matches!(*request.method(), Method::GET | Method::HEAD) {
        return next.run(request).await;
    }

    let pending_entry = admin.audit.begin(&token.name, &request);
    let response = match token.access {
        Access::ReadWrite => next.run(request).await,
        Access::ReadOnly => {
            let message = format!("the token `{}` is read-only; use a read-write one", token.name);
            ApiError::forbidden(message).into_response()
        }
    };
    pending_entry.finish(&response);
    response
}

fn bearer_secret(request: &Request) -> Option<&str> {
    let authorization = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, secret) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

/// Every token is compared, in constant time, so that the time taken does not show which one matches.
fn find_token<'a>(tokens: &'a [Token], secret: &str) -> Option<&'a Token> {
    let hash = Sha256::digest(secret);
    let mut found = None;
    for token in tokens {
        if token.has_hash(&hash) {
            found = Some(token);
        }
    }
    found
}
