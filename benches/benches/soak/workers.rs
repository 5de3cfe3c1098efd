//! Activities with bursts, and workers that vanish with their polls open and their tasks unfinished.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use evenkeel_testbed::activities::{Client, connect, poll_request, start_request};
use evenkeel_wire::workflow::{ActivityRef, CompleteRequest, Priority, RetryPolicy, StartRequest, outcome};
use fastrand::Rng;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, interval, sleep, timeout};

use crate::cluster::Cluster;

const START_EVERY: Duration = Duration::from_millis(100);
const USUAL_STARTS: usize = 5;
const BURST_EVERY: usize = 400;
const BURST_STARTS: usize = 1000;
const WORKERS_AT_ONCE: usize = 6;
const CALLS_AT_ONCE: usize = 32;
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Activities {
    started: AtomicUsize,
    workers: AtomicUsize,
}

impl Activities {
    /// How many workers have joined.
    pub(crate) fn workers(&self) -> usize {
        self.workers.load(Relaxed)
    }

    /// Returns the ids that the server has accepted.
    pub(crate) async fn keep_starting(&self, cluster: &Cluster, until: Instant) -> Range<usize> {
        let client = connect(cluster.gateway.listen_address().unwrap()).await;
        let first = self.started.load(Relaxed);
        let mut pace = interval(START_EVERY);
        for round in 0.. {
            if pace.tick().await >= until {
                break;
            }
            let count = if round % BURST_EVERY == 20 { BURST_STARTS } else { USUAL_STARTS };
            let next = self.started.fetch_add(count, Relaxed);
            stream::iter(next..next + count)
                .for_each_concurrent(CALLS_AT_ONCE, |id| start(client.clone(), id))
                .await;
        }
        first..self.started.load(Relaxed)
    }

    /// Replaces workers for good. Half of them go through the gateway.
    pub(crate) async fn churn(&self, cluster: &Cluster, mut rng: Rng) {
        let succession = async |mut rng: Rng| {
            loop {
                let host = if rng.bool() { &cluster.server } else { &cluster.gateway };
                let client = connect(host.listen_address().unwrap()).await;
                let key = self.workers.fetch_add(1, Relaxed).to_string();
                let pollers = rng.i32(1..8);
                let life = Duration::from_millis(rng.u64(500..10_000));
                let work = join_all((0..pollers).map(|_| keep_working(client.clone(), &key, pollers)));
                let _ = timeout(life, work).await;
            }
        };
        join_all((0..WORKERS_AT_ONCE).map(|_| succession(rng.fork()))).await;
    }
}

/// Retries as an SDK does, with the same request id.
async fn start(mut client: Client, id: usize) {
    let request = StartRequest {
        request_id: id.to_string(),
        start_to_close_timeout: Duration::from_secs(2).try_into().ok(),
        retry_policy: Some(RetryPolicy {
            maximum_interval: Duration::from_secs(1).try_into().ok(),
            ..Default::default()
        }),
        priority: Some(Priority {
            priority_key: (id % 3) as i32,
            fairness_key: (id % 7).to_string(),
            fairness_weight: 0.0,
        }),
        ..start_request(&id.to_string())
    };
    while client.start_activity_execution(request.clone()).await.is_err() {
        sleep(PAUSE).await;
    }
}

async fn keep_working(mut client: Client, key: &str, target: i32) {
    loop {
        let task = client.poll_activity_task_queue(poll_request(key, target, 70)).await;
        sleep(PAUSE).await;
        if let Ok(task) = task.map(|task| task.into_inner())
            && !task.task_token.is_empty()
        {
            let result =
                CompleteRequest { task_token: task.task_token, result: Some(task.activity_id.into()) };
            // The attempt may have timed out, and is then retried.
            let _ = client.respond_activity_task_completed(result).await;
        }
    }
}

/// Waits for each activity's outcome, which must be its own id.
pub(crate) async fn check_results(cluster: &Cluster, ids: Range<usize>) {
    let client = connect(cluster.server.listen_address().unwrap()).await;
    let check = |id: usize| {
        let mut client = client.clone();
        let activity =
            ActivityRef { namespace: "default".into(), activity_id: id.to_string(), run_id: String::new() };
        async move {
            loop {
                let reply = client.poll_activity_execution(activity.clone()).await;
                if let Ok(Some(outcome)) = reply.map(|reply| reply.into_inner().outcome) {
                    return assert_eq!(
                        outcome.value,
                        Some(outcome::Value::Result(activity.activity_id.into()))
                    );
                }
                sleep(PAUSE).await;
            }
        }
    };
    stream::iter(ids).for_each_concurrent(CALLS_AT_ONCE, check).await;
}
