//! From an empty folder to a running policy, in each language, outside the checkout.

use std::path::Path;
use std::process::Command;

use evenkeel_testbed::{Server, repository, succeed};

use crate::support::{BINARY, evenkeel, eventually, keep_busy, start_server};

/// Two projects' copies of the SDK have one place in the target folder, so they must take turns.
static SHARED_TARGET: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// The projects share their dependencies' builds.
fn with_shared_target(mut command: Command, directory: &Path) -> Command {
    command
        .current_dir(directory)
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("projects"));
    command
}

/// Builds a project, and makes it the active policy of its hook.
fn go_live(server: &Server, project: &Path, hook: &str) {
    let component = server.data.path().join("built.wasm");
    let mut build = with_shared_target(evenkeel(), project);
    succeed(build.args(["policy", "build", "-o"]).arg(&component).env("XDG_CACHE_HOME", project));
    // A debug build takes a minute to compile Python, so the host gets the code that the build has cached.
    for code in std::fs::read_dir(project.join("evenkeel")).unwrap().map(Result::unwrap) {
        std::fs::copy(code.path(), server.data.path().join("compiled").join(code.file_name())).unwrap();
    }
    succeed(server.command(&["policy", "upload"]).arg(&component));
    let digest = evenkeel::engine::Digest::of(&std::fs::read(component).unwrap());
    assert_eq!(server.json(&["policy", "status"])[hook]["active"]["digest"], digest.to_string());
}

#[test]
#[ignore = "needs Rust's Wasm target"]
fn each_new_rust_project_passes_its_tests_and_goes_live() {
    let (server, folder) = (start_server(&[]), tempfile::tempdir().unwrap());
    let _turn = SHARED_TARGET.blocking_lock();
    let kinds = [
        ("poller", None),
        ("throttle", None),
        ("poller", Some("fair-share")),
        ("throttle", Some("noisy-neighbor")),
        ("throttle", Some("pass-through")),
    ];
    for (index, (hook, builtin)) in kinds.into_iter().enumerate() {
        let project = folder.path().join(format!("policy-{index}"));
        succeed(
            evenkeel()
                .args(["policy", "new", "--hook", hook])
                .arg(&project)
                .args(builtin.map(|name| format!("--from=builtin:{name}"))),
        );
        let tests = succeed(with_shared_target(Command::new(env!("CARGO")), &project).arg("test"));
        assert!(tests.contains("... ok"), "{tests}");
        go_live(&server, &project, hook);
    }
}

/// They are the projects of `examples/`, as a test in `repository` shows.
async fn new_projects_go_live(language: &str) {
    let (server, folder) = (start_server(&[]), tempfile::tempdir().unwrap());
    let project = |hook| folder.path().join(hook);
    for hook in ["throttle", "poller"] {
        succeed(evenkeel().args(["policy", "new", "--lang", language, "--hook", hook]).arg(project(hook)));
        go_live(&server, &project(hook), hook);
    }
    let server = server.kill_and_restart(&[]);
    let (_load, poller) =
        (keep_busy(&server, "worker").await, || server.json(&["policy", "status"])["poller"].take());
    eventually("decisions", || poller()["decisions"].as_u64() > Some(50)).await;
    assert!(poller()["faults"] == 0 && poller()["active"]["number"] != 0, "{}", poller());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python"]
async fn new_python_projects_go_live() {
    new_projects_go_live("python").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node"]
async fn new_javascript_projects_go_live() {
    new_projects_go_live("js").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Rust's Wasm target"]
async fn the_commands_of_the_tutorial_work() {
    let tutorial = std::fs::read_to_string(repository().join("docs/writing-a-policy.md")).unwrap();
    let script =
        String::from_iter(tutorial.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0));
    assert!(script.contains("evenkeel policy new") && script.contains("evenkeel replay"));

    let (server, folder) = (start_server(&[]), tempfile::tempdir().unwrap());
    let (_turn, _load) = (SHARED_TARGET.lock().await, keep_busy(&server, "worker").await);
    let path =
        format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = with_shared_target(evenkeel_testbed::evenkeel("bash".as_ref()), folder.path());
    shell.env("PATH", path).env("EVENKEEL_ADMIN", &server.admin).env("EVENKEEL_DATA_DIR", server.data.path());
    succeed(shell.args(["-euxo", "pipefail", "-c", &script]));
}
