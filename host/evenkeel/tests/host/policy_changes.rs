//! Changes of policy through the admin port and the commands, also while a compile or the disk is in the way.

use std::fs;

use evenkeel_test_guests::Guest;
use evenkeel_testbed::{assert_fails, succeed};
use serde_json::json;

use crate::support::{eventually, keep_busy, post, start_server, write};

#[tokio::test(flavor = "multi_thread")]
async fn a_shadow_shows_its_weight_becomes_a_canary_and_is_promoted_for_one_namespace() {
    let server = start_server(&[]);
    let _load = keep_busy(&server, "worker").await;
    let heavy = write(&server.data, "heavy.wasm", Guest::poller("heavy").weighing("3").build());
    let settings = write(&server.data, "settings.toml", "x = 1");
    let mut upload = server.command(&["policy", "upload", "--shadow", "--max-faults=2", "--settings"]);
    succeed(upload.arg(settings).arg(heavy));
    let status = || succeed(&mut server.command(&["policy", "status"]));
    eventually("a sample", || status().contains("shadow forward with weight 3")).await;

    let candidate = || server.json(&["policy", "status"])["poller"]["candidate"].take();
    succeed(&mut server.command(&["policy", "canary", "--hook=poller", "100%"]));
    let canary = candidate();
    assert_eq!((&canary["stage"], &canary["settings"]), (&json!({ "canary": 100.0 }), &json!({ "x": 1 })));
    assert_eq!(canary["guards"]["max_faults"], 2);
    succeed(&mut server.command(&["policy", "canary", "--hook=poller", "100", "--max-faults=0"]));
    assert_eq!(candidate()["guards"]["max_faults"], 0);

    succeed(&mut server.command(&["policy", "promote", "--hook=poller", "--namespace=shop"]));
    let poller = server.json(&["policy", "status"])["poller"].take();
    assert_eq!(poller["active"]["name"], "fair-share");
    assert_eq!(poller["bindings"][0]["scope"]["namespace"], "shop");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_following_host_takes_up_what_is_unbarred() {
    let files = tempfile::tempdir().unwrap();
    write(&files, "mine.wasm", Guest::poller("mine").build());
    let followed = write(&files, "policies.toml", "[[policy]]\nhook = 'poller'\nsource = 'mine.wasm'");
    let server =
        start_server(&["--follow", followed.to_str().unwrap(), "--set", "policies.follow_interval=1s"]);
    let poller = || server.json(&["policy", "status"])["poller"].take();
    eventually("the file's policy", || poller()["active"]["name"] == "mine").await;

    succeed(&mut server.command(&["policy", "rollback", "--hook=poller"]));
    let digest = poller()["barred"][0]["digest"].take();
    let digest = digest.as_str().unwrap();
    assert!(succeed(&mut server.command(&["policy", "status"])).contains(digest));

    assert_fails(&mut server.command(&["policy", "unbar", "--hook=throttle", digest]), 2, "is not barred");
    succeed(&mut server.command(&["policy", "unbar", "--hook=poller", digest]));
    eventually("the file's policy again", || poller()["active"]["name"] == "mine").await;
}

#[test]
fn an_unsaved_pause_and_settings_that_are_a_list_are_named() {
    let server = start_server(&[]);
    let (status, answer) = post(&server, "/v1/policies/poller/configure", &json!({ "settings": [] }));
    assert_eq!((status, answer.get("in_effect")), (400, None));
    let error = answer["error"].as_str().unwrap();
    assert!(error.contains("a table of keys") && !error.contains("deserialize"), "{error}");

    // No file can take the place of a folder.
    fs::create_dir(server.data.path().join("policies/state.json")).unwrap();
    let (status, answer) = post(&server, "/v1/policies/pause", &json!(null));
    assert_eq!((status, &answer["in_effect"]), (500, &json!(true)));
    assert_fails(&mut server.command(&["policy", "pause"]), 2, "Paused, but not saved");
    let status = succeed(&mut server.command(&["policy", "status"]));
    assert!(status.contains("PAUSED") && status.contains("NOT SAVED"), "{status}");
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn the_admin_port_reads_and_pauses_however_many_rollbacks_wait_for_a_compile() {
    use evenkeel::engine::{Compiler, Hook, Options, Upload};

    let gate = tempfile::tempdir().unwrap();
    let script = r#"while [ -e "$1/closed" ]; do touch "$1/waiting"; sleep 0.02; done; exec "$0" compiler"#;
    let mut options = Options::default();
    let arguments = ["-c", script, crate::support::BINARY, gate.path().to_str().unwrap()];
    options.compiler = Some(Compiler::new("/bin/sh", arguments));
    let builder = evenkeel::Host::builder().engine_options(options).admin("127.0.0.1:0", "secret");
    let host = builder.start().await.unwrap();
    for name in ["a", "b", "c"] {
        host.upload(Upload::new(Guest::poller(name).build())).await.unwrap();
    }
    host.engine().rollback(Hook::Poller).unwrap();

    let address = host.admin_address().unwrap();
    let http = evenkeel_testbed::http();
    let post = |path: &str| {
        let request = http.post(format!("http://{address}{path}")).header("authorization", "Bearer secret");
        request.send_empty().unwrap().status().as_u16()
    };
    let get = |path: &str| {
        let request = http.get(format!("http://{address}{path}")).header("authorization", "Bearer secret");
        request.call().unwrap().body_mut().read_to_string().unwrap()
    };

    let closed = write(&gate, "closed", "");
    std::thread::scope(|scope| {
        let rollbacks = [(); 17].map(|()| scope.spawn(|| post("/v1/policies/poller/rollback")));
        let ended = || rollbacks.iter().filter(|rollback| rollback.is_finished()).count();
        while ended() == 0 || (ended() == 1 && !gate.path().join("waiting").exists()) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }

        assert_eq!(post("/v1/policies/pause"), 200);
        assert!(get("/metrics").contains("evenkeel_policy_paused 1"));
        assert!(get("/v1/policies").contains("operator") && get("/v1/policies/history").contains("paused"));
        assert_eq!((get("/v1/policies/explain"), ended()), ("[]".into(), 1));

        fs::remove_file(closed).unwrap();
        let statuses = rollbacks.map(|rollback| rollback.join().unwrap());
        let count = |wanted| statuses.iter().filter(|&&status| status == wanted).count();
        assert_eq!([200, 409, 503].map(count), [2, 14, 1]);
    });
    assert!(get("/metrics").contains("evenkeel_policy_paused 1"));
    host.shutdown().await;
}
