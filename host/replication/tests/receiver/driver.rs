//! The whole receiver, on paused time.

use std::sync::mpsc as blocking;

use async_trait::async_trait;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::{MemoryEpoch, Native, ThrottleAnswer, ThrottleHook, ThrottleQuestion};
use evenkeel_replication::{
    Acks, Applier, ApplyError, Batches, BoxError, ChannelSender, ChannelSource, Receiver, Source,
};
use parking_lot::Mutex;
use tokio::time::{Instant, advance, sleep};
use tokio_util::sync::CancellationToken;

use super::{Arc, Batch, Config, Duration, StreamId, Task, low, single};

/// Takes as many seconds as a task's id, and panics at the first sight of task 13.
#[derive(Clone, Default)]
struct SlowApplier {
    /// The id of the task of each call so far.
    started: Arc<Mutex<Vec<i64>>>,
}

#[async_trait]
impl Applier for SlowApplier {
    async fn apply(&self, _: StreamId, task: &Task) -> Result<(), ApplyError> {
        self.started.lock().push(task.id);
        assert!(*self.started.lock() != [13]);
        sleep(Duration::from_secs(task.id as u64)).await;
        Ok(())
    }
}

async fn with_hook(
    hook: Arc<dyn ThrottleHook>,
    configure: impl FnOnce(&mut Config),
    test: impl AsyncFnOnce(ChannelSender, SlowApplier),
) {
    let mut config = Config::default();
    let (source, sender) = ChannelSource::pair();
    let applier = SlowApplier::default();
    configure(&mut config);
    let receiver = Receiver::new(config, source, applier.clone(), hook).unwrap();
    let stop = CancellationToken::new();

    tokio::join!(receiver.run(stop.clone()), async {
        let _stop = stop.drop_guard_ref();
        test(sender, applier).await;
    });
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

async fn with_receiver(
    configure: impl FnOnce(&mut Config),
    test: impl AsyncFnOnce(ChannelSender, SlowApplier),
) {
    with_hook(Arc::new(Native(PassThrough)), configure, test).await;
}

#[tokio::test(start_paused = true)]
async fn an_ack_goes_out_each_tick_or_on_progress_and_passes_a_task_only_once_it_is_applied() {
    with_receiver(
        |_| (),
        async |mut sender, _| {
            let mut connection = sender.accept().await.unwrap();
            let start = Instant::now();
            connection.send(single(&[2], 9)).await;
            for (millis, expected) in [(50, 2), (1050, 2), (2000, 9), (3000, 9)] {
                let ack = connection.ack().await.unwrap();
                assert_eq!((ack.overall.id, start.elapsed().as_millis()), (expected, millis));
            }
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_or_a_hang_in_the_applier_is_a_retry() {
    with_receiver(
        |_| (),
        async |mut sender, applier| {
            let connection = sender.accept().await.unwrap();
            connection.send(single(&[13, 1000], 1001)).await;
            sleep(Duration::from_secs(22)).await;
            assert_eq!(*applier.started.lock(), [13, 1000, 13, 1000]);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn any_end_leads_to_a_reconnect_with_growing_backoff() {
    with_receiver(
        |_| (),
        async |mut sender, _| {
            let mut broken = sender.accept().await.unwrap();
            broken.send(low(&[], 1).on_lane("a")).await;
            assert_eq!(broken.ack().await, None);
            for most in [200, 400, 800, 1600, 3200, 5000, 5000] {
                let since = Instant::now();
                drop(sender.accept().await);
                let waited = since.elapsed();
                assert!((most * 9 / 10..=most + 1).contains(&waited.as_millis()), "{waited:?}");
            }
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_or_old_stream_is_reopened() {
    for (max_lifetime, expected) in [(None, 180..=181), (Some(Duration::from_secs(50)), 45..=51)] {
        with_receiver(
            |config| config.max_lifetime = max_lifetime,
            async |mut sender, _| {
                let _open = sender.accept().await;
                let start = Instant::now();
                sender.accept().await;
                assert!(expected.contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
            },
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_stream_is_not_read_and_the_streams_share_their_slots() {
    let configure = |config: &mut Config| {
        config.shards = 2;
        config.max_pending_tasks = 1;
        config.high_concurrency = 1;
    };
    with_receiver(configure, async |mut sender, applier| {
        let first = sender.accept().await.unwrap();
        let second = sender.accept().await.unwrap();
        assert_eq!(first.stream.source_shard + second.stream.local_shard, 3);
        let start = Instant::now();
        for id in [5, 6, 7] {
            first.send(single(&[id], id + 1)).await;
        }
        assert_eq!(start.elapsed().as_secs(), 5);
        second.send(single(&[1], 2)).await;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(*applier.started.lock(), [5, 6]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn what_has_arrived_is_applied_for_a_bounded_time_after_a_connection_ends() {
    with_receiver(
        |_| (),
        async |mut sender, applier| {
            let connection = sender.accept().await.unwrap();
            let start = Instant::now();
            let one_run = [1, 2, 9, 10].map(|id| Task::new(id, "a", "workflow", "run"));
            connection.send(Batch::new(None, one_run, 11)).await;
            drop(connection);
            sender.accept().await;
            assert_eq!((&applier.started.lock()[..], start.elapsed().as_secs()), (&[1, 2, 9][..], 5));
        },
    )
    .await;
}

/// Blocks until its sender is dropped.
struct StuckHook {
    release: Mutex<blocking::Receiver<()>>,
}

impl ThrottleHook for StuckHook {
    fn decide(
        &self,
        _: std::time::Instant,
        _: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        let _ = self.release.lock().recv();
        None
    }
}

#[tokio::test(start_paused = true)]
async fn no_ack_waits_for_the_policy() {
    let (release, stuck) = blocking::channel();
    with_hook(
        Arc::new(StuckHook { release: Mutex::new(stuck) }),
        |_| (),
        async |mut sender, _| {
            let mut connection = sender.accept().await.unwrap();
            connection.send(single(&[], 9)).await;
            sleep(Duration::from_millis(1)).await;
            for _ in 0..3 {
                advance(Duration::from_secs(1)).await;
                assert_eq!(connection.ack().await.unwrap().overall.id, 9);
            }
            drop(release);
        },
    )
    .await;
}

struct PanickingSource;

#[async_trait]
impl Source for PanickingSource {
    async fn connect(&self, stream: StreamId, _: Acks) -> Result<Batches, BoxError> {
        assert!(stream.source_shard == 1, "a broken source");
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "a broken source")]
async fn a_panic_in_one_streams_source_reaches_the_caller_while_another_stream_runs() {
    let mut config = Config::default();
    config.shards = 2;
    let hook = Arc::new(Native(PassThrough));
    let receiver = Receiver::new(config, PanickingSource, SlowApplier::default(), hook).unwrap();
    let _ = tokio::time::timeout(Duration::from_secs(1), receiver.run(CancellationToken::new())).await;
}
