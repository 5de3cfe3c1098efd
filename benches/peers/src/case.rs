//! The decisions as whole numbers, which every peer can take. Each weight in the traffic is 0 or 1.

use evenkeel_benches::{Decision, Traffic};
use evenkeel_policy::hook::PollerQuestion;

/// The inputs are the observation, then the fleet's memory, and then the pool's.
pub const INPUTS: [&str; 18] = [
    "proposed",
    "reported",
    "sent",
    "weight",
    "pools",
    "total_weight",
    "total_target",
    "now",
    "slots",
    "poll_wait",
    "old_surplus",
    "old_large_seen",
    "old_reported",
    "old_unanswered",
    "old_first_sent",
    "old_last_sent",
    "old_loan",
    "old_last_moved",
];
/// The memory of a rule in Rego or CEL at its start. A time of -1 is none.
pub const EMPTY_MEMORY: Memory<2, 6> = Memory { fleet: [0, -1], pool: [0, 0, 0, 0, 0, -1] };

/// The words that a peer keeps for the fleet, and for each pool.
pub struct Memory<const FLEET: usize, const POOL: usize> {
    pub fleet: [i64; FLEET],
    pub pool: [i64; POOL],
}

/// The delta, the weight, and the memory as in [`INPUTS`].
pub type Output = anyhow::Result<[i64; 10]>;

pub struct Cases {
    cases: Vec<Case>,
    pools: usize,
}

struct Case {
    seen: [i64; 10],
    pool: usize,
    /// The delta and the weight.
    expected: [i64; 2],
}

impl Cases {
    pub fn of(traffic: &Traffic) -> Self {
        let mut identities = Vec::new();
        let case = |Decision { question: PollerQuestion { seen, .. }, answer }: &Decision| {
            let identity = seen.names().identity.clone();
            let details = seen.details();
            let pool = identities.iter().position(|known| *known == identity).unwrap_or_else(|| {
                identities.push(identity);
                identities.len() - 1
            });
            let expected = [answer.verdict.delta(seen.proposed).into(), answer.weight as i64];
            let seen = [
                seen.proposed.into(),
                seen.pool.reported_target.into(),
                seen.pool.sent_since_report.into(),
                seen.pool.weight as i64,
                seen.fleet.size.into(),
                seen.fleet.total_weight as i64,
                seen.fleet.total_target.into(),
                seen.now.as_millis() as i64,
                details.slots.unwrap_or(0).into(),
                details.poll_wait.as_millis() as i64,
            ];
            Case { seen, pool, expected }
        };
        let cases = traffic.decisions.iter().map(case).collect();
        Self { cases, pools: identities.len() }
    }

    /// Checks a peer's answer to every case. Its own memory is carried from each answer to the next question.
    pub fn check<const FLEET: usize, const POOL: usize>(
        &self,
        peer: &str,
        empty: Memory<FLEET, POOL>,
        mut decide: impl FnMut(&[i64]) -> Output,
    ) {
        let mut fleet = empty.fleet;
        let mut pools = vec![empty.pool; self.pools];
        let mut input = [0; INPUTS.len()];
        for Case { seen, pool, expected } in &self.cases {
            input
                .iter_mut()
                .zip(seen.iter().chain(&fleet).chain(&pools[*pool]))
                .for_each(|(to, from)| *to = *from);
            let output =
                decide(&input).unwrap_or_else(|error| panic!("{peer} failed on {input:?}: {error:#}"));
            assert_eq!(output[..2], *expected, "{peer} disagrees on {input:?}");
            fleet.copy_from_slice(&output[2..2 + FLEET]);
            pools[*pool].copy_from_slice(&output[2 + FLEET..]);
        }
    }

    /// Checks a rule with no memory, which reads the first seven inputs. Such a rule cannot know a pool that is stuck.
    pub fn check_deltas(&self, peer: &str, mut decide: impl FnMut(&[i64]) -> Output) {
        for Case { seen, expected: [delta, weight], .. } in &self.cases {
            let output =
                decide(&seen[..7]).unwrap_or_else(|error| panic!("{peer} failed on {seen:?}: {error:#}"));
            assert!(output[0] == *delta || *weight == 0 || seen[3] == 0, "{peer} disagrees on {seen:?}");
        }
    }
}
