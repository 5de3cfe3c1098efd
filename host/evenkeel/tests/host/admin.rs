//! The admin port: who may use it, and what it answers.

use std::io::{Read, Write};
use std::net::TcpStream;

use evenkeel_testbed::{Server, assert_fails, http, succeed};
use evenkeel_wire::workflow::{HeartbeatRequest, PollerInfo, WorkerHeartbeat};
use serde_json::Value;

use crate::support::{connect, evenkeel, eventually, start_server, write};

struct Answer {
    status: u16,
    body: String,
}

fn call(server: &Server, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Answer {
    let mut request =
        ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", server.admin));
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let request = request.header("content-type", "application/json").body(body).unwrap();

    let mut response = http().run(request).unwrap();
    let body = response.body_mut().read_to_vec().unwrap();
    Answer { status: response.status().as_u16(), body: String::from_utf8_lossy(&body).into() }
}

/// A unit test holds the OpenAPI document to the routes that are served.
#[test]
fn every_route_needs_a_token_and_every_change_one_that_may_write() {
    let server = start_server(&[]);
    let admin = server.token("admin");
    let read = server.token("read");
    let document: Value = serde_json::from_str(&call(&server, "GET", "/openapi.json", &[], "").body).unwrap();

    let mut changes = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in
            ["GET", "POST"].into_iter().filter(|method| methods.get(method.to_lowercase()).is_some())
        {
            let path = path.replace("{hook}", "poller").replace("{digest}", "none");
            let status = |token: &str| {
                call(&server, method, &path, &[("authorization", &format!("Bearer {token}"))], "{").status
            };
            let strangers = [call(&server, method, &path, &[], "").status, status(""), status(&admin[..63])];
            assert_eq!(strangers, [if path.starts_with("/v1/") { 401 } else { 200 }; 3], "{method} {path}");
            assert_eq!(status(&read) == 403, method == "POST", "{method} {path}");
            assert!(![401, 403, 405, 500].contains(&status(&admin)), "{method} {path}");
            changes += usize::from(method == "POST");
        }
    }

    let audit = server.json(&["policy", "audit"]);
    let by = |token| audit.as_array().unwrap().iter().filter(|entry| entry["token"] == token).count();
    assert!(changes > 10 && [by("admin"), by("read")] == [changes; 2], "{audit}");
    let log = std::fs::read_to_string(server.data.path().join("audit.log")).unwrap();
    assert!(log.contains("/v1/policies/pause") && !log.contains(&admin) && !log.contains(&read));
}

#[test]
fn each_kind_of_bad_request_has_its_status() {
    let server = start_server(&[]);
    let bearer = format!("Bearer {}", server.token("admin"));
    for (path, body, expected) in [
        ("/v1/policies/poller/rollback", "", 409),
        ("/v1/policies/poller/promote", "", 409),
        ("/v1/policies/nope/rollback", "", 404),
        ("/v1/policies", "{", 400),
        ("/v1/policies", "{}", 400),
        ("/v1/policies", r#"{"component": "!"}"#, 400),
        ("/v1/policies", r#"{"component": "AAAA"}"#, 422),
        (
            "/v1/policies",
            r#"{"builtin": "fair-share", "stage": {"canary": 100}, "guards": {"max_lag": "1s"}}"#,
            422,
        ),
        ("/v1/policies", r#"{"builtin": "pass-through", "revision": 0}"#, 200),
        ("/v1/policies", r#"{"builtin": "fair-share", "revision": 0}"#, 409),
    ] {
        let answer = call(&server, "POST", path, &[("authorization", &bearer)], body);
        assert_eq!(answer.status, expected, "{path} {body}: {}", answer.body);
    }
    assert_eq!(call(&server, "GET", "/nope", &[], "").status, 404);
}

#[test]
fn an_upload_past_the_cap_is_refused_while_it_streams() {
    let server = start_server(&[]);
    let request =
        http().post(format!("http://{}/v1/policies", server.admin)).content_type("application/json");
    let request = request.header("authorization", format!("Bearer {}", server.token("admin")));
    // The answer may come, and the connection close, while this still sends.
    match request.send(ureq::SendBody::from_owned_reader(std::io::repeat(b' '))) {
        Ok(response) => assert_eq!(response.status(), 413),
        Err(error) => assert!(matches!(error, ureq::Error::Io(_)), "{error}"),
    }
    assert_eq!(server.json(&["policy", "audit"])[0]["status"], 413);
}

#[tokio::test]
async fn a_fifth_upload_at_once_is_refused_and_a_pause_is_not() {
    let server = start_server(&[]);
    let bearer = format!("Bearer {}", server.token("admin"));
    let post = |path| call(&server, "POST", path, &[("authorization", &bearer)], "{}").status;
    let stall = || {
        let mut upload = TcpStream::connect(&server.admin).unwrap();
        write!(upload, "POST /v1/policies HTTP/1.1\r\nhost: localhost\r\nauthorization: {bearer}\r\ncontent-length: 9\r\nexpect: 100-continue\r\n\r\n").unwrap();
        // The server says to go on once it has given the upload a place.
        upload.read_exact(&mut [0]).unwrap();
        upload
    };
    let stalled = [stall(), stall(), stall(), stall()];
    assert_eq!([post("/v1/policies"), post("/v1/policies/pause")], [503, 200]);
    drop(stalled);
    eventually("a place is free", || post("/v1/policies") == 400).await;
}

#[test]
fn a_page_of_another_origin_can_do_nothing_even_with_a_token() {
    let server = start_server(&[]);
    let bearer = format!("Bearer {}", server.token("admin"));
    let own_origin = format!("http://{}", server.admin);
    let pause = |origin| {
        call(&server, "POST", "/v1/policies/pause", &[("authorization", &bearer), ("origin", origin)], "")
            .status
    };
    assert_eq!(["http://elsewhere.test", "http://127.0.0.1:1", "null"].map(pause), [403; 3]);
    assert_eq!(server.json(&["policy", "status"])["paused_by"], serde_json::json!([]));
    assert_eq!(call(&server, "GET", "/metrics", &[("host", "elsewhere.test")], "").status, 403);
    assert_eq!(pause(&own_origin), 200);
}

#[test]
fn the_port_speaks_tls_and_is_not_public_without_it_unless_told() {
    let files = tempfile::tempdir().unwrap();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let cert = write(&files, "cert.pem", identity.cert.pem());
    let key = write(&files, "key.pem", identity.signing_key.serialize_pem());
    let tls = [
        format!("--set=access.tls.cert={}", cert.display()),
        format!("--set=access.tls.key={}", key.display()),
    ];
    let server = start_server(&[&tls[0], &tls[1]]);
    let status = || server.command(&["policy", "status", "--admin", &format!("https://{}", server.admin)]);
    assert!(succeed(status().arg("--admin-ca").arg(&cert)).contains("fair-share"));
    assert_fails(&mut status(), 2, "certificate");

    let public = ["config", "check", "--admin=0.0.0.0:7280"];
    assert_fails(evenkeel().args(public), 2, "--insecure-admin");
    succeed(evenkeel().args(public).arg("--insecure-admin"));
    succeed(evenkeel().args(public).args(tls));
}

#[tokio::test]
async fn a_workers_name_stays_text_in_a_metric() {
    let server = start_server(&[]);
    let beat = WorkerHeartbeat {
        worker_instance_key: "key".into(),
        worker_identity: "a\"} 9\nfake\\".into(),
        task_queue: "queue".into(),
        activity_poller_info: Some(PollerInfo {
            current_pollers: 0,
            is_autoscaling: true,
            target_pollers: 7,
        }),
        ..WorkerHeartbeat::default()
    };
    let request = HeartbeatRequest {
        namespace: "default".into(),
        worker_heartbeat: vec![prost::Message::encode_to_vec(&beat).into()],
    };
    connect(&server.listen).await.record_worker_heartbeat(request).await.unwrap();
    let expected = r#"evenkeel_poller_target{namespace="default",queue="queue",pool="activity",identity="a\"} 9\nfake\\",worker="key"} 7"#;
    assert!(server.metrics().lines().any(|line| line == expected), "{}", server.metrics());
}
