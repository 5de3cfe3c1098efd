//! Test a policy natively, with `cargo test`.
//!
//! Settings and memory take the same path as in the sandbox, so an unknown key or outgrown memory fails
//! here too. The host's guards are absent: what you see is the policy alone.

mod callers;
mod workers;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::hook::{
    Native, PollerAnswer, PollerHook, PollerMemory, PollerQuestion, ThrottleAnswer, ThrottleHook,
    ThrottleMemory, ThrottleQuestion, Words, call_poller, call_throttle, read_bytes, read_words,
};
use crate::poller::{self, Details, Fleet, Names, Pool};
use crate::throttle::{self, Namespace, StreamId};
pub use callers::{TestCall, TestCallers, replay_admission};
pub use workers::{TestWorker, TestWorkers, replay_dispatch};

/// How far a [`TestFleet`]'s clock moves with each decision.
const DECISION_TIME: Duration = Duration::from_millis(10);

/// Puts a recorded question to a poller policy, as a test from `evenkeel replay --export` does. Both are JSON.
pub fn replay_poller<P: poller::Policy>(settings: &str, question: &str) -> Result<PollerAnswer, String> {
    let question = serde_json::from_str(question).map_err(|error| error.to_string())?;
    let Native(policy) = Native::<P>::poller(settings)?;
    Ok(call_poller(&policy, &question, &mut false))
}

/// Puts a recorded question to a throttle policy, as [`replay_poller`] does to a poller policy.
pub fn replay_throttle<P: throttle::Policy>(
    settings: &str,
    question: &str,
) -> Result<ThrottleAnswer, String> {
    let question = serde_json::from_str(question).map_err(|error| error.to_string())?;
    let Native(policy) = Native::<P>::throttle(settings)?;
    Ok(call_throttle(&policy, &question, &mut false))
}

/// A fleet of obedient workers under a poller policy.
#[derive(Debug)]
pub struct TestFleet<P> {
    /// The pools, which a test may change, add and remove.
    pub pools: Vec<TestPool>,
    /// The time of the next decision. Each one takes 10 ms.
    pub now: Duration,
    /// The report age, poll wait and backlog to show. The other details follow from the pools.
    pub details: Details,
    policy: Native<P>,
    memory: Words,
}

/// One pool of a [`TestFleet`].
#[derive(Clone, Debug)]
pub struct TestPool {
    /// What [`poller::Observation::names`] returns.
    pub names: Names,
    /// The pool's target, which it reports at once.
    pub target: u32,
    /// The pool ignores suggestions that would take it below this.
    pub minimum: u32,
    /// The pool ignores suggestions that would take it above this.
    pub maximum: u32,
    /// The slots that the host knows of.
    pub slots: Option<u32>,
    /// The weight that the policy last set.
    pub weight: f32,
    memory: Words,
}

impl TestPool {
    /// An activity pool on `default`/`queue`, with the SDKs' default range of 1 to 100.
    pub fn new(identity: &str, target: u32) -> Self {
        let names = Names {
            namespace: "default".into(),
            queue: "queue".into(),
            identity: identity.into(),
            ..Names::default()
        };
        Self { names, target, minimum: 1, maximum: 100, slots: None, weight: 1.0, memory: Words::default() }
    }
}

impl<P: poller::Policy> TestFleet<P> {
    /// A fleet of `worker-0`, `worker-1` and so on, with these targets. `settings` is JSON.
    pub fn new(settings: &str, targets: &[u32]) -> Result<Self, String> {
        let pools = targets
            .iter()
            .enumerate()
            .map(|(index, &target)| TestPool::new(&format!("worker-{index}"), target));
        Ok(Self {
            pools: pools.collect(),
            details: Details::default(),
            now: Duration::ZERO,
            policy: Native::poller(settings)?,
            memory: Words::default(),
        })
    }

    /// Replaces the settings and keeps the memory, as an upload of the same policy does.
    pub fn configure(&mut self, settings: &str) -> Result<(), String> {
        self.policy = Native::poller(settings)?;
        Ok(())
    }

    /// Hands a task with the server's `proposed` delta to a pool, and returns the delta that it gets.
    pub fn offer(&mut self, pool: usize, proposed: i32) -> i32 {
        let seen = self.observe(&self.pools[pool], proposed);
        let pool = &mut self.pools[pool];
        let question =
            PollerQuestion { seen, memory: PollerMemory { fleet: self.memory, pool: pool.memory } };
        let answer =
            self.policy.decide(Instant::now(), &mut |_| question.clone()).expect("a native policy answers");

        let delta = answer.verdict.delta(proposed);
        pool.target = pool.target.saturating_add_signed(delta).clamp(pool.minimum, pool.maximum);
        pool.weight = answer.weight;
        pool.memory = answer.memory.pool;
        self.memory = answer.memory.fleet;
        self.now += DECISION_TIME;
        delta
    }

    /// Offers `proposed` to each pool in turn, `rounds` times.
    pub fn offer_to_all(&mut self, rounds: usize, proposed: i32) {
        for task in 0..rounds * self.pools.len() {
            self.offer(task % self.pools.len(), proposed);
        }
    }

    /// The pools' targets.
    pub fn targets(&self) -> Vec<u32> {
        self.pools.iter().map(|pool| pool.target).collect()
    }

    /// The memory that the policy has left for the fleet.
    pub fn fleet_memory(&self) -> P::FleetMemory {
        read_words(self.memory, &mut false)
    }

    /// The memory that the policy has left for the pool at this index.
    pub fn pool_memory(&self, pool: usize) -> P::PoolMemory {
        read_words(self.pools[pool].memory, &mut false)
    }

    fn observe(&self, pool: &TestPool, proposed: i32) -> poller::Observation {
        let counted = || self.pools.iter().filter(|pool| pool.weight > 0.0);
        let targets = || counted().map(|pool| pool.target);
        let details = Details {
            open_polls: pool.target.saturating_sub(1),
            slots: pool.slots,
            lowest_target: targets().min().unwrap_or(0),
            highest_target: targets().max().unwrap_or(0),
            ..self.details
        };
        poller::Observation {
            proposed,
            pool: Pool { reported_target: pool.target, sent_since_report: 0, weight: pool.weight },
            fleet: Fleet {
                size: counted().count() as u32,
                total_weight: counted().map(|pool| pool.weight).sum(),
                total_target: targets().sum(),
            },
            now: self.now,
            ..poller::Observation::new(pool.names.clone(), details)
        }
    }
}

/// A replication stream under a throttle policy.
#[derive(Debug)]
pub struct TestStream<P> {
    /// The stream that the policy is asked about.
    pub id: StreamId,
    /// The number of lanes that the policy is told of. It starts at 100.
    pub max_lanes: u32,
    /// The time that one tick covers. It starts at one second.
    pub interval: Duration,
    policy: Native<P>,
    now: Duration,
    listed: Vec<String>,
    memory: Vec<u8>,
    namespace_memory: HashMap<String, Vec<u8>>,
}

impl<P: throttle::Policy> TestStream<P> {
    /// A stream that has seen nothing. `settings` is JSON.
    pub fn new(settings: &str) -> Result<Self, String> {
        Ok(Self {
            id: StreamId::default(),
            max_lanes: 100,
            interval: Duration::from_secs(1),
            policy: Native::throttle(settings)?,
            now: Duration::ZERO,
            listed: Vec::new(),
            memory: Vec::new(),
            namespace_memory: HashMap::new(),
        })
    }

    /// Replaces the settings and keeps the memory, as an upload of the same policy does.
    pub fn configure(&mut self, settings: &str) -> Result<(), String> {
        self.policy = Native::throttle(settings)?;
        Ok(())
    }

    /// The memory that the policy has left for the stream.
    pub fn stream_memory(&self) -> P::StreamMemory {
        read_bytes(Some(&self.memory), &mut false)
    }

    /// The memory that the policy has left for a namespace. It is empty unless the last tick showed that id.
    pub fn namespace_memory(&self, id: &str) -> P::NamespaceMemory {
        read_bytes(self.namespace_memory.get(id), &mut false)
    }

    /// Shows the policy one interval of traffic, with `listed` set from its last answer, and returns
    /// its list.
    pub fn tick(&mut self, namespaces: &[Namespace]) -> Vec<String> {
        self.now += self.interval;
        let mark = |seen: &Namespace| Namespace { listed: self.listed.contains(&seen.id), ..seen.clone() };
        let recall = |seen: &Namespace| self.namespace_memory.get(&seen.id).cloned().unwrap_or_default();
        let question = ThrottleQuestion {
            seen: throttle::Observation {
                stream: self.id,
                max_lanes: self.max_lanes,
                now: self.now,
                interval: self.interval,
                namespaces: namespaces.iter().map(mark).collect(),
            },
            memory: ThrottleMemory {
                stream: self.memory.clone(),
                namespaces: namespaces.iter().map(recall).collect(),
            },
        };
        let answer =
            self.policy.decide(Instant::now(), &mut |_| question.clone()).expect("a native policy answers");

        self.namespace_memory =
            namespaces.iter().map(|seen| seen.id.clone()).zip(answer.memory.namespaces).collect();
        self.memory = answer.memory.stream;
        self.listed = answer.listed;
        self.listed.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This policy adds its step to each memory at every decision.
    #[derive(serde::Deserialize)]
    struct Counter {
        step: u32,
    }

    impl poller::Policy for Counter {
        const NAME: &str = "counter";
        type Settings = Self;
        type FleetMemory = u32;
        type PoolMemory = u32;

        fn new(settings: Self) -> Result<Self, String> {
            Ok(settings)
        }

        fn decide(&self, _: &poller::Observation, fleet: &mut u32, pool: &mut u32) -> poller::Decision {
            *fleet += self.step;
            *pool += self.step;
            poller::Decision::forward()
        }
    }

    impl throttle::Policy for Counter {
        const NAME: &str = "counter";
        type Settings = Self;
        type StreamMemory = throttle::Observation;
        type NamespaceMemory = u32;

        fn new(settings: Self) -> Result<Self, String> {
            Ok(settings)
        }

        fn decide(
            &self,
            seen: &throttle::Observation,
            last_seen: &mut throttle::Observation,
            namespaces: &mut [u32],
        ) -> Vec<String> {
            last_seen.clone_from(seen);
            for count in namespaces {
                *count += self.step;
            }
            Vec::new()
        }
    }

    #[test]
    fn a_fleet_shows_its_memory_and_that_of_each_pool() {
        let mut fleet = TestFleet::<Counter>::new(r#"{"step": 2}"#, &[1, 1, 1]).unwrap();
        for pool in [0, 0, 1] {
            fleet.offer(pool, 0);
        }

        assert_eq!(fleet.fleet_memory(), 6);
        assert_eq!([0, 1, 2].map(|pool| fleet.pool_memory(pool)), [4, 2, 0]);
    }

    #[test]
    fn a_stream_can_be_set_up_and_keeps_its_memory_through_new_settings() {
        let mut stream = TestStream::<Counter>::new(r#"{"step": 1}"#).unwrap();
        stream.id.source_shard = 7;
        stream.max_lanes = 2;
        stream.interval = Duration::from_secs(5);

        stream.tick(&[Namespace::new("shop")]);
        stream.configure(r#"{"step": 10}"#).unwrap();
        stream.tick(&[Namespace::new("shop")]);

        assert_eq!(stream.namespace_memory("shop"), 11);
        assert_eq!(stream.namespace_memory("other"), 0);
        let seen = stream.stream_memory();
        assert_eq!(seen.stream.source_shard, 7);
        assert_eq!(seen.max_lanes, 2);
        assert_eq!(seen.now, Duration::from_secs(10));
    }
}
