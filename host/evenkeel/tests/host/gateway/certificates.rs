//! Certificates that are self-signed, or outside their dates.

use std::fs;
use std::path::Path;

use evenkeel::{Identity, ListenerOptions, ListenerTls, UpstreamTls};
use evenkeel_testbed::assert_fails;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

use super::tls::status;
use super::*;
use crate::support::evenkeel;

const EXPIRY: &str = "evenkeel_certificate_expiry_timestamp_seconds";

/// Writes a certificate for `NAME.test` that is marked as a CA, as `openssl req -x509` does.
fn self_signed(directory: &Path, name: &str, years: std::ops::Range<i32>) -> Identity {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new([format!("{name}.test")]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_before = date_time_ymd(years.start, 1, 1);
    params.not_after = date_time_ymd(years.end, 1, 1);

    let identity =
        Identity { cert: directory.join(format!("{name}.crt")), key: directory.join(format!("{name}.key")) };
    fs::write(&identity.cert, params.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(&identity.key, key.serialize_pem()).unwrap();
    identity
}

fn start_of(year: i32) -> Option<f64> {
    Some(date_time_ymd(year, 1, 1).unix_timestamp() as f64)
}

async fn server(identity: &Identity, client_ca: Option<&Identity>) -> Host {
    let mut tls = ListenerTls::new(identity.clone());
    tls.client_ca = client_ca.map(|ca| ca.cert.clone());
    let mut options = ListenerOptions::default();
    options.tls = Some(tls);
    Host::builder().listen("127.0.0.1:0").listener_options(options).start().await.unwrap()
}

async fn client(server: &Host, ca: &Identity, server_name: &str, own: Option<&Identity>) -> Host {
    let mut tls = UpstreamTls::default();
    tls.ca = Some(ca.cert.clone());
    tls.server_name = Some(server_name.into());
    tls.identity = own.cloned();
    let upstream = server.listen_address().unwrap().to_string();
    gateway(&[&upstream], |config| config.tls = Some(tls)).start().await.unwrap()
}

#[tokio::test]
async fn a_self_signed_ca_serves_as_its_own_certificate_on_either_side() {
    let directory = tempfile::tempdir().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let ours = self_signed(directory.path(), "server", 2020..2200);
    let worker = self_signed(directory.path(), "worker", 2020..2201);
    let lookalike = self_signed(elsewhere.path(), "server", 2020..2200);
    let server = server(&ours, Some(&worker)).await;

    let good = client(&server, &ours, "server.test", Some(&worker)).await;
    eventually("it connects", || good.metric("evenkeel_gateway_upstream_connections", &[]) > Some(0.0)).await;
    assert_eq!(status(&good, &path("GetSystemInfo")).await, 0);
    assert_eq!(good.metric(EXPIRY, &["gateway"]), start_of(2201));
    assert_eq!(good.metric(EXPIRY, &["gateway_ca"]), start_of(2200));
    assert_eq!(server.metric(EXPIRY, &["listener_ca"]), start_of(2201));

    let wrong_name = client(&server, &ours, "other.test", Some(&worker)).await;
    let wrong_ca = client(&server, &lookalike, "server.test", Some(&worker)).await;
    let wrong_client = client(&server, &ours, "server.test", Some(&lookalike)).await;
    let path = path("GetSystemInfo");
    let refusals = [&wrong_name, &wrong_ca, &wrong_client].map(|client| status(client, &path));
    assert_eq!(futures_util::future::join_all(refusals).await, [UNAVAILABLE; 3]);
}

#[tokio::test]
async fn a_certificate_outside_its_dates_does_not_replace_a_good_one() {
    let directory = tempfile::tempdir().unwrap();
    let in_use = self_signed(directory.path(), "server", 2020..2200);
    let server = server(&in_use, None).await;

    for years in [2020..2021, 2199..2201] {
        self_signed(directory.path(), "server", years);
        // The files are checked every two seconds, so these ten seconds pass several checks, and take no time.
        tokio::time::pause();
        tokio::time::sleep(std::time::Duration::from_secs(10)).await;
        tokio::time::resume();
        assert_eq!(server.metric(EXPIRY, &["listener"]), start_of(2200));
    }

    self_signed(directory.path(), "server", 2020..2202);
    eventually("the renewal is used", || server.metric(EXPIRY, &["listener"]) == start_of(2202)).await;
}

#[test]
fn config_check_refuses_an_expired_certificate_in_each_role() {
    let directory = tempfile::tempdir().unwrap();
    let expired = self_signed(directory.path(), "old", 2020..2021);
    for (section, role) in [
        ("listener.tls", "--set=upstream=[]"),
        ("access.tls", "--set=upstream=[]"),
        ("gateway.tls", "--set=upstream=['127.0.0.1:1']"),
    ] {
        let mut check = evenkeel();
        check.args(["config", "check", role]);
        check.arg(format!("--set={section}.cert={}", expired.cert.display()));
        check.arg(format!("--set={section}.key={}", expired.key.display()));
        assert_fails(&mut check, 2, "old.crt expired on");
    }
}
