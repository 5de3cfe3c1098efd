//! The bearer token that a call to Temporal carries, and the credentials that a caller has shown.

use std::path::{Path, PathBuf};

use http::{HeaderMap, HeaderName};
use sha2::{Digest, Sha256};
use tonic::metadata::{Ascii, MetadataValue};
use tonic::{Request, Status};

use crate::ConfigError;

#[derive(Clone, Default)]
pub(crate) enum Credential {
    #[default]
    None,
    Fixed(MetadataValue<Ascii>),
    /// The file is read for each call, so a rotated token is used at once.
    File(PathBuf),
}

impl Credential {
    pub(crate) fn api_key(key: &str) -> Result<Self, ConfigError> {
        bearer(key).map(Self::Fixed).ok_or_else(|| ConfigError("the API key is not printable ASCII".into()))
    }

    /// Fails unless the file holds a token now.
    pub(crate) fn file(path: &Path) -> Result<Self, ConfigError> {
        read_token(path)?;
        Ok(Self::File(path.into()))
    }

    /// Makes a request that carries the token.
    pub(crate) async fn request<T>(&self, message: T) -> Result<Request<T>, Status> {
        let authorization = match self.clone() {
            Self::None => return Ok(Request::new(message)),
            Self::Fixed(authorization) => authorization,
            Self::File(path) => {
                let read = tokio::task::spawn_blocking(move || read_token(&path)).await;
                let read = read.map_err(|error| Status::from_error(error.into()))?;
                read.map_err(|error| Status::from_error(error.into()))?
            }
        };

        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", authorization);
        Ok(request)
    }
}

fn read_token(path: &Path) -> Result<MetadataValue<Ascii>, ConfigError> {
    let name = path.display();
    let text =
        std::fs::read_to_string(path).map_err(|error| ConfigError(format!("cannot read {name}: {error}")))?;
    bearer(text.trim_start_matches('\u{feff}'))
        .ok_or_else(|| ConfigError(format!("{name} holds no token; put only the token in it, on one line")))
}

/// Returns the header for a token, which may have been copied with its `Bearer`.
fn bearer(text: &str) -> Option<MetadataValue<Ascii>> {
    let text = text.trim();
    let token = text.strip_prefix("Bearer ").unwrap_or(text);
    if token.is_empty() || !token.is_ascii() {
        return None;
    }

    let mut header: MetadataValue<Ascii> = format!("Bearer {token}").parse().ok()?;
    header.set_sensitive(true);
    Some(header)
}

/// A credential and a namespace, as a hash, so that no secret is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Caller(pub(crate) [u8; 32]);

impl Caller {
    /// `namespace` must come from the message. Upstream authorises by that one, not by the header.
    pub(crate) fn new(
        certificate: &[u8],
        headers: &HeaderMap,
        credential_headers: &[HeaderName],
        namespace: &str,
    ) -> Self {
        let mut hash = Sha256::new();
        let mut add = |part: &[u8]| {
            hash.update((part.len() as u32).to_le_bytes());
            hash.update(part);
        };

        add(certificate);
        add(namespace.as_bytes());
        for name in credential_headers {
            for value in headers.get_all(name) {
                add(name.as_ref());
                add(value.as_bytes());
            }
        }
        Self(hash.finalize().into())
    }
}
