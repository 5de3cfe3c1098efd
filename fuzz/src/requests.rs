//! What the gateway reads of any call as it passes: its subject, its headers, and its connection's first settings.

#[path = "../../host/server/src/net/activity.rs"]
mod activity;
#[path = "../../host/server/src/proxy/framing.rs"]
mod framing;

use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Waker};

use ::http::{HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;
use evenkeel_fleet::MAX_NAME_BYTES;
use evenkeel_policy::admission::{Kind, MAX_TEXT_BYTES, Observation};
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::io::{AsyncRead, ReadBuf};

use crate::temporal::admission::details_of;
use crate::temporal::catalog::{Rpc, Waits};
use crate::temporal::client_calls::bytes_at;
use crate::temporal::fields::{Fields, Value};
use crate::temporal::subject::{Subject, SubjectReader};
use crate::temporal::tasks::ReportMethod;
use activity::Watched;

const SERVICE: &str = "/temporal.api.workflowservice.v1.WorkflowService/";
/// These have the namespace first, later and nowhere, and the last one may ask to wait.
const METHODS: [&str; 4] = [
    "StartWorkflowExecution",
    "RespondActivityTaskCompleted",
    "GetSystemInfo",
    "GetWorkflowExecutionHistory",
];
const INFLATE_LIMIT: usize = 1 << 16;

const HTTP_2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const SETTINGS_FRAME: u8 = 4;
const SETTING_BYTES: usize = 6;
const MAX_HEADER_LIST_SIZE: [u8; 2] = [0, 6];
/// This many settings fit in what is kept of a connection's opening.
const MAX_SETTINGS: usize = 32;

/// The first byte picks the method, and the second is the size of the pieces in which the bytes arrive.
/// The rest is tried as a framed body, a bare message, lines of headers, and the opening of HTTP/2.
pub fn check(input: &[u8]) {
    let [choice, piece_bytes, rest @ ..] = input else { return };
    let method = METHODS[usize::from(*choice) % METHODS.len()];
    let rpc = Rpc::of(&format!("{SERVICE}{method}")).unwrap();
    let piece_bytes = if *piece_bytes == 0 { INFLATE_LIMIT } else { usize::from(*piece_bytes) };

    check_body(rpc, rest, piece_bytes);
    check_message(rpc, rest, piece_bytes);
    check_headers(rest);
    check_opening(rest, piece_bytes);
}

/// A subject that claims to be whole is the one that a reader of the whole body finds.
fn check_body(rpc: &Rpc, body: &[u8], piece_bytes: usize) {
    let reader = read(SubjectReader::new(rpc), body, piece_bytes);
    let subject = reader.subject();
    assert!(subject.namespace.as_ref().is_none_or(|name| name.len() <= MAX_NAME_BYTES));

    let headers = HeaderMap::from_iter([("grpc-encoding".parse().unwrap(), "gzip".parse().unwrap())]);
    if subject.is_whole
        && let Ok(unframed) = framing::unframe(&Bytes::copy_from_slice(body), &headers, INFLATE_LIMIT)
        && is_well_formed(&unframed.message)
    {
        assert_eq!(*subject, subject_of(rpc, &unframed.message));
    }
}

/// A sound message is always read, whether or not it is compressed, and wherever its pieces end.
fn check_message(rpc: &Rpc, message: &[u8], piece_bytes: usize) {
    // No field of so short a message can be past a bound.
    if message.len() > MAX_NAME_BYTES || !is_well_formed(message) {
        return;
    }

    let expected = subject_of(rpc, message);
    for body in [framed(false, message), framed(true, &gzip(message))] {
        assert_eq!(*read(SubjectReader::new(rpc), &body, piece_bytes).subject(), expected);
        check_report("RespondActivityTaskCompleted", &[1], message, &body, piece_bytes);
        check_report("RespondActivityTaskCompletedById", &[1, 2, 4], message, &body, piece_bytes);

        // A reader may stop early, but only at a namespace that is known.
        let is_known = |name: &[u8]| name.starts_with(b"s");
        let mut reader = SubjectReader::new(rpc);
        body.chunks(piece_bytes).for_each(|piece| reader.read(piece, is_known));
        let subject = reader.subject();
        assert!(*subject == expected || subject.namespace.as_deref().is_some_and(is_known));
    }
}

/// The reader of a report on a task keeps the fields with these numbers, which name the task.
fn check_report(method: &str, numbers: &[u32], message: &[u8], body: &[u8], piece_bytes: usize) {
    let method = ReportMethod::of(&format!("{SERVICE}{method}")).unwrap();
    let reader = read(method.reader(), body, piece_bytes);
    for &number in numbers {
        // The reader stops once it has every field, and so may miss a repeat.
        let is_repeated = Fields(message).flatten().filter(|field| field.number == number).count() > 1;
        assert!(is_repeated || reader.kept(number) == bytes_at(message, &[number]).unwrap());
    }
}

fn read(mut reader: SubjectReader, body: &[u8], piece_bytes: usize) -> SubjectReader {
    for piece in body.chunks(piece_bytes) {
        reader.read(piece, |_| false);
    }
    reader
}

/// Finds the subject with the walker of whole messages, which shares no code with the reader.
fn subject_of(rpc: &Rpc, message: &[u8]) -> Subject {
    let mut asks_to_wait = false;
    for field in Fields(message).flatten().filter(|field| rpc.waits == Waits::IfSet(field.number)) {
        match field.value {
            Value::Varint(number) => asks_to_wait = number != 0,
            Value::Bytes(bytes) => asks_to_wait = !bytes.is_empty(),
            Value::Fixed => {}
        }
    }
    let namespace = bytes_at(message, rpc.namespace_field.as_slice()).unwrap();
    Subject { namespace: Some(namespace.into()), asks_to_wait, is_whole: true }
}

fn is_well_formed(message: &[u8]) -> bool {
    Fields(message).all(|field| field.is_ok())
}

fn framed(is_compressed: bool, message: &[u8]) -> Vec<u8> {
    let mut body = vec![u8::from(is_compressed)];
    body.extend((message.len() as u32).to_be_bytes());
    body.extend_from_slice(message);
    body
}

fn gzip(message: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(message).unwrap();
    encoder.finish().unwrap()
}

/// A policy is shown no credential, and no header can pass for another.
fn check_headers(lines: &[u8]) {
    let mut headers = HeaderMap::new();
    for (name, value) in lines.split(|&byte| byte == b'\n').filter_map(header_in) {
        headers.append(name, value);
    }
    let details = details_of(&headers, None, &[HeaderName::from_static("x-secret")]);
    let seen = Observation::new(Kind::Start, "StartWorkflowExecution", "shop", details);

    for credential in ["authorization", "cookie", "x-secret"] {
        assert_eq!(seen.header(credential), None);
    }
    for name in headers.keys() {
        let Some(shown) = seen.header(name.as_str()) else { continue };
        assert!(shown.len() <= MAX_TEXT_BYTES);
        assert!(!name.as_str().ends_with("-bin"));
        let is_source = |sent: &HeaderValue| String::from_utf8_lossy(sent.as_bytes()).starts_with(&*shown);
        assert!(headers.get_all(name).iter().any(is_source));
    }
}

fn header_in(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let colon = line.iter().position(|&byte| byte == b':')?;
    let name = HeaderName::from_bytes(&line[..colon]).ok()?;
    let value = HeaderValue::from_bytes(&line[colon + 1..]).ok()?;
    Some((name, value))
}

/// The limit on headers is the last one in a client's settings, wherever the pieces end.
fn check_opening(bytes: &[u8], piece_bytes: usize) {
    let as_frames = [HTTP_2_PREFACE, bytes].concat();
    assert_eq!(header_limit(&as_frames, piece_bytes), header_limit(&as_frames, as_frames.len()));

    let count = (bytes.len() / SETTING_BYTES).min(MAX_SETTINGS);
    let settings = &bytes[..count * SETTING_BYTES];
    let mut expected = None;
    for setting in settings.chunks(SETTING_BYTES) {
        if let Some(limit) = setting.strip_prefix(&MAX_HEADER_LIST_SIZE) {
            expected = Some(u32::from_be_bytes(limit.try_into().unwrap()) as usize);
        }
    }

    // The bytes that are left over stand for later frames.
    let frame_header = [0, 0, settings.len() as u8, SETTINGS_FRAME, 0, 0, 0, 0, 0];
    let as_settings = [HTTP_2_PREFACE, &frame_header[..], bytes].concat();
    assert_eq!(header_limit(&as_settings, piece_bytes), expected);
}

fn header_limit(opening: &[u8], piece_bytes: usize) -> Option<usize> {
    let mut stream = Watched::new(opening);
    let mut context = Context::from_waker(Waker::noop());
    for piece in opening.chunks(piece_bytes) {
        let mut room = vec![0; piece.len()];
        assert!(Pin::new(&mut stream).poll_read(&mut context, &mut ReadBuf::new(&mut room)).is_ready());
    }
    stream.activity().max_header_bytes()
}
