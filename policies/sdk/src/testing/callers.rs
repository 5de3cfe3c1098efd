//! The test kit of the admission hook.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::admission::{Admitted, Decision, Details, Kind, Observation, Policy};
use crate::hook::Native;
use crate::hook::buckets::{Buckets, over_limit};

/// Puts a recorded question to an admission policy, as a test from `evenkeel replay --export` does. Both are JSON.
pub fn replay_admission<P: Policy>(settings: &str, question: &str) -> Result<Decision, String> {
    let seen = serde_json::from_str(question).map_err(|error| error.to_string())?;
    Ok(Native::<P>::admission(settings)?.0.decide(&seen))
}

/// A call for [`TestCallers`]. A test may change any part.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TestCall {
    /// What the call does.
    pub kind: Kind,
    /// Temporal's name for the method.
    pub method: String,
    /// The Temporal namespace.
    pub namespace: String,
    /// The size of the request.
    pub size_bytes: u32,
    /// What the policy gets on demand.
    pub details: Details,
}

impl TestCall {
    /// The start of the workflow `order-1`, of the type `Order`, on the queue `orders`, by `1@client`.
    pub fn start(namespace: &str) -> Self {
        let mut call = Self::new(Kind::Start, "StartWorkflowExecution", namespace).with_id("order-1");
        call.details.queue = "orders".into();
        call.details.type_name = "Order".into();
        call.details.identity = "1@client".into();
        call
    }

    /// A signal to the workflow `order-1`.
    pub fn signal(namespace: &str) -> Self {
        Self::new(Kind::Signal, "SignalWorkflowExecution", namespace).with_id("order-1")
    }

    /// A listing of workflows.
    pub fn list(namespace: &str) -> Self {
        Self::new(Kind::List, "ListWorkflowExecutions", namespace)
    }

    fn new(kind: Kind, method: &str, namespace: &str) -> Self {
        Self {
            kind,
            method: method.into(),
            namespace: namespace.into(),
            size_bytes: 200,
            details: Details::default(),
        }
    }

    /// Returns the call with this id.
    #[must_use]
    pub fn with_id(mut self, id: &str) -> Self {
        self.details.id = id.into();
        self
    }

    /// Returns the call with this type of workflow or activity.
    #[must_use]
    pub fn with_type(mut self, type_name: &str) -> Self {
        self.details.type_name = type_name.into();
        self
    }

    /// Returns the call with a request of this size.
    #[must_use]
    pub fn with_size(mut self, bytes: u32) -> Self {
        self.size_bytes = bytes;
        self
    }

    /// Returns the call with one more header.
    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.details.add_header(name, value);
        self
    }
}

/// Clients under an admission policy, with the buckets that a host would keep.
#[derive(Debug)]
pub struct TestCallers<P> {
    /// The time of day, counted from 1970 in UTC. Only the test moves it.
    pub now: Duration,
    policy: P,
    origin: Instant,
    /// Each tenant's buckets.
    buckets: HashMap<String, Buckets>,
}

impl<P: Policy> TestCallers<P> {
    /// Callers that have not called yet. `settings` is JSON.
    pub fn new(settings: &str) -> Result<Self, String> {
        let Native(policy) = Native::admission(settings)?;
        Ok(Self { now: Duration::ZERO, policy, origin: Instant::now(), buckets: HashMap::new() })
    }

    /// Returns the policy's decision, as the host takes it. It charges no bucket.
    pub fn decide(&self, call: &TestCall) -> Decision {
        let mut seen = Observation::new(call.kind, &call.method, &call.namespace, call.details.clone());
        seen.size_bytes = call.size_bytes;
        seen.time = Duration::from_secs(self.now.as_secs());
        self.policy.decide(&seen).clamped()
    }

    /// Makes a call, and returns what becomes of it. One that is over its limit is refused or demoted.
    pub fn call(&mut self, call: &TestCall) -> Decision {
        match self.decide(call) {
            Decision::Admit(terms @ Admitted { limit: Some(limit), .. }) => {
                let buckets = self.buckets.entry(terms.tenant.clone()).or_default();
                let has_room = buckets.try_take(self.origin + self.now, call.kind, limit);
                let outcome = if has_room { Ok(terms) } else { over_limit(call.kind, limit, terms) };
                outcome.map_or_else(Decision::Refuse, Decision::Admit)
            }
            decision => decision,
        }
    }

    /// Makes a call this many times at once, and returns how many go on.
    pub fn offer(&mut self, call: &TestCall, count: usize) -> usize {
        (0..count).filter(|_| !matches!(self.call(call), Decision::Refuse(_))).count()
    }
}
