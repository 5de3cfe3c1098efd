//! What each member shows to operators. It is written every little while, and read only when somebody looks.

use std::convert::Infallible;
use std::time::Duration;

use evenkeel_fleet::admission::TenantSnapshot;
use evenkeel_fleet::dispatch::DrainStatus;
use evenkeel_fleet::group::{merge_drains, merge_fleets, merge_tenants};
use evenkeel_fleet::{FleetSnapshot, Fleets};
use evenkeel_runtime::now;
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::Group;
use super::store::{Away, PATIENCE, RETRY_AFTER};

/// A view is written once in this many rounds, and no more often than the time below.
const ROUNDS_PER_VIEW: u32 = 4;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const KEPT_FOR_SECONDS: u64 = 10;
/// A view is cut here, and is then left out of the group's.
const MAX_VIEW_BYTES: usize = 32 << 20;
const MAX_TENANTS_IN_VIEW: usize = 1000;

const FLEETS: &str = "fleets";
const TENANTS: &str = "tenants";
const DRAINS: &str = "drains";

/// One part of a member's view, in JSON.
struct Part {
    name: &'static str,
    json: Vec<u8>,
}

impl Group {
    /// It never returns.
    pub(super) async fn keep_showing(&self) {
        loop {
            let config = AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
            self.store.session(config, |connection| self.show(connection)).await;
            *self.view_connection.lock() = None;
            sleep(RETRY_AFTER).await;
        }
    }

    async fn show(&self, mut connection: MultiplexedConnection) -> Result<Infallible, Away> {
        *self.view_connection.lock() = Some(connection.clone());
        loop {
            let fleets = self.fleets.clone();
            let view = tokio::task::spawn_blocking(move || view_of(&fleets))
                .await
                .map_err(std::io::Error::from)??;
            let mut writes = redis::pipe();
            for Part { name, json } in view {
                writes.set_ex(self.view_key(self.id, name), json, KEPT_FOR_SECONDS);
            }
            writes.exec_async(&mut connection).await?;

            let interval = self.member.lock().interval() * ROUNDS_PER_VIEW;
            sleep(interval.max(SHORTEST_INTERVAL)).await;
        }
    }

    /// Adds the other members' fleets to this one's.
    pub(crate) async fn all_fleets(&self, own: Vec<FleetSnapshot>) -> Vec<FleetSnapshot> {
        let others = self.views_of_others(FLEETS).await;
        merge_fleets(own.into_iter().chain(others.into_iter().flatten()))
    }

    pub(crate) async fn all_tenants(&self, own: Vec<TenantSnapshot>) -> Vec<TenantSnapshot> {
        let others = self.views_of_others(TENANTS).await;
        merge_tenants(own.into_iter().chain(others.into_iter().flatten()))
    }

    /// A drain is done only once every member says so.
    pub(crate) async fn all_drains(&self, mut drains: Vec<DrainStatus>) -> Vec<DrainStatus> {
        let knows_all_members = self.member.lock().is_settled(now());
        drains.iter_mut().for_each(|drain| drain.done &= knows_all_members);
        for of_other in self.views_of_others(DRAINS).await {
            merge_drains(&mut drains, &of_other);
        }
        drains
    }

    /// Returns a list for each other member. It is empty if the member's view cannot be had.
    async fn views_of_others<T: DeserializeOwned>(&self, part: &str) -> Vec<Vec<T>> {
        let members = Vec::from_iter(self.member.lock().peers().keys().copied());
        let mut reads = redis::pipe();
        for &member in &members {
            reads.getrange(self.view_key(member, part), 0, MAX_VIEW_BYTES as isize - 1);
        }

        let connection = self.view_connection.lock().clone();
        let mut views: Vec<Vec<u8>> = match connection {
            Some(mut connection) => reads.query_async(&mut connection).await.unwrap_or_default(),
            None => Vec::new(),
        };
        views.resize(members.len(), Vec::new());
        views.iter().map(|json| serde_json::from_slice(json).unwrap_or_default()).collect()
    }

    fn view_key(&self, member: u64, part: &str) -> String {
        self.store.key(&format!("view:{member:016x}:{part}"))
    }
}

fn view_of(fleets: &Fleets) -> std::io::Result<[Part; 3]> {
    let mut tenants = fleets.admitter().snapshot(now());
    tenants.truncate(MAX_TENANTS_IN_VIEW);
    Ok([
        Part { name: FLEETS, json: serde_json::to_vec(&fleets.snapshot())? },
        Part { name: TENANTS, json: serde_json::to_vec(&tenants)? },
        Part { name: DRAINS, json: serde_json::to_vec(&fleets.dispatcher().drains(now()))? },
    ])
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Instant;

    use evenkeel_engine::Engine;
    use evenkeel_fleet::FleetConfig;
    use evenkeel_fleet::admission::Caller;
    use evenkeel_policy::admission::{Admitted, Decision, Details, Kind, Observation};
    use evenkeel_policy::hook::AdmissionHook;

    use super::*;

    struct TenantByNamespace;

    impl AdmissionHook for TenantByNamespace {
        fn decide(&self, _: Instant, seen: &Arc<Observation>) -> Option<Decision> {
            Some(Decision::Admit(Admitted { tenant: seen.namespace.clone(), ..Admitted::default() }))
        }
    }

    #[test]
    fn a_view_leaves_out_the_least_busy_tenants() {
        let poller_hook = Engine::in_memory().unwrap().poller_hook();
        let fleets =
            Fleets::new(poller_hook, FleetConfig::default()).with_admission_hook(Arc::new(TenantByNamespace));
        let called_at = now();
        let call = |tenant: &str| {
            let seen = Arc::new(Observation::new(Kind::Start, "Start", tenant, Details::default()));
            fleets.admitter().ask(called_at, &seen, b"", Caller::Known);
        };
        call("a quiet one");
        for number in 0..2 * MAX_TENANTS_IN_VIEW {
            call(&format!("busy {}", number % MAX_TENANTS_IN_VIEW));
        }

        let view = view_of(&fleets).unwrap();
        let part = view.iter().find(|part| part.name == TENANTS).unwrap();
        let tenants: Vec<TenantSnapshot> = serde_json::from_slice(&part.json).unwrap();
        assert_eq!(tenants.len(), MAX_TENANTS_IN_VIEW);
        assert!(tenants.iter().all(|tenant| tenant.calls == 2));
    }
}
