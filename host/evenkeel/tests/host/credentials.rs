//! The tokens and certificates that the binary presents to others, and how it lists a cluster's workers.

use std::io::Read;
use std::net::TcpListener;
use std::process::Stdio;

use evenkeel_testbed::{Incoming, Process, Stub, assert_fails, frame, succeed};
use evenkeel_wire::workflow::list_workers_response::Info;
use evenkeel_wire::workflow::worker_heartbeat::Status;
use evenkeel_wire::workflow::*;
use prost::Message;

use crate::support::{evenkeel, start_server, write};

const TLS_HANDSHAKE: u8 = 0x16;

#[test]
fn an_api_key_turns_tls_on() {
    let files = tempfile::tempdir().unwrap();
    let roots = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = evenkeel();
    command.args(["fleet", "--upstream", &listener.local_addr().unwrap().to_string()]);
    command.env("TEMPORAL_API_KEY", "secret").env("SSL_CERT_FILE", write(&files, "ca.pem", roots.cert.pem()));
    let _process = Process(command.stderr(Stdio::null()).spawn().unwrap());

    let mut first_byte = [0];
    listener.accept().unwrap().0.read_exact(&mut first_byte).unwrap();
    assert_eq!(first_byte, [TLS_HANDSHAKE]);
}

fn answer(incoming: Incoming, message: &impl Message) {
    incoming.answer(&[], frame(false, &message.encode_to_vec()));
}

#[tokio::test]
async fn a_listing_without_heartbeats_is_described_worker_by_worker_and_busy_calls_are_repeated() {
    let mut stub = Stub::start().await;
    let mut command = evenkeel();
    command.args(["fleet", "--json", "--namespace=shop", "--upstream", &stub.address]);
    let output = tokio::task::spawn_blocking(move || succeed(&mut command));

    for code in ["14", "8"] {
        let mut incoming = stub.next().await;
        incoming.body().await;
        incoming.fail(&[("grpc-status", code)]);
    }
    let listed = |key: &str, status: Status| ListedWorker {
        worker_instance_key: key.into(),
        status: status.into(),
        ..ListedWorker::default()
    };
    let mut workers = Vec::from(["30", "3", "gone"].map(|key| listed(key, Status::Running)));
    workers.push(listed("99", Status::Shutdown));
    let mut incoming = stub.next().await;
    incoming.body().await;
    answer(incoming, &ListWorkersResponse { workers, ..ListWorkersResponse::default() });

    for _ in 0..3 {
        let mut incoming = stub.next().await;
        let request = DescribeWorkerRequest::decode(incoming.body().await.slice(5..)).unwrap();
        let Ok(target_pollers) = request.worker_instance_key.parse() else {
            incoming.fail(&[("grpc-status", "5")]);
            continue;
        };
        let beat = WorkerHeartbeat {
            task_queue: "orders".into(),
            status: Status::Running.into(),
            activity_poller_info: Some(PollerInfo {
                current_pollers: 1,
                is_autoscaling: true,
                target_pollers,
            }),
            ..WorkerHeartbeat::default()
        };
        let worker_info = Some(Info { worker_heartbeat: Some(beat.encode_to_vec().into()) });
        answer(incoming, &DescribeWorkerResponse { worker_info });
    }

    let fleets: serde_json::Value = serde_json::from_str(&output.await.unwrap()).unwrap();
    assert_eq!(fleets[0]["targets"], serde_json::json!([30, 3]));
}

#[tokio::test]
async fn the_embedded_server_describes_a_worker_by_its_last_heartbeat() {
    let server = start_server(&[]);
    let mut client = crate::support::connect(&server.listen).await;
    let beat = WorkerHeartbeat {
        worker_instance_key: "key".into(),
        status: Status::Running.into(),
        ..WorkerHeartbeat::default()
    };
    let beat = bytes::Bytes::from(beat.encode_to_vec());
    let request = HeartbeatRequest { namespace: "default".into(), worker_heartbeat: vec![beat.clone()] };
    client.record_worker_heartbeat(request).await.unwrap();

    let of =
        |key: &str| DescribeWorkerRequest { namespace: "default".into(), worker_instance_key: key.into() };
    let described = client.describe_worker(of("key")).await.unwrap().into_inner();
    assert_eq!(described.worker_info.unwrap().worker_heartbeat, Some(beat));
    assert_eq!(client.describe_worker(of("other")).await.unwrap_err().code(), tonic::Code::NotFound);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_gets_the_token_that_is_in_the_file_now() {
    let mut stub = Stub::start().await;
    let files = tempfile::tempdir().unwrap();
    let token = write(&files, "token", "\u{feff}first\r\n");
    let setting = format!("--set=replication.token_file={}", token.display());
    let source = format!("--replicate-from={}", stub.address);
    let flags = [source.as_str(), &setting, "--set=replication.tls.enabled=false"];
    let _host = start_server(&flags);

    for expected in ["Bearer first", "Bearer second"] {
        let mut awaited = vec!["StreamWorkflowReplicationMessages", "ListNamespaces"];
        while !awaited.is_empty() {
            let incoming = stub.next().await;
            let sent = &incoming.request.headers()["authorization"];
            assert!(sent == "Bearer first" || sent == expected, "{sent:?}");
            awaited.retain(|method| sent != expected || !incoming.request.uri().path().ends_with(method));
            incoming.fail(&[("grpc-status", "16")]);
        }
        std::fs::rename(write(&files, "next", "Bearer second"), &token).unwrap();
    }

    write(&files, "token", "\n");
    assert_fails(evenkeel().args(["config", "check"]).args(flags), 2, "holds no token");
}

#[test]
fn a_command_presents_a_client_certificate_to_the_admin_port() {
    let files = tempfile::tempdir().unwrap();
    let identity = |name: &str| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let cert = write(&files, &format!("{name}.crt"), made.cert.pem());
        let key = write(&files, &format!("{name}.key"), made.signing_key.serialize_pem());
        [cert, key].map(|path| path.display().to_string())
    };
    let [host_cert, host_key] = identity("host");
    let [cert, key] = identity("operator");
    let tls = format!("--set=access.tls={{cert='{host_cert}',key='{host_key}',client_ca='{cert}'}}");
    let server = start_server(&[&tls]);
    let status = || server.command(&["policy", "status", "--admin-ca", &host_cert]);

    assert!(succeed(status().args(["--admin-cert", &cert, "--admin-key", &key])).contains("fair-share"));
    assert_fails(&mut status(), 2, "--admin-cert");
    assert_fails(status().args(["--admin-cert", &cert, "--admin-key", &host_key]), 2, "its own key");
    assert_fails(
        status().args(["--admin-cert", &cert, "--admin-key", &cert]),
        2,
        "no unencrypted private key",
    );
}
