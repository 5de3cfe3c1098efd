//! The binary, as an operator uses it.

use std::fs;

use evenkeel_test_guests::Guest;
use evenkeel_testbed::{assert_fails, succeed};
use serde_json::{Value, json};

use crate::support::{evenkeel, start_server};

#[test]
fn an_upload_survives_a_kill_and_rolls_back() {
    let server = start_server(&["--config", "examples/evenkeel.toml"]);
    let (component, settings) =
        (server.data.path().join("mine.wasm"), server.data.path().join("settings.toml"));
    fs::write(&component, Guest::poller("mine").build()).unwrap();
    fs::write(&settings, "\u{feff}withhold_only = true\r\n").unwrap();
    succeed(server.command(&["policy", "upload", "builtin:fair-share", "--settings"]).arg(settings));
    assert!(
        succeed(server.command(&["policy", "upload"]).arg(component))
            .starts_with("poller now runs mine (version 2, sha256:")
    );
    let before = server.json(&["policy", "status"]);

    let server = server.kill_and_restart(&[]);
    assert_eq!(server.json(&["policy", "status"]), before);
    let poller = &before["poller"];
    assert_eq!(
        json!([poller["active"]["name"], poller["candidate"], poller["decisions"], poller["faults"]]),
        json!(["mine", null, 0, 0])
    );
    assert_eq!(
        server.json(&["policy", "rollback", "--hook", "poller"])[0]["active"]["settings"],
        json!({"withhold_only": true})
    );
    assert!(succeed(&mut server.command(&["policy", "history"])).ends_with("rolled back from version 2\n"));
    assert!(
        succeed(&mut server.command(&["policy", "status"]))
            .contains("poller version 1 settings: {\"withhold_only\":true}")
    );
}

#[test]
fn a_bad_policy_exits_1_and_a_command_that_cannot_run_exits_2() {
    let server = start_server(&[]);
    let file = |name: &str, content: &[u8]| {
        let path = server.data.path().join(name);
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let (module, huge) =
        (file("module.wasm", &Guest::poller("a").module()), file("huge.wasm", &vec![0; (32 << 20) + 1]));
    let (unknown_key, no_toml) =
        (file("unknown.json", br#"{"nevr": []}"#), file("broken.toml", b"a = 1\nb: 2"));
    for verb in ["upload", "inspect"] {
        for (args, code, message) in [
            (&["Cargo.toml"][..], 1, "not WebAssembly"),
            (&[&module], 1, "core Wasm module"),
            (&[&huge], 1, "over the limit"),
            (&["builtin:fairshare"], 1, "the built-ins are fair-share"),
            (&["builtin:noisy-neighbor", "--settings", &unknown_key], 1, "`nevr`"),
            (&["builtin:fair-share", "--settings", &no_toml], 1, "line 2"),
            (&["fair-share"], 2, "write builtin:fair-share"),
            (&["missing.wasm"], 2, "cannot read missing.wasm"),
            (&["examples"], 2, "policy build"),
        ] {
            assert_fails(server.command(&["policy", verb]).args(args), code, message);
        }
    }
    assert_eq!(server.json(&["policy", "history"]), json!([]));

    assert_fails(
        &mut server.command(&["policy", "rollback", "--hook", "poller"]),
        2,
        "already runs its built-in",
    );
    assert_fails(
        server.command(&["policy", "upload", &module]).env("EVENKEEL_TOKEN", "wrong"),
        2,
        "refused the admin token",
    );
    assert_fails(
        &mut server.command(&["serve", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0"]),
        2,
        "another evenkeel is using",
    );
    let other = tempfile::tempdir().unwrap();
    let serve = |flags: &[&str], message| {
        assert_fails(
            evenkeel().args(["serve", "--admin=127.0.0.1:0", "--data-dir"]).arg(other.path()).args(flags),
            2,
            message,
        );
    };
    serve(&["--listen", &server.listen], "choose another address");
    serve(&["--listen=127.0.0.1:0", "--set=matcher.long_poll_timeout=1h"], "at most `matcher.idle_timeout`");
    serve(&["--listen=127.0.0.1:0", "--replicate-from=localhost"], "HOST:PORT");

    let mut status = server.command(&["policy", "status"]);
    drop(server.process);
    assert_fails(&mut status, 2, "start `evenkeel serve`");
}

#[cfg(unix)]
#[test]
fn the_token_is_private_and_sigterm_is_a_clean_exit() {
    use std::os::unix::fs::PermissionsExt;

    let mut server = start_server(&[]);
    assert_eq!(
        fs::metadata(server.data.path().join("admin-token")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    server.process.terminate();
    assert!(server.process.0.wait().unwrap().success());
}

#[test]
#[ignore = "measures in real time, so it needs the machine to itself"]
fn the_demo_levels_its_workers() {
    let report: Value = serde_json::from_str(&succeed(evenkeel().args(["demo", "--json"]))).unwrap();
    println!("{report}");
    let spread = |phase: &str| {
        let shares =
            report[phase]["poller_shares"].as_array().unwrap().iter().map(|share| share.as_f64().unwrap());
        shares.clone().fold(0.0, f64::max) / shares.fold(100.0, f64::min)
    };
    assert!(spread("before") >= 2.0 && spread("after") <= 1.25);
    let [before, after] =
        ["before", "after"].map(|phase| report[phase]["quiet_lag_p99_ms"].as_u64().unwrap());
    assert!(before > after);
}

#[test]
#[ignore = "needs Rust's Wasm target"]
fn a_custom_policy_builds_and_goes_live() {
    let server = start_server(&[]);
    let component = server.data.path().join("keep-warm.wasm");
    let built = succeed(evenkeel().args(["policy", "build", "examples/custom-policy", "-o"]).arg(&component));
    assert!(built.contains("give --settings (missing field `queues`)"), "{built}");
    succeed(
        server
            .command(&["policy", "upload", "--settings", "examples/custom-policy/settings.toml"])
            .arg(&component),
    );
    assert_eq!(server.json(&["policy", "status"])["poller"]["active"]["name"], "keep-warm");
}
