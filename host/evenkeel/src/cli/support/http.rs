//! The TLS settings that the admin client and the registry client share.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};

use crate::support::text_file;

/// Trusts the CAs in this file, or with none, the system's.
pub(crate) fn tls(ca: Option<&Path>) -> anyhow::Result<TlsConfig> {
    let roots = match ca {
        Some(path) => roots_in_file(path)?,
        None => system_roots(),
    };

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .root_certs(RootCerts::new_with_certs(&roots))
        .build())
}

fn roots_in_file(path: &Path) -> anyhow::Result<Vec<Certificate<'static>>> {
    let pem = text_file::read(path)?;
    let mut roots = Vec::new();
    for item in ureq::tls::parse_pem(pem.as_bytes()) {
        if let Ok(PemItem::Certificate(certificate)) = item {
            roots.push(certificate);
        }
    }

    ensure!(!roots.is_empty(), "{} holds no certificate in PEM; check the path", path.display());
    Ok(roots)
}

fn system_roots() -> Vec<Certificate<'static>> {
    let found = rustls_native_certs::load_native_certs();
    found.certs.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}
