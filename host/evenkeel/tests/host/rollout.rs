//! Changing policies on a host that is at work, from the command line.

use evenkeel_test_guests::{Guest, misdeed};
use evenkeel_testbed::{FleetRun, Server, assert_fails, succeed};
use serde_json::Value;

use crate::support::{eventually, keep_busy, start_server, write};

fn poller_status(server: &Server) -> Value {
    server.json(&["policy", "status"])["poller"].take()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the Temporal Python SDK"]
async fn real_workers_notice_nothing_of_a_rollout_a_withdrawal_and_a_restart() {
    let server = start_server(&[]);
    let address = server.listen.clone();
    let workers = std::thread::spawn(move || {
        FleetRun::against(&address, "--rate 20 --duration 85 --drain 5 --window 20")
    });
    let settings = write(&server.data, "settings.toml", "withhold_only = true");
    let stage = |flag| {
        let mut upload = server.command(&["policy", "upload", "builtin:fair-share", flag]);
        succeed(upload.arg("--settings").arg(&settings))
    };

    stage("--shadow");
    eventually("the shadow agrees", || {
        poller_status(&server)["candidate"]["shadow"]["agreements"].as_u64() > Some(10)
    })
    .await;

    stage("--canary=100");
    eventually("the canary decides", || poller_status(&server)["candidate"]["decisions"].as_u64() > Some(10))
        .await;
    assert_eq!(poller_status(&server)["candidate"]["canary"]["selected_count"], 1);

    succeed(&mut server.command(&["policy", "promote", "--hook=poller"]));
    let promoted = poller_status(&server)["active"].take();
    assert!(promoted["settings"].to_string().contains("withhold_only"));

    let panics_later = Guest::poller("bomb").after_ms(60_000, misdeed::PANIC).build();
    let bomb = write(&server.data, "bomb.wasm", panics_later);
    succeed(server.command(&["policy", "upload"]).arg(bomb));
    assert_eq!(poller_status(&server)["active"]["name"], "bomb");
    eventually("the withdrawal", || !server.metrics().contains("bomb")).await;
    assert_eq!(poller_status(&server)["active"], promoted);

    let server = server.restart();
    eventually("decisions after the restart", || poller_status(&server)["decisions"].as_u64() > Some(10))
        .await;
    assert_eq!(poller_status(&server)["active"], promoted);
    assert!(succeed(&mut server.command(&["policy", "history"])).contains("last words"));

    let run = workers.join().unwrap();
    assert!(run.tasks_submitted >= 1600.0);
    assert_eq!(run.tasks_started, run.tasks_submitted);
    assert_eq!(run.worker_log_lines, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_component_that_is_too_costly_to_compile_is_refused_while_decisions_go_on() {
    let many_calls = "(call $log (local.get $proposed) (i32.const 0))".repeat(100_000);
    let costly = Guest::poller("costly").always(&many_calls).build();
    let limits = [("compile_timeout=1s", "took over 1s"), ("compile_memory_mib=48", "over 48 MiB")];

    for (limit, message) in limits {
        let server = start_server(&["--set", &format!("policies.{limit}")]);
        let _load = keep_busy(&server, "worker").await;
        let path = write(&server.data, "costly.wasm", &costly);

        let before = poller_status(&server);
        assert_fails(server.command(&["policy", "upload"]).arg(path), 1, message);
        let after = poller_status(&server);
        assert_eq!(after["active"], before["active"]);
        assert!(after["decisions"].as_u64() > before["decisions"].as_u64());

        let cheap = write(&server.data, "cheap.wasm", Guest::poller("cheap").build());
        succeed(server.command(&["policy", "upload"]).arg(cheap));
    }
}

#[test]
fn a_check_refuses_what_does_clearly_worse_than_the_active_policy() {
    let server = start_server(&[]);
    let upload = || server.command(&["policy", "upload", "--check=late-joiner-quiet"]);
    assert_fails(upload().arg("builtin:pass-through"), 1, "does clearly worse than the active policy");
    assert_eq!(poller_status(&server)["active"]["name"], "fair-share");
    assert!(succeed(upload().arg("builtin:fair-share")).contains("new: fair-share"));
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_shows_who_decided_and_a_pause_outlasts_a_kill() {
    let server = start_server(&[]);
    let mut load = keep_busy(&server, "first@host").await;
    let explain = |worker| server.json(&["policy", "explain", "--worker", worker]).to_string();
    eventually("an explanation", || explain("first*").contains("fair-share")).await;
    assert_eq!(explain("second*"), "[]");

    succeed(&mut server.command(&["policy", "pause"]));
    load.shutdown().await;

    let server = server.kill_and_restart(&[]);
    assert!(server.metrics().contains("evenkeel_policy_paused 1"));
    succeed(&mut server.command(&["policy", "resume"]));
    assert!(server.metrics().contains("evenkeel_policy_paused 0"));
}
