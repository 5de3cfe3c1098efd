//! What a host says and does when the file that it follows is absent, wrong or pauses it.

use evenkeel_test_guests::Guest;
use evenkeel_testbed::{Server, assert_fails, http, succeed};
use serde_json::{Value, json};

use crate::support::{evenkeel, eventually, start_server, write};

const FAIR_SHARE: &str = "[[policy]]\nhook = 'poller'\nsource = 'builtin:fair-share'\n";

fn is_ready(host: &Server) -> bool {
    http().get(format!("http://{}/readyz", host.admin)).call().unwrap().status() == 200
}

pub(crate) fn follow_status(host: &Server) -> Value {
    let request = http().get(format!("http://{}/v1/host", host.admin));
    let mut response =
        request.header("authorization", format!("Bearer {}", host.token("read"))).call().unwrap();
    let mut info: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
    info["follow_status"].take()
}

pub(crate) async fn until_in_sync(host: &Server) {
    eventually("the host is in sync", || follow_status(host)["in_sync"] == true).await;
}

/// Waits for this cause, and checks that the API, the command and the metrics agree on it.
pub(crate) async fn until_out_of_sync(host: &Server, cause: &str, problem: &str) {
    eventually(problem, || {
        let status = follow_status(host);
        status["cause"] == cause && status["problem"].as_str().unwrap().contains(problem)
    })
    .await;

    let text = succeed(&mut host.command(&["policy", "status"]));
    assert!(text.starts_with("OUT OF SYNC") && text.contains(problem), "{text}");
    assert_eq!(host.json(&["policy", "status"])["follow_status"]["cause"], cause);
    let metrics = host.metrics();
    assert!(metrics.contains("evenkeel_follow_in_sync 0"), "{metrics}");
    assert!(metrics.contains(&format!("evenkeel_follow_out_of_sync{{cause=\"{cause}\"}} 1")), "{metrics}");
}

#[tokio::test]
async fn a_new_host_is_not_ready_until_it_has_followed_its_file_and_then_stays_ready() {
    let files = tempfile::tempdir().unwrap();
    let path = files.path().join("policies.toml");
    let flags = ["--follow", path.to_str().unwrap()];
    let host = start_server(&flags);
    until_out_of_sync(&host, "file", "cannot read").await;
    assert!(!is_ready(&host));

    write(&files, "policies.toml", format!("{FAIR_SHARE}settings = {{ withold_only = true }}"));
    until_out_of_sync(&host, "refused", "withold_only").await;
    assert!(!is_ready(&host));

    write(&files, "policies.toml", format!("{FAIR_SHARE}settings = {{ withhold_only = true }}"));
    until_in_sync(&host).await;
    assert!(is_ready(&host) && !host.metrics().contains("out_of_sync"));
    assert!(succeed(&mut host.command(&["policy", "status"])).starts_with("In sync with"));

    std::fs::remove_file(&path).unwrap();
    until_out_of_sync(&host, "file", "cannot read").await;
    assert!(is_ready(&host));

    let host = host.kill_and_restart(&flags);
    until_out_of_sync(&host, "file", "cannot read").await;
    assert!(is_ready(&host), "it has stored policies");
}

#[tokio::test]
async fn an_appended_pause_holds_before_the_ports_open_and_outlasts_a_broken_file() {
    let files = tempfile::tempdir().unwrap();
    let path = write(&files, "policies.toml", format!("{FAIR_SHARE}paused = true\n"));
    let flags = ["--follow", path.to_str().unwrap()];
    let host = start_server(&flags);
    assert!(host.metrics().contains("evenkeel_policy_paused 1"));
    until_in_sync(&host).await;
    assert!(succeed(&mut host.command(&["policy", "status"])).contains("WARNING: `paused = true` is inside"));
    let checked = succeed(evenkeel().args(["config", "check", "--json"]).args(flags));
    assert!(checked.contains("`paused = true` is inside"), "{checked}");

    write(&files, "policies.toml", format!("{FAIR_SHARE}{FAIR_SHARE}"));
    until_out_of_sync(&host, "file", "two poller policies").await;
    assert!(host.metrics().contains("evenkeel_policy_paused 1"));

    write(&files, "policies.toml", FAIR_SHARE);
    eventually("the pause ends", || host.metrics().contains("evenkeel_policy_paused 0")).await;
}

#[tokio::test]
async fn a_key_that_leaves_the_file_returns_to_its_default() {
    let files = tempfile::tempdir().unwrap();
    let path = write(&files, "policies.toml", FAIR_SHARE);
    let host = start_server(&["--follow", path.to_str().unwrap()]);
    let terms = || {
        let active = host.json(&["policy", "status"])["poller"]["active"].take();
        json!([active["budgets"]["fuel"], active["budgets"]["memory_bytes"], active["settings"]])
    };
    let usual = terms();

    for (key, changed) in [
        ("fuel = 1500000", json!([1_500_000, usual[1], {}])),
        ("memory_mib = 16", json!([usual[0], 16 << 20, {}])),
        ("settings.withhold_only = true", json!([usual[0], usual[1], {"withhold_only": true}])),
    ] {
        write(&files, "policies.toml", format!("{FAIR_SHARE}{key}"));
        eventually(key, || terms() == changed).await;
        write(&files, "policies.toml", FAIR_SHARE);
        eventually("the default returns", || terms() == usual).await;
    }
}

#[tokio::test]
async fn a_barred_digest_is_taken_again_as_soon_as_it_is_unbarred() {
    let files = tempfile::tempdir().unwrap();
    write(&files, "own.wasm", Guest::poller("own").build());
    let path = write(&files, "policies.toml", "[[policy]]\nhook = 'poller'\nsource = 'own.wasm'");
    let host = start_server(&["--follow", path.to_str().unwrap(), "--set=policies.follow_interval=1h"]);
    until_in_sync(&host).await;

    succeed(&mut host.command(&["policy", "rollback", "--hook=poller"]));
    until_out_of_sync(&host, "barred", "evenkeel policy unbar --hook poller").await;

    succeed(&mut host.command(&["policy", "unbar", "--hook=poller"]));
    until_in_sync(&host).await;
    assert_eq!(host.json(&["policy", "status"])["poller"]["active"]["name"], "own");
}

#[test]
fn a_check_refuses_what_would_put_every_host_out_of_sync() {
    let files = tempfile::tempdir().unwrap();
    write(&files, "own.wasm", Guest::poller("own").build());
    succeed(evenkeel().current_dir(&files).args(["policy", "keygen", "key"]));
    let check = |source: &str, more: &str| {
        write(&files, "policies.toml", format!("[[policy]]\nhook = 'poller'\nsource = '{source}'\n{more}"));
        let mut command = evenkeel();
        command.current_dir(&files).args(["config", "check", "--follow=policies.toml"]);
        command
    };

    let remote = format!("oci://{}/a:v1", evenkeel_testbed::free_address());
    for (source, more, code, message) in [
        ("builtin:fair-share", "settings = { withold_only = true }", 1, "`withold_only`"),
        ("builtin:noisy-neighbor", "", 1, "poller"),
        ("absent.wasm", "", 2, "cannot read absent.wasm"),
        (&remote, "fuel = 999999999", 1, "policies.max_poller_fuel"),
        (&remote, "queue = ''", 1, "a pattern is"),
    ] {
        assert_fails(&mut check(source, more), code, message);
    }
    assert_fails(check("own.wasm", "").arg("--set=policies.trusted_keys=['key.pub']"), 1, "sign");
    succeed(&mut check(&remote, "fuel = 1\nsettings.anything = 1"));
}

#[tokio::test]
async fn the_file_takes_a_candidate_through_its_stages_and_can_drop_it() {
    const TENANTS: &str = "[[policy]]\nhook = 'admission'\nsource = 'builtin:fair-tenants'\n";
    let files = tempfile::tempdir().unwrap();
    let path = write(&files, "policies.toml", "paused = false");
    let host = start_server(&["--follow", path.to_str().unwrap()]);

    for (text, active, candidate, stage) in [
        (format!("{TENANTS}shadow = true"), 0, json!(1), json!("shadow")),
        (
            format!("{TENANTS}canary = 10\nguards = {{ max_refusals = 0.2 }}"),
            0,
            json!(1),
            json!({ "canary": 10.0 }),
        ),
        ("paused = false".into(), 0, Value::Null, Value::Null),
        (format!("{TENANTS}canary = 50"), 0, json!(2), json!({ "canary": 50.0 })),
        (TENANTS.into(), 2, Value::Null, Value::Null),
    ] {
        write(&files, "policies.toml", &text);
        eventually(&text, || {
            let hook = host.json(&["policy", "status"])["admission"].take();
            hook["active"]["number"] == active
                && hook["candidate"]["number"] == candidate
                && hook["candidate"]["stage"] == stage
        })
        .await;
        until_in_sync(&host).await;
    }

    // No worker polls, so this canary has nothing to rule yet.
    write(&files, "policies.toml", format!("{FAIR_SHARE}canary = 100"));
    let stage = || host.json(&["policy", "status"])["poller"]["candidate"]["stage"].take();
    eventually("it waits as a shadow", || stage() == "shadow").await;
    until_in_sync(&host).await;

    for (text, problem) in [
        (format!("{TENANTS}shadow = true\ncanary = 5"), "remove one of the two"),
        (format!("{TENANTS}shadow = true\n{TENANTS}canary = 5"), "one at a time"),
        (format!("{TENANTS}guards = {{ max_faults = 1 }}"), "is no `shadow` or `canary`"),
    ] {
        write(&files, "policies.toml", text);
        until_out_of_sync(&host, "file", problem).await;
    }
}
