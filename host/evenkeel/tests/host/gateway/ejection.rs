//! The gateway in front of a frontend that is connected, but useless.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use evenkeel_testbed::{NOT_SERVING, SERVING};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::*;

const CALL: &str = "StartWorkflowExecution";
const UNAUTHENTICATED: &str = "16";
/// A call with this header fails at every frontend, as those of a namespace that is down do.
const DOOMED: (&str, &str) = ("temporal-namespace", "down");

#[derive(Clone, Copy, Debug, Default)]
enum Mood {
    #[default]
    Well,
    Unavailable,
    Resets,
    Hangs,
    /// It says that it is not serving, and still answers calls.
    Draining,
    /// It passes its probes, and fails every call.
    LostItsDatabase,
    /// It answers calls, and refuses probes for their lack of a credential.
    Guarded,
    /// It is a balancer, whose first connection leads to a frontend that answers UNAVAILABLE.
    FirstConnectionIsSick,
}

#[derive(Default)]
struct FrontendState {
    mood: Mood,
    /// The calls that have arrived, without the probes.
    calls: usize,
    held: Vec<Incoming>,
}

/// A stub that answers by its mood, and holds polls open.
struct Frontend {
    address: String,
    state: Arc<Mutex<FrontendState>>,
    _task: JoinSet<()>,
}

impl Frontend {
    async fn start() -> Self {
        let mut stub = Stub::start().await;
        stub.hand_over_probes();
        let address = stub.address.clone();
        let state = Arc::new(Mutex::new(FrontendState::default()));

        let shared = state.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            loop {
                let incoming = stub.next().await;
                shared.lock().unwrap().take(incoming);
            }
        });
        Self { address, state, _task: task }
    }

    fn set(&self, mood: Mood) {
        self.state.lock().unwrap().mood = mood;
    }

    fn calls(&self) -> usize {
        self.state.lock().unwrap().calls
    }

    fn is(&self, state: &str, host: &Host) -> bool {
        host.metric("evenkeel_gateway_upstream_state", &[&self.address, state]) == Some(1.0)
    }
}

impl FrontendState {
    fn take(&mut self, incoming: Incoming) {
        let is_probe = incoming.is_probe();
        self.calls += usize::from(!is_probe);
        let unavailable = |incoming: Incoming| incoming.fail(&[("grpc-status", "14")]);
        match self.mood {
            Mood::Unavailable => unavailable(incoming),
            Mood::Resets => drop(incoming),
            Mood::Hangs => self.held.push(incoming),
            Mood::Draining if is_probe => incoming.answer(&[], frame(false, NOT_SERVING)),
            Mood::LostItsDatabase if !is_probe => unavailable(incoming),
            Mood::Guarded if is_probe => incoming.fail(&[("grpc-status", UNAUTHENTICATED)]),
            Mood::FirstConnectionIsSick if incoming.connection == 0 => unavailable(incoming),
            _ if incoming.request.headers().contains_key(DOOMED.0) => unavailable(incoming),
            _ if incoming.request.uri().path().ends_with(POLL) => self.held.push(incoming),
            _ => incoming.answer(&[], frame(false, SERVING)),
        }
    }
}

async fn gateway_to(frontends: &[&Frontend]) -> Host {
    let addresses: Vec<_> = frontends.iter().map(|frontend| &*frontend.address).collect();
    let host = gateway(&addresses, |_| ()).start().await.unwrap();
    let links = 4.0 * frontends.len() as f64;
    eventually("all are linked", || host.metric("evenkeel_gateway_upstream_connections", &[]) == Some(links))
        .await;
    eventually("it is ready", || host.not_ready().is_empty()).await;
    host
}

/// Makes a call with a deadline of a second, and says whether it ended OK.
async fn succeeds(peer: &Peer, headers: &[(&str, &str)]) -> bool {
    let response = peer.call(&path(CALL), headers, plain(&())).response;
    let response = timeout(Duration::from_secs(1), response).await;
    matches!(response, Ok(Ok(response)) if !response.headers().contains_key("grpc-status"))
}

/// Two frontends. A poll is open at `good`, so `bad` has the fewest open calls.
struct Pair {
    good: Frontend,
    bad: Frontend,
    host: Host,
    peer: Peer,
    _poll: Call,
}

impl Pair {
    async fn start() -> Self {
        let mut good = Frontend::start().await;
        let mut bad = Frontend::start().await;
        let host = gateway_to(&[&good, &bad]).await;
        let peer = connect(&host).await;
        let open_poll = peer.call(&path(POLL), &[], plain(&poll("w", 5)));
        eventually("the poll has arrived", || good.calls() + bad.calls() == 1).await;
        if bad.calls() == 1 {
            std::mem::swap(&mut good, &mut bad);
        }
        Self { good, bad, host, peer, _poll: open_poll }
    }
}

/// Each call has a connection of its own, so only an ejection can spare it.
async fn a_sick_frontend_is_ejected_and_let_back(mood: Mood) {
    let Pair { good, bad, host, peer, _poll } = Pair::start().await;
    bad.set(mood);
    let mut failures = 0;
    for _ in 0..100 {
        failures += usize::from(!succeeds(&connect(&host).await, &[]).await);
    }
    assert!(failures <= 5, "{failures} calls failed");
    assert_eq!(good.calls() + bad.calls(), 1 + 100, "each call is sent once");
    eventually("it is ejected", || bad.is("ejected", &host)).await;
    assert!(good.is("healthy", &host) && host.not_ready().is_empty());

    bad.set(Mood::Well);
    eventually("it is let back", || bad.is("healthy", &host)).await;
    let calls_before = bad.calls();
    assert!(succeeds(&peer, &[]).await);
    assert_eq!(bad.calls(), calls_before + 1);
}

#[tokio::test]
async fn a_frontend_that_answers_unavailable_is_ejected_and_let_back() {
    a_sick_frontend_is_ejected_and_let_back(Mood::Unavailable).await;
}

#[tokio::test]
async fn a_frontend_that_resets_streams_is_ejected_and_let_back() {
    a_sick_frontend_is_ejected_and_let_back(Mood::Resets).await;
}

#[tokio::test]
async fn a_frontend_that_hangs_is_ejected_and_let_back() {
    a_sick_frontend_is_ejected_and_let_back(Mood::Hangs).await;
}

#[tokio::test]
async fn a_frontend_that_says_it_is_not_serving_is_ejected_and_let_back() {
    a_sick_frontend_is_ejected_and_let_back(Mood::Draining).await;
}

#[tokio::test]
async fn a_frontend_that_passes_its_probes_and_fails_its_calls_is_ejected_and_let_back() {
    a_sick_frontend_is_ejected_and_let_back(Mood::LostItsDatabase).await;
}

#[tokio::test]
async fn one_namespaces_errors_eject_nothing_and_move_no_other_client() {
    let Pair { good, bad: idle, host, peer, _poll } = Pair::start().await;
    good.set(Mood::Guarded);
    idle.set(Mood::Guarded);
    let other = connect(&host).await;
    for _ in 0..100 {
        assert!(!succeeds(&peer, &[DOOMED]).await);
        assert!(good.is("healthy", &host) && idle.is("healthy", &host));

        let calls_before = idle.calls();
        assert!(succeeds(&other, &[]).await);
        assert_eq!(idle.calls(), calls_before + 1, "it still goes to the least busy");
    }
}

#[tokio::test]
async fn a_connection_to_a_sick_frontend_behind_a_balancer_is_replaced() {
    let balancer = Frontend::start().await;
    let host = gateway_to(&[&balancer]).await;
    let peer = connect(&host).await;
    balancer.set(Mood::FirstConnectionIsSick);
    let mut failures = 0;
    for _ in 0..100 {
        failures += usize::from(!succeeds(&peer, &[]).await);
    }
    assert!(failures <= 5, "{failures} calls failed");
    assert!(balancer.is("healthy", &host));
}

#[tokio::test]
async fn with_no_frontend_that_answers_the_gateway_is_not_ready_but_still_tries() {
    let only = Frontend::start().await;
    let host = gateway_to(&[&only]).await;
    only.set(Mood::Unavailable);
    eventually("it is not ready", || !host.not_ready().is_empty()).await;
    assert_eq!(host.not_ready(), [format!("no upstream answers; {}: it answers Unavailable", only.address)]);
    assert!(only.is("unreachable", &host) && only.calls() == 0);

    only.set(Mood::Draining);
    assert!(succeeds(&connect(&host).await, &[]).await, "the last address is never ejected");
    eventually("an answered call makes it ready", || host.not_ready().is_empty()).await;
}

#[tokio::test]
async fn readiness_names_a_refused_connection_unless_it_is_told_to_need_no_upstream() {
    let stub = Stub::start().await;
    let address = stub.address.clone();
    stub.stop().await;
    let lenient = gateway(&[&address], |config| config.ready_needs_upstream = false).start().await.unwrap();
    assert!(lenient.not_ready().is_empty());

    let host = gateway(&[&address], |_| ()).start().await.unwrap();
    eventually("it has tried", || host.not_ready()[0].contains("cannot connect")).await;
    let _stub = Stub::start_at(&address, 100).await;
    eventually("it is ready", || host.not_ready().is_empty()).await;
}
