//! Tasks a second from a stand-in source to a stand-in target that takes no time, through the relay and through nginx.

use std::path::Path;
use std::time::{Duration, Instant};

use evenkeel_benches::medians;
use evenkeel_testbed::stand_ins::{SourceEnd, TargetEnd, task};
use evenkeel_testbed::{Peer, Server, Stub};

use crate::rivals::Rival;

const ROUNDS: usize = 7;
const TASKS_PER_ROUND: i64 = 20_000;
const TASK_BYTES: usize = 1000;
const ACK_EVERY: Duration = Duration::from_millis(10);

pub(crate) struct Stream {
    source: SourceEnd,
    target: TargetEnd,
    last_id: i64,
    _peer: Peer,
}

pub(crate) async fn compare(binary: &Path) {
    let mut stubs = [Stub::start().await, Stub::start().await];
    let nginx = Rival::nginx(&stubs[0].address).await;
    let relay = Server::start(binary, &["--relay-from", &stubs[1].address]);
    let mut proxied = Stream::open(&nginx.address, &mut stubs[0]).await;
    let mut relayed = Stream::open(&relay.listen, &mut stubs[1]).await;

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([proxied.tasks_per_second().await, relayed.tasks_per_second().await]);
    }
    let [proxied, relayed] = medians(&rounds);
    println!(
        "Tasks a second on one stream: {proxied:.0} through nginx, and {relayed:.0} through the relay, which is {:.2}x.",
        relayed / proxied
    );
}

impl Stream {
    pub(crate) async fn open(address: &str, stub: &mut Stub) -> Self {
        let peer = Peer::connect(address).await;
        let mut target = TargetEnd::open(&peer, 1, &[]);
        // nginx sends a request on only once its body has begun.
        target.ack(0);
        Self { source: SourceEnd::accept(stub).await, target, last_id: 0, _peer: peer }
    }

    /// Sends one task in each message, as Temporal does.
    pub(crate) async fn tasks_per_second(&mut self) -> f64 {
        for _ in 0..TASKS_PER_ROUND {
            self.last_id += 1;
            self.source.send(0, [task(self.last_id, "tenant", 0, TASK_BYTES)], self.last_id + 1);
        }

        let began = Instant::now();
        let mut acks = tokio::time::interval(ACK_EVERY);
        let mut received = 0;
        let mut watermark = None;
        while received < TASKS_PER_ROUND {
            tokio::select! {
                batch = self.target.next_with_a_task() => {
                    received += batch.replication_tasks.len() as i64;
                    watermark = Some(batch.exclusive_high_watermark);
                }
                _ = acks.tick(), if watermark.is_some() => self.target.ack(watermark.unwrap()),
            }
        }
        self.target.ack(watermark.unwrap());
        TASKS_PER_ROUND as f64 / began.elapsed().as_secs_f64()
    }
}
