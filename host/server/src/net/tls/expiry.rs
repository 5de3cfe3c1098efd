//! When certificates are valid, and the report of when those in use expire.

use std::path::Path;
use std::sync::Arc;

use evenkeel_metrics::{Metric, Report, Sink};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use x509_parser::certificate::Validity;
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;

use super::wrong_content;
use crate::ConfigError;

static EXPIRY: Metric = Metric::gauge(
    "evenkeel_certificate_expiry_timestamp_seconds",
    "When a certificate in use expires, in Unix time.",
    &["role"],
);

/// The dates of the certificates in one set of TLS files.
#[derive(Clone, Default)]
pub(super) struct Dates {
    /// When the host's own certificate is valid.
    pub(super) own: Option<Validity>,
    /// When the last of the CAs expires. A file may keep an outgoing CA beside its successor.
    pub(super) last_ca_expiry: Option<ASN1Time>,
}

impl Dates {
    /// Refuses a certificate that is not valid yet, as when its issuer's clock is ahead.
    pub(super) fn check_begun(&self) -> Result<(), ConfigError> {
        match &self.own {
            Some(own) if own.not_before > ASN1Time::now() => Err(ConfigError(format!(
                "the new certificate is not valid before {}, and will be used from then",
                own.not_before
            ))),
            _ => Ok(()),
        }
    }
}

/// Returns when the certificate from the file at `path` is valid, unless that time has passed.
pub(super) fn unexpired(path: &Path, der: &CertificateDer<'_>) -> Result<Validity, ConfigError> {
    let validity = validity(der).ok_or_else(|| wrong_content(path, "a certificate"))?;
    if validity.not_after < ASN1Time::now() {
        return Err(ConfigError(format!(
            "the certificate in {} expired on {}; renew it, or correct this machine's clock",
            path.display(),
            validity.not_after
        )));
    }
    Ok(validity)
}

pub(super) fn validity(der: &CertificateDer<'_>) -> Option<Validity> {
    let (_, certificate) = parse_x509_certificate(der).ok()?;
    Some(certificate.validity().clone())
}

/// When one certificate in use expires.
#[derive(Debug, Serialize, Deserialize)]
pub struct CertificateExpiry {
    /// What the certificate is for. The role of a file of CAs ends in `_ca`.
    pub role: String,
    /// The end of its validity, in Unix time.
    pub expires_at_seconds: i64,
}

/// The certificates that a host has in use. It follows their reloads.
#[derive(Clone, Default)]
pub struct Certificates {
    in_use: Vec<InUse>,
}

#[derive(Clone)]
struct InUse {
    role: &'static str,
    dates: Arc<Mutex<Dates>>,
}

impl Certificates {
    pub(super) fn of(role: &'static str, dates: Arc<Mutex<Dates>>) -> Self {
        Self { in_use: vec![InUse { role, dates }] }
    }

    /// Adds the certificates of another part of the host.
    pub fn include(&mut self, other: Self) {
        self.in_use.extend(other.in_use);
    }

    /// Returns when each expires.
    pub fn expiries(&self) -> Vec<CertificateExpiry> {
        let mut expiries = Vec::new();
        for InUse { role, dates } in &self.in_use {
            let dates = dates.lock();
            if let Some(own) = &dates.own {
                let expires_at_seconds = own.not_after.timestamp();
                expiries.push(CertificateExpiry { role: String::from(*role), expires_at_seconds });
            }
            if let Some(expiry) = dates.last_ca_expiry {
                let expires_at_seconds = expiry.timestamp();
                expiries.push(CertificateExpiry { role: format!("{role}_ca"), expires_at_seconds });
            }
        }
        expiries
    }
}

impl Report for Certificates {
    fn report(&self, sink: &mut dyn Sink) {
        for expiry in self.expiries() {
            sink.sample(&EXPIRY, &[&expiry.role], expiry.expires_at_seconds as f64);
        }
    }
}
