//! Every way for a manager to stop. Its partition's task group stays live throughout, so only the manager's
//! own cancellation can end its task: without it, each of these hangs until its deadline.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use evenkeel_runtime::{Clock, now};
use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::task::yield_now;

use super::*;
use crate::driver::loaded_queue::QueueLogic;
use crate::store::MemoryStore;
use crate::testing::{Call, Fault, FaultyStore};
use crate::{Config, Error, QueueId, Task, TaskKind};

const REPEATS: usize = 20;
const DEADLINE: Duration = Duration::from_secs(20);

struct Fixture {
    partition: TaskGroup,
    loaded: Arc<LoadedQueue>,
    store: FaultyStore,
    side: Side,
    writes: Arc<AtomicUsize>,
}

impl Fixture {
    fn new(format: Format, is_draining: bool) -> Self {
        let id = QueueId::new("default", "orders", TaskKind::Activity);
        let mut queue =
            QueueLogic::new(now(), Clock::start(), &id, &Config { partitions: 1, ..Config::default() });
        queue.set_partitions(1, if is_draining { format.other() } else { format });
        let loaded = Arc::new(LoadedQueue::new(id, queue));
        let store = FaultyStore::new(MemoryStore::default());
        Self {
            partition: TaskGroup::default(),
            loaded,
            store,
            side: Side { partition: 0, format },
            writes: Arc::default(),
        }
    }

    fn start(&self) -> Manager {
        let store = Arc::new(self.store.clone());
        let set_aside = Arc::new(SetAside::new(store.clone()));
        Manager::start(&self.partition, self.loaded.clone(), store, set_aside, self.side)
    }

    /// Starts a manager that has something to save. From now on writes are counted, and meet this fault.
    async fn running(&self, fault: Fault) -> Manager {
        let manager = self.start();
        let writes = self.writes.clone();
        manager.initialised().await.unwrap();
        self.store.set_rule(move |call| match call {
            Call::Write(..) => {
                writes.fetch_add(1, SeqCst);
                fault
            }
            _ => Fault::None,
        });
        manager
    }

    fn alive(&self) -> usize {
        self.partition.count(task_kind(self.side.format))
    }

    async fn assert_stops(&self, manager: &Manager, expected_writes: usize) {
        assert_eq!(self.alive(), 1);
        manager.stop().await;
        assert_eq!((self.alive(), self.writes.load(SeqCst)), (0, expected_writes));
        assert_eq!(Arc::strong_count(&manager.io), 1, "the task has let go of everything");
        assert_eq!(self.loaded.read(|queue, _| queue.backlogs().count()), 0);
    }
}

/// Runs a test in both formats, as the active and as the draining side.
async fn on_every_side(path: impl AsyncFn(Fixture)) {
    for (format, is_draining) in Format::ALL.into_iter().flat_map(|format| [(format, false), (format, true)])
    {
        for _ in 0..REPEATS {
            timeout(DEADLINE, path(Fixture::new(format, is_draining))).await.expect("the stop hangs");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn never_initialised() {
    on_every_side(async |fixture| {
        fixture.store.set_rule(|_| Fault::Hang);
        fixture.assert_stops(&fixture.start(), 0).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn saved() {
    on_every_side(async |fixture| fixture.assert_stops(&fixture.running(Fault::None).await, 1).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn save_skipped() {
    on_every_side(async |fixture| {
        let manager = fixture.running(Fault::None).await;
        manager.collect_garbage().await.unwrap();
        fixture.assert_stops(&manager, 1).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn save_failed() {
    on_every_side(async |fixture| fixture.assert_stops(&fixture.running(Fault::Fail).await, 1).await).await;
}

#[tokio::test(start_paused = true)]
async fn save_never_answered() {
    on_every_side(async |fixture| fixture.assert_stops(&fixture.running(Fault::Hang).await, 1).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ownership_lost() {
    on_every_side(async |fixture| {
        let manager = fixture.running(Fault::None).await;
        fixture.store.acquire(&manager.io.id).await.unwrap();
        assert_eq!(manager.collect_garbage().await, Err(StoreError::Conflict));
        fixture.assert_stops(&manager, 1).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_and_repeated_stops() {
    on_every_side(async |fixture| {
        let manager = Arc::new(fixture.running(Fault::Delay(Duration::from_millis(1))).await);
        let fixture = Arc::new(fixture);
        let stop = |_| {
            let manager = manager.clone();
            let fixture = fixture.clone();
            tokio::spawn(async move {
                manager.stop().await;
                fixture.alive()
            })
        };
        assert!(join_all((0..8).map(stop)).await.into_iter().all(|alive| alive.unwrap() == 0));
        manager.stop().await;
        assert_eq!(fixture.writes.load(SeqCst), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_adder_whose_write_hangs_gets_an_error_at_the_stop() {
    let fixture = Fixture::new(Format::Fairness, false);
    let manager = fixture.running(Fault::Hang).await;
    let (adder, stored) = oneshot::channel();
    let record = fixture.loaded.update(|queue, now| queue.admit_task(now, Task::default())).unwrap();
    fixture.loaded.update(|queue, _| queue.store(record, adder)).unwrap();
    yield_now().await;
    fixture.assert_stops(&manager, 1).await;
    assert!(matches!(stored.await, Ok(Err(Error::Store(_)))));
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_the_partition_ends_a_manager_that_was_never_stopped() {
    on_every_side(async |fixture| {
        let manager = fixture.running(Fault::None).await;
        fixture.partition.close().await;
        manager.tasks.join().await;
        assert_eq!(fixture.alive(), 0);
    })
    .await;
}
