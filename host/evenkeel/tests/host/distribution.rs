//! Policies that come from a registry or a followed file, and their signatures.

use evenkeel::engine::Digest;
use evenkeel_test_guests::Guest;
use evenkeel_testbed::{Registry, Server, assert_fails, succeed};

use crate::support::{evenkeel, eventually, start_server, write};

/// Waits until the metrics of every host hold this text.
async fn all_show(hosts: &[Server], metric: &str) {
    eventually(metric, || hosts.iter().all(|host| host.metrics().contains(metric))).await;
}

/// Returns the labels of the active version's metric.
fn labels(name: &str, component: &[u8]) -> String {
    format!(r#"name="{name}",digest="{}""#, Digest::of(component))
}

#[tokio::test]
#[ignore = "needs an OCI registry and oras"]
async fn three_hosts_that_follow_a_tag_converge_ride_out_an_outage_and_pause_together() {
    let mut registry = Registry::start();
    let files = tempfile::tempdir().unwrap();
    let [one, two] = ["one", "two"].map(|name| Guest::poller(name).build());
    let reference = registry.push("stable", &one);
    let policy = format!("[[policy]]\nhook = 'poller'\nsource = '{reference}'");
    let file = write(&files, "policies.toml", &policy);
    let flags = ["--follow", file.to_str().unwrap(), "--set=policies.follow_interval=200ms"];
    let hosts: [Server; 3] = std::array::from_fn(|_| {
        let mut command = evenkeel();
        command.env("DOCKER_CONFIG", registry.docker_config());
        Server::start_with(command, tempfile::tempdir().unwrap(), &flags)
    });

    all_show(&hosts, &labels("one", &one)).await;
    let source = hosts[0].json(&["policy", "status"])["poller"]["active"]["source"].take();
    registry.push("stable", &two);
    all_show(&hosts, &labels("two", &two)).await;

    let inspect = |config| {
        let mut command = evenkeel();
        command.args(["policy", "inspect", source.as_str().unwrap()]).env("DOCKER_CONFIG", config);
        command
    };
    let inspection = succeed(&mut inspect(registry.docker_config()));
    assert!(inspection.contains(&Digest::of(&one).to_string()), "pinned");
    assert_fails(&mut inspect(files.path()), 2, "docker login");

    registry.stop();
    all_show(&hosts, "evenkeel_follow_in_sync 0").await;
    write(&files, "policies.toml", format!("paused = true\n{policy}"));
    all_show(&hosts, "evenkeel_policy_paused 1").await;

    let hosts = hosts.map(|host| host.kill_and_restart(&flags));
    assert!(hosts.iter().all(|host| host.metrics().contains(&labels("two", &two))));
    write(&files, "policies.toml", &policy);
    all_show(&hosts, "evenkeel_policy_paused 0").await;
}

#[tokio::test]
async fn a_followed_file_binds_policies_and_neither_a_mistake_nor_a_rollback_is_undone() {
    let files = tempfile::tempdir().unwrap();
    let own = Guest::poller("own").build();
    write(&files, "own.wasm", &own);
    let binding = "\u{feff}[[policy]]\r\nhook = 'poller'\r\nsource = 'own.wasm'\r\n";
    let file = write(&files, "policies.toml", format!("{binding}queue = 'gpu-*'"));
    let host = [start_server(&["--follow", file.to_str().unwrap(), "--set=policies.follow_interval=100ms"])];
    let poller = || host[0].json(&["policy", "status"])["poller"].take();

    all_show(&host, "evenkeel_follow_in_sync 1").await;
    assert_eq!(
        [&poller()["active"]["name"], &poller()["bindings"][0]["active"]["name"]],
        ["fair-share", "own"]
    );

    write(&files, "policies.toml", "[[policy]]\nhok = 'poller'");
    all_show(&host, "evenkeel_follow_in_sync 0").await;
    assert_eq!(poller()["bindings"][0]["active"]["name"], "own");

    write(&files, "policies.toml", binding);
    eventually("the binding ends", || {
        poller()["bindings"][0].is_null() && poller()["active"]["name"] == "own"
    })
    .await;
    all_show(&host, "evenkeel_follow_in_sync 1").await;

    succeed(&mut host[0].command(&["policy", "rollback", "--hook=poller"]));
    all_show(&host, "evenkeel_follow_in_sync 0").await;
    assert_eq!(poller()["active"]["name"], "fair-share");
}

#[tokio::test]
async fn with_a_trusted_key_no_way_in_takes_an_unsigned_or_altered_component() {
    let files = tempfile::tempdir().unwrap();
    let run = |args: &[&str]| succeed(evenkeel().current_dir(&files).arg("policy").args(args));
    write(&files, "unsigned.wasm", Guest::poller("signed").build());
    for key in ["ours", "theirs"] {
        run(&["keygen", key]);
        run(&["sign", "unsigned.wasm", "--key", key, "-o", &format!("{key}.wasm")]);
    }

    let mut altered = std::fs::read(files.path().join("ours.wasm")).unwrap();
    let name_offset = altered.windows(6).rposition(|bytes| bytes == b"signed").unwrap();
    altered[name_offset] = b'S';
    write(&files, "altered.wasm", altered);

    let trust = format!("--set=policies.trusted_keys=['{}']", files.path().join("ours.pub").display());
    let server = start_server(&[&trust]);
    for refused in ["unsigned.wasm", "theirs.wasm", "altered.wasm"] {
        assert_fails(server.command(&["policy", "upload", refused]).current_dir(&files), 1, "sign");
    }
    succeed(server.command(&["policy", "upload", "ours.wasm"]).current_dir(&files));

    let follow = |source| {
        let throttle = "[[policy]]\nhook = 'throttle'\nsource = 'builtin:pass-through'";
        let poller = format!("[[policy]]\nhook = 'poller'\nsource = '{source}'");
        write(&files, "policies.toml", format!("{throttle}\n{poller}"))
    };
    let host = [start_server(&[&trust, "--follow", follow("unsigned.wasm").to_str().unwrap()])];
    all_show(&host, r#"hook="throttle",name="pass-through""#).await;
    follow("ours.wasm");
    all_show(&host, "evenkeel_follow_in_sync 1").await;

    let history = host[0].json(&["policy", "history"]);
    let poller_changes = history.as_array().unwrap().iter().filter(|entry| entry["hook"] == "poller");
    assert_eq!(poller_changes.count(), 1, "{history}");
}
