//! The interceptor seam, between a stub client and a stub server.

use bytes::Bytes;
use evenkeel_testbed::{Call, Peer, Stub, frame};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tonic::Status;

use super::*;
use crate::ListenerOptions;
use crate::net::grpc_timeout;

/// Does what the path of a call says, if the path has this interceptor's name in it, and logs each step.
struct Scripted {
    name: &'static str,
    log: mpsc::Sender<String>,
    /// A held call goes on when it gets one of these permits.
    releases: Arc<Semaphore>,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Ignore,
    Watch,
    Hold,
    Edit,
    Answer,
    Refuse,
}

impl Scripted {
    fn log(&self, step: &str) {
        self.log.try_send(format!("{} {step}", self.name)).unwrap();
    }

    fn append_name(&self, message: &mut Message<'_>) {
        let old = message.read().unwrap();
        let room = message.reserve(old.message.len() + 1 + self.name.len()).unwrap();
        message.replace(&old, room, |out| {
            out.extend_from_slice(&old.message);
            out.push(b' ');
            out.extend_from_slice(self.name.as_bytes());
        });
    }
}

impl Interceptor for Scripted {
    type Notes = ();
    type State = Action;

    fn start(&self, path: &str) -> Action {
        let script = path.split('/').find_map(|part| part.strip_prefix(self.name));
        match script {
            Some(".watch") => Action::Watch,
            Some(".hold") => Action::Hold,
            Some(".edit") => Action::Edit,
            Some(".answer") => Action::Answer,
            Some(".refuse") => Action::Refuse,
            _ => Action::Ignore,
        }
    }

    fn wants(&self, action: &Action) -> Wants {
        Wants {
            large_request: false,
            request_headers: *action == Action::Refuse,
            request_start: false,
            request: matches!(action, Action::Hold | Action::Edit | Action::Answer),
            response: *action == Action::Edit,
            ending: *action != Action::Ignore,
        }
    }

    async fn on_request(&self, action: &mut Action, request: &mut Request<'_>, _: &mut ()) -> Verdict {
        self.log("request");
        match action {
            Action::Hold => self.releases.acquire().await.unwrap().forget(),
            Action::Edit => self.append_name(&mut request.message),
            Action::Answer => {
                return Verdict::Answer(Answer { message: Some(Bytes::new()), status: Status::ok("") });
            }
            Action::Refuse => {
                return Verdict::Answer(Answer {
                    message: None,
                    status: Status::resource_exhausted("later"),
                });
            }
            Action::Ignore | Action::Watch => {}
        }
        Verdict::Forward
    }

    fn on_response(&self, _: &mut Action, response: &mut Message<'_>) {
        self.log("response");
        self.append_name(response);
    }

    fn on_end(&self, _: &mut Action, ending: Ending<'_>) {
        self.log(&match ending {
            Ending::Upstream(_) => format!("upstream {:?}", ending.upstream_code()),
            Ending::Answered(code) => format!("answered {code:?}"),
            Ending::Unavailable => "unavailable".into(),
            Ending::Reset => "reset".into(),
        });
    }
}

/// A client, a proxy with the interceptors `outer` and `inner`, and a server.
struct Rig {
    peer: Peer,
    stub: Stub,
    log: mpsc::Receiver<String>,
    releases: Arc<Semaphore>,
    budget: Arc<Budget>,
    stop: CancellationToken,
    _tasks: TaskGroup,
}

impl Rig {
    async fn start() -> Self {
        let stub = Stub::start().await;
        let (log_sender, log) = mpsc::channel(64);
        let releases = Arc::new(Semaphore::new(0));
        let scripted = |name| Scripted { name, log: log_sender.clone(), releases: releases.clone() };
        let config = ProxyConfig {
            threads: 0,
            connections_per_address: 1,
            resolve_interval: Duration::from_secs(3600),
            max_connection_bytes: 1 << 20,
            max_total_bytes: 1 << 20,
            drain_delay: Duration::ZERO,
            drain_timeout: Duration::ZERO,
            ready_needs_upstream: true,
        };
        let targets = vec![Target::parse(&stub.address).unwrap()];
        let proxy =
            Arc::new(Proxy::new(targets, config, scripted("outer").then(scripted("inner")), Arc::default()));
        let budget = proxy.budget.clone();

        let listener = Listener::bind("127.0.0.1:0", ListenerOptions::default()).await.unwrap();
        let address = listener.address();
        let stop = CancellationToken::new();
        let tasks = TaskGroup::default();
        tasks.spawn("proxy", proxy.serve(listener, stop.clone()));

        let mut rig =
            Self { peer: Peer::connect(address).await, stub, log, releases, budget, stop, _tasks: tasks };
        // After this call the proxy has its link, so no later deadline is shortened by the wait for one.
        rig.assert_nothing_else_happened().await;
        rig
    }

    fn call(&self, path: &str) -> Call {
        self.peer.call(path, &[("grpc-timeout", "70S")], plain("question"))
    }

    async fn assert_steps(&mut self, expected: &[&str]) {
        for step in expected {
            let logged = timeout(Duration::from_secs(30), self.log.recv()).await.expect(step);
            assert_eq!(logged.as_deref(), Some(*step));
        }
    }

    /// Sends a call that nobody wants. It must be the next to arrive upstream, and leave no step in the log.
    async fn assert_nothing_else_happened(&mut self) {
        let call = self.call("/plain/call");
        let incoming = self.stub.next().await;
        assert_eq!(incoming.request.uri().path(), "/plain/call");
        incoming.answer(&[], plain("answer"));
        assert_eq!(call.reply().await.body, plain("answer"));
        assert_eq!(self.log.try_recv().ok(), None);
    }
}

fn plain(text: &str) -> Bytes {
    frame(false, text.as_bytes())
}

#[tokio::test]
async fn a_call_whose_ending_alone_is_wanted_streams_through() {
    let mut rig = Rig::start().await;
    let mut call = rig.peer.open("/outer.watch/call", &[]);
    let mut incoming = rig.stub.next().await;

    // Half a message passes each way, which the proxy would keep back if it were reading.
    let half = plain("question").slice(..7);
    call.body.send_data(half.clone(), false).unwrap();
    assert_eq!(incoming.request.body_mut().data().await.unwrap().unwrap(), half);
    let mut from_server = incoming.begin(&[]);
    from_server.send_data(half.clone(), false).unwrap();
    let mut to_client = call.response.await.unwrap().into_body();
    assert_eq!(to_client.data().await.unwrap().unwrap(), half);

    from_server.send_trailers([("grpc-status".parse().unwrap(), 5.into())].into_iter().collect()).unwrap();
    rig.assert_steps(&["outer upstream Some(NotFound)"]).await;
    rig.assert_nothing_else_happened().await;
}

#[tokio::test]
async fn edits_add_up_in_the_order_of_the_chain_and_spare_later_messages() {
    let mut rig = Rig::start().await;
    let two_messages = |first: &str| Bytes::from([plain(first), plain("second")].concat());
    let request = two_messages("question");
    let length = request.len().to_string();
    let headers = [("grpc-timeout", "70S"), ("content-length", length.as_str())];
    let call = rig.peer.call("/outer.edit/inner.edit", &headers, request);

    let mut incoming = rig.stub.next().await;
    assert_eq!(incoming.body().await, two_messages("question outer inner"));
    assert_eq!(incoming.request.headers()["grpc-timeout"], "70S");
    incoming.answer(&[], two_messages("answer"));
    assert_eq!(call.reply().await.body, two_messages("answer inner outer"));

    rig.assert_steps(&["outer request", "inner request", "inner response", "outer response"]).await;
    rig.assert_steps(&["inner upstream Some(Ok)", "outer upstream Some(Ok)"]).await;
    rig.assert_nothing_else_happened().await;
    assert_eq!(rig.budget.used(), 0);
}

#[tokio::test]
async fn a_held_call_lets_others_pass_and_goes_on_with_less_time() {
    let mut rig = Rig::start().await;
    let call = rig.call("/outer.hold/call");
    rig.assert_steps(&["outer request"]).await;
    let held_since = std::time::Instant::now();
    rig.assert_nothing_else_happened().await;

    let held_for = held_since.elapsed();
    rig.releases.add_permits(1);
    let mut incoming = rig.stub.next().await;
    let time_left = grpc_timeout::read(incoming.request.headers()).unwrap();
    assert!(time_left <= Duration::from_secs(70) - held_for, "{time_left:?} after {held_for:?}");
    assert_eq!(incoming.body().await, plain("question"));

    incoming.answer(&[], plain("answer"));
    assert_eq!(call.reply().await.body, plain("answer"));
    rig.assert_steps(&["outer upstream Some(Ok)"]).await;
}

#[tokio::test]
async fn a_held_call_can_be_answered_with_an_empty_message() {
    let mut rig = Rig::start().await;
    let call = rig.call("/outer.hold/inner.answer");
    rig.assert_steps(&["outer request"]).await;
    rig.releases.add_permits(1);

    let reply = call.reply().await;
    assert_eq!(reply.status(), 0);
    assert_eq!(reply.body, plain(""));
    assert_eq!(reply.headers["content-type"], "application/grpc");
    rig.assert_steps(&["inner request", "inner answered Ok", "outer answered Ok"]).await;
    rig.assert_nothing_else_happened().await;
}

#[tokio::test]
async fn a_refused_request_reaches_neither_later_interceptors_nor_upstream() {
    let mut rig = Rig::start().await;
    let reply = rig.call("/outer.refuse/inner.edit").reply().await;

    assert_eq!(reply.status(), 8);
    assert_eq!(reply.headers["grpc-message"], "later");
    rig.assert_steps(&[
        "outer request",
        "inner answered ResourceExhausted",
        "outer answered ResourceExhausted",
    ])
    .await;
    rig.assert_nothing_else_happened().await;
}

#[tokio::test]
async fn a_held_call_ends_with_its_cancellation_or_its_connection() {
    let mut rig = Rig::start().await;
    let call = rig.call("/outer.hold/call");
    rig.assert_steps(&["outer request"]).await;
    drop(call);
    rig.assert_steps(&["outer reset"]).await;
    rig.assert_nothing_else_happened().await;

    let _call = rig.call("/outer.hold/call");
    rig.assert_steps(&["outer request"]).await;
    // Replacing the client cuts its connection to the proxy.
    rig.peer = Peer::connect(&rig.stub.address).await;
    rig.assert_steps(&["outer reset"]).await;
}

#[tokio::test]
async fn a_drain_that_runs_out_of_time_ends_a_held_call_as_unavailable() {
    let mut rig = Rig::start().await;
    let call = rig.call("/outer.hold/call");
    rig.assert_steps(&["outer request"]).await;

    rig.stop.cancel();
    assert_eq!(call.reply().await.status(), 14);
    rig.assert_steps(&["outer unavailable"]).await;
}
