//! What each release wrote and offered must keep working. A folder under `tests/releases` never changes.

mod json_keys;
mod listing;
mod metrics;
mod settings;
mod surface;
mod write;

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use evenkeel::engine::Builtin;
use evenkeel_testbed::activities::{Client, connect, poll_request, start_request};
use evenkeel_testbed::{Server, repository, succeed};
use evenkeel_wire::workflow::{ActivityRef, CompleteRequest, DescribeActivityRequest, outcome};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{evenkeel, eventually, start_server};
pub(crate) use json_keys::assert_demo_keeps_its_keys;

/// Each hook, and the built-in of which a release keeps a copy.
const HOOKS: [(&str, Builtin); 4] = [
    ("poller", Builtin::FairShare),
    ("throttle", Builtin::NoisyNeighbor),
    ("dispatch", Builtin::LeastLoaded),
    ("admission", Builtin::FairTenants),
];
/// The commands whose results a release's `expected.json` holds.
const REPORTS: [&[&str]; 4] = [&["policy", "status"], &["policy", "history"], &["journal"], &["dlq", "list"]];
/// The routes whose answers it holds.
const REPORTED_ROUTES: [&str; 3] =
    ["/v1/audit", "/v1/workers/drains", "/v1/matcher/config?namespace=default&queue=queue&type=activity"];

fn releases() -> impl Iterator<Item = PathBuf> {
    let folders = fs::read_dir(repository().join("host/evenkeel/tests/releases")).unwrap();
    BTreeSet::from_iter(folders.map(|folder| folder.unwrap().path())).into_iter()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_releases_data_directory_opens_whole() {
    for release in releases() {
        check_data(&release).await;
    }
}

#[test]
fn every_releases_components_recordings_and_files_are_taken() {
    releases().for_each(|release| check_files(&release));
}

/// With `EVENKEEL_RELEASE_FOLDER`, this is how a new release gets its folder.
#[tokio::test(flavor = "multi_thread")]
async fn what_this_build_writes_passes_the_same_checks() {
    let folder = write::release(&releases().last().unwrap()).await;
    check_data(folder.path()).await;
    if let Some(kept) = std::env::var_os("EVENKEEL_RELEASE_FOLDER") {
        copy(folder.path(), &repository().join(kept));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_releases_poller_policy_runs_beside_todays_dispatch_and_admission() {
    for release in releases() {
        let server = start_server(&[]);
        let released = release.join("poller.wasm");
        for source in [released.to_str().unwrap(), "builtin:least-loaded", "builtin:fair-tenants"] {
            server.json(&["policy", "upload", source]);
        }

        let mut client = connect(&server.listen).await;
        client.start_activity_execution(start_request("beside")).await.unwrap();
        let task = client.poll_activity_task_queue(poll_request("w", 5, 70)).await.unwrap().into_inner();
        assert_eq!(task.activity_id, "beside");

        let status = server.json(&["policy", "status"]);
        for hook in ["poller", "dispatch", "admission"].map(|hook| &status[hook]) {
            assert!(hook["decisions"].as_u64() > Some(0), "{hook}");
            assert!(hook["faults"] == 0 && hook["active"]["number"] == 1, "{hook}");
        }
    }
}

fn expected_reports(release: &Path) -> Value {
    serde_json::from_slice(&fs::read(release.join("expected.json")).unwrap()).unwrap()
}

fn check_files(release: &Path) {
    let folder = copy_of(release);
    let run = |args: &[&str]| -> Value {
        serde_json::from_str(&succeed(evenkeel().current_dir(&folder).args(args).arg("--json"))).unwrap()
    };
    let released_status = &expected_reports(release)["policy status"];
    let released_hooks =
        Vec::from_iter(HOOKS.into_iter().filter(|(hook, _)| released_status[hook].is_object()));
    assert!(released_hooks.len() >= 2, "{released_status}");
    for (hook, builtin) in released_hooks {
        let builtin = format!("builtin:{}", builtin.name());
        let component = format!("{hook}.wasm");
        let settings = format!("{hook}-settings.toml");
        let scenario = format!("{hook}-scenario.toml");
        run(&["policy", "inspect", &builtin, "--settings", &settings]);
        run(&["simulate", &scenario, "--seeds=1", "--policy", &component, "--settings", &settings]);

        let replayed = run(&["replay", &format!("{hook}.recording")]);
        assert!(replayed["decisions"].as_u64() > Some(0) && replayed["dropped"] == 0, "{replayed}");
        assert_eq!(replayed["identical"], replayed["decisions"]);
    }

    let identity = rcgen::generate_simple_self_signed(["temporal".into()]).unwrap();
    fs::write(folder.path().join("tls.crt"), identity.cert.pem()).unwrap();
    fs::write(folder.path().join("tls.key"), identity.signing_key.serialize_pem()).unwrap();
    let names = fs::read_dir(release).unwrap().map(|entry| entry.unwrap().file_name());
    for name in names.filter(|name| name == "gateway.toml" || name == "relay.toml") {
        assert_eq!(run(&["config", "check", "--config", name.to_str().unwrap()])["valid"], true);
    }

    let released_surface = fs::read_to_string(release.join("surface.txt")).unwrap();
    listing::assert_offers(&surface::list(), &released_surface);
}

async fn check_data(release: &Path) {
    let folder = copy_of(release);
    let silent_source = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = serve(folder.path(), copy_of(&release.join("data")), &silent_source, &[]);
    assert_has(&reports(&server), &expected_reports(release), "");

    let running_token = fs::read(release.join("task-token.bin")).unwrap();
    check_activities(&mut connect(&server.listen).await, running_token).await;

    // The saved cursors say what the receiver still lacks.
    let receiver = start_server(&["--replicate-from", &server.listen]);
    let is_done = || server.json(&["replication", "status"])["sending"][0]["saved"] == 4;
    eventually("the rest of the log is sent", is_done).await;
    let journal = receiver.json(&["journal"]);
    assert_has(&journal, &json!([{ "task": { "id": 3, "workflow_id": "unsent", "payload": "aGk=" } }]), "");

    // Each stored component is found by its digest, and has its signature.
    let rolled_back = server.json(&["policy", "rollback", "--hook=poller"]);
    assert_has(&rolled_back, &json!([{ "change": "rolled_back", "active": { "number": 1 } }]), "");
}

async fn check_activities(client: &mut Client, running_token: Vec<u8>) {
    let done = ActivityRef { namespace: "default".into(), activity_id: "done".into(), run_id: String::new() };
    let outcome = client.poll_activity_execution(done).await.unwrap().into_inner().outcome.unwrap();
    assert_eq!(outcome.value, Some(outcome::Value::Result("its result".into())));

    let failed = DescribeActivityRequest {
        namespace: "default".into(),
        activity_id: "backing-off".into(),
        ..Default::default()
    };
    let info = client.describe_activity_execution(failed).await.unwrap().into_inner().info.unwrap();
    assert!(info.attempt == 2 && info.next_attempt_schedule_time.is_some());

    let completion = CompleteRequest { task_token: running_token.into(), result: None };
    client.respond_activity_task_completed(completion).await.unwrap();

    for id in write::WAITING {
        let task = client.poll_activity_task_queue(poll_request("w", 5, 70)).await.unwrap().into_inner();
        assert_eq!((&task.activity_id[..], task.input), (id, Some(id.into())));
    }
}

/// Starts a host with the configuration in a release's folder.
fn serve(folder: &Path, data: TempDir, source: &TcpListener, more_flags: &[&str]) -> Server {
    let mut command = evenkeel();
    command.current_dir(folder);
    let source = source.local_addr().unwrap().to_string();
    let flags = [&["--config=evenkeel.toml", "--replicate-from", &source], more_flags].concat();
    Server::start_with(command, data, &flags)
}

fn reports(server: &Server) -> Value {
    let get = |route: &str| -> Value {
        let request = evenkeel_testbed::http().get(format!("http://{}{route}", server.admin));
        let mut response = request.header("authorization", "Bearer a-token-for-tests").call().unwrap();
        assert_eq!(response.status(), 200, "{route}");
        serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap()
    };
    let commands = REPORTS.map(|command| (command.join(" "), server.json(command)));
    let routes = REPORTED_ROUTES.map(|route| (route.to_owned(), get(route)));
    commands.into_iter().chain(routes).collect()
}

/// Compares two results, and allows the keys that a later release has added.
fn assert_has(found: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(entries) => {
            for (key, value) in entries {
                assert_has(&found[key], value, &format!("{path}/{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(found.as_array().map(Vec::len), Some(items.len()), "{path}: {found}");
            for (index, item) in items.iter().enumerate() {
                assert_has(&found[index], item, &format!("{path}/{index}"));
            }
        }
        _ => assert_eq!(found, expected, "{path}"),
    }
}

fn copy_of(folder: &Path) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    copy(folder, directory.path());
    directory
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let source = entry.path();
        let destination = to.join(entry.file_name());
        if source.is_dir() {
            copy(&source, &destination);
        } else {
            fs::copy(source, destination).unwrap();
        }
    }
}
