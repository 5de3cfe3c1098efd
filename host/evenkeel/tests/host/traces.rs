//! The spans that a gateway sends to a collector.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use evenkeel_testbed::protobuf::{field, find};
use evenkeel_testbed::succeed;

use crate::support::{connect, start_request, start_server, write};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

/// Takes one export, and returns its request line and its body.
fn collect(listener: &TcpListener) -> (String, Vec<u8>) {
    let mut socket = BufReader::new(listener.accept().unwrap().0);
    let head = Vec::from_iter((&mut socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    socket.read_exact(&mut body).unwrap();
    socket.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
    (head[0].clone(), body)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_is_a_span_in_its_callers_trace_with_the_policys_decision() {
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("--set=traces.endpoint=http://{}", collector.local_addr().unwrap());
    let upstream = start_server(&[]);
    let flags = [
        "--upstream",
        &upstream.listen,
        &endpoint,
        "--set=traces.sample_ratio=0",
        "--set=gateway.drain_delay=0s",
    ];
    let gateway = start_server(&flags);
    let settings = write(gateway.data.path(), "settings.toml", "rate = 0.001\nburst = 1");
    succeed(gateway.command(&["policy", "upload", "builtin:fair-tenants", "--settings"]).arg(settings));

    let mut client = connect(&gateway.listen).await;
    for (id, is_traced) in [("admitted", true), ("refused", true), ("not sampled", false)] {
        let mut request = tonic::IntoRequest::into_request(start_request(id));
        if is_traced {
            request.metadata_mut().insert("traceparent", format!("00-{TRACE}-{PARENT}-01").parse().unwrap());
        }
        assert_eq!(client.start_activity_execution(request).await.is_ok(), id == "admitted");
    }

    // A gateway that stops sends the spans that it still has.
    drop(client);
    gateway.process.terminate();
    let mut spans = Vec::new();
    while spans.len() < 2 {
        let (line, export) = collect(&collector);
        assert_eq!(line, "POST /v1/traces HTTP/1.1");
        spans.extend(find(&export, &[1, 2, 2]).into_iter().map(Vec::from));
    }
    assert_eq!(spans.len(), 2);

    for (span, decision) in spans.iter().zip(["admitted", "refused"]) {
        let [trace, parent, name] = [1, 4, 5].map(|number| find(span, &[number])[0]);
        assert_eq!([hex::encode(trace), hex::encode(parent)], [TRACE, PARENT]);
        assert_eq!(name, b"StartActivityExecution");
        let expected = [field(1, "evenkeel.decision"), field(2, field(1, decision))].concat();
        assert!(find(span, &[9]).contains(&&expected[..]));
        assert!(find(span, &[9, 1]).contains(&&b"evenkeel.held_ms"[..]));
    }
}
