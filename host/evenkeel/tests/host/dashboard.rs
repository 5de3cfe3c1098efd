//! The dashboard in a real browser.

use std::process::Command;

use evenkeel_test_guests::Guest;
use evenkeel_testbed::{repository, succeed};

use crate::support::{keep_busy, start_server, write};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node and Chromium"]
async fn an_operator_uploads_promotes_and_rolls_back_and_a_name_stays_text() {
    let server = start_server(&[]);
    let identity = "<script>alert(1)</script>";
    let _load = keep_busy(&server, identity).await;
    let policy = write(&server.data, "policy.wasm", Guest::poller("from-the-browser").build());

    let mut browser = Command::new("node");
    browser.arg(repository().join("host/evenkeel/tests/browser/dashboard.js"));
    browser.arg(format!("http://{}/", server.admin)).arg(server.token("admin")).arg(policy).arg(identity);
    succeed(&mut browser);

    let history = server.json(&["policy", "history"]);
    let changes = Vec::from_iter(history.as_array().unwrap().iter().map(|entry| &entry["change"]));
    assert_eq!(changes, ["staged", "promoted", "rolled_back"]);
}
