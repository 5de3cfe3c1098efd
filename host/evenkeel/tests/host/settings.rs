//! The settings of `serve`, its logs, and shell completions.

use std::process::Stdio;

use evenkeel_testbed::{Server, assert_fails, succeed};
use serde_json::Value;

use crate::support::{evenkeel, write};

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let files = tempfile::tempdir().unwrap();
    let file = write(&files, "evenkeel.toml", "\u{feff}listen = '127.0.0.1:1'\r\n");
    let check = |environment: &[(&str, &str)], flags: &[&str]| {
        let mut command = evenkeel();
        command.args(["config", "check", "--config"]).arg(&file).args(flags);
        succeed(command.envs(environment.to_vec()))
    };

    let environment = [("EVENKEEL__LISTEN", "127.0.0.1:2")];
    assert!(check(&[], &[]).contains("127.0.0.1:1"));
    assert!(check(&environment, &[]).contains("127.0.0.1:2"));
    assert!(check(&environment, &["--set=listen=127.0.0.1:3"]).contains("127.0.0.1:3"));
}

#[test]
fn a_mistake_gets_its_line_and_the_nearest_key() {
    let files = tempfile::tempdir().unwrap();
    let file = write(&files, "evenkeel.toml", "[matcher]\n\nidle_timout = '9m'");
    for message in ["line 3", "did you mean `idle_timeout`"] {
        assert_fails(evenkeel().args(["config", "check", "--config"]).arg(&file), 2, message);
    }

    let mut check = evenkeel();
    check.args(["config", "check"]).env("EVENKEEL__LOG__FORMT", "json");
    assert_fails(&mut check, 2, "did you mean `format`");
}

#[test]
fn logs_can_be_json_and_hold_no_token() {
    let mut command = evenkeel();
    command.stderr(Stdio::piped());
    let mut server = Server::start_with(command, tempfile::tempdir().unwrap(), &["--set=log.format=json"]);
    succeed(&mut server.command(&["policy", "pause"]));
    server.process.terminate();

    let log = std::io::read_to_string(server.process.0.stderr.take().unwrap()).unwrap();
    let is_event = |line| serde_json::from_str::<Value>(line).is_ok_and(|event| event["level"].is_string());
    assert!(log.lines().all(is_event), "{log}");
    assert!(log.contains("pause") && !log.contains(&server.token("admin")), "{log}");
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(succeed(evenkeel().args(["completions", shell])).contains("canary"), "{shell}");
    }
}
