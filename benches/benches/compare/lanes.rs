//! Replication over gRPC with every namespace in a lane of its own. The applier takes no time, and the log is
//! in memory, so that only the stream is measured.

use std::process;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel::Host;
use evenkeel::engine::Upload;
use evenkeel::replication::sender::{self, MemoryLog, TaskLog};
use evenkeel::replication::{Applier, ApplyError, Config, Task};
use evenkeel_benches::{Goal, Row, Unit, cpu_time, medians};
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::Native;
use evenkeel_policy::throttle::StreamId;
use evenkeel_test_guests::Guest;
use tokio::sync::Semaphore;

const NAMESPACES: usize = 100;
const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_secs(2);
/// The log is kept this far ahead of the applier.
const BACKLOG: usize = 20_000;
const APPEND_AT_ONCE: usize = 1000;

#[tokio::main]
pub(crate) async fn compare() {
    let with_lanes = Link::start(true).await;
    let without = Link::start(false).await;
    let mut rounds = [[0.0; 4]; ROUNDS];
    for round in &mut rounds {
        let ours = with_lanes.measure().await;
        let other = without.measure().await;
        *round = [
            ours.tasks_per_second,
            other.tasks_per_second,
            ours.cpu_seconds_per_task,
            other.cpu_seconds_per_task,
        ];
        assert_eq!([with_lanes.lanes(), without.lanes()], [NAMESPACES, 0]);
    }

    let [rate, plain_rate, cpu, plain_cpu] = medians(&rounds);
    for (work, figures, unit, goal) in [
        (
            "replicated tasks over gRPC, with 100 lanes and a Wasm policy",
            [rate, plain_rate],
            Unit::PerSecond,
            Goal::AtLeast(0.8),
        ),
        ("CPU for one of them, on both hosts", [cpu, plain_cpu], Unit::Seconds, Goal::None),
    ] {
        Row { work, beside: "one lane, no policy", figures, unit, goal }.print();
    }

    for Link { source, receiver, .. } in [with_lanes, without] {
        tokio::join!(source.shutdown(), receiver.shutdown());
    }
}

struct Link {
    source: Host,
    receiver: Host,
    log: MemoryLog,
    room: Arc<Semaphore>,
}

struct Measurement {
    tasks_per_second: f64,
    cpu_seconds_per_task: f64,
}

/// An applier that lets one more task be appended for each that it is given.
struct MakesRoom(Arc<Semaphore>);

#[async_trait::async_trait]
impl Applier for MakesRoom {
    async fn apply(&self, _: StreamId, _: &Task) -> Result<(), ApplyError> {
        self.0.add_permits(1);
        Ok(())
    }
}

impl Link {
    async fn start(has_lanes: bool) -> Self {
        let log = MemoryLog::new(1).unwrap();
        let room = Arc::new(Semaphore::new(BACKLOG));
        let source = Host::builder()
            .sender(sender::Config::default(), log.clone())
            .listen("127.0.0.1:0")
            .start()
            .await
            .unwrap();

        let mut builder = Host::builder().replicate_from(
            source.listen_address().unwrap().to_string(),
            Config::default(),
            MakesRoom(room.clone()),
        );
        if !has_lanes {
            builder = builder.throttle_hook(Native::<PassThrough>::throttle("{}").unwrap());
        }
        let link = Self { source, receiver: builder.start().await.unwrap(), log, room };

        // `noisy-neighbor` lists no more than half of the tenants, and only while they hold others up.
        let guest = Guest::throttle("everybody").listing_everybody();
        link.receiver.upload(Upload::new(guest.build())).await.unwrap();
        link.measure().await;
        link
    }

    async fn measure(&self) -> Measurement {
        let began = Instant::now();
        let cpu = cpu_time(process::id());
        let mut appended = 0;
        while began.elapsed() < ROUND {
            self.room.acquire_many(APPEND_AT_ONCE as u32).await.unwrap().forget();
            let task = |number: usize| {
                Task::new(0, format!("{:036}", number % NAMESPACES), number.to_string(), "run")
                    .carrying(vec![0; 100])
            };
            let tasks = (appended..appended + APPEND_AT_ONCE).map(task).collect();
            appended += self.log.append(tasks).await.unwrap().len();
        }

        // All of the room is free again once every task is applied.
        drop(self.room.acquire_many(BACKLOG as u32).await);
        let cpu = cpu_time(process::id()).saturating_sub(cpu);
        Measurement {
            tasks_per_second: appended as f64 / began.elapsed().as_secs_f64(),
            cpu_seconds_per_task: cpu.as_secs_f64() / appended as f64,
        }
    }

    fn lanes(&self) -> usize {
        let status = self.receiver.receiver().unwrap().status().remove(0);
        assert_eq!(status.disconnects, 0);
        status.lanes.iter().filter(|lane| lane.lane.namespace_id().is_some()).count()
    }
}
