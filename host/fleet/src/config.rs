//! The settings of the fleet view.

use std::time::Duration;

use evenkeel_policy::Pattern;

use crate::{FleetId, GuardLimits};

/// What the policy may touch, and the bounds on the fleet view.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FleetConfig {
    /// When set, the view shows every fleet, but asks no policy and changes no suggestion. Default off.
    pub observe: bool,
    /// The namespaces that the policy steers. Fleets in others are only observed. Default `*`.
    pub namespaces: Vec<Pattern>,
    /// The queues that the policy steers. Fleets on others are only observed. Default `*`.
    pub queues: Vec<Pattern>,
    /// The most workers in the view. Further workers are served as usual, with their suggestions unchanged.
    /// Default 50,000.
    pub max_workers: usize,
    /// The most fleets in the view. Further fleets are served as usual, with their suggestions unchanged.
    /// Default 20,000.
    pub max_fleets: usize,
    /// The most activity tasks that are followed at once. With so many in flight, no poll is held for the policy.
    /// Default 200,000.
    pub max_tasks: usize,
    /// Whether the host bounds a fleet's departure from the server's suggestions. Turn it off only in a
    /// simulation, to see a policy alone. Default on.
    pub guard: bool,
    /// The departures that the guard allows.
    pub guard_limits: GuardLimits,
    /// A worker with no poll or heartbeat for this long leaves the view and the metrics. Default 3 min: three
    /// missed heartbeats. A host shortens it to its matcher's idle timeout, so that series go with their
    /// queue.
    pub forget_after: Duration,
}

impl Default for FleetConfig {
    fn default() -> Self {
        Self {
            observe: false,
            namespaces: vec![Pattern::new("*")],
            queues: vec![Pattern::new("*")],
            max_workers: 50_000,
            max_fleets: 20_000,
            max_tasks: 200_000,
            guard: true,
            guard_limits: GuardLimits::default(),
            forget_after: Duration::from_secs(180),
        }
    }
}

impl FleetConfig {
    /// Whether the policy is asked about this fleet.
    pub(crate) fn is_steered(&self, fleet: &FleetId) -> bool {
        let covers = |patterns: &[Pattern], name| patterns.iter().any(|pattern| pattern.matches(name));
        !self.observe && covers(&self.namespaces, &fleet.namespace) && covers(&self.queues, &fleet.queue)
    }
}
