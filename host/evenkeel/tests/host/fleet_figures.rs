//! The waits of a fleet's tasks and the guard's overrides, as an operator meets them.

use std::time::{Duration, Instant};

use evenkeel::engine::{Engine, Guards, Hook, Stage, Upload};
use evenkeel::fleet::{FleetConfig, Fleets, Poll, Worker};
use evenkeel::policy::poller::Backlog;
use evenkeel_test_guests::Guest;
use evenkeel_testbed::{Server, assert_fails, succeed};

use crate::support::{connect, evenkeel, eventually, poll_request, start_request, start_server, write};

/// Runs a canary with a guard of one second through tasks that waited this long.
fn run_canary(task_wait: Duration, backlog: Option<Backlog>) -> (Engine, Fleets) {
    let engine = Engine::in_memory().unwrap();
    let fleets = Fleets::new(engine.poller_hook(), FleetConfig::default());
    let start = Instant::now();
    let poll = Poll::activity(Worker::new("default", "queue", "worker")).target(5);
    // A canary needs a fleet to rule.
    drop(fleets.open_poll(start, &poll));

    let mut guards = Guards::default();
    guards.max_wait = Some(Duration::from_secs(1));
    engine.upload(Upload::of_active(Hook::Poller).stage(Stage::Canary(100.0)).guards(guards)).unwrap();

    for second in 0..25 {
        let now = start + Duration::from_secs(second);
        fleets.open_poll(now, &poll).task_waited(task_wait).answer(now, 0, backlog);
    }
    (engine, fleets)
}

#[tokio::test]
async fn max_wait_watches_the_waits_of_tasks_where_no_backlog_is_known() {
    let watched_wait_ms = |task_wait, backlog| {
        let (engine, _fleets) = run_canary(task_wait, backlog);
        engine.status().poller.candidate.unwrap().canary.unwrap().selected[0].now.wait_ms
    };
    assert_eq!(watched_wait_ms(Duration::from_millis(750), None), Some(750.0));
    assert_eq!(watched_wait_ms(Duration::from_secs(9), Some(Backlog::default())), Some(0.0));

    let (engine, _fleets) = run_canary(Duration::from_millis(1250), None);
    let reason = "its wait in ms was 1250.0, over the guard of 1000";
    let is_withdrawn = || engine.history().iter().any(|entry| entry.change.to_string().contains(reason));
    eventually("the canary is withdrawn", is_withdrawn).await;
}

/// Hands ten tasks to one worker, under a policy that always answers +16.
async fn serve_greedily(flags: &[&str]) -> Server {
    let server = start_server(flags);
    let policy = write(&server.data, "greedy.wasm", Guest::poller("greedy").replacing(16).build());
    succeed(server.command(&["policy", "upload"]).arg(policy));

    let mut client = connect(&server.listen).await;
    for task in 0..10 {
        client.start_activity_execution(start_request(&task.to_string())).await.unwrap();
        client.poll_activity_task_queue(poll_request("worker", 5, 30)).await.unwrap();
    }
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn overrides_show_in_status_explain_fleet_and_the_metrics() {
    let server = serve_greedily(&[]).await;
    let text = |args: &[&str]| succeed(&mut server.command(args));

    // The guard lets five answers through, which come to its 80 pollers.
    assert_eq!(server.json(&["policy", "status"])["poller"]["guard_overrides"], 5);
    assert!(text(&["policy", "status"]).contains("decisions overridden by the guard: 5"));
    assert!(text(&["fleet"]).contains("5 decisions overridden (5 in the last minute)"));
    let series =
        r#"guard_overrides_total{namespace="default",queue="queue",pool="activity",deployment=""} 5"#;
    assert!(server.metrics().contains(series));

    let explained = text(&["policy", "explain", "--worker=1@host"]);
    let newest_first: Vec<_> = explained.lines().skip(1).map(|line| line.contains("overridden")).collect();
    assert_eq!(newest_first, [[true; 5], [false; 5]].concat(), "{explained}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_setting_moves_the_guard_and_the_embedded_server_times_its_tasks() {
    let server = serve_greedily(&["--set=fleet.guard.max_excess=inf"]).await;
    let fleet = &server.json(&["fleet"])[0];
    assert!(fleet["guard_overrides"] == 0 && fleet["counts"]["replaced"] == 10, "{fleet}");
    assert!(fleet["wait"]["max_ms"].is_f64() && fleet["tasks_per_second"].as_f64() > Some(0.0), "{fleet}");

    let text = succeed(&mut server.command(&["fleet"]));
    assert!(text.contains("tasks/s: ") && text.contains("(longest "), "{text}");
    let text = succeed(&mut server.command(&["fleet", "--namespace=defualt"]));
    assert!(text.contains("No worker has polled in defualt."), "{text}");

    for value in ["-1", "nan"] {
        let setting = format!("--set=fleet.guard.max_shortfall={value}");
        assert_fails(evenkeel().args(["config", "check", &setting]), 2, "give a number from 0 up");
    }
}

#[test]
fn a_simulation_shows_overrides() {
    let files = tempfile::tempdir().unwrap();
    write(&files, "greedy.wasm", Guest::poller("greedy").replacing(16).build());
    write(
        &files,
        "steady.toml",
        "duration = '5s'\n[[load]]\nrate = 50\n[[worker]]\n[expect]\nmax_guard_overrides = 0",
    );

    let mut simulate = evenkeel();
    simulate.current_dir(&files).args(["simulate", "steady.toml", "--policy=greedy.wasm", "--seeds=1"]);
    let output = simulate.output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(table.contains("OVERRIDDEN") && table.contains("`max_guard_overrides` is set to 0"), "{table}");
    assert_eq!(output.status.code(), Some(1));
}
