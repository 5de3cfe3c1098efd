//! Who may call the API, and from where.

use std::net::IpAddr;
use std::path::PathBuf;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{ApiError, Shared};
use crate::{ConfigError, ListenerOptions, ListenerTls};

/// The page runs only its own files, talks only to its own host, and cannot be framed.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Access {
    /// Every `GET`.
    ReadOnly,
    /// Everything.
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
    /// The name stands for it in the history and the audit log.
    pub fn new(name: impl Into<String>, secret: &str, access: Access) -> Self {
        let is_well_formed = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
        Self { name: name.into(), access, hash: Sha256::digest(secret).into(), is_well_formed }
    }
}

/// How the admin port is protected.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct AdminOptions {
    /// Beside the host's own, which is named `admin`.
    pub tokens: Vec<Token>,
    /// By default, none.
    pub tls: Option<ListenerTls>,
    /// Allows an address other than loopback with no TLS, where tokens can be overheard.
    pub allow_plaintext: bool,
    /// Where changes are logged. By default the log is only in memory.
    pub audit_log: Option<PathBuf>,
    /// The file that decides this host's policies. The API can then only pause, resume and roll back.
    pub follows: Option<String>,
}

impl AdminOptions {
    /// Says why a port at `HOST:PORT` cannot be served like this, if it cannot.
    pub fn check(&self, address: &str) -> Result<(), ConfigError> {
        for (index, Token { name, hash, is_well_formed, .. }) in self.tokens.iter().enumerate() {
            if !is_well_formed {
                return Err(ConfigError(format!(
                    "the {name} token must be printable ASCII with no spaces, and not empty"
                )));
            } else if let Some(twin) =
                self.tokens[..index].iter().find(|other| other.name == *name || other.hash == *hash)
            {
                return Err(ConfigError(format!(
                    "the tokens `{}` and `{name}` share a name or a secret; give each its own",
                    twin.name
                )));
            }
        }
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        if self.tls.is_none() && !self.allow_plaintext && !is_loopback(host) {
            return Err(ConfigError(format!(
                "the admin address {address} is not loopback and has no TLS; set `access.tls`, or pass --insecure-admin"
            )));
        }
        self.listener_options().check()
    }

    /// For the admin port.
    #[doc(hidden)]
    pub fn listener_options(&self) -> ListenerOptions {
        ListenerOptions { tls: self.tls.clone(), ..ListenerOptions::default() }
    }
}

fn ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// Whether a host name or an address can only mean this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || ip(host).is_some_and(|ip| ip.is_loopback())
}

fn authority(request: &Request) -> Option<Authority> {
    request
        .uri()
        .authority()
        .cloned()
        .or_else(|| request.headers().get(header::HOST)?.to_str().ok()?.parse().ok())
}

/// A browser names the origin of any request that can change or read something for another page.
pub(super) async fn refuse_other_origins(State(admin): Shared, request: Request, next: Next) -> Response {
    let (host, headers) = (authority(&request), request.headers());
    let origin = headers
        .get(header::ORIGIN)
        .map(|origin| origin.to_str().ok()?.split_once("://")?.1.parse::<Authority>().ok());
    let is_own_page = headers.get("sec-fetch-site").is_some_and(|site| site == "same-origin");
    // A page whose name has been made to resolve to loopback would share our origin. It needs no token only here.
    let is_rebound = admin.is_on_loopback
        && request.uri().path() == "/metrics"
        && host.as_ref().is_some_and(|host| !is_loopback(host.host()) && ip(host.host()).is_none());
    let mut response = if origin.is_some_and(|origin| !is_own_page && (origin.is_none() || origin != host)) {
        ApiError::new(
            StatusCode::FORBIDDEN,
            "a page of another origin cannot use this port; open its own dashboard",
        )
        .into_response()
    } else if is_rebound {
        ApiError::new(
            StatusCode::FORBIDDEN,
            "a loopback port serves metrics only as `localhost` or by its address",
        )
        .into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Gives the handlers the caller's [`Token`], and audits whatever is not a read.
pub(super) async fn require_token(State(admin): Shared, mut request: Request, next: Next) -> Response {
    let credential =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let offered = credential
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, secret)| Sha256::digest(secret.trim()));
    // Every token is compared, in constant time, whichever fits.
    let fitting = |found, token| {
        if offered.is_some_and(|offered| Token::fits(token, &offered)) { Some(token) } else { found }
    };
    let Some(token) = admin.options.tokens.iter().fold(None, fitting) else {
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
    let audited = admin.audit.begin(&token.name, &request);
    let response = match token.access {
        Access::ReadWrite => next.run(request).await,
        Access::ReadOnly => ApiError::new(
            StatusCode::FORBIDDEN,
            format!("the token `{}` is read-only; use a read-write one", token.name),
        )
        .into_response(),
    };
    audited.end(response)
}

impl Token {
    fn fits(&self, hash: &[u8]) -> bool {
        self.hash.ct_eq(hash).into()
    }
}
