//! The binary under SIGKILL and on a full disk.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use evenkeel_testbed::{Server, assert_fails, http};
use evenkeel_wire::workflow::*;
use futures_util::future::join_all;
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::support::{Client, connect, evenkeel, poll_request, start_request, start_server};

/// What the server has promised its clients, to compare with what it holds after a crash.
#[derive(Default)]
struct Ledger {
    next_number: AtomicU64,
    /// The activities whose start the server has confirmed.
    accepted: Mutex<BTreeSet<String>>,
    /// The activities whose result the server has confirmed.
    acknowledged: Mutex<BTreeSet<String>>,
}

impl Ledger {
    async fn start_one(&self, client: &mut Client, padding: usize) -> Result<(), Status> {
        let number = self.next_number.fetch_add(1, SeqCst);
        let request = StartRequest {
            // These are short, so that an attempt whose worker never got it is soon retried.
            start_to_close_timeout: Duration::from_secs(2).try_into().ok(),
            retry_policy: Some(RetryPolicy {
                maximum_interval: Duration::from_secs(1).try_into().ok(),
                ..Default::default()
            }),
            priority: Some(Priority {
                priority_key: (number % 3) as i32,
                fairness_key: (number % 5).to_string(),
                fairness_weight: 0.0,
            }),
            input: Some(vec![0; padding].into()),
            ..start_request(&number.to_string())
        };
        client.start_activity_execution(request).await?;
        self.accepted.lock().unwrap().insert(number.to_string());
        Ok(())
    }

    async fn work_once(&self, client: &mut Client) -> Result<(), Status> {
        let task = client.poll_activity_task_queue(poll_request("w", 5, 70)).await?.into_inner();
        assert!(
            !self.acknowledged.lock().unwrap().contains(&task.activity_id),
            "{} ran again",
            task.activity_id
        );
        let result = Some(task.activity_id.clone().into());
        client
            .respond_activity_task_completed(CompleteRequest { task_token: task.task_token, result })
            .await?;
        self.acknowledged.lock().unwrap().insert(task.activity_id);
        Ok(())
    }

    async fn keep_starting(&self, client: &Client, starters: usize) {
        let start = |mut client: Client| async move {
            loop {
                self.start_one(&mut client, 0).await.unwrap();
            }
        };
        join_all(vec![client.clone(); starters].into_iter().map(start)).await;
    }

    async fn keep_working(&self, client: &Client, workers: usize) {
        let work = |mut client: Client| async move {
            loop {
                let _ = self.work_once(&mut client).await;
            }
        };
        join_all(vec![client.clone(); workers].into_iter().map(work)).await;
        std::future::pending().await
    }

    /// Every acknowledged result is there before a worker comes, and every accepted task then gets its own.
    async fn assert_nothing_is_lost(&self, server: &Server) {
        let client = connect(&server.listen).await;
        let check_results = async |ids: BTreeSet<String>| {
            for id in ids {
                let activity = ActivityRef {
                    namespace: "default".into(),
                    activity_id: id.clone(),
                    run_id: String::new(),
                };
                let outcome =
                    client.clone().poll_activity_execution(activity).await.unwrap().into_inner().outcome;
                assert_eq!(
                    outcome.and_then(|outcome| outcome.value),
                    Some(outcome::Value::Result(id.into()))
                );
            }
        };

        let acknowledged = self.acknowledged.lock().unwrap().clone();
        let accepted = self.accepted.lock().unwrap().clone();
        println!("{} accepted, {} with an acknowledged result", accepted.len(), acknowledged.len());
        let open = &accepted - &acknowledged;
        check_results(acknowledged).await;
        tokio::select! {
            () = self.keep_working(&client, 8) => {}
            () = check_results(open) => {}
        }
    }
}

fn is_migrating(server: &Server) -> bool {
    server.metrics().lines().any(|line| line.contains("draining\"") && !line.ends_with(" 0"))
}

/// Set `EVENKEEL_KILLS` for more than eight kills.
#[tokio::test]
async fn sigkills_under_load_and_during_migrations_lose_no_task_and_no_result() {
    let kills = std::env::var("EVENKEEL_KILLS").map_or(8, |count| count.parse().unwrap());
    let ledger = Ledger::default();
    let mut rng = fastrand::Rng::with_seed(4);
    let mut server = start_server(&[]);
    let mut during_migration = 0;
    for kill in 0..kills {
        let client = connect(&server.listen).await;
        // Some rounds build a backlog and some clear it, so that kills meet both paths of a task.
        let (starters, workers) = [(4, 1), (3, 3), (1, 8)][kill % 3];
        let load = async {
            tokio::join!(ledger.keep_starting(&client, starters), ledger.keep_working(&client, workers))
        };
        let mut load = Box::pin(load);
        let _ = timeout(Duration::from_millis(rng.u64(20..200)), &mut load).await;

        let fairness = if kill % 2 == 0 { "off" } else { "on" };
        let commands = [&["matcher", "status"][..], &["matcher", "fairness", fairness]];
        server.json(commands[rng.usize(..2)]);
        let _ = timeout(Duration::from_millis(rng.u64(..60)), &mut load).await;
        during_migration += usize::from(is_migrating(&server));

        let _ = timeout(Duration::from_millis(rng.u64(1..10)), &mut load).await;
        server = server.kill_and_restart(&["--set", &format!("matcher.fairness={}", kill % 2 == 1)]);
    }
    println!("{kills} kills, {during_migration} of them just after a migration was seen under way");
    ledger.assert_nothing_is_lost(&server).await;
    assert!(!ledger.acknowledged.lock().unwrap().is_empty());
}

#[cfg(unix)]
#[tokio::test]
async fn a_full_disk_is_a_clear_error_and_loses_nothing() {
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 4096; exec \"$0\" \"$@\""]).arg(evenkeel().get_program());
    let full = Server::start_with(limited, tempfile::tempdir().unwrap(), &[]);

    let ledger = Ledger::default();
    let mut client = connect(&full.listen).await;
    let refusal = loop {
        if let Err(refusal) = ledger.start_one(&mut client, 50_000).await {
            break refusal;
        }
    };
    assert!(refusal.code() == Code::Unavailable && refusal.message().contains("activities.db"), "{refusal}");
    assert!(refusal.message().contains("has room") && ledger.accepted.lock().unwrap().len() > 5);
    drop(full.process);
    ledger.assert_nothing_is_lost(&Server::start_with(evenkeel(), full.data, &[])).await;
}

#[test]
fn a_database_from_a_newer_release_is_refused_by_name() {
    for file in ["matcher.db", "activities.db"] {
        let data = tempfile::tempdir().unwrap();
        let database = rusqlite::Connection::open(data.path().join(file)).unwrap();
        database.pragma_update(None, "user_version", 9).unwrap();
        drop(database);

        let mut serve = evenkeel();
        serve.args(["serve", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", "--data-dir"]).arg(data.path());
        assert_fails(&mut serve, 2, &format!("{file} is in format 9"));
    }
}

#[tokio::test]
async fn a_queues_configuration_outlasts_a_kill_and_can_be_watched() {
    let server = start_server(&[]);
    let update = UpdateQueueRequest {
        namespace: "default".into(),
        task_queue: "a&b".into(),
        task_queue_type: describe_queue_request::Type::Activity.into(),
        set_fairness_weight_overrides: [("big".into(), 3.0)].into(),
        ..Default::default()
    };
    connect(&server.listen).await.update_task_queue_config(update).await.unwrap();
    let server = server.kill_and_restart(&["--set=matcher.config_poll_timeout=100ms"]);
    let token = server.token("admin");
    let watch = |after: u64| {
        let url = format!(
            "http://{}/v1/matcher/config?namespace=default&queue=a%26b&type=activity&after={after}",
            server.admin
        );
        let mut response = http().get(url).header("authorization", format!("Bearer {token}")).call().unwrap();
        let has_weights = response.body_mut().read_to_string().unwrap().contains(r#""weights":{"big":3.0}"#);
        (response.status().as_u16(), has_weights)
    };
    assert_eq!([watch(0), watch(1)], [(200, true), (204, false)]);
}
