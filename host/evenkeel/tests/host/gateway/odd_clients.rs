//! Odd but legal client behaviour, and what Temporal, the gateway and the embedded server each answer to it.

use std::time::Duration;

use evenkeel_testbed::{Temporal, repository};
use evenkeel_wire::workflow::DescribeNamespaceRequest;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::*;
use crate::support::{start_request, start_server};

const OK: u8 = 0;
const INVALID_ARGUMENT: u8 = 3;
const NOT_FOUND: u8 = 5;
const RESOURCE_EXHAUSTED: u8 = 8;
const FAILED_PRECONDITION: u8 = 9;
const UNIMPLEMENTED: u8 = 12;
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(300);

/// One call, on a connection of its own.
#[derive(Clone)]
struct Case {
    authority: &'static str,
    path: String,
    headers: Vec<(String, String)>,
    body: Bytes,
    delivery: Delivery,
    window_bytes: u32,
    /// The topic of this case among the embedded server's differences from Temporal, if it is one of them.
    listed_as: Option<&'static str>,
}

/// How a request's body is cut into frames.
#[derive(Clone, Copy)]
enum Delivery {
    Whole,
    ByteByByte,
    BetweenEmptyFrames,
    LateBody,
    LateHalfClose,
}

impl Case {
    fn new(method: &str, body: Bytes) -> Self {
        let case = Self {
            authority: "temporal:7233",
            path: path(method),
            headers: Vec::new(),
            body,
            delivery: Delivery::Whole,
            window_bytes: 1 << 20,
            listed_as: None,
        };
        case.with("content-type", "application/grpc").with("te", "trailers").with("grpc-timeout", "20S")
    }

    fn with(self, name: &str, value: &str) -> Self {
        self.without(name).and(name, value)
    }

    fn and(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(known, _)| known != name);
        self
    }

    async fn run(&self, address: &str) -> Outcome {
        let peer = Peer::connect_with(address, |settings| {
            settings.initial_window_size(self.window_bytes);
        });
        let peer = peer.await;
        let headers: Vec<_> = self.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let mut call = peer.open_exactly(&format!("http://{}{}", self.authority, self.path), &headers);
        self.send_body(&mut call).await;

        match timeout(PATIENCE, call.try_reply()).await {
            Ok(Ok(reply)) => Outcome::of(reply),
            Ok(Err(error)) => Outcome::failed(error.to_string()),
            Err(_) => Outcome::failed("no answer came".into()),
        }
    }

    async fn send_body(&self, call: &mut Call) {
        // A server may answer before it has read everything, and the answer then tells what happened.
        let mut send =
            |bytes: &[u8], is_last| drop(call.body.send_data(Bytes::copy_from_slice(bytes), is_last));
        match self.delivery {
            Delivery::Whole => send(&self.body, true),
            Delivery::ByteByByte => {
                for byte in self.body.chunks(1) {
                    send(byte, false);
                }
                send(&[], true);
            }
            Delivery::BetweenEmptyFrames => {
                for piece in [&[][..], &[], &self.body[..3], &[], &self.body[3..], &[]] {
                    send(piece, false);
                }
                send(&[], true);
            }
            Delivery::LateBody => {
                sleep(PAUSE).await;
                send(&self.body, true);
            }
            Delivery::LateHalfClose => {
                send(&self.body, false);
                sleep(PAUSE).await;
                send(&[], true);
            }
        }
    }
}

/// What a client makes of a call.
#[derive(Debug, PartialEq)]
struct Outcome {
    /// The gRPC status, which is absent if the call failed below gRPC.
    code: Option<u8>,
    message: String,
    details: Option<String>,
    body: Bytes,
}

impl Outcome {
    fn of(reply: Reply) -> Self {
        let status = reply.trailers.unwrap_or(reply.headers);
        let text = |name: &str| status.get(name).map(|value| value.to_str().unwrap().to_owned());
        Self {
            code: text("grpc-status").map(|code| code.parse().unwrap()),
            message: text("grpc-message").unwrap_or_default(),
            details: text("grpc-status-details-bin"),
            body: reply.body,
        }
    }

    fn failed(message: String) -> Self {
        Self { code: None, message, details: None, body: Bytes::new() }
    }

    /// Whether a client would act on both alike. Two servers word their answers differently.
    fn is_like(&self, other: &Self) -> bool {
        self.code == other.code && self.body.is_empty() == other.body.is_empty()
    }
}

/// Appends a field that no version of the message has.
fn with_unknown_field(message: &impl Message, bytes: usize) -> Vec<u8> {
    let mut encoded = message.encode_to_vec();
    prost::encoding::bytes::encode(9999, &vec![7_u8; bytes], &mut encoded);
    encoded
}

/// A row of the table.
struct Row {
    name: String,
    case: Case,
    /// What Temporal answers. This keeps a row from passing because all three fail alike.
    code: u8,
}

/// The oddities that any method can have, on a call of `method` that would succeed without them.
fn rows_for(method: &str, request: &impl Message, deadline: &str) -> Vec<Row> {
    let encoded = request.encode_to_vec();
    let sending = |body| Case::new(method, body).with("grpc-timeout", deadline);
    let usual = || sending(frame(false, &encoded));
    let zipped = |message: &[u8]| sending(gzipped(message)).with("grpc-encoding", "gzip");
    let padded = |bytes| sending(frame(false, &with_unknown_field(request, bytes)));
    let many_headers = (0..500).fold(usual(), |case, number| case.and(&format!("key-{number}"), "value"));

    let table = [
        ("nothing odd", usual(), OK),
        ("gzip", zipped(&encoded), OK),
        ("gzip named and not used", usual().with("grpc-encoding", "gzip"), OK),
        ("the identity encoding", usual().with("grpc-encoding", "identity"), OK),
        ("an unknown encoding", zipped(&encoded).with("grpc-encoding", "zstd"), UNIMPLEMENTED),
        ("unknown encodings accepted", usual().with("grpc-accept-encoding", "zstd, br,identity"), OK),
        ("a content type with +proto", usual().with("content-type", "application/grpc+proto"), OK),
        (
            "a content type with a parameter",
            usual().with("content-type", "application/grpc;charset=utf-8"),
            OK,
        ),
        ("no te header", usual().without("te"), OK),
        ("a content length", usual().with("content-length", &(encoded.len() + 5).to_string()), OK),
        ("a binary header with padding", usual().and("trace-bin", "AAE="), OK),
        ("a binary header without padding", usual().and("trace-bin", "AAE"), OK),
        ("an empty header", usual().and("note", ""), OK),
        ("a repeated header", usual().and("note", "one").and("note", "two"), OK),
        ("500 headers", many_headers, OK),
        ("200 kB of metadata", usual().and("note", &"x".repeat(200_000)), OK),
        ("an IPv6 authority", Case { authority: "[::1]:7233", ..usual() }, OK),
        ("an authority with no port", Case { authority: "some_host", ..usual() }, OK),
        ("one byte a frame", Case { delivery: Delivery::ByteByByte, ..usual() }, OK),
        ("empty frames", Case { delivery: Delivery::BetweenEmptyFrames, ..usual() }, OK),
        ("a late body", Case { delivery: Delivery::LateBody, ..usual() }, OK),
        ("a late half-close", Case { delivery: Delivery::LateHalfClose, ..usual() }, OK),
        ("a window of three bytes", Case { window_bytes: 3, ..usual() }, OK),
        ("an unknown field", padded(10), OK),
        ("an unknown field of 3 MB", padded(3_000_000), OK),
        ("a message over 4 MiB", padded(5 << 20), RESOURCE_EXHAUSTED),
        (
            "a message that inflates past 4 MiB",
            zipped(&with_unknown_field(request, 5 << 20)),
            RESOURCE_EXHAUSTED,
        ),
    ];
    table
        .into_iter()
        .map(|(name, case, code)| Row { name: format!("{method}: {name}"), case, code })
        .collect()
}

fn rows() -> Vec<Row> {
    let namespace = |name: &str| DescribeNamespaceRequest { namespace: name.into() };
    let info = || Case::new("GetSystemInfo", plain(&()));
    let idle_poll = || Case::new(POLL, plain(&poll("w", 5)));
    let listed = |topic, case| Case { listed_as: Some(topic), ..case };

    let table = [
        ("an empty message", info(), OK),
        ("an empty message in gzip", Case { body: gzipped(&[]), ..info() }.with("grpc-encoding", "gzip"), OK),
        ("no deadline", info().without("grpc-timeout"), OK),
        ("the longest deadline", info().with("grpc-timeout", "99999999H"), OK),
        ("a deadline in microseconds", info().with("grpc-timeout", "20000000u"), OK),
        ("a deadline with leading zeros", info().with("grpc-timeout", "00000001M"), OK),
        ("a poll with no deadline", idle_poll().without("grpc-timeout"), INVALID_ARGUMENT),
        ("a poll with a short deadline", idle_poll().with("grpc-timeout", "1900m"), FAILED_PRECONDITION),
        (
            "a poll with no queue",
            Case::new(POLL, plain(&PollRequest { task_queue: None, ..poll("w", 5) })),
            INVALID_ARGUMENT,
        ),
        ("an unknown method", Case::new("NoSuchMethod", plain(&())), UNIMPLEMENTED),
        ("an unknown service", Case { path: "/no.Such/Method".into(), ..info() }, UNIMPLEMENTED),
        (
            "a start with no id",
            Case::new("StartActivityExecution", plain(&start_request(""))),
            INVALID_ARGUMENT,
        ),
        (
            "an unknown namespace",
            listed("namespaces", Case::new("DescribeNamespace", plain(&namespace("new")))),
            NOT_FOUND,
        ),
        (
            "a method that workers do not need",
            listed("other methods", Case::new("CountWorkflowExecutions", plain(&namespace("default")))),
            OK,
        ),
    ];
    let mut rows: Vec<_> =
        table.into_iter().map(|(name, case, code)| Row { name: name.into(), case, code }).collect();

    // The gateway passes the first of these on unread, and reads the second and its response.
    rows.extend(rows_for("DescribeNamespace", &namespace("default"), "20S"));
    rows.extend(rows_for(POLL, &poll("w", 5), "8S"));
    rows
}

/// Runs a row against all three, and returns what is wrong.
async fn check(row: &Row, [temporal, gateway, embedded]: [&str; 3]) -> Vec<String> {
    let Row { name, case, code } = row;
    let (direct, through, own) = tokio::join!(case.run(temporal), case.run(gateway), case.run(embedded));
    println!("{name}: {:?} {:?} {:?}", direct.code, through.code, own.code);

    let mut faults = Vec::new();
    if direct.code != Some(*code) {
        faults.push(format!("{name}: Temporal answers {direct:?}"));
    }
    if through != direct {
        faults.push(format!("{name}: the gateway answers {through:?}, and Temporal {direct:?}"));
    }

    let differences = std::fs::read_to_string(repository().join("docs/matching.md")).unwrap();
    let is_as_documented = match case.listed_as {
        Some(topic) => !own.is_like(&direct) && differences.contains(&format!("\n| {topic} |")),
        None => own.is_like(&direct),
    };
    if !is_as_documented {
        faults.push(format!("{name}: the embedded server answers {own:?}, and Temporal {direct:?}"));
    }
    faults
}

#[test]
#[ignore = "needs the Temporal CLI"]
fn an_odd_client_gets_temporals_answer_from_either_frontend() {
    let temporal = Temporal::start(&["activity.enableStandalone=true"]);
    let gateway = start_server(&["--upstream", &temporal.address]);
    let embedded = start_server(&[]);

    let faults = tokio::runtime::Runtime::new().unwrap().block_on(async {
        // Once Temporal has vouched for the caller, the gateway steers its polls.
        let first_poll = Case::new(POLL, plain(&poll("w", 5))).with("grpc-timeout", "5S");
        assert_eq!(first_poll.run(&gateway.listen).await.code, Some(OK));

        let addresses = [&*temporal.address, &*gateway.listen, &*embedded.listen];
        join_all(rows().iter().map(|row| check(row, addresses))).await.concat()
    });
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

const HEADERS_FRAME: u8 = 1;
const RESET_FRAME: u8 = 3;

/// Calls with an authority that no HTTP library here will send, and returns the type of the first frame of the answer.
async fn answer_to_authority(host: &Host, authority: &str) -> u8 {
    let h2_frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, u8::try_from(payload.len()).unwrap(), kind, flags, 0, 0, 0, stream][..], payload].concat()
    };
    let path = path("GetSystemInfo");
    let mut block = Vec::new();
    for (name, value) in
        [(":method", "POST"), (":scheme", "http"), (":path", &path), (":authority", authority)]
    {
        // This is HPACK's plain form, for a name and a value of under 127 bytes.
        block.extend(
            [&[0, name.len() as u8][..], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat(),
        );
    }
    let settings = h2_frame(4, 0, 0, &[]);
    let headers = h2_frame(HEADERS_FRAME, 4, 1, &block);
    let data = h2_frame(0, 1, 1, &plain(&()));

    let mut socket = TcpStream::connect(host.listen_address().unwrap()).await.unwrap();
    socket
        .write_all(&[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings, &headers, &data].concat())
        .await
        .unwrap();
    loop {
        let mut header = [0; 9];
        socket.read_exact(&mut header).await.unwrap();
        let [_, length_high, length_low, kind, _, _, _, _, stream] = header;
        if stream == 1 {
            return kind;
        }
        socket.read_exact(&mut vec![0; u16::from_be_bytes([length_high, length_low]).into()]).await.unwrap();
    }
}

/// If this fails because `h2` has come to accept these, take the limit out of the docs.
#[tokio::test]
async fn an_authority_that_is_no_host_is_reset_and_the_documented_override_is_served() {
    let embedded = Host::builder().listen("127.0.0.1:0").start().await.unwrap();
    let upstream = embedded.listen_address().unwrap().to_string();
    let gateway = gateway(&[&upstream], |_| ()).start().await.unwrap();

    for host in [&embedded, &gateway] {
        for authority in ["127.0.0.1:1,127.0.0.1:2", "/run/temporal.sock", "run%2Ftemporal.sock"] {
            assert_eq!(answer_to_authority(host, authority).await, RESET_FRAME, "{authority}");
        }
        assert_eq!(answer_to_authority(host, "temporal").await, HEADERS_FRAME);
    }
}
