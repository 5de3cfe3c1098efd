//! The throttle list: what the policy is asked, and the guards on its answer.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer, ThrottleMemory, ThrottleQuestion, whole_millis};
use evenkeel_policy::throttle::{MAX_NAME_BYTES, Namespace, Observation, StreamId};

use super::tenants::Tenants;
use super::trackers::Trackers;
use crate::Config;

/// How long the last good list stands while the policy gives no answer.
const LIST_LIFETIME: Duration = Duration::from_secs(30);

pub(crate) struct Throttle {
    pub(crate) tenants: Tenants,
    list: Vec<String>,
    answered: Instant,
    /// The namespaces in the last question, in its order.
    observed: Vec<Namespace>,
    observed_at: Instant,
    created: Instant,
    memory: Vec<u8>,
    epoch: MemoryEpoch,
}

impl Throttle {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            tenants: Tenants::default(),
            list: Vec::new(),
            answered: now,
            observed: Vec::new(),
            observed_at: now,
            created: now,
            memory: Vec::new(),
            epoch: MemoryEpoch::default(),
        }
    }

    pub(crate) fn list(&self, now: Instant) -> &[String] {
        if now.duration_since(self.answered) < LIST_LIFETIME { &self.list } else { &[] }
    }

    pub(crate) fn question(
        &mut self,
        now: Instant,
        epoch: MemoryEpoch,
        stream: StreamId,
        lanes: &Trackers,
        config: &Config,
    ) -> ThrottleQuestion {
        if epoch != self.epoch {
            (self.epoch, self.memory) = (epoch, Vec::new());
            self.tenants.forget_memory();
        }
        let (mut namespaces, memories) = self.tenants.observe(now, |id| lanes.caught_up(id));
        let listed: HashSet<_> = self.list(now).iter().collect();
        for namespace in &mut namespaces {
            namespace.name = config.names.name(&namespace.id).filter(|name| name.len() <= MAX_NAME_BYTES);
            namespace.listed = listed.contains(&namespace.id);
            namespace.isolated = lanes.is_isolated(&namespace.id);
        }

        let mut seen = Observation::default();
        seen.stream = stream;
        seen.max_lanes = config.max_lanes;
        seen.now = whole_millis(now.duration_since(self.created));
        seen.interval = whole_millis(now.duration_since(self.observed_at));
        seen.namespaces = namespaces.clone();
        (self.observed, self.observed_at) = (namespaces, now);
        ThrottleQuestion {
            seen,
            memory: ThrottleMemory { stream: self.memory.clone(), namespaces: memories },
        }
    }

    /// Returns whether the set of listed namespaces changed.
    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        answer: ThrottleAnswer,
        lanes: &Trackers,
        config: &Config,
    ) -> bool {
        let observed = std::mem::take(&mut self.observed);
        let memories = answer.memory.namespaces.into_iter().chain(std::iter::repeat_with(Vec::new));
        for (namespace, memory) in observed.iter().zip(memories) {
            if let Some(tenant) = self.tenants.get_mut(&namespace.id) {
                tenant.memory = memory;
            }
        }
        self.memory = answer.memory.stream;

        let is_eligible = |id: &&String| {
            let found = observed.binary_search_by(|namespace| namespace.id.cmp(id));
            found.is_ok_and(|index| !observed[index].matches_any(&config.protected))
        };
        let (mut unique, max_lanes) = (HashSet::new(), config.max_lanes as usize);
        let wanted = answer.listed.iter().filter(is_eligible).filter(|&id| unique.insert(id)).take(max_lanes);

        // A lane outlives its listing. Asking for more than fit beside those would fail the stream.
        let mut with_lane: HashSet<_> = lanes.open_lanes().collect();
        let mut list = Vec::new();
        for id in wanted {
            if with_lane.len() < max_lanes || with_lane.contains(&**id) {
                with_lane.insert(id);
                list.push(id.clone());
            }
        }
        let has_changed = HashSet::<&String>::from_iter(&list) != self.list(now).iter().collect();
        (self.list, self.answered) = (list, now);
        has_changed
    }
}
