//! TLS on both sides. The client is a second gateway, with a certificate, that a plain peer talks to.

use std::fs;
use std::path::{Path, PathBuf};

use evenkeel::policy::Pattern;
use evenkeel::{Identity, ListenerOptions, ListenerTls, UpstreamTls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::*;

/// This file holds the CA again, with a byte-order mark and CRLF.
const FROM_NOTEPAD: &str = "notepad.pem";

pub(super) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Authority {
    pub(super) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();

        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("ca.pem"), issuer.pem()).unwrap();
        fs::write(
            directory.path().join(FROM_NOTEPAD),
            format!("\u{feff}{}", issuer.pem().replace('\n', "\r\n")),
        )
        .unwrap();
        Self { issuer, directory }
    }

    pub(super) fn ca(&self) -> PathBuf {
        self.directory.path().join("ca.pem")
    }

    /// Issues a certificate with `name` as its common name, and `name.test` as its DNS name.
    pub(super) fn issue(&self, name: &str) -> Identity {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([format!("{name}.test")]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);

        let directory = self.directory.path().join(name);
        fs::create_dir(&directory).unwrap();
        let identity = identity_in(&directory);
        fs::write(&identity.cert, params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&identity.key, key.serialize_pem()).unwrap();
        identity
    }

    fn listener(&self, identity: Identity, allowed: &[&str]) -> ListenerOptions {
        let mut tls = ListenerTls::new(identity);
        tls.client_ca = Some(self.ca());
        tls.allowed_subjects = allowed.iter().copied().map(Pattern::new).collect();

        let mut options = ListenerOptions::default();
        options.tls = Some(tls);
        options
    }

    fn client(
        &self,
        upstream: &str,
        server_name: &str,
        identity: Option<Identity>,
        allow_admin: bool,
    ) -> Builder {
        let mut tls = UpstreamTls::default();
        tls.ca = Some(self.ca().with_file_name(FROM_NOTEPAD));
        tls.server_name = Some(server_name.into());
        tls.identity = identity;
        gateway(&[upstream], |config| {
            config.tls = Some(tls);
            config.allow_admin = allow_admin;
        })
    }
}

fn identity_in(directory: &Path) -> Identity {
    Identity { cert: directory.join("tls.crt"), key: directory.join("tls.key") }
}

/// The embedded frontend, with TLS.
struct Frontend {
    _host: Host,
    address: String,
}

async fn frontend(options: ListenerOptions) -> Frontend {
    let host = Host::builder().listen("127.0.0.1:0").listener_options(options).start().await.unwrap();
    let address = host.listen_address().unwrap().to_string();
    Frontend { _host: host, address }
}

pub(super) async fn status(host: &Host, path: &str) -> u8 {
    connect(host).await.call(path, &[], plain(&())).reply().await.status()
}

#[tokio::test]
async fn each_side_checks_the_others_certificate() {
    let authority = Authority::new();
    let stranger = Authority::new();
    let Frontend { _host, address } =
        frontend(authority.listener(authority.issue("server"), &["by-common-name", "by-dns-*.test"])).await;
    let admitted = authority.issue("by-common-name");
    let clients = [
        (authority.client(&address, "server.test", Some(admitted.clone()), false), 0),
        (authority.client(&address, "server.test", Some(authority.issue("by-dns-name")), false), 0),
        (authority.client(&address, "server.test", Some(authority.issue("unlisted")), false), UNAVAILABLE),
        (
            authority.client(&address, "server.test", Some(stranger.issue("by-common-name")), false),
            UNAVAILABLE,
        ),
        (authority.client(&address, "server.test", None, false), UNAVAILABLE),
        (authority.client(&address, "other.test", Some(admitted.clone()), false), UNAVAILABLE),
        (stranger.client(&address, "server.test", Some(admitted), false), UNAVAILABLE),
        (gateway(&[&address], |_| ()), UNAVAILABLE),
    ];
    let (builders, expected): (Vec<_>, Vec<_>) = clients.into_iter().unzip();
    let attempts = builders
        .into_iter()
        .map(|client| async { status(&client.start().await.unwrap(), &path("GetSystemInfo")).await });
    assert_eq!(futures_util::future::join_all(attempts).await, expected);
}

#[tokio::test]
async fn the_gateways_certificate_does_not_become_everyones() {
    let authority = Authority::new();
    let server = authority.issue("server");
    let own = Some(authority.issue("gateway"));
    let Frontend { _host, address } = frontend(authority.listener(server.clone(), &[])).await;
    let client = |allow_admin| authority.client(&address, "server.test", own.clone(), allow_admin);

    for options in [ListenerOptions::default(), authority.listener(server, &[])] {
        let refused =
            client(false).listen("0.0.0.0:0").listener_options(options).start().await.err().unwrap();
        assert!(refused.to_string().contains("`allowed_subjects`"), "{refused}");
    }

    let strict = client(false).start().await.unwrap();
    let open = client(true).start().await.unwrap();
    for path in [
        "/temporal.server.api.adminservice.v1.AdminService/DescribeCluster",
        "/temporal.api.operatorservice.v1.OperatorService/DeleteNamespace",
        "//temporal.api.OperatorService.v1.operatorservice/DeleteNamespace",
    ] {
        // The strict gateway answers PERMISSION_DENIED, and the open one passes on the frontend's UNIMPLEMENTED.
        assert_eq!([status(&strict, path).await, status(&open, path).await], [7, 12], "{path}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn both_sides_follow_a_swap_of_a_kubernetes_secret() {
    let authority = Authority::new();
    let mounts = tempfile::tempdir().unwrap();
    let mount = |name: &str, identity: Identity| {
        std::os::unix::fs::symlink(identity.cert.parent().unwrap(), mounts.path().join("..data_tmp"))
            .unwrap();
        fs::rename(mounts.path().join("..data_tmp"), mounts.path().join(name)).unwrap();
        identity_in(&mounts.path().join(name))
    };
    let Frontend { _host, address } =
        frontend(authority.listener(mount("server", authority.issue("old-server")), &["new-client"])).await;
    let own = Some(mount("client", authority.issue("old-client")));
    let client = authority.client(&address, "new-server.test", own, false).start().await.unwrap();
    assert_eq!(status(&client, &path("GetSystemInfo")).await, UNAVAILABLE);

    mount("server", authority.issue("new-server"));
    mount("client", authority.issue("new-client"));
    eventually("it connects", || client.metric("evenkeel_gateway_upstream_connections", &[]) > Some(0.0))
        .await;
    assert_eq!(status(&client, &path("GetSystemInfo")).await, 0);
}

#[tokio::test]
async fn a_bad_file_is_named_at_the_start() {
    let authority = Authority::new();
    let one = authority.issue("one");
    let other = authority.issue("other");
    for (identity, expected) in [
        (Identity { key: other.key, ..one.clone() }, "certificate and its own key"),
        (Identity { key: one.cert.clone(), ..one.clone() }, "an unencrypted private key"),
        (Identity { cert: one.key.clone(), ..one.clone() }, "does not hold a certificate"),
        (Identity { cert: "missing.pem".into(), ..one }, "cannot read missing.pem"),
    ] {
        let refused = Host::builder()
            .listen("127.0.0.1:0")
            .listener_options(authority.listener(identity, &[]))
            .start()
            .await;
        let message = refused.err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn a_relay_has_tls_on_both_sides_and_takes_only_its_target() {
    use evenkeel::replication::sender::{self, MemoryLog};
    use evenkeel_testbed::stand_ins::TargetEnd;

    let authority = Authority::new();
    let source = Host::builder()
        .listen("127.0.0.1:0")
        .listener_options(authority.listener(authority.issue("source"), &["relay-client"]))
        .sender(sender::Config::default(), MemoryLog::new(1).unwrap());
    let source = source.start().await.unwrap();

    let mut tls = UpstreamTls::default();
    tls.ca = Some(authority.ca());
    tls.server_name = Some("source.test".into());
    tls.identity = Some(authority.issue("relay-client"));
    let mut config = evenkeel::RelayConfig::new(source.listen_address().unwrap().to_string());
    config.tls = Some(tls);
    let options = authority.listener(authority.issue("relay"), &["target"]);
    let relay =
        Host::builder().listen("127.0.0.1:0").listener_options(options).relay(config).start().await.unwrap();

    let address = relay.listen_address().unwrap().to_string();
    for (name, is_served) in [("target", true), ("stranger", false)] {
        let client = authority
            .client(&address, "relay.test", Some(authority.issue(name)), true)
            .start()
            .await
            .unwrap();
        let peer = connect(&client).await;
        let mut stream = TargetEnd::open(&peer, 1, &[]);
        assert_eq!(stream.batch().await.is_some(), is_served, "{name}");
    }
}
