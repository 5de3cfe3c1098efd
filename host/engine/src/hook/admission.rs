//! The admission hook: whose work is this, and may it start now?

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::admission::{
    Admitted, Decision, Details, Kind, MAX_TEXT_BYTES, Observation, OverLimit, OwnPriority,
};
use evenkeel_policy::hook::AdmissionHook;
use fastrand::Rng;

use super::exchange::{ExplainFilter, FAULT, Finding};
use super::{HookFacts, HookKind};
use crate::live::{AdmissionRouter, Figure, VitalsSample};
use crate::sandbox::Instance;
use crate::trial::PLAUSIBLE_CALLS;
use crate::{Builtin, Engine, Exchange, Fault, Hook, Sandboxed};

/// A question can take 14 kB, and anybody can ask one.
const DECISIONS_KEPT: usize = 8;

pub(crate) struct Admission;

impl HookKind for Admission {
    const HOOK: Hook = Hook::Admission;
    const FACTS: HookFacts = HookFacts {
        name: "admission",
        package: "evenkeel:admission",
        subject: "tenant",
        default_builtin: Builtin::PassThrough,
        // Each call holds up one call of a client.
        default_fuel: 2_000_000,
        max_fuel_setting: "policies.max_admission_fuel",
        can_be_bound: true,
        figures: &[Figure::Refusals],
        wrong_guard: "an admission policy has no imbalance, wait or lag; guard its refusals",
    };

    type ShadowMemory = ();

    fn stock_answer() -> Option<Decision> {
        None
    }

    fn exchange(question: Arc<Observation>, answer: Option<Decision>) -> Exchange {
        Exchange::Admission(question, answer)
    }

    fn answer_in(exchange: &Exchange) -> Option<&Decision> {
        let Exchange::Admission(_, answer) = exchange else { return None };
        answer.as_ref()
    }

    fn clear_memory(_: &mut Arc<Observation>) {}

    fn carry_memory(_: &Decision, _: &mut Arc<Observation>) {}

    fn trial_questions(rng: &mut Rng) -> Vec<Arc<Observation>> {
        let plausible = (0..PLAUSIBLE_CALLS).map(|call| plausible_observation(rng, call));
        plausible.chain([largest_observation()]).map(Arc::new).collect()
    }

    /// Answers are clamped as they leave the sandbox, so none has a NaN.
    fn is_identical(one: &Decision, other: &Decision) -> bool {
        one == other
    }

    fn disagreement(_: &Arc<Observation>, own: &Decision, other: &Decision) -> Option<&'static str> {
        let limit = |decision: &Decision| match decision {
            Decision::Admit(admitted) => admitted.limit.map(|limit| (limit, admitted.over_limit.clone())),
            _ => None,
        };
        match (own, other) {
            _ if own == other => None,
            (Decision::Refuse(_), Decision::Refuse(_)) => Some("another refusal"),
            (_, Decision::Refuse(_)) => Some("a refusal"),
            (Decision::Refuse(_), _) => Some("no refusal"),
            _ if limit(own) != limit(other) => Some("another limit"),
            _ if own.tenant() != other.tenant() => Some("another tenant"),
            _ => Some("another priority"),
        }
    }

    fn decide_as_shadow(
        _: &mut (),
        _: Instant,
        instance: &mut Instance,
        question: Arc<Observation>,
    ) -> Result<Exchange, Fault> {
        let answer = instance.decide::<Admission>(question.clone())?;
        Ok(Exchange::Admission(question, Some(answer)))
    }

    /// A canary is judged by its refusals, which are counted by tenant and not by subject.
    fn vitals(_: &Arc<Observation>) -> VitalsSample {
        VitalsSample::default()
    }

    fn is_uneventful(_: &Arc<Observation>, answer: &Decision) -> bool {
        !matches!(answer, Decision::Refuse(_))
    }

    fn decisions_kept(_: &Arc<Observation>) -> usize {
        DECISIONS_KEPT
    }

    fn describe_question(seen: &Arc<Observation>) -> String {
        match seen.id() {
            Some(id) => format!("{} of {id} in {}", seen.method, seen.namespace),
            None => format!("{} in {}", seen.method, seen.namespace),
        }
    }

    fn describe_answer(_: &Arc<Observation>, answer: &Decision) -> String {
        match answer {
            Decision::Pass => "pass".into(),
            Decision::Admit(admitted) => describe_terms(admitted),
            Decision::Refuse(refused) => format!("refuse {}: {}", refused.tenant, refused.reason),
        }
    }

    fn describe_answer_beside(question: &Arc<Observation>, answer: &Decision, _: &Decision) -> String {
        Self::describe_answer(question, answer)
    }

    fn test_assertion(answer: &Decision) -> String {
        format!("assert_eq!(format!(\"{{:?}}\", answer.clamped()), {:?});", format!("{answer:?}"))
    }

    fn explain(seen: &Arc<Observation>, answer: Option<&Decision>, filter: &ExplainFilter) -> Vec<Finding> {
        if !filter.accepts(None, &seen.namespace) {
            return Vec::new();
        }
        vec![Finding {
            about: Self::describe_question(seen),
            observed: BTreeMap::from([("size_bytes", seen.size_bytes.into())]),
            answered: answer.map_or(FAULT.into(), |answer| Self::describe_answer(seen, answer)),
        }]
    }
}

fn describe_terms(admitted: &Admitted) -> String {
    let mut parts = vec![format!("admit as {}", admitted.tenant)];
    if let Some(limit) = admitted.limit {
        parts.push(format!("{} a second with a burst of {}", limit.rate, limit.burst));
        parts.extend((limit.cost != 1.0).then(|| format!("cost {}", limit.cost)));
        parts.extend((limit.bucket != 0).then(|| format!("bucket {}", limit.bucket)));
        if let OverLimit::Demote(priority) = admitted.over_limit {
            parts.push(format!("beyond that priority {priority}"));
        }
    }
    parts.extend(admitted.priority.map(|priority| format!("priority {priority}")));
    parts.extend(admitted.fairness_key.as_ref().map(|key| format!("key {key}")));
    parts.extend(admitted.fairness_weight.map(|weight| format!("weight {weight}")));
    parts.join(", ")
}

// How a host calls the hook.

impl Engine {
    /// The admission hook, for a gateway or a frontend. It follows every change.
    pub fn admission_hook(&self) -> Arc<dyn AdmissionHook> {
        Arc::new(AdmissionRouter::new(self.live_hook(Hook::Admission)))
    }
}

impl AdmissionHook for Sandboxed {
    fn decide(&self, _: Instant, seen: &Arc<Observation>) -> Option<Decision> {
        self.answer::<Admission>(&mut |_| seen.clone())
    }
}

// The observations of the trial.

/// A plausible observation for the `call`th decision. The calls go through every kind.
pub fn plausible_observation(rng: &mut Rng, call: u32) -> Observation {
    const METHODS: [(Kind, &str); 6] = [
        (Kind::Start, "StartWorkflowExecution"),
        (Kind::Signal, "SignalWorkflowExecution"),
        (Kind::Start, "StartActivityExecution"),
        (Kind::Update, "UpdateWorkflowExecution"),
        (Kind::Query, "QueryWorkflow"),
        (Kind::List, "ListWorkflowExecutions"),
    ];
    let (kind, method) = METHODS[call as usize % METHODS.len()];
    let team = ["billing", "search", "ads"][rng.usize(..3)];

    let mut details = Details::default();
    if kind != Kind::List {
        details.id = if rng.bool() { format!("{team}/order-{call}") } else { format!("order-{call}") };
        details.identity = format!("{}@client", rng.u8(..4));
    }
    if kind == Kind::Start {
        details.queue = "orders".into();
        details.type_name = "Order".into();
    }
    if kind == Kind::Start && rng.bool() {
        details.priority =
            OwnPriority { priority: rng.u32(..6), fairness_key: "own".into(), fairness_weight: 2.0 };
    }
    if rng.bool() {
        details.subject = format!("{team}.example");
        details.add_header("x-team", team);
    }

    let mut seen = Observation::new(kind, method, ["default", "shop"][rng.usize(..2)], details);
    seen.size_bytes = rng.u32(20..100_000);
    seen.time = Duration::from_secs(1_800_000_000 + 3600 * u64::from(call));
    seen
}

fn largest_observation() -> Observation {
    let long = || "x".repeat(MAX_TEXT_BYTES);
    let mut details = Details::default();
    details.queue = long();
    details.type_name = long();
    details.id = long();
    details.identity = long();
    details.subject = long();
    details.priority =
        OwnPriority { priority: i32::MAX as u32, fairness_key: long(), fairness_weight: f32::MAX };
    details.add_header("x-team", &long());

    let mut seen = Observation::new(Kind::Start, "ExecuteMultiOperation", long(), details);
    seen.size_bytes = 4 << 20;
    seen.time = Duration::from_secs(4_000_000_000);
    seen
}
