//! The admin port, over plain HTTP.

use evenkeel_testbed::http;
use evenkeel_wire::workflow::{HeartbeatRequest, PollerInfo, WorkerHeartbeat};

use crate::support::{Client, channel, start_server};

#[test]
fn the_api_needs_the_token_and_health_does_not() {
    let server = start_server(&[]);
    let token = std::fs::read_to_string(server.data.path().join("admin-token")).unwrap();
    let status = |method: &str, path: &str, token: Option<&str>, body: &str| {
        let request =
            ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", server.admin));
        let request = token
            .into_iter()
            .fold(request, |request, token| request.header("authorization", format!("Bearer {token}")));
        http()
            .run(request.header("content-type", "application/json").body(body).unwrap())
            .unwrap()
            .status()
            .as_u16()
    };
    for (method, path, body, expected) in [
        ("GET", "/v1/policies", "", 200),
        ("GET", "/v1/policies/history", "", 200),
        ("GET", "/v1/fleets", "", 200),
        ("GET", "/v1/replication", "", 200),
        ("POST", "/v1/policies/poller/rollback", "", 409),
        ("POST", "/v1/policies/nope/rollback", "", 404),
        ("POST", "/v1/policies", "{", 400),
        ("POST", "/v1/policies", "{}", 400),
        ("POST", "/v1/policies", r#"{"component": "!"}"#, 400),
        ("POST", "/v1/policies", r#"{"component": "AAAA"}"#, 422),
        ("POST", "/v1/policies", r#"{"builtin": "pass-through"}"#, 200),
    ] {
        let tokens = [None, Some(""), Some(&token[..63]), Some(token.trim())];
        assert_eq!(
            tokens.map(|token| status(method, path, token, body)),
            [401, 401, 401, expected],
            "{method} {path} {body}"
        );
    }
    assert_eq!(
        ["/healthz", "/readyz", "/metrics", "/nope"].map(|path| status("GET", path, None, "")),
        [200, 200, 200, 404]
    );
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
    Client::new(channel(&server.listen).await).record_worker_heartbeat(request).await.unwrap();
    let expected = r#"evenkeel_poller_target{namespace="default",queue="queue",pool="activity",identity="a\"} 9\nfake\\",worker="key"} 7"#;
    assert!(server.metrics().lines().any(|line| line == expected), "{}", server.metrics());
}
