//! What a host says about its own health.

use std::sync::{Arc, Mutex};

use evenkeel::metrics::Report;
use evenkeel::{HealthCheck, Host};
use evenkeel_testbed::http;
use serde_json::{Value, json};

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
