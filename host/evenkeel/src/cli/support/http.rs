//! What the admin client and the registry client share.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};

use crate::support::text_file;

/// Trusts the CAs in this file, or with none, the system's.
pub(crate) fn tls(ca: Option<&Path>) -> anyhow::Result<TlsConfig> {
    let roots: Vec<_> = match ca {
        Some(path) => {
            let certificate = |item| {
                if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None }
            };
            let roots: Vec<_> =
                ureq::tls::parse_pem(text_file::read(path)?.as_bytes()).filter_map(certificate).collect();
            ensure!(!roots.is_empty(), "{} holds no certificate in PEM; check the path", path.display());
            roots
        }
        None => rustls_native_certs::load_native_certs()
            .certs
            .iter()
            .map(|der| Certificate::from_der(der).to_owned())
            .collect(),
    };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .root_certs(RootCerts::new_with_certs(&roots))
        .build())
}
