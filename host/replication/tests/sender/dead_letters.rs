//! What becomes a dead letter, and how one is retried: a whole sender and receiver, on paused time.

use std::time::SystemTime;

use async_trait::async_trait;
use evenkeel_metrics::Report;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::Native;
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::sender::Sender;
use evenkeel_replication::{
    Applier, ApplyError, BoxError, CancellationToken, DeadLetter, DeadLetterChoice, DeadLetters, Receiver,
    Source,
};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;

/// Does what a task's payload says, and is its own dead-letter queue.
#[derive(Default)]
struct Destination {
    letters: Mutex<Vec<DeadLetter>>,
    /// The start and the end of each slow apply, as the task's id and its negative.
    events: Mutex<Vec<i64>>,
}

#[async_trait]
impl Applier for Destination {
    async fn apply(&self, _: StreamId, task: &Task) -> Result<(), ApplyError> {
        match &task.payload[..] {
            b"fail" => return Err(ApplyError::Retry("poison".into())),
            b"hang" => std::future::pending().await,
            b"slow" => {
                self.events.lock().push(task.id);
                sleep(4 * SECOND).await;
                self.events.lock().push(-task.id);
            }
            _ => {}
        }
        Ok(())
    }
}

#[async_trait]
impl DeadLetters for Destination {
    async fn put(&self, stream: StreamId, task: &Task, reason: &str) -> Result<(), BoxError> {
        self.letters.lock().push(DeadLetter::new(task.id, stream, task.clone(), reason, SystemTime::now()));
        Ok(())
    }

    async fn list(&self, after: i64) -> Result<Vec<DeadLetter>, BoxError> {
        Ok(Vec::from_iter(self.letters.lock().iter().find(|letter| letter.number > after).cloned()))
    }

    async fn remove(&self, numbers: Vec<i64>) -> Result<(), BoxError> {
        self.letters.lock().retain(|letter| !numbers.contains(&letter.number));
        Ok(())
    }
}

/// Runs a test beside a receiver of `log`. Each part is behind a pointer, as if chosen at run time.
async fn with_receiver(
    log: &MemoryLog,
    max_lifetime: Option<Duration>,
    test: impl AsyncFnOnce(&Receiver, &Destination),
) {
    let log: Box<dyn TaskLog> = Box::new(log.clone());
    let sender = Arc::new(Sender::start(Config::default(), log).unwrap());
    let source: Box<dyn Source> = Box::new(sender.source_for(2));
    let destination = Arc::new(Destination::default());

    let mut config = evenkeel_replication::Config::default();
    config.max_attempts = 4;
    config.max_lifetime = max_lifetime;
    config.dead_letters = Some(destination.clone());
    let receiver = Receiver::new(config, source, destination.clone(), Arc::new(Native(PassThrough))).unwrap();

    let stop = CancellationToken::new();
    tokio::join!(receiver.run(stop.clone()), async {
        let _stop = stop.drop_guard_ref();
        test(&receiver, &destination).await;
        assert_eq!(receiver.metric("evenkeel_background_tasks", &["receiver-stream"]), Some(1.0));
    });
    assert_eq!(receiver.metric("evenkeel_background_tasks", &["receiver-stream"]), Some(0.0));
}

fn task(workflow: &str, payload: &'static str) -> Task {
    Task::new(0, "shop", workflow, "run").carrying(payload)
}

#[tokio::test(start_paused = true)]
async fn a_task_that_fails_or_hangs_is_set_aside_although_connections_last_three_seconds() {
    for poison in ["fail", "hang"] {
        let log = MemoryLog::new(1).unwrap();
        log.append(vec![task("poison", poison)]).await.unwrap();
        with_receiver(&log, Some(3 * SECOND), async |receiver, destination| {
            for _ in 0..90 {
                log.append(vec![task("sound", "")]).await.unwrap();
                sleep(SECOND).await;
            }
            let letters = Vec::from_iter(destination.letters.lock().iter().map(|letter| letter.task.id));
            assert_eq!(letters, [1], "{poison}");
            assert!(receiver.status()[0].acked > Some(70));
            assert_eq!(receiver.metric("evenkeel_dead_letters", &[]), Some(1.0));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_retried_letter_waits_for_its_run_and_the_run_waits_for_it() {
    let log = MemoryLog::new(1).unwrap();
    log.append(vec![task("order", "slow"), task("order", "slow")]).await.unwrap();
    with_receiver(&log, None, async |receiver, destination| {
        let mut letter = task("order", "slow");
        letter.id = 99;
        destination.put(StreamId::default(), &letter, "").await.unwrap();
        sleep(2 * SECOND).await;
        assert_eq!(*destination.events.lock(), [1]);

        assert_eq!(receiver.retry_dead_letters(&DeadLetterChoice::All).await.unwrap().applied, 1);
        sleep(5 * SECOND).await;
        assert_eq!(*destination.events.lock(), [1, -1, 99, -99, 2, -2]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_metric_of_the_queues_size_follows_a_purge_and_what_others_do_to_the_store() {
    with_receiver(&MemoryLog::new(1).unwrap(), None, async |receiver, destination| {
        for id in 1..=3 {
            destination.put(StreamId::default(), &Task::new(id, "", "", ""), "").await.unwrap();
        }
        sleep(62 * SECOND).await;
        assert_eq!(receiver.metric("evenkeel_dead_letters", &[]), Some(3.0));

        receiver.purge_dead_letters(&DeadLetterChoice::Numbers([2].into())).await.unwrap();
        sleep(2 * SECOND).await;
        assert_eq!(receiver.metric("evenkeel_dead_letters", &[]), Some(2.0));
    })
    .await;
}
