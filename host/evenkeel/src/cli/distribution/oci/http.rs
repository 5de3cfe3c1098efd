//! Redirects and refusals, for a registry and for its token service.

use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use ureq::http::{Method, Response, StatusCode, Uri};
use ureq::{Agent, Body};

const MAX_REDIRECTS: usize = 10;

/// A `GET` or a `HEAD`.
pub(super) struct Request<'a> {
    pub(super) method: Method,
    pub(super) url: &'a str,
    pub(super) query: &'a [(&'a str, &'a str)],
    pub(super) accept: &'a str,
    pub(super) authorization: Option<&'a str>,
}

pub(super) struct Answer {
    pub(super) response: Response<Body>,
    /// Whether it comes from the origin that was asked, and not from one that a redirect led to.
    pub(super) is_from_origin: bool,
}

impl Request<'_> {
    /// Follows redirects, and sends the credentials only to the first URL's scheme, host and port.
    /// The agent could follow them itself, but it would give the credentials to any port of the host.
    pub(super) fn send(&self, agent: &Agent) -> anyhow::Result<Answer> {
        let first: Uri = self.url.parse().with_context(|| format!("`{}` is not a URL", self.url))?;
        let mut uri = first.clone();
        let mut query = self.query;
        for _ in 0..=MAX_REDIRECTS {
            let request = if self.method == Method::HEAD { agent.head(&uri) } else { agent.get(&uri) };
            let mut request = request.header("accept", self.accept).query_pairs(query.iter().copied());
            let is_from_origin = Origin::of(&uri) == Origin::of(&first);
            if is_from_origin && let Some(authorization) = self.authorization {
                request = request.header("authorization", authorization);
            }

            let response = request.call()?;
            match header(&response, "location") {
                Some(location) if response.status().is_redirection() => uri = resolve(&uri, location)?,
                _ => return Ok(Answer { response, is_from_origin }),
            }
            query = &[];
        }
        bail!("it redirects more than {MAX_REDIRECTS} times")
    }
}

#[derive(Debug, PartialEq)]
struct Origin {
    is_https: bool,
    host: Option<String>,
    port: u16,
}

impl Origin {
    fn of(uri: &Uri) -> Self {
        let is_https = uri.scheme_str() == Some("https");
        let port = uri.port_u16().unwrap_or(if is_https { 443 } else { 80 });
        Self { is_https, host: uri.host().map(str::to_lowercase), port }
    }
}

/// Returns the URL that a `Location` header stands for, in an answer from `base`.
fn resolve(base: &Uri, location: &str) -> anyhow::Result<Uri> {
    let scheme = base.scheme_str().unwrap_or_default();
    let authority = base.authority().map_or("", |authority| authority.as_str());
    let has_scheme = location.split(['/', '?']).next().is_some_and(|start| start.ends_with(':'));

    let url = if has_scheme {
        location.into()
    } else if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{scheme}://{authority}{location}")
    } else if location.starts_with('?') {
        format!("{scheme}://{authority}{}{location}", base.path())
    } else {
        let (directory, _) = base.path().rsplit_once('/').unwrap_or_default();
        format!("{scheme}://{authority}{directory}/{location}")
    };
    url.parse().context("it redirects to what is not a URL")
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The registry wants fewer requests.
#[derive(Debug, thiserror::Error)]
#[error("the registry wants fewer requests; {}", self.advice())]
pub(super) struct RateLimited {
    pub(super) retry_after: Option<Duration>,
}

impl RateLimited {
    fn advice(&self) -> String {
        match self.retry_after {
            Some(wait) => format!("the next is due after {} s", wait.as_secs()),
            None => "try again later".into(),
        }
    }
}

/// The registry or its token service refused the credentials, or their lack.
#[derive(Debug, thiserror::Error)]
#[error("access is denied")]
pub(super) struct Denied;

/// Fails for a 429, and for a 503 that says when to come back.
pub(super) fn check_rate_limit(response: &Response<Body>) -> Result<(), RateLimited> {
    let retry_after =
        header(response, "retry-after").and_then(|value| wait_named_by(value, SystemTime::now()));
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => Err(RateLimited { retry_after }),
        StatusCode::SERVICE_UNAVAILABLE if retry_after.is_some() => Err(RateLimited { retry_after }),
        _ => Ok(()),
    }
}

/// Reads a `Retry-After` header, which holds seconds or a date.
fn wait_named_by(retry_after: &str, now: SystemTime) -> Option<Duration> {
    match retry_after.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(retry_after).ok()?.duration_since(now).ok(),
    }
}

/// Returns the body of a success, and turns anything else into an error.
pub(super) fn read_body(response: Response<Body>, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    check_rate_limit(&response)?;
    match response.status() {
        StatusCode::OK => Ok(response.into_body().into_with_config().limit(max_bytes).read_to_vec()?),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Denied.into()),
        StatusCode::NOT_FOUND => bail!("the registry has no such artifact; check the repository and the tag"),
        status => bail!("the registry answered {status}; try again later"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_of_the_same_origin_only_with_the_same_scheme_host_and_port() {
        let base: Uri = "https://a.example/v2/x?y".parse().unwrap();
        for (location, expected, is_same_origin) in [
            ("/b?to=https://c", "https://a.example/b?to=https://c", true),
            ("sha256:0", "https://a.example/v2/sha256:0", true),
            ("?z", "https://a.example/v2/x?z", true),
            ("https://A.example:443/b", "https://A.example:443/b", true),
            ("https://a.example:8443/b", "https://a.example:8443/b", false),
            ("http://a.example:443/b", "http://a.example:443/b", false),
            ("//blobs.a.example/b", "https://blobs.a.example/b", false),
            ("https://a.example@b.example/", "https://a.example@b.example/", false),
        ] {
            let uri = resolve(&base, location).unwrap();
            assert_eq!(uri.to_string(), expected);
            assert_eq!(Origin::of(&uri) == Origin::of(&base), is_same_origin, "{location}");
        }
    }

    #[test]
    fn retry_after_holds_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        let seconds = |value| wait_named_by(value, now).map(|wait| wait.as_secs());
        assert_eq!(seconds("120"), Some(120));
        assert_eq!(seconds("Thu, 01 Jan 1970 00:02:30 GMT"), Some(90));
        assert_eq!(["Thu, 01 Jan 1970 00:00:30 GMT", "-1", "soon"].map(seconds), [None; 3]);
    }
}
