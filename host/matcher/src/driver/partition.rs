//! A partition: its task group, its one or two managers, and the migration between them.

use std::sync::Arc;

use evenkeel_runtime::TaskGroup;
use futures_util::future::join_all;

use super::loaded_queue::LoadedQueue;
use super::manager::Manager;
use super::set_aside::SetAside;
use crate::logic::Side;
use crate::store::{Format, Store, StoreError};

/// A call to a partition may be dropped midway if [`Partition::stop`] follows, as the partition holds every
/// manager from its start.
pub(super) struct Partition {
    number: usize,
    tasks: TaskGroup,
    loaded: Arc<LoadedQueue>,
    store: Arc<dyn Store>,
    set_aside: Arc<SetAside>,
    /// The managers that run, indexed by format.
    managers: [Option<Manager>; 2],
}

impl Partition {
    pub(super) fn new(
        parent: &TaskGroup,
        loaded: &Arc<LoadedQueue>,
        store: &Arc<dyn Store>,
        set_aside: &Arc<SetAside>,
        number: usize,
    ) -> Self {
        Self {
            number,
            tasks: parent.child(),
            loaded: loaded.clone(),
            store: store.clone(),
            set_aside: set_aside.clone(),
            managers: [None, None],
        }
    }

    /// Loads the active side, and the other if it may hold tasks.
    pub(super) async fn load(&mut self) -> Result<(), StoreError> {
        let active = self.active();
        self.open(active).await?;
        if !self.loaded.other_side_has_tasks(active) {
            return Ok(());
        }

        // The store is asked only now, as whoever creates the other side later must also take this one from
        // us.
        let other = active.other();
        let stored = self.store.backlogs(&self.loaded.id).await?;
        let other_exists = stored
            .iter()
            .any(|(id, _)| id.partition as usize == other.partition && id.format == other.format);
        if other_exists {
            return self.prepare_to_drain(other).await;
        }

        self.loaded.set_other_side_has_tasks(active, false);
        Ok(())
    }

    /// Starts a migration if the active side is not in this format, and ends one that has drained.
    pub(super) async fn migrate(&mut self, format: Format) -> Result<(), StoreError> {
        let wanted = Side { partition: self.number, format };
        let old = wanted.other();
        if self.active() != wanted {
            self.prepare_to_drain(wanted).await?;
            self.prepare_to_drain(old).await?;
            self.loaded.update(|queue, _| queue.activate(wanted));
        }

        let is_drained =
            self.loaded.update(|queue, _| queue.backlog(old).is_some_and(|backlog| backlog.is_drained()));
        if is_drained
            && let Some(active) = self.manager(wanted)
            && let Some(drained) = self.manager(old)
        {
            active.save_other_side_has_tasks(false).await?;
            drained.collect_garbage().await?;
            drained.stop().await;
            self.managers[old.format as usize] = None;
        }
        Ok(())
    }

    pub(super) async fn stop(self) {
        join_all(self.managers.iter().flatten().map(Manager::stop)).await;
    }

    /// Loads a side and stores that its other side has tasks, so that neither is forgotten after a crash.
    async fn prepare_to_drain(&mut self, side: Side) -> Result<(), StoreError> {
        self.open(side).await?;
        match self.manager(side) {
            // On the active side, a save that failed may have cleared the stored flag.
            Some(manager) if side == self.active() || !self.loaded.other_side_has_tasks(side) => {
                manager.save_other_side_has_tasks(true).await
            }
            _ => Ok(()),
        }
    }

    /// Starts a side's manager unless it runs already, and waits until it owns the backlog.
    async fn open(&mut self, side: Side) -> Result<(), StoreError> {
        let slot = &mut self.managers[side.format as usize];
        let manager = slot.get_or_insert_with(|| {
            Manager::start(&self.tasks, self.loaded.clone(), self.store.clone(), self.set_aside.clone(), side)
        });

        let initialised = manager.initialised().await;
        if initialised.is_err() {
            manager.stop().await;
            *slot = None;
        }
        initialised
    }

    fn manager(&self, side: Side) -> Option<&Manager> {
        self.managers[side.format as usize].as_ref()
    }

    fn active(&self) -> Side {
        self.loaded.read(|queue, _| queue.active_side(self.number))
    }
}
