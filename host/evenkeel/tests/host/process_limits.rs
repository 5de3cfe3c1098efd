//! The host under a limit on its address space, and its compiler after its death.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use evenkeel_server::admin::UploadRequest;
use evenkeel_test_guests::Guest;
use evenkeel_testbed::{Process, Server};
use serde_json::json;

use crate::support::{BINARY, eventually, post, start_server, write};

#[test]
fn a_host_runs_under_a_limit_on_its_address_space_and_names_it_when_a_policy_does_not_fit() {
    for gib in [3, 8] {
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!(r#"ulimit -v {}; exec "$0" "$@""#, gib << 20), BINARY]);
        limited.env_remove("EVENKEEL_TOKEN");
        let flags = ["--set", "policies.max_memory_mib=4096"];
        let server = Server::start_with(limited, tempfile::tempdir().unwrap(), &flags);

        let grows = Guest::poller("grows").on_configure("(drop (memory.grow (i32.const 300)))").build();
        let (status, answer) = post(&server, "/v1/policies", &json!(UploadRequest::of(&grows)));
        assert_eq!(status, 200, "{answer}");

        // Each instance asks for 4,000 MiB, which no two can have beside the host.
        let huge = Guest::poller("huge").starting_with_pages(64_000).build();
        let request = UploadRequest { memory_bytes: Some(4096 << 20), ..UploadRequest::of(&huge) };
        let (_, answer) = post(&server, "/v1/policies", &json!(request));
        let expected = format!("limited to {} MiB, so raise `ulimit -v`", gib << 10);
        assert!(answer.to_string().contains(&expected), "{answer}");
    }
}

/// The fields of a process's `stat` that follow its name.
fn stat(process: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let after_name = text.rsplit(')').next().unwrap_or_default();
    after_name.split_whitespace().map(String::from).collect()
}

fn child_of(parent: u32) -> Option<String> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).unwrap().flatten();
    let children = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    children.collect::<String>().split_whitespace().next().map(String::from)
}

#[tokio::test]
async fn the_compiler_ends_with_a_host_that_is_killed() {
    const STATE: usize = 0;
    const USER_TICKS: usize = 11;

    let server = start_server(&[]);
    let many_calls = "(call $log (local.get $proposed) (i32.const 0))".repeat(200_000);
    let costly = write(&server.data, "costly.wasm", Guest::poller("costly").always(&many_calls).build());
    let _upload = Process(server.command(&["policy", "upload"]).arg(costly).spawn().unwrap());

    let host = server.process.0.id();
    eventually("a compiler", || child_of(host).is_some()).await;
    let compiler = child_of(host).unwrap();
    let ticks = || {
        let stat = stat(&compiler);
        stat.get(USER_TICKS).filter(|_| stat[STATE] != "Z").map(|ticks| ticks.parse::<u64>().unwrap())
    };
    eventually("it compiles", || ticks() > Some(20)).await;

    // Its own processor time is the measure, as that does not depend on the machine's load.
    drop(server.process);
    let at_death = ticks().unwrap_or(0);
    let deadline = Instant::now() + Duration::from_secs(90);
    while let Some(ticks) = ticks() {
        assert!(ticks < at_death + 100 && Instant::now() < deadline, "the compiler goes on");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
