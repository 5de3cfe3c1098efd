//! `evenkeel fleet`, against a cluster and against a host.

use evenkeel_testbed::{assert_fails, succeed};
use evenkeel_wire::workflow::worker_heartbeat::Status;
use evenkeel_wire::workflow::*;

use super::*;
use crate::support::{evenkeel, start_server};

fn worker(
    queue: &str,
    is_autoscaling: bool,
    target_pollers: i32,
    status: Status,
) -> list_workers_response::Info {
    let activity_poller_info = Some(PollerInfo { current_pollers: 4, is_autoscaling, target_pollers });
    let beat = WorkerHeartbeat {
        task_queue: queue.into(),
        status: status.into(),
        activity_poller_info,
        ..Default::default()
    };
    list_workers_response::Info { worker_heartbeat: Some(prost::Message::encode_to_vec(&beat).into()) }
}

fn single_spaced(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_clusters_queues_are_ranked_across_pages() {
    let mut stub = Stub::start().await;
    let mut command = evenkeel();
    command
        .args(["fleet", "--namespace=shop", "--set=gateway.tls.enabled=false", "--upstream", &stub.address])
        .env("TEMPORAL_API_KEY", "secret");
    let output = tokio::task::spawn_blocking(move || succeed(&mut command));
    let running = |queue, target| worker(queue, true, target, Status::Running);
    let pages = [
        (
            "",
            vec![running("even", 10), running("skewed", 74), worker("even", true, 1, Status::Shutdown)],
            "2",
        ),
        (
            "2",
            vec![
                running("even", 11),
                running("skewed", 12),
                running("skewed", 0),
                worker("skewed", false, 1, Status::Running),
            ],
            "",
        ),
    ];
    for (asked, workers_info, next) in pages {
        let mut incoming = stub.next().await;
        let request = ListWorkersRequest::decode(incoming.body().await.slice(5..)).unwrap();
        assert_eq!((&*request.namespace, &request.next_page_token[..]), ("shop", asked.as_bytes()));
        assert_eq!(incoming.request.headers()["authorization"], "Bearer secret");
        incoming.answer(
            &[],
            plain(&ListWorkersResponse { workers_info, next_page_token: next.into(), workers: Vec::new() }),
        );
    }

    let output = output.await.unwrap();
    let rows: Vec<_> = output.lines().skip(1).take(2).map(single_spaced).collect();
    assert_eq!(
        rows,
        ["18.50 shop skewed activity 4 74 12 4 1 fixed, 1 with no target", "1.10 shop even activity 2 11 10"]
    );

    let address = stub.address.clone();
    stub.stop().await;
    assert_fails(evenkeel().args(["fleet", "--upstream", &address]), 2, "check --upstream");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_shows_each_worker_and_why_one_is_left_out_and_logs_no_key() {
    let mut stub = Stub::start().await;
    let data = tempfile::tempdir().unwrap();
    let log = data.path().join("log");
    let mut command = evenkeel();
    command.stderr(std::fs::File::create(&log).unwrap());
    let server = evenkeel_testbed::Server::start_with(command, data, &["--upstream", &stub.address]);
    let peer = Peer::connect(&server.listen).await;
    for (identity, target) in [("first", 5), ("small", 5), ("big\n", 30), ("old", 0)] {
        let request = plain(&PollRequest { identity: identity.into(), ..poll(identity, target) });
        let call = peer.call(&path(POLL), &[("authorization", "Bearer secret")], request);
        stub.next().await.answer(&[], plain(&task(Some(1))));
        call.reply().await;
    }

    let output = succeed(&mut server.command(&["fleet"]));
    let lines: Vec<_> = output.lines().map(single_spaced).collect();
    assert_eq!(
        lines[7..10],
        ["big\\n 30 0 1 33% 0 1 0", "old - 0 1 33% 1 0 0 no target", "small 6 0 1 33% 1 0 0"],
        "{output}"
    );
    assert!(output.ends_with("that it autoscales; upgrade the SDK\n"), "{output}");
    assert!(!(std::fs::read_to_string(log).unwrap() + &server.metrics() + &output).contains("secret"));
}

#[test]
fn the_cli_names_the_flag_that_moves_a_gateway_off_its_upstream() {
    let data = tempfile::tempdir().unwrap();
    let own = evenkeel_testbed::free_address().to_string();
    let mut command = evenkeel();
    command
        .args(["serve", "--listen", &own, "--upstream", &own, "--admin=127.0.0.1:0", "--data-dir"])
        .arg(data.path());
    assert_fails(&mut command, 2, "is the gateway's own address; give it another with `--listen`");
}

#[test]
fn bad_gateway_settings_are_refused_by_name() {
    let data = tempfile::tempdir().unwrap();
    for (flags, message) in [
        (&["--upstream=localhost"][..], "HOST:PORT"),
        (&["--upstream=http://127.0.0.1:1"], "HOST:PORT"),
        (&["--upstream=127.0.0.1:1", "--set=gateway.connections_per_address=0"], "from 1 to 64"),
        (&["--upstream=127.0.0.1:1", "--set=gateway.tls.cert=a.pem"], "both `cert` and `key`"),
        (&["--set=listener.tls.client_ca=ca.pem"], "both `cert` and `key`"),
    ] {
        let mut command = evenkeel();
        assert_fails(
            command
                .args(["serve", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", "--data-dir"])
                .arg(data.path())
                .args(flags),
            2,
            message,
        );
    }
    drop(start_server(&["--config=examples/gateway.toml", "--upstream=127.0.0.1:1"]));
}
