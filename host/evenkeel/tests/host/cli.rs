//! The binary, as an operator uses it.

use evenkeel_test_guests::Guest;
use evenkeel_testbed::{assert_fails, succeed};
use serde_json::{Value, json};

use crate::support::{evenkeel, start_server, write};

#[test]
fn an_upload_survives_a_kill_and_rolls_back() {
    let server = start_server(&["--config", "examples/evenkeel.toml"]);
    let component = write(&server.data, "mine.wasm", Guest::poller("mine").build());
    let settings = write(&server.data, "settings.toml", "\u{feff}withhold_only = true\r\n");

    succeed(server.command(&["policy", "upload", "builtin:fair-share", "--settings"]).arg(settings));
    let uploaded = succeed(server.command(&["policy", "upload"]).arg(component));
    assert!(uploaded.starts_with("poller now runs mine (version 2, sha256:"));
    let before = server.json(&["policy", "status"]);

    let server = server.kill_and_restart(&[]);
    assert_eq!(server.json(&["policy", "status"]), before);
    let poller = &before["poller"];
    assert_eq!(
        json!([poller["active"]["name"], poller["candidate"], poller["decisions"], poller["faults"]]),
        json!(["mine", null, 0, 0])
    );

    let changes = server.json(&["policy", "rollback", "--hook", "poller"]);
    assert_eq!(changes[0]["active"]["settings"], json!({"withhold_only": true}));
    let history = succeed(&mut server.command(&["policy", "history"]));
    assert!(history.ends_with("rolled back from version 2\n"));
    let status = succeed(&mut server.command(&["policy", "status"]));
    assert!(status.contains("poller version 1 settings: {\"withhold_only\":true}"));
}

#[test]
fn a_bad_policy_exits_1_and_a_command_that_cannot_run_exits_2() {
    let server = start_server(&[]);
    let file = |name: &str, content: &[u8]| write(&server.data, name, content).to_str().unwrap().to_owned();
    let module = file("module.wasm", &Guest::poller("a").module());
    let huge = file("huge.wasm", &vec![0; (32 << 20) + 1]);
    let unknown_key = file("unknown.json", br#"{"nevr": []}"#);
    let broken_toml = file("broken.toml", b"a = 1\nb: 2");

    for verb in ["upload", "inspect"] {
        for (args, code, message) in [
            (&["Cargo.toml"][..], 1, "not WebAssembly"),
            (&[&module], 1, "core Wasm module"),
            (&[&huge], 1, "over the limit"),
            (&["builtin:fairshare"], 1, "the built-ins are fair-share"),
            (&["builtin:noisy-neighbor", "--settings", &unknown_key], 1, "`nevr`"),
            (&["builtin:fair-share", "--settings", &broken_toml], 1, "line 2"),
            (&["fair-share"], 2, "write builtin:fair-share"),
            (&["missing.wasm"], 2, "cannot read missing.wasm"),
            (&["examples"], 2, "policy build"),
        ] {
            assert_fails(server.command(&["policy", verb]).args(args), code, message);
        }
    }
    assert_eq!(server.json(&["policy", "history"]), json!([]));

    let mut rollback = server.command(&["policy", "rollback", "--hook", "poller"]);
    assert_fails(&mut rollback, 2, "already runs its built-in");
    let mut upload = server.command(&["policy", "upload", &module]);
    assert_fails(upload.env("EVENKEEL_TOKEN", "wrong"), 2, "refused the admin token");
    let mut second_host = server.command(&["serve", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0"]);
    assert_fails(&mut second_host, 2, "another evenkeel is using");

    let other_data = tempfile::tempdir().unwrap();
    let assert_serve_fails = |flags: &[&str], message| {
        let mut command = evenkeel();
        command.args(["serve", "--admin=127.0.0.1:0", "--data-dir"]).arg(other_data.path()).args(flags);
        assert_fails(&mut command, 2, message);
    };
    assert_serve_fails(&["--listen", &server.listen], "choose another address");
    assert_serve_fails(
        &["--listen=127.0.0.1:0", "--set=matcher.long_poll_timeout=1h"],
        "at most `matcher.idle_timeout`",
    );
    assert_serve_fails(&["--listen=127.0.0.1:0", "--replicate-from=localhost"], "HOST:PORT");

    let mut status = server.command(&["policy", "status"]);
    drop(server.process);
    assert_fails(&mut status, 2, "start `evenkeel serve`");
}

#[cfg(unix)]
#[test]
fn the_token_is_private_and_sigterm_is_a_clean_exit() {
    use std::os::unix::fs::PermissionsExt;

    let mut server = start_server(&[]);
    let token_file = std::fs::metadata(server.data.path().join("admin-token")).unwrap();
    assert_eq!(token_file.permissions().mode() & 0o777, 0o600);

    server.process.terminate();
    assert!(server.process.0.wait().unwrap().success());
}

#[test]
#[ignore = "measures in real time, so it needs the machine to itself"]
fn the_demo_avoids_a_slow_worker_levels_the_others_and_isolates_a_flood() {
    let report: Value = serde_json::from_str(&succeed(evenkeel().args(["demo", "--json"]))).unwrap();
    println!("{report}");
    crate::compatibility::assert_demo_keeps_its_keys(&report);

    let spread = |phase: &str| {
        let shares: Vec<f64> = serde_json::from_value(report[phase]["poller_shares"].clone()).unwrap();
        let largest = shares.iter().copied().fold(0.0, f64::max);
        let smallest = shares.iter().copied().fold(100.0, f64::min);
        largest / smallest
    };
    assert!(spread("before") >= 2.0);
    assert!(spread("after") <= 1.25);

    let latency = |phase: &str| report[phase]["mean_task_latency_ms"].as_u64().unwrap();
    assert!(latency("before") > latency("after"));

    let quiet_lag = |phase: &str| report[phase]["quiet_lag_p99_ms"].as_u64().unwrap();
    assert!(quiet_lag("before") > quiet_lag("after"));
}

#[test]
#[ignore = "needs Rust's Wasm target"]
fn a_custom_policy_builds_and_goes_live() {
    let server = start_server(&[]);
    let component = server.data.path().join("keep-warm.wasm");
    let built = succeed(evenkeel().args(["policy", "build", "examples/custom-policy", "-o"]).arg(&component));
    assert!(built.contains("give --settings (missing field `queues`)"), "{built}");

    let settings = "examples/custom-policy/settings.toml";
    succeed(server.command(&["policy", "upload", "--settings", settings]).arg(&component));
    assert_eq!(server.json(&["policy", "status"])["poller"]["active"]["name"], "keep-warm");
}
