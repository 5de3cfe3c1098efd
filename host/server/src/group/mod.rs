//! Joins a host to a group, through Valkey or Redis. No call waits for any of this.
//!
//! The reports, the policies, the drains and the views each have a connection, so that none waits for another.

mod records;
mod rounds;
mod status;
mod store;
mod views;

use std::sync::Arc;

use evenkeel_engine::Engine;
use evenkeel_fleet::Fleets;
use evenkeel_fleet::group::{About, Member};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;

use crate::{ConfigError, Drains};
use records::Shared;
pub use status::{GroupStatus, MemberStatus};
pub use store::GroupConfig;
use store::{Away, Store};

/// A host's membership of a group.
pub struct Group {
    store: Store,
    /// This is new at each start, so two members may have one name.
    id: u64,
    name: String,
    fleets: Arc<Fleets>,
    member: Mutex<Member>,
    policies: Shared<Engine>,
    drains: Shared<Drains>,
    view_connection: Mutex<Option<MultiplexedConnection>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    store: StoreState,
    has_been_ready: bool,
    ignored_reports: u64,
}

#[derive(Default, PartialEq)]
enum StoreState {
    #[default]
    Untried,
    Up,
    Away(String),
}

impl Group {
    /// Prepares a new fleet view for the group.
    pub fn prepare(config: &GroupConfig, fleets: Fleets) -> Result<Fleets, ConfigError> {
        Ok(fleets.in_group(&Store::new(config)?.secret()))
    }

    /// `fleets` has been [prepared](Group::prepare). Nothing happens before [`Group::run`].
    pub fn new(
        config: &GroupConfig,
        fleets: Arc<Fleets>,
        engine: Arc<Engine>,
        drains: Arc<Drains>,
    ) -> Result<Self, ConfigError> {
        let id = fastrand::u64(..);
        Ok(Self {
            store: Store::new(config)?,
            id,
            name: config.member.clone(),
            member: Mutex::new(Member::new(id, fleets.clone())),
            fleets,
            policies: Shared::new(engine),
            drains: Shared::new(drains),
            view_connection: Mutex::default(),
            state: Mutex::default(),
        })
    }

    /// Takes part in the group until the future is dropped.
    pub async fn run(self: Arc<Self>) {
        tokio::join!(
            self.keep_reporting(),
            self.policies.keep_in_step(&self.store),
            self.drains.keep_in_step(&self.store),
            self.keep_showing(),
            self.store.keep_fresh(),
        );
    }

    fn about(&self) -> About {
        let policies = self.policies.progress.lock().clone();
        let drains = self.drains.progress.lock().clone();
        let about = About {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            policies: policies.stamp,
            drains: drains.stamp,
            problem: policies.problem.or(drains.problem),
        };
        about.shortened()
    }

    fn handle_round(&self) {
        let before = std::mem::replace(&mut self.state.lock().store, StoreState::Up);
        if before != StoreState::Up {
            tracing::info!(group = self.store.group, store = self.store.address(), "joined the group");
        }
    }

    fn handle_store_lost(&self, away: &Away) {
        self.member.lock().handle_store_lost();
        let reason = away.to_string();
        let mut state = self.state.lock();
        if !matches!(state.store, StoreState::Away(_)) {
            let store = self.store.address();
            tracing::warn!(
                store,
                reason,
                "the group's store is away; going on with this member's own workers, leases and policies"
            );
        }
        state.store = StoreState::Away(reason);
        state.has_been_ready = true;
    }
}
