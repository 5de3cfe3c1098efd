//! The throttle list: what the policy is asked, and the guards on its answer.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer, ThrottleMemory, ThrottleQuestion, whole_millis};
use evenkeel_policy::throttle::{MAX_NAME_BYTES, Namespace, Observation, StreamId};

use super::tenants::{ObservedTenants, Tenants};
use crate::Config;

/// How long the last good list stands while the policy gives no answer.
const LIST_LIFETIME: Duration = Duration::from_secs(30);

/// What the list needs to know of the lanes that carry the namespaces.
pub(crate) trait LaneView {
    fn is_isolated(&self, namespace: &str) -> bool;

    /// Returns when the lane that carries this namespace last showed that it had nothing left to send.
    fn caught_up(&self, namespace: &str) -> Option<Instant>;

    /// Returns the namespaces whose isolated lanes are not retiring.
    fn open_lanes(&self) -> impl Iterator<Item = &str>;
}

pub(crate) struct Throttle {
    pub(crate) tenants: Tenants,
    list: Vec<String>,
    answered_at: Instant,
    /// The namespaces in the last question, in its order.
    observed: Vec<Namespace>,
    observed_at: Instant,
    created_at: Instant,
    /// What the policy has chosen to remember of the stream.
    memory: Vec<u8>,
    /// The epoch in which all memory was written. A new epoch clears it.
    epoch: MemoryEpoch,
}

impl Throttle {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            tenants: Tenants::default(),
            list: Vec::new(),
            answered_at: now,
            observed: Vec::new(),
            observed_at: now,
            created_at: now,
            memory: Vec::new(),
            epoch: MemoryEpoch::default(),
        }
    }

    pub(crate) fn list(&self, now: Instant) -> &[String] {
        if now.duration_since(self.answered_at) < LIST_LIFETIME { &self.list } else { &[] }
    }

    pub(crate) fn question(
        &mut self,
        now: Instant,
        epoch: MemoryEpoch,
        stream: StreamId,
        lanes: &impl LaneView,
        config: &Config,
    ) -> ThrottleQuestion {
        if epoch != self.epoch {
            self.epoch = epoch;
            self.memory = Vec::new();
            self.tenants.forget_memory();
        }

        let ObservedTenants { mut namespaces, memories } =
            self.tenants.observe(now, |id| lanes.caught_up(id));
        let listed: HashSet<_> = self.list(now).iter().collect();
        for namespace in &mut namespaces {
            namespace.name = config.names.name(&namespace.id).filter(|name| name.len() <= MAX_NAME_BYTES);
            namespace.listed = listed.contains(&namespace.id);
            namespace.isolated = lanes.is_isolated(&namespace.id);
        }

        let mut seen = Observation::default();
        seen.stream = stream;
        seen.max_lanes = config.max_lanes;
        seen.now = whole_millis(now.duration_since(self.created_at));
        seen.interval = whole_millis(now.duration_since(self.observed_at));
        seen.namespaces = namespaces.clone();

        self.observed = namespaces;
        self.observed_at = now;
        ThrottleQuestion {
            seen,
            memory: ThrottleMemory { stream: self.memory.clone(), namespaces: memories },
        }
    }

    /// Takes the policy's answer. Returns whether the set of listed namespaces changed.
    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        answer: ThrottleAnswer,
        lanes: &impl LaneView,
        config: &Config,
    ) -> bool {
        let observed = std::mem::take(&mut self.observed);
        self.store_memory(&observed, answer.memory);

        let wanted = eligible(&answer.listed, &observed, config);
        let list = fit_beside_open_lanes(wanted, lanes, config.max_lanes as usize);

        let before: HashSet<&String> = self.list(now).iter().collect();
        let has_changed = before != list.iter().collect();
        self.list = list;
        self.answered_at = now;
        has_changed
    }

    /// Stores what the policy wants to remember. A namespace that it gave no memory for has none afterwards.
    fn store_memory(&mut self, observed: &[Namespace], memory: ThrottleMemory) {
        let mut memories = memory.namespaces.into_iter();
        for namespace in observed {
            let remembered = memories.next().unwrap_or_default();
            if let Some(tenant) = self.tenants.get_mut(&namespace.id) {
                tenant.memory = remembered;
            }
        }
        self.memory = memory.stream;
    }
}

/// Returns the listed namespaces that were observed and are not protected, each once, up to the cap on lanes.
fn eligible<'a>(
    listed: &'a [String],
    observed: &[Namespace],
    config: &Config,
) -> impl Iterator<Item = &'a String> {
    let may_be_throttled = |id: &&String| {
        let found = observed.binary_search_by(|namespace| namespace.id.cmp(id));
        found.is_ok_and(|index| !observed[index].matches_any(&config.protected))
    };
    let mut seen = HashSet::new();
    let unique = listed.iter().filter(may_be_throttled).filter(move |&id| seen.insert(id));
    unique.take(config.max_lanes as usize)
}

/// Leaves out the namespaces for which no lane is free. A lane outlives its listing, and asking for more than
/// fit beside the open lanes would fail the stream.
fn fit_beside_open_lanes<'a>(
    wanted: impl Iterator<Item = &'a String>,
    lanes: &impl LaneView,
    max_lanes: usize,
) -> Vec<String> {
    let mut with_lane: HashSet<&str> = lanes.open_lanes().collect();
    let mut list = Vec::new();
    for id in wanted {
        if with_lane.len() < max_lanes || with_lane.contains(id.as_str()) {
            with_lane.insert(id);
            list.push(id.clone());
        }
    }
    list
}
