//! The polls of one fleet, which every contender decides on.

use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use evenkeel_engine::Engine;
use evenkeel_fair_share::FairShare;
use evenkeel_fleet::{FleetConfig, Fleets, Poll, Worker};
use evenkeel_policy::hook::{MemoryEpoch, Native, PollerAnswer, PollerHook, PollerQuestion};
use evenkeel_policy::poller::Names;

const SEED: u64 = 1;
const BETWEEN_TASKS: Duration = Duration::from_millis(10);
const FIRST_TARGETS: [u32; 6] = [30, 12, 6, 3, 2, 1];
/// The last worker is the capped one.
const MAXIMUM_TARGETS: [u32; 6] = [40, 40, 40, 40, 40, 2];
const RESTART_EVERY: usize = 250;

/// Twenty seconds of six workers at 100 tasks a second. One task in five has a suggestion, one worker is
/// capped, and now and then another restarts.
pub struct Traffic {
    polls: Vec<MatchedPoll>,
    /// What native `fair-share` was asked for each poll, and what it answered.
    pub decisions: Vec<Decision>,
}

struct MatchedPoll {
    poll: Poll,
    /// The server's suggestion.
    proposed: i32,
}

/// One call of native `fair-share`.
pub struct Decision {
    /// What the policy was asked.
    pub question: PollerQuestion,
    /// What the policy answered.
    pub answer: PollerAnswer,
}

struct Recorder {
    policy: Native<FairShare>,
    decisions: Mutex<Vec<Decision>>,
}

impl PollerHook for Recorder {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion,
    ) -> Option<PollerAnswer> {
        let question = ask(MemoryEpoch::default());
        let answer = self.policy.decide(now, &mut |_| question.clone())?;
        self.decisions.lock().ok()?.push(Decision { question, answer });
        Some(answer)
    }
}

impl Traffic {
    /// The number of polls.
    pub const POLLS: usize = 2000;

    /// Records the traffic of workers that follow what `fair-share` sends them under these settings.
    pub fn steered_with(settings: &str) -> Self {
        let policy = Native::poller(settings).expect("valid settings");
        let recorder = Arc::new(Recorder { policy, decisions: Mutex::default() });
        let fleets = Fleets::new(recorder.clone(), FleetConfig::default());
        let mut now = Instant::now();
        let mut rng = fastrand::Rng::with_seed(SEED);
        let mut targets = FIRST_TARGETS;

        let mut polls = Vec::with_capacity(Self::POLLS);
        for number in 1..=Self::POLLS {
            now += BETWEEN_TASKS;
            if number % RESTART_EVERY == 0 {
                targets[rng.usize(..targets.len())] = 1;
            }

            let worker = rng.usize(..targets.len());
            let proposed = match rng.usize(..10) {
                0 => 1,
                1 => -1,
                _ => 0,
            };
            let poll = Poll::activity(Worker::new("default", "orders", format!("{worker}@host")))
                .target(targets[worker]);
            let sent = fleets.open_poll(now, &poll).answer(now, proposed, None).unwrap_or(0);
            targets[worker] = targets[worker].saturating_add_signed(sent).clamp(1, MAXIMUM_TARGETS[worker]);
            polls.push(MatchedPoll { poll, proposed });
        }

        let decisions = std::mem::take(&mut *recorder.decisions.lock().expect("nothing has panicked"));
        Self { polls, decisions }
    }

    /// Serves every poll from a new fleet view, with its guard and its counters.
    pub fn serve(&self, hook: Arc<dyn PollerHook>) {
        let fleets = Fleets::new(hook, FleetConfig::default());
        let mut now = Instant::now();
        for MatchedPoll { poll, proposed } in &self.polls {
            now += BETWEEN_TASKS;
            black_box(fleets.open_poll(now, poll).answer(now, *proposed, None));
        }
    }

    /// Puts every question to a hook, and checks its answers.
    pub fn ask(&self, hook: &dyn PollerHook, now: &mut Instant) {
        self.decisions.iter().for_each(|decision| Self::ask_one(hook, now, decision));
    }

    /// Puts one question to a hook, and checks its answer.
    #[inline]
    pub fn ask_one(hook: &dyn PollerHook, now: &mut Instant, decision: &Decision) {
        let Decision { question, answer: expected } = decision;
        *now += BETWEEN_TASKS;
        assert!(hook.decide(*now, &mut |_| question.clone()).as_ref() == Some(expected));
    }
}

/// Returns the hook that a fleet on this queue gets.
pub fn fleet_hook(engine: &Engine, queue: &str) -> Arc<dyn PollerHook> {
    let names = Names { namespace: "default".into(), queue: queue.into(), ..Names::default() };
    engine.poller_hook().for_fleet(&names).expect("the engine tells fleets apart")
}
