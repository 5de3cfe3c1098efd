//! Sound, slow and failing workers, which vanish with their polls open and their tasks unfinished.

use std::cell::Cell;
use std::time::Duration;

use evenkeel_testbed::activities::poll_request;
use evenkeel_wire::workflow::{ActivityTask, CompleteRequest, FailRequest};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::cluster::Cluster;
use crate::connection::Connection;

const WORKERS_AT_ONCE: usize = 8;
/// The operator drains only this many of the identities, so that the load always has workers.
pub(crate) const DRAINABLE: usize = 3;
const TASK_TIME: Duration = Duration::from_millis(20);
const SLOW_TASK_TIME: Duration = Duration::from_millis(200);
/// Every worker fails a few tasks, so that each host sees a failure in even the shortest warm-up.
const USUAL_FAILURE_SHARE: f64 = 0.02;
const REPORT_ATTEMPTS: usize = 5;
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Workers {
    joined: Cell<usize>,
}

struct Worker {
    connection: Connection,
    identity: String,
    key: String,
    pollers: i32,
    task_time: Duration,
    failure_share: f64,
}

/// The identity that the workers in one place have, one after the other.
pub(crate) fn identity_of(place: usize) -> String {
    format!("{place}@host")
}

impl Workers {
    pub(crate) fn joined(&self) -> usize {
        self.joined.get()
    }

    /// Replaces workers for good.
    pub(crate) async fn churn(&self, cluster: &Cluster, mut rng: Rng) {
        let places = (0..WORKERS_AT_ONCE).map(|place| self.keep_filling(cluster, place, rng.fork()));
        join_all(places).await;
    }

    async fn keep_filling(&self, cluster: &Cluster, place: usize, mut rng: Rng) {
        loop {
            self.joined.set(self.joined.get() + 1);
            let worker = Worker {
                connection: choose_connection(cluster, &mut rng),
                identity: identity_of(place),
                key: self.joined.get().to_string(),
                pollers: rng.i32(1..8),
                task_time: if rng.u8(..5) == 0 { SLOW_TASK_TIME } else { TASK_TIME },
                failure_share: if rng.u8(..8) == 0 { 1.0 } else { USUAL_FAILURE_SHARE },
            };
            let life = Duration::from_millis(rng.u64(500..10_000));
            let work = join_all((0..worker.pollers).map(|_| worker.keep_working(rng.fork())));
            let _ = timeout(life, work).await;
        }
    }
}

/// A quarter of the workers go straight to the server, a quarter spread their calls, and the rest stay with a member.
fn choose_connection(cluster: &Cluster, rng: &mut Rng) -> Connection {
    let mut members = cluster.group.addresses();
    rng.shuffle(&mut members);
    match rng.u8(..4) {
        0 => Connection::sticky(&[cluster.server.listen_address().unwrap()]),
        1 => Connection::spreading(&members),
        _ => Connection::sticky(&members),
    }
}

impl Worker {
    async fn keep_working(&self, mut rng: Rng) {
        loop {
            let mut poll = poll_request(&self.key, self.pollers, 70);
            poll.get_mut().identity.clone_from(&self.identity);
            let reply = self.connection.client().poll_activity_task_queue(poll).await;
            match reply.map(|reply| reply.into_inner()) {
                Ok(task) if task.task_token.is_empty() => sleep(PAUSE).await,
                Ok(task) => {
                    sleep(self.task_time).await;
                    self.report(&task, rng.f64() < self.failure_share).await;
                }
                Err(_) => self.reconnect().await,
            }
        }
    }

    /// If no report gets through, the attempt times out and is retried.
    async fn report(&self, task: &ActivityTask, has_failed: bool) {
        for _ in 0..REPORT_ATTEMPTS {
            let mut client = self.connection.client();
            let task_token = task.task_token.clone();
            let reply = if has_failed {
                client.respond_activity_task_failed(FailRequest { task_token, ..Default::default() }).await
            } else {
                let result = Some(task.activity_id.clone().into());
                client.respond_activity_task_completed(CompleteRequest { task_token, result }).await
            };
            match reply {
                // An attempt is not found once it has timed out, or once an earlier report has arrived.
                Err(status) if status.code() != Code::NotFound => self.reconnect().await,
                _ => return,
            }
        }
    }

    async fn reconnect(&self) {
        self.connection.move_on();
        sleep(PAUSE).await;
    }
}
