//! What a host says about its own health.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use evenkeel::engine::{Digest, Upload};
use evenkeel::fleet::{Poll, Worker};
use evenkeel::matcher::store::MemoryStore;
use evenkeel::matcher::testing::{Call, Fault, FaultyStore};
use evenkeel::matcher::{QueueId, TaskKind};
use evenkeel::metrics::Report;
use evenkeel::{Builder, GatewayConfig, HealthCheck, Host};
use evenkeel_test_guests::{Guest, TRIGGER, misdeed};
use evenkeel_testbed::{NOT_SERVING, Peer, SERVING, Server, Stub, Temporal, frame, http, succeed};
use prost::Message;
use serde_json::{Value, json};

use crate::support::{connect, evenkeel, eventually, start_request, start_server, write};

const WORKFLOW_SERVICE: &str = "temporal.api.workflowservice.v1.WorkflowService";
const SERVICES: [&str; 3] = ["", WORKFLOW_SERVICE, "temporal.api.operatorservice.v1.OperatorService"];
const SERVICE_UNKNOWN: &[u8] = &[0x08, 3];
const NOT_FOUND: u8 = 5;

/// A check whose answer the test sets.
#[derive(Default)]
struct Switch(Mutex<Option<String>>);

impl HealthCheck for Switch {
    fn why_not_ready(&self) -> Option<String> {
        self.0.lock().unwrap().clone()
    }
}

/// Returns the status and the body of a route of the admin port.
fn get(admin: impl ToString, path: &str) -> (u16, String) {
    let request = http().get(format!("http://{}{path}", admin.to_string()));
    let mut response = request.header("authorization", "Bearer secret").call().unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reason_shows_in_readyz_in_the_api_and_in_the_metric() {
    let switch = Arc::new(Switch::default());
    let host = Host::builder().admin("127.0.0.1:0", "secret").health_check(switch.clone());
    let host = host.start().await.unwrap();
    let admin = host.admin_address().unwrap();
    let in_api = || serde_json::from_str::<Value>(&get(admin, "/v1/host").1).unwrap()["not_ready"].take();

    assert_eq!(get(admin, "/readyz"), (200, "ok\n".into()));
    assert_eq!(in_api(), json!([]));
    assert_eq!(host.metric("evenkeel_ready", &[]), Some(1.0));

    *switch.0.lock().unwrap() = Some("no tea".into());
    assert_eq!(get(admin, "/readyz"), (503, "no tea\n".into()));
    assert_eq!(in_api(), json!(["no tea"]));
    assert_eq!(host.metric("evenkeel_ready", &[]), Some(0.0));
    assert_eq!(get(admin, "/healthz").0, 200);
}

fn ask(peer: &Peer, method: &str, service: &str) -> evenkeel_testbed::Call {
    // A string is encoded as a message with that string as its first field.
    let request = frame(false, &service.to_owned().encode_to_vec());
    peer.call(&format!("/grpc.health.v1.Health/{method}"), &[], request)
}

async fn assert_checks_say(peer: &Peer, expected: &[u8]) {
    for service in SERVICES {
        let reply = ask(peer, "Check", service).reply().await;
        assert_eq!((reply.status(), reply.body), (0, frame(false, expected)), "`{service}`");
    }
}

/// Asks what Temporal is known to answer in this way.
async fn assert_answers_like_temporal(peer: &Peer) {
    assert_checks_say(peer, SERVING).await;
    assert_eq!(ask(peer, "Check", "other").reply().await.status(), NOT_FOUND);
    for (service, expected) in [(WORKFLOW_SERVICE, SERVING), ("other", SERVICE_UNKNOWN)] {
        let mut watch = ask(peer, "Watch", service).response.await.unwrap().into_body();
        assert_eq!(watch.data().await.unwrap().unwrap(), frame(false, expected));
    }
}

async fn grpc_health_follows_readiness(builder: Builder) {
    let switch = Arc::new(Switch::default());
    let host = builder.listen("127.0.0.1:0").health_check(switch.clone()).start().await.unwrap();
    eventually("it is ready", || host.not_ready().is_empty()).await;
    let peer = Peer::connect(host.listen_address().unwrap()).await;
    assert_answers_like_temporal(&peer).await;
    let garbage = peer.call("/grpc.health.v1.Health/Check", &[], frame(false, &[0xff]));
    assert_ne!(garbage.reply().await.status(), 0);
    let too_large = ask(&peer, "Check", &"x".repeat(4 << 10)).reply().await.status();
    assert!(![0, NOT_FOUND].contains(&too_large), "a request of over 4 KiB is not read");

    let mut watch = ask(&peer, "Watch", "").response.await.unwrap().into_body();
    assert_eq!(watch.data().await.unwrap().unwrap(), frame(false, SERVING));
    for (reason, expected) in [(Some("no tea".into()), NOT_SERVING), (None, SERVING)] {
        *switch.0.lock().unwrap() = reason;
        assert_checks_say(&peer, expected).await;
        assert_eq!(watch.data().await.unwrap().unwrap(), frame(false, expected));
    }

    let hear_of_drain = async {
        assert_eq!(watch.data().await.unwrap().unwrap(), frame(false, NOT_SERVING));
        assert!(watch.data().await.is_none(), "a watch does not hold up the drain");
        assert_eq!(watch.trailers().await.unwrap().unwrap()["grpc-status"], "14");
    };
    tokio::join!(host.shutdown(), hear_of_drain);
}

#[tokio::test]
async fn the_embedded_servers_grpc_health_follows_readiness() {
    grpc_health_follows_readiness(Host::builder()).await;
}

#[tokio::test]
async fn a_gateways_grpc_health_follows_readiness() {
    let stub = Stub::start().await;
    grpc_health_follows_readiness(Host::builder().gateway(GatewayConfig::new([&stub.address]))).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the Temporal CLI"]
async fn health_is_answered_as_temporal_does_and_a_gateway_notices_its_end() {
    let temporal = Temporal::start(&[]);
    let gateway = start_server(&["--upstream", &temporal.address]);
    let embedded = start_server(&[]);
    eventually("it is ready", || get(&gateway.admin, "/readyz").0 == 200).await;
    for address in [&temporal.address, &gateway.listen, &embedded.listen] {
        assert_answers_like_temporal(&Peer::connect(address).await).await;
        assert_eq!(succeed(&mut Temporal::cli(address, &["operator", "cluster", "health"])), "SERVING\n");
    }

    drop(temporal);
    eventually("it is not ready", || get(&gateway.admin, "/readyz").1.contains("no upstream answers")).await;
    assert_checks_say(&Peer::connect(&gateway.listen).await, NOT_SERVING).await;
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_is_not_ready_until_it_has_room_again_even_with_no_traffic() {
    // With the signal ignored, a write past the limit on a file's size fails as on a full disk.
    let mut command = std::process::Command::new("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$0\" \"$@\""]).arg(evenkeel().get_program());
    let server = Server::start_with(command, tempfile::tempdir().unwrap(), &[]);
    let (_, hard_limit) = rlimit::Resource::FSIZE.get().unwrap();
    let limit_files_to = |bytes| {
        let process = server.process.0.id() as i32;
        rlimit::prlimit(process, rlimit::Resource::FSIZE, Some((bytes, hard_limit)), None).unwrap();
    };
    let mut client = connect(&server.listen).await;
    let mut start = async |id: usize| {
        let mut request = start_request(&id.to_string());
        request.input = Some(vec![0; 50_000].into());
        client.start_activity_execution(request).await.is_ok()
    };

    limit_files_to(2 << 20);
    let mut accepted = 0;
    while start(accepted).await {
        accepted += 1;
        assert!(accepted < 1000, "the limit has no effect");
    }
    // This spans two trial writes, neither of which may pass.
    for _ in 0..25 {
        let (status, reason) = get(&server.admin, "/readyz");
        assert!(status == 503 && reason.contains("activities.db"), "{reason}");
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    assert_eq!(get(&server.admin, "/healthz").0, 200);

    limit_files_to(hard_limit);
    eventually("it is ready again", || get(&server.admin, "/readyz").0 == 200).await;
    assert!(start(accepted).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_the_matcher_fails_both_probes_and_the_other_queues_are_still_saved() {
    let store = FaultyStore::new(MemoryStore::default());
    let writes = Arc::new(Mutex::new(0));
    let counted = writes.clone();
    store.set_rule(move |call| {
        match call {
            Call::Acquire(backlog) if backlog.queue.name == "cursed" => panic!("a broken store"),
            Call::Write(..) => *counted.lock().unwrap() += 1,
            _ => {}
        }
        Fault::None
    });
    let host = Host::builder().matcher_store(store).admin("127.0.0.1:0", "secret").start().await.unwrap();
    let queue = |name| QueueId::new("default", name, TaskKind::Activity);
    host.matcher().add(&queue("well"), "task").await.unwrap();

    let cursed = queue("cursed");
    let failure = tokio::select! {
        failure = host.failed() => failure.to_string(),
        added = host.matcher().add(&cursed, "task") => panic!("the add ended with {added:?}"),
    };
    assert!(failure.contains("panicked: a broken store"), "{failure}");
    for path in ["/healthz", "/readyz"] {
        assert_eq!(get(host.admin_address().unwrap(), path), (503, format!("{failure}\n")));
    }

    let writes_before = *writes.lock().unwrap();
    assert_eq!(host.try_shutdown().await.unwrap_err().to_string(), failure);
    assert!(*writes.lock().unwrap() > writes_before);
}

/// A policy store that panics when it is used on the engine's own thread.
#[derive(Default)]
struct FragileStore(evenkeel::engine::MemoryStore);

impl evenkeel::engine::PolicyStore for FragileStore {
    fn load_state(&mut self) -> std::io::Result<Option<Vec<u8>>> {
        self.0.load_state()
    }

    fn save_state(&mut self, state: &[u8]) -> std::io::Result<()> {
        assert_ne!(std::thread::current().name(), Some("evenkeel-supervisor"), "a broken store");
        self.0.save_state(state)
    }

    fn load_component(&mut self, digest: Digest) -> std::io::Result<Vec<u8>> {
        self.0.load_component(digest)
    }

    fn save_component(&mut self, digest: Digest, component: &[u8]) -> std::io::Result<()> {
        self.0.save_component(digest, component)
    }

    fn retain_components(&mut self, keep: &[Digest]) -> std::io::Result<()> {
        self.0.retain_components(keep)
    }
}

#[tokio::test]
async fn the_death_of_the_engines_supervisor_is_a_failure_of_the_host() {
    let host = Host::builder().policy_store(FragileStore::default()).start().await.unwrap();
    host.upload(Upload::new(Guest::poller("bad").when_triggered(misdeed::PANIC).build())).await.unwrap();

    // The supervisor withdraws a policy that keeps failing, and saves that.
    let poll = Poll::activity(Worker::new("default", "queue", "worker")).target(5);
    let fault_until_not_ready = || {
        host.fleets().open_poll(Instant::now(), &poll).answer(Instant::now(), TRIGGER.into(), None);
        !host.not_ready().is_empty()
    };
    eventually("the supervisor dies", fault_until_not_ready).await;
    assert_eq!(host.failed().await.to_string(), "the thread `evenkeel-supervisor` panicked");
}

#[cfg(unix)]
#[tokio::test]
async fn sighup_reads_the_followed_policies_again_even_if_the_log_has_gone_with_the_terminal() {
    let files = tempfile::tempdir().unwrap();
    let install = |name| write(&files, "policy.wasm", Guest::poller(name).build());
    let policy = format!("[[policy]]\nhook = 'poller'\nsource = '{}'", install("one").display());
    let file = write(&files, "policies.toml", policy);
    let flags = ["--follow", file.to_str().unwrap(), "--set=policies.follow_interval=1h"];
    let mut command = evenkeel();
    command.stderr(std::process::Stdio::piped());
    let mut server = Server::start_with(command, tempfile::tempdir().unwrap(), &flags);
    eventually("the first policy runs", || server.metrics().contains(r#"name="one""#)).await;

    install("two");
    drop(server.process.0.stderr.take());
    server.process.hang_up();
    eventually("the second policy runs", || server.metrics().contains(r#"name="two""#)).await;

    server.process.terminate();
    assert!(server.process.0.wait().unwrap().success());
}
