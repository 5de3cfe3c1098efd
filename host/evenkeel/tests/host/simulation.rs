//! `simulate`, `record` and `replay`, from the command line.

use evenkeel_test_guests::{Guest, misdeed};
use evenkeel_testbed::{assert_fails, succeed};
use serde_json::Value;

use crate::support::{evenkeel, keep_busy, start_server, write};

const SKEWED: &str = "duration = '20s'
[[load]]
rate = 60
[[worker]]
name = '<b>large'
initial = 30
[[worker]]
initial = 2
[expect]
min_jain = 0.95
";

#[test]
fn a_simulation_repeats_itself_draws_a_page_and_fails_on_a_missed_expectation() {
    let files = tempfile::tempdir().unwrap();
    write(&files, "skewed.toml", SKEWED);
    let simulate = |args: &[&str]| {
        let mut command = evenkeel();
        command.current_dir(&files).args(["simulate", "--seeds=2"]).args(args);
        command
    };

    let table = succeed(&mut simulate(&["skewed.toml", "--html=page.html"]));
    assert_eq!(table, succeed(&mut simulate(&["skewed.toml"])));
    assert_ne!(table, succeed(&mut simulate(&["skewed.toml", "--first-seed=9"])));

    let page = std::fs::read_to_string(files.path().join("page.html")).unwrap();
    assert!(page.contains("<svg"));
    assert!(page.contains("&#60;b&#62;large"));
    assert!(!page.contains("<b>large"));
    assert!(!page.contains("src="));

    let mut with_stock_behaviour = simulate(&["skewed.toml", "--policy=builtin:pass-through"]);
    assert_fails(&mut with_stock_behaviour, 1, "missed an expectation");
    assert_fails(&mut simulate(&["cold-strat"]), 2, "did you mean `cold-start`?");

    write(&files, "typo.toml", SKEWED.replace("rate", "rates"));
    for message in ["line 3", "did you mean `rate`"] {
        assert_fails(&mut simulate(&["typo.toml"]), 2, message);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_gives_the_recorded_verdicts_shows_where_another_policy_differs_and_reads_up_to_damage() {
    let server = start_server(&[]);
    let _load = keep_busy(&server, "worker").await;
    let file = server.data.path().join("live.rec");
    succeed(server.command(&["record", "--hook=poller", "--seconds=2", "-o"]).arg(&file));
    let replay = |args: &[&str]| -> Value {
        let output =
            evenkeel().current_dir(&server.data).args(["replay", "--json"]).args(args).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    };

    let same = replay(&["live.rec"]);
    let decisions = same["decisions"].as_u64().unwrap();
    assert!(decisions > 1 && same["identical"] == decisions && same["dropped"] == 0, "{same}");

    let exported = succeed(evenkeel().arg("replay").arg(&file).arg("--export=1"));
    assert!(exported.contains("assert_eq!(answer.weight, 1.0);"), "{exported}");

    write(&server.data, "other.wasm", Guest::poller("other").replacing(7).build());
    write(&server.data, "bad.wasm", Guest::poller("bad").always(misdeed::PANIC).build());
    let other = replay(&["live.rec", "--policy=other.wasm"]);
    assert!(other["identical"] == 0 && other["samples"][0]["number"] == 1, "{other}");
    assert_eq!(replay(&["live.rec", "--policy=bad.wasm"])["faults"], decisions);
    let text = succeed(evenkeel().arg("replay").arg(&file).arg("--policy=builtin:pass-through"));
    assert!(text.contains("feedback"));

    let bytes = std::fs::read(&file).unwrap();
    write(&server.data, "cut.rec", &bytes[..bytes.len() - 30]);
    let cut = replay(&["cut.rec"]);
    assert!(cut["identical"] == decisions - 1 && cut["dropped"].is_null(), "{cut}");
}

#[test]
fn a_scenarios_settings_for_no_policy_are_never_dropped_in_silence() {
    let files = tempfile::tempdir().unwrap();
    let simulate_with = |table: &str| {
        let scenario = format!("duration = '1s'\n[[load]]\nrate = 5\n[[worker]]\n[settings.{table}]");
        let mut command = evenkeel();
        command.args(["simulate", "--seeds=1", "--policy=builtin:pass-through"]);
        command.arg(write(&files, "scenario.toml", scenario));
        command
    };

    for message in ["`[settings.fair_share]` names no policy", "did you mean `fair-share`?"] {
        assert_fails(&mut simulate_with("fair_share"), 2, message);
    }

    let output = simulate_with("my-rule").output().unwrap();
    let warning = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && warning.contains("`[settings.my-rule]`"), "{warning}");
}

#[test]
fn a_scenario_after_check_with_no_equals_sign_gets_the_right_spelling() {
    for arguments in [["my.wasm", "--check", "fleet.toml"], ["--check", "fleet.toml", "my.wasm"]] {
        assert_fails(evenkeel().args(["policy", "upload"]).args(arguments), 2, "`--check=fleet.toml`");
    }
}
