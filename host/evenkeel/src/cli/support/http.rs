//! The TLS settings that the admin client and the registry client share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use evenkeel::Identity;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

use crate::support::text_file;

#[derive(Default)]
pub(crate) struct TlsFiles {
    /// The CAs to trust. By default they are the system's.
    pub(crate) ca: Option<PathBuf>,
    pub(crate) identity: Option<Identity>,
}

pub(crate) fn tls(files: &TlsFiles) -> anyhow::Result<TlsConfig> {
    let roots = match &files.ca {
        Some(path) => certificates_in(path)?,
        None => system_roots(),
    };

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let client_cert = files.identity.as_ref().map(|identity| client_cert(identity, &provider)).transpose()?;
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .root_certs(RootCerts::new_with_certs(&roots))
        .client_cert(client_cert)
        .build())
}

fn client_cert(identity: &Identity, provider: &CryptoProvider) -> anyhow::Result<ClientCert> {
    let chain = certificates_in(&identity.cert)?;
    let pem = text_file::read(&identity.key)?;
    let key_name = identity.key.display();
    let no_key = || format!("{key_name} holds no unencrypted private key in PEM; check the path");

    // The agent would panic at a key that is not the certificate's.
    let chain_der = chain.iter().map(|certificate| certificate.der().to_vec().into()).collect();
    let key_der = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().with_context(no_key)?;
    CertifiedKey::from_der(chain_der, key_der, provider).with_context(|| {
        format!("cannot use {} with {key_name}; give a certificate and its own key", identity.cert.display())
    })?;

    let key = PrivateKey::from_pem(pem.as_bytes()).with_context(no_key)?;
    Ok(ClientCert::new_with_certs(&chain, key))
}

fn certificates_in(path: &Path) -> anyhow::Result<Vec<Certificate<'static>>> {
    let pem = text_file::read(path)?;
    let mut certificates = Vec::new();
    for item in ureq::tls::parse_pem(pem.as_bytes()) {
        if let Ok(PemItem::Certificate(certificate)) = item {
            certificates.push(certificate);
        }
    }

    ensure!(!certificates.is_empty(), "{} holds no certificate in PEM; check the path", path.display());
    Ok(certificates)
}

fn system_roots() -> Vec<Certificate<'static>> {
    let found = rustls_native_certs::load_native_certs();
    found.certs.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}
