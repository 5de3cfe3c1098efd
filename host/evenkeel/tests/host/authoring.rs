//! From an empty folder to a running policy, in each language, outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use evenkeel::engine::{Digest, Engine, Hook, Settings, Upload, trial};
use evenkeel::policy::hook::{AdmissionHook, DispatchHook, DispatchMemory, DispatchQuestion, Native};
use evenkeel_testbed::{Server, assert_fails, repository, succeed};

use crate::support::{BINARY, evenkeel, eventually, keep_busy, start_server, write};

#[path = "../../build.rs"]
#[expect(dead_code, reason = "only cargo calls its `main`")]
mod build_script;

/// Two projects' copies of the SDK have one place in the target folder, so they must take turns.
static SHARED_TARGET: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Makes a command run in a project, with a target folder in which the projects share their dependencies' builds.
fn with_shared_target(mut command: Command, directory: &Path) -> Command {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("projects");
    command.current_dir(directory).env("CARGO_TARGET_DIR", target);
    command
}

/// Builds a project, and makes it the active policy of its hook.
fn go_live(server: &Server, project: &Path, hook: &str) {
    let component = server.data.path().join("built.wasm");
    let mut build = with_shared_target(evenkeel(), project);
    succeed(build.args(["policy", "build", "-o"]).arg(&component).env("XDG_CACHE_HOME", project));

    // A debug build takes a minute to compile Python, so the host gets the code that the build has cached.
    for code in fs::read_dir(project.join("evenkeel")).unwrap().map(Result::unwrap) {
        fs::copy(code.path(), server.data.path().join("compiled").join(code.file_name())).unwrap();
    }

    assert_names_no_folder(&component, project);
    succeed(server.command(&["policy", "upload"]).arg(&component));
    let digest = Digest::of(&fs::read(component).unwrap());
    assert_eq!(server.json(&["policy", "status"])[hook]["active"]["digest"], digest.to_string());
}

/// Fails if a component names the folder of its project, or one that any build on this machine uses.
fn assert_names_no_folder(component: &Path, project: &Path) {
    let bytes = fs::read(component).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    // An interpreter comes ready built, and names the crates' folder of its own makers.
    let crates = project.join("Cargo.toml").exists().then_some("registry/src");
    for local in
        [project.parent().unwrap().to_str().unwrap(), env!("CARGO_TARGET_TMPDIR")].into_iter().chain(crates)
    {
        assert!(!text.contains(local), "the component names {local}");
    }
}

#[test]
fn what_tools_leave_beside_a_template_is_not_embedded() {
    let folder = tempfile::tempdir().unwrap();
    let sources = folder.path().join("src");
    for tool_folder in ["node_modules", "target", "__pycache__", ".venv"] {
        fs::create_dir_all(sources.join(tool_folder)).unwrap();
        write(sources.join(tool_folder), "stray.rs", "");
    }
    for name in ["lib.rs", ".gitignore.in", ".lib.rs.swp", "lib.rs.orig", ".DS_Store", "built.wasm"] {
        write(&sources, name, "");
    }

    assert_eq!(build_script::templates_under(folder.path()).unwrap(), ["src/.gitignore.in", "src/lib.rs"]);
}

/// An example is linked file by file, so a file that is added to it needs a link.
#[test]
fn a_new_python_or_javascript_project_is_the_whole_example() {
    for language in ["python", "js"] {
        for hook in Hook::ALL.map(Hook::as_str) {
            let example = repository().join("examples").join(language).join(hook);
            let readme = fs::read_to_string(example.join("README.md")).unwrap();
            let name = readme.lines().next().unwrap().strip_prefix("# ").unwrap();

            let folder = tempfile::tempdir().unwrap();
            let project = folder.path().join(name);
            succeed(evenkeel().args(["policy", "new", "--lang", language, "--hook", hook]).arg(&project));

            let mut files = build_script::templates_under(&example).unwrap();
            files.push(".gitignore".into());
            for file in files {
                let expected = fs::read(example.join(&file)).unwrap();
                let is_same = fs::read(project.join(&file)).is_ok_and(|written| written == expected);
                assert!(is_same, "link {file} from templates/linked/{language}/{hook}");
            }
        }
    }
}

#[test]
#[ignore = "needs Rust's Wasm target"]
fn each_new_rust_project_passes_its_tests_and_goes_live() {
    let server = start_server(&[]);
    let folder = tempfile::tempdir().unwrap();
    let _turn = SHARED_TARGET.blocking_lock();
    let kinds = [
        ("poller", None),
        ("throttle", None),
        ("dispatch", None),
        ("dispatch", Some("least-loaded")),
        ("admission", None),
        ("admission", Some("fair-tenants")),
        ("poller", Some("fair-share")),
        ("throttle", Some("noisy-neighbor")),
        ("throttle", Some("pass-through")),
    ];

    for (index, (hook, builtin)) in kinds.into_iter().enumerate() {
        let project = folder.path().join(format!("policy-{index}"));
        let from = builtin.map(|name| format!("--from=builtin:{name}"));
        succeed(evenkeel().args(["policy", "new", "--hook", hook]).arg(&project).args(from));

        let tests = succeed(with_shared_target(Command::new(env!("CARGO")), &project).arg("test"));
        assert!(tests.contains("... ok"), "{tests}");
        go_live(&server, &project, hook);
    }
}

#[test]
#[ignore = "needs Rust's Wasm target"]
fn a_build_takes_settings_for_its_trial_and_hides_an_sdk_outside_the_project() {
    let folder = tempfile::tempdir().unwrap();
    let project = folder.path().join("strict");
    let _turn = SHARED_TARGET.blocking_lock();
    succeed(evenkeel().args(["policy", "new", "--hook=poller"]).arg(&project));

    fs::rename(project.join("vendor"), folder.path().join("vendor")).unwrap();
    let manifest = fs::read_to_string(project.join("Cargo.toml")).unwrap();
    write(&project, "Cargo.toml", manifest.replace("\"vendor/", "\"../vendor/"));

    let build_with = |settings: &str| {
        let mut build = with_shared_target(evenkeel(), &project);
        build.args(["policy", "build", "--settings"]).arg(write(&project, "settings.toml", settings));
        // Flags in the environment would replace any that cargo is given as configuration.
        build.env("RUSTFLAGS", "-W unused");
        build
    };
    assert_fails(&mut build_with("ceiling = 0"), 1, "`ceiling` must be at least 1");
    assert!(succeed(&mut build_with("ceiling = 3")).contains("passed"));
    assert_names_no_folder(&project.join("strict.wasm"), &project);
}

/// Starts a project for each hook, makes it live, and sees those of a poll decide after a restart.
async fn new_projects_go_live(language: &str) {
    let server = start_server(&[]);
    let folder = tempfile::tempdir().unwrap();
    let project = |hook| folder.path().join(hook);
    for hook in Hook::ALL.map(Hook::as_str) {
        succeed(evenkeel().args(["policy", "new", "--lang", language, "--hook", hook]).arg(project(hook)));
        go_live(&server, &project(hook), hook);
    }

    let server = server.kill_and_restart(&[]);
    let _load = keep_busy(&server, "worker").await;
    for hook in ["poller", "dispatch", "admission"] {
        let status = || server.json(&["policy", "status"])[hook].take();
        eventually("decisions", || status()["decisions"].as_u64() > Some(50)).await;
        assert!(status()["faults"] == 0 && status()["active"]["number"] != 0, "{}", status());
    }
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
    let tutorial = fs::read_to_string(repository().join("docs/writing-a-policy.md")).unwrap();
    let blocks = tutorial.split("```sh\n").skip(1);
    let script = String::from_iter(blocks.map(|block| block.split_once("```").unwrap().0));
    assert!(script.contains("evenkeel policy new") && script.contains("evenkeel replay"));

    let server = start_server(&[]);
    let folder = tempfile::tempdir().unwrap();
    let _turn = SHARED_TARGET.lock().await;
    let _load = keep_busy(&server, "worker").await;

    let binary_folder = Path::new(BINARY).parent().unwrap();
    let path = format!("{}:{}", binary_folder.display(), std::env::var("PATH").unwrap());
    let mut shell = with_shared_target(evenkeel_testbed::evenkeel("bash".as_ref()), folder.path());
    shell.env("PATH", path).env("EVENKEEL_ADMIN", &server.admin).env("EVENKEEL_DATA_DIR", server.data.path());
    succeed(shell.args(["-euxo", "pipefail", "-c", &script]));
}

/// Between them, these two use the events, host functions and answers that no built-in does.
#[test]
#[ignore = "needs Rust's Wasm target"]
fn the_dispatch_and_admission_examples_answer_in_the_sandbox_as_they_do_natively() {
    let folder = tempfile::tempdir().unwrap();
    let engine = Engine::in_memory().unwrap();
    let settings = [
        ("spill-over", r#"{"reserve": "0@*", "ease_in_seconds": 20}"#),
        ("office-hours", r#"{"batch": "shop", "large_bytes": 50000}"#),
    ];
    for (name, settings) in settings {
        let _turn = SHARED_TARGET.blocking_lock();
        let component = folder.path().join(format!("{name}.wasm"));
        let mut build = with_shared_target(evenkeel(), &repository().join("examples").join(name));
        succeed(build.args(["policy", "build", "-o"]).arg(&component));
        let upload = Upload::new(fs::read(component).unwrap());
        engine.upload(upload.settings(settings.parse::<Settings>().unwrap())).unwrap();
    }

    let now = Instant::now();
    let spill_over = Native::<spill_over::SpillOver>::dispatch(settings[0].1).unwrap();
    let office_hours = Native::<office_hours::OfficeHours>::admission(settings[1].1).unwrap();
    for call in 0..200 {
        let mut rng = fastrand::Rng::with_seed(call.into());
        let seen = trial::dispatch_observation(&mut rng, call);
        let mut ask = |_| DispatchQuestion { seen: seen.clone(), memory: DispatchMemory::default() };
        assert_eq!(
            engine.dispatch_hook().decide(now, &mut ask),
            spill_over.decide(now, &mut ask),
            "seed {call}"
        );

        let seen = Arc::new(trial::admission_observation(&mut rng, call));
        assert_eq!(
            engine.admission_hook().decide(now, &seen),
            office_hours.decide(now, &seen),
            "seed {call}"
        );
    }

    let scenario = repository().join("examples/office-hours/scenario.toml");
    let mut simulate = evenkeel();
    simulate.current_dir(&folder).arg("simulate").arg(scenario);
    succeed(simulate.args(["--seeds=1", "--policy=office-hours.wasm"]));
}
