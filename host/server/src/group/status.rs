//! How a group stands, for the admin API, the metrics and the readiness probe.

use evenkeel_fleet::group::About;
use evenkeel_metrics::{Metric, Report, Sink};
use evenkeel_runtime::now;
use serde::{Deserialize, Serialize};

use super::{Group, StoreState};
use crate::HealthCheck;

static MEMBERS: Metric =
    Metric::gauge("evenkeel_group_members", "The members of the group, this one included.", &[]);
static STORE_UP: Metric = Metric::gauge("evenkeel_group_store_up", "1 while the group's store answers.", &[]);
static IN_SYNC: Metric = Metric::gauge(
    "evenkeel_group_in_sync",
    "1 while this member has the group's newest policies and drains.",
    &[],
);
static IGNORED: Metric = Metric::counter(
    "evenkeel_group_ignored_reports_total",
    "Reports that were damaged, of another format, or of one member too many.",
    &[],
);

/// A group, as one member sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupStatus {
    /// The group's name.
    pub name: String,
    /// The store's address.
    pub store: String,
    /// Why the store cannot be used. The members are then the last that were known.
    pub store_problem: Option<String>,
    /// The members, in order of name.
    pub members: Vec<MemberStatus>,
}

/// One member of a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    /// Its name.
    pub name: String,
    /// Whether it is the member that answers.
    pub is_self: bool,
    /// Its version of Evenkeel.
    pub version: String,
    /// The revision of its policies.
    pub revision: u64,
    /// Whether it has the group's newest policies and drains.
    pub in_sync: bool,
    /// Why it cannot take them, or cannot give its own to the others.
    pub problem: Option<String>,
}

impl Group {
    pub(crate) fn status(&self) -> GroupStatus {
        let mut all = vec![self.about()];
        all.extend(self.member.lock().peers().values().map(|peer| peer.about.clone()));
        let newest_policies = all.iter().map(|about| about.policies).max();
        let newest_drains = all.iter().map(|about| about.drains).max();

        let status = |(index, About { name, version, policies, drains, problem })| MemberStatus {
            name,
            is_self: index == 0,
            version,
            revision: policies.revision,
            in_sync: Some(policies) == newest_policies && Some(drains) == newest_drains && problem.is_none(),
            problem,
        };
        let mut members = Vec::from_iter(all.into_iter().enumerate().map(status));
        members.sort_by(|one, other| one.name.cmp(&other.name));

        let store_problem = match &self.state.lock().store {
            StoreState::Up => None,
            StoreState::Untried => Some("it has not answered yet".into()),
            StoreState::Away(reason) => Some(reason.clone()),
        };
        GroupStatus {
            name: self.store.group.clone(),
            store: self.store.address().into(),
            store_problem,
            members,
        }
    }
}

impl HealthCheck for Group {
    /// Only a new member is kept from work, as one that has fallen behind is better than none.
    fn why_not_ready(&self) -> Option<String> {
        let has_records =
            self.policies.progress.lock().has_caught_up && self.drains.progress.lock().has_caught_up;
        let has_joined = has_records && self.member.lock().is_settled(now());

        let mut state = self.state.lock();
        state.has_been_ready |= has_joined;
        (!state.has_been_ready).then(|| "it does not have its group's policies yet".into())
    }
}

impl Report for Group {
    fn report(&self, sink: &mut dyn Sink) {
        let GroupStatus { store_problem, members, .. } = self.status();
        let is_in_sync = members.iter().any(|member| member.is_self && member.in_sync);
        sink.sample(&MEMBERS, &[], members.len() as f64);
        sink.sample(&STORE_UP, &[], u8::from(store_problem.is_none()).into());
        sink.sample(&IN_SYNC, &[], u8::from(is_in_sync).into());
        let ignored = self.state.lock().ignored_reports;
        sink.sample(&IGNORED, &[], ignored as f64);
    }
}
