//! Every way for a manager to stop. Its partition's task group stays live throughout, so only the manager's own
//! cancellation can end its task: without it, each of these hangs until its deadline.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use evenkeel_runtime::{Clock, now};
use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::task::yield_now;

use super::*;
use crate::driver::shared::Queue;
use crate::store::MemoryStore;
use crate::testing::{Call, Fault, FaultyStore};
use crate::{Config, Error, QueueId, Task, TaskKind};

const REPEATS: usize = 20;
const DEADLINE: Duration = Duration::from_secs(20);

struct Rig {
    partition: TaskGroup,
    shared: Arc<Shared>,
    store: FaultyStore,
    side: Side,
    writes: Arc<AtomicUsize>,
}

impl Rig {
    fn new(format: Format, is_draining: bool) -> Self {
        let id = QueueId::new("default", "orders", TaskKind::Activity);
        let mut queue =
            Queue::new(now(), Clock::start(), &id, &Config { partitions: 1, ..Config::default() });
        queue.set_partitions(1, if is_draining { format.other() } else { format });
        let (shared, store) = (Arc::new(Shared::new(id, queue)), FaultyStore::new(MemoryStore::default()));
        Self {
            partition: TaskGroup::default(),
            shared,
            store,
            side: Side { partition: 0, format },
            writes: Arc::default(),
        }
    }

    fn start(&self) -> Manager {
        Manager::start(&self.partition, self.shared.clone(), Arc::new(self.store.clone()), self.side)
    }

    /// A manager that has something to save. From now on writes are counted, and meet this fault.
    async fn running(&self, fault: Fault) -> Manager {
        let (manager, writes) = (self.start(), self.writes.clone());
        manager.initialised().await.unwrap();
        self.store.set_rule(move |call| match call {
            Call::Write(..) => (writes.fetch_add(1, SeqCst), fault).1,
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
        assert_eq!(Arc::strong_count(&manager.work), 1, "the task has let go of everything");
        assert_eq!(self.shared.read(|queue, _| queue.backlogs().count()), 0);
    }
}

/// In both formats, as the active and as the draining side.
async fn on_every_side(path: impl AsyncFn(Rig)) {
    for (format, is_draining) in Format::ALL.into_iter().flat_map(|format| [(format, false), (format, true)])
    {
        for _ in 0..REPEATS {
            timeout(DEADLINE, path(Rig::new(format, is_draining))).await.expect("the stop hangs");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn never_initialised() {
    on_every_side(async |rig| {
        rig.store.set_rule(|_| Fault::Hang);
        rig.assert_stops(&rig.start(), 0).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn saved() {
    on_every_side(async |rig| rig.assert_stops(&rig.running(Fault::None).await, 1).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn save_skipped() {
    on_every_side(async |rig| {
        let manager = rig.running(Fault::None).await;
        manager.collect_garbage().await.unwrap();
        rig.assert_stops(&manager, 1).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn save_failed() {
    on_every_side(async |rig| rig.assert_stops(&rig.running(Fault::Fail).await, 1).await).await;
}

#[tokio::test(start_paused = true)]
async fn save_never_answered() {
    on_every_side(async |rig| rig.assert_stops(&rig.running(Fault::Hang).await, 1).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ownership_lost() {
    on_every_side(async |rig| {
        let manager = rig.running(Fault::None).await;
        rig.store.acquire(&manager.work.id).await.unwrap();
        assert_eq!(manager.collect_garbage().await, Err(StoreError::Conflict));
        rig.assert_stops(&manager, 1).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_and_repeated_stops() {
    on_every_side(async |rig| {
        let (manager, rig) =
            (Arc::new(rig.running(Fault::Delay(Duration::from_millis(1))).await), Arc::new(rig));
        let stop = |_| {
            let (manager, rig) = (manager.clone(), rig.clone());
            tokio::spawn(async move { (manager.stop().await, rig.alive()).1 })
        };
        assert!(join_all((0..8).map(stop)).await.into_iter().all(|alive| alive.unwrap() == 0));
        manager.stop().await;
        assert_eq!(rig.writes.load(SeqCst), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_adder_whose_write_hangs_gets_an_error_at_the_stop() {
    let rig = Rig::new(Format::Fairness, false);
    let (manager, (adder, stored)) = (rig.running(Fault::Hang).await, oneshot::channel());
    let record = rig.shared.update(|queue, now| queue.admit_task(now, Task::default())).unwrap();
    rig.shared.update(|queue, _| queue.store(record, adder)).unwrap();
    yield_now().await;
    rig.assert_stops(&manager, 1).await;
    assert!(matches!(stored.await, Ok(Err(Error::Store(_)))));
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_the_partition_ends_a_manager_that_was_never_stopped() {
    on_every_side(async |rig| {
        let manager = rig.running(Fault::None).await;
        rig.partition.close().await;
        manager.tasks.join().await;
        assert_eq!(rig.alive(), 0);
    })
    .await;
}
