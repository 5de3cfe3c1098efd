//! Whole activities over gRPC: start, poll and complete.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use evenkeel::Host;
use evenkeel_benches::{Goal, Row, Unit, cpu_time, medians, release_binary};
use evenkeel_fair_share::FairShare;
use evenkeel_policy::hook::Native;
use evenkeel_testbed::activities::{Client, connect, poll_request, start_request};
use evenkeel_testbed::{Server, Temporal};
use evenkeel_wire::workflow::CompleteRequest;
use futures_util::future::join_all;

const AT_ONCE: usize = 32;

/// Both hosts are in memory, so that no wait for a disk hides the policy.
#[tokio::main]
pub(crate) async fn beside_a_native_policy() {
    const ROUNDS: usize = 201;
    const ACTIVITIES: usize = 10 * AT_ONCE;
    let native = Native::<FairShare>::poller("{}").unwrap();
    let hosts = [Host::builder(), Host::builder().poller_hook(native)]
        .map(|builder| builder.listen("127.0.0.1:0").start());
    let hosts = Vec::from_iter(join_all(hosts).await.into_iter().map(Result::unwrap));
    let clients = join_all(hosts.iter().map(|host| connect(host.listen_address().unwrap()))).await;

    let mut rounds = [[0.0; 2]; ROUNDS];
    for (number, rates) in rounds.iter_mut().enumerate() {
        for contender in [number % 2, 1 - number % 2] {
            let start = Instant::now();
            run(&clients[contender], ACTIVITIES, AT_ONCE).await;
            rates[contender] = ACTIVITIES as f64 / start.elapsed().as_secs_f64();
        }
    }

    assert_eq!(hosts[0].engine().status().poller.decisions, (ROUNDS * ACTIVITIES) as u64);
    let work = "activities over gRPC, `fair-share` in Wasm";
    let figures = medians(&rounds);
    Row {
        work,
        beside: "the policy as native code",
        figures,
        unit: Unit::PerSecond,
        goal: Goal::AtLeast(0.97),
    }
    .print();
    join_all(hosts.into_iter().map(Host::shutdown)).await;
}

/// Both servers are processes of their own, with their databases on the same disk.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn beside_temporal() {
    const ROUNDS: usize = 5;
    const ACTIVITIES: usize = 6 * AT_ONCE;
    /// This leaves time for the work that a server does after it has answered.
    const SETTLE: Duration = Duration::from_millis(200);

    let ours = Server::start(&release_binary(), &[]);
    let directory = tempfile::tempdir().unwrap();
    let temporal = Temporal::start_on(Some(&directory.path().join("temporal.db")), &Temporal::ONE_PARTITION);
    let servers =
        [(connect(&ours.listen).await, &ours.process), (connect(&temporal.address).await, &temporal.process)];

    for (work, at_once, goal) in [
        ("server CPU for a durable activity, 32 at once", AT_ONCE, Goal::TimesLess(50.0)),
        ("the same, one at a time", 1, Goal::TimesLess(50.0)),
    ] {
        let mut rounds = [[0.0; 2]; ROUNDS];
        for round in &mut rounds {
            for ((client, process), seconds) in servers.iter().zip(round) {
                let before = cpu_time(process.0.id());
                run(client, ACTIVITIES, at_once).await;
                tokio::time::sleep(SETTLE).await;
                *seconds = cpu_time(process.0.id()).saturating_sub(before).as_secs_f64() / ACTIVITIES as f64;
            }
        }
        Row {
            work,
            beside: "Temporal's dev server, on disk",
            figures: medians(&rounds),
            unit: Unit::Seconds,
            goal,
        }
        .print();
    }
}

/// Each of `at_once` workers polls while it starts an activity, and completes the one that it gets.
async fn run(client: &Client, activities: usize, at_once: usize) {
    static IDS: AtomicU64 = AtomicU64::new(0);
    let work = |worker: usize| async move {
        let mut starter = client.clone();
        let mut poller = client.clone();
        for _ in 0..activities / at_once {
            let (task, started) = tokio::join!(
                biased;
                poller.poll_activity_task_queue(poll_request(&worker.to_string(), 9 + worker as i32 % 3, 70)),
                starter.start_activity_execution(start_request(&IDS.fetch_add(1, Relaxed).to_string())),
            );
            assert!(started.unwrap().into_inner().started);
            let request = CompleteRequest { task_token: task.unwrap().into_inner().task_token, result: None };
            poller.respond_activity_task_completed(request).await.unwrap();
        }
    };
    join_all((0..at_once).map(work)).await;
}
