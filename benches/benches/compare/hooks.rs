//! What the engine adds to a bare call of a dispatch policy and of an admission policy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_benches::{BareAdmission, BareDispatch, Goal, Row, Unit, side_by_side};
use evenkeel_engine::{Builtin, Engine, Settings, Upload};
use evenkeel_policy::admission::{Details, Kind, Observation};
use evenkeel_policy::dispatch::Names;
use evenkeel_policy::hook::{DispatchAnswer, DispatchHook, DispatchQuestion, MemoryEpoch};
use parking_lot::Mutex;

use crate::dispatch::Fleet;

const DECISIONS: usize = 2000;
const BETWEEN_DECISIONS: Duration = Duration::from_millis(10);
const TENANT_SETTINGS: &str = r#"{"tenant_from": "header:x-team", "rate": 1000}"#;

pub(crate) fn compare() {
    let engine = Engine::in_memory().unwrap();
    for (work, figures) in [
        ("a `least-loaded` decision in the engine", dispatch(&engine)),
        ("a `fair-tenants` decision in the engine", admission(&engine)),
    ] {
        Row { work, beside: "a bare wasmtime call", figures, unit: Unit::Seconds, goal: Goal::AtMost(1.15) }
            .print();
    }
}

/// Keeps each question that a hook is asked, with its answer.
struct Recorder {
    hook: Arc<dyn DispatchHook>,
    decisions: Mutex<Vec<(DispatchQuestion, DispatchAnswer)>>,
}

impl DispatchHook for Recorder {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer> {
        let question = ask(MemoryEpoch::default());
        let answer = self.hook.decide(now, &mut |_| question.clone())?;
        self.decisions.lock().push((question, answer.clone()));
        Some(answer)
    }
}

fn dispatch(engine: &Engine) -> [f64; 2] {
    engine.upload(Upload::new(Builtin::LeastLoaded.component())).unwrap();
    let recorder = Arc::new(Recorder { hook: engine.dispatch_hook(), decisions: Mutex::default() });
    Fleet::new(engine, recorder.clone(), 10).run();
    let recorded = recorder.decisions.lock();
    let decisions = &recorded[..DECISIONS];

    let hook = engine.dispatch_hook().for_fleet(&Names::default()).unwrap();
    let mut bare = BareDispatch::start().unwrap();
    let mut now = Instant::now();
    let mut in_engine = || {
        for (question, answer) in decisions {
            now += BETWEEN_DECISIONS;
            assert!(hook.decide(now, &mut |_| question.clone()).as_ref() == Some(answer));
        }
    };
    let mut bare_calls = || {
        for (question, answer) in decisions {
            assert!(bare.decide(question).unwrap() == *answer);
        }
    };
    side_by_side(DECISIONS, [&mut in_engine, &mut bare_calls])
}

fn admission(engine: &Engine) -> [f64; 2] {
    let settings: Settings = TENANT_SETTINGS.parse().unwrap();
    engine.upload(Upload::new(Builtin::FairTenants.component()).settings(settings)).unwrap();
    let hook = engine.admission_hook();
    let mut bare = BareAdmission::start(TENANT_SETTINGS).unwrap();
    let mut now = Instant::now();
    let with_answer = |seen| {
        let answer = hook.decide(now, &seen).unwrap();
        (seen, answer)
    };
    let decisions = Vec::from_iter((0..DECISIONS).map(start).map(with_answer));

    let mut in_engine = || {
        for (seen, answer) in &decisions {
            now += BETWEEN_DECISIONS;
            assert!(hook.decide(now, seen).as_ref() == Some(answer));
        }
    };
    let mut bare_calls = || {
        for (seen, answer) in &decisions {
            assert!(bare.decide(seen).unwrap() == *answer);
        }
    };
    side_by_side(DECISIONS, [&mut in_engine, &mut bare_calls])
}

/// The start of a workflow by one of ten teams.
fn start(number: usize) -> Arc<Observation> {
    let mut details = Details::default();
    details.queue = "orders".into();
    details.id = format!("order-{number}");
    details.add_header("x-team", &format!("team-{}", number % 10));
    Arc::new(Observation::new(Kind::Start, "StartWorkflowExecution", "default", details))
}
