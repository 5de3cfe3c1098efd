//! A partition: its task group, its one or two managers, and the migration between them.

use std::sync::Arc;

use evenkeel_runtime::TaskGroup;
use futures_util::future::join_all;

use super::manager::Manager;
use super::shared::Shared;
use crate::logic::Side;
use crate::store::{Format, Store, StoreError};

/// Its methods may be dropped midway if [`Partition::stop`] follows: every manager is here from its start.
pub(super) struct Partition {
    number: usize,
    tasks: TaskGroup,
    shared: Arc<Shared>,
    store: Arc<dyn Store>,
    /// By format.
    managers: [Option<Manager>; 2],
}

impl Partition {
    pub(super) fn new(
        parent: &TaskGroup,
        shared: &Arc<Shared>,
        store: &Arc<dyn Store>,
        number: usize,
    ) -> Self {
        Self {
            number,
            tasks: parent.child(),
            shared: shared.clone(),
            store: store.clone(),
            managers: [None, None],
        }
    }

    /// Loads the active side, and the other if it may hold tasks.
    pub(super) async fn load(&mut self) -> Result<(), StoreError> {
        let active = self.active();
        self.open(active).await?;
        if !self.other_side_has_tasks(active) {
            return Ok(());
        }
        // Asked only now: whoever creates the other side later must also take this one from us.
        let stored = self.store.backlogs(&self.shared.id).await?;
        if stored
            .iter()
            .any(|(id, _)| (id.partition as usize, id.format) == (self.number, active.format.other()))
        {
            return self.prepare_to_drain(active.other()).await;
        }
        self.shared
            .update(|queue, _| queue.backlog(active).map(|backlog| backlog.set_other_side_has_tasks(false)));
        Ok(())
    }

    /// Starts a migration if the active side is not in this format, and ends one that has drained.
    pub(super) async fn migrate(&mut self, format: Format) -> Result<(), StoreError> {
        let wanted = Side { partition: self.number, format };
        if self.active() != wanted {
            self.prepare_to_drain(wanted).await?;
            self.prepare_to_drain(wanted.other()).await?;
            self.shared.update(|queue, _| queue.activate(wanted));
        }
        let is_drained =
            self.shared.update(|queue, _| queue.backlog(wanted.other()).is_some_and(|it| it.is_drained()));
        if let (true, Some(active), Some(drained)) =
            (is_drained, self.manager(wanted), self.manager(wanted.other()))
        {
            active.save_other_side_has_tasks(false).await?;
            drained.collect_garbage().await?;
            drained.stop().await;
            self.managers[format.other() as usize] = None;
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
            Some(manager) if side == self.active() || !self.other_side_has_tasks(side) => {
                manager.save_other_side_has_tasks(true).await
            }
            _ => Ok(()),
        }
    }

    async fn open(&mut self, side: Side) -> Result<(), StoreError> {
        let slot = &mut self.managers[side.format as usize];
        let manager = slot.get_or_insert_with(|| {
            Manager::start(&self.tasks, self.shared.clone(), self.store.clone(), side)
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
        self.shared.read(|queue, _| queue.active_side(self.number))
    }

    fn other_side_has_tasks(&self, side: Side) -> bool {
        self.shared
            .update(|queue, _| queue.backlog(side).is_some_and(|backlog| backlog.other_side_has_tasks()))
    }
}
