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
/// The last worker cannot grow past the smaller.
const MAXIMUM_TARGETS: [u32; 6] = [40, 40, 40, 40, 40, 2];
const RESTART_EVERY: usize = 250;

/// Twenty seconds of six workers at 100 tasks a second. One task in five has a suggestion, one worker is
/// capped, and now and then another restarts.
pub struct Traffic {
    /// Each poll, and the server's suggestion.
    polls: Vec<(Poll, i32)>,
    /// What native `fair-share` was asked for each, and answered.
    pub decisions: Vec<(PollerQuestion, PollerAnswer)>,
}

struct Recorder(Native<FairShare>, Mutex<Vec<(PollerQuestion, PollerAnswer)>>);

impl PollerHook for Recorder {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion,
    ) -> Option<PollerAnswer> {
        let question = ask(MemoryEpoch::default());
        let answer = self.0.decide(now, &mut |_| question.clone())?;
        self.1.lock().ok()?.push((question, answer));
        Some(answer)
    }
}

impl Traffic {
    /// The number of polls.
    pub const POLLS: usize = 2000;

    /// The workers follow what `fair-share` sends them under these settings.
    pub fn steered_with(settings: &str) -> Self {
        let recorder =
            Arc::new(Recorder(Native::poller(settings).expect("valid settings"), Mutex::default()));
        let (fleets, mut now) = (Fleets::new(recorder.clone(), FleetConfig::default()), Instant::now());
        let (mut rng, mut targets) = (fastrand::Rng::with_seed(SEED), FIRST_TARGETS);
        let poll = |number| {
            now += BETWEEN_TASKS;
            if number % RESTART_EVERY == RESTART_EVERY - 1 {
                targets[rng.usize(..targets.len())] = 1;
            }
            let (worker, proposed) =
                (rng.usize(..targets.len()), [1, -1].get(rng.usize(..10)).map_or(0, |&delta| delta));
            let poll = Poll::activity(Worker::new("default", "orders", format!("{worker}@host")))
                .target(targets[worker]);
            let sent = fleets.open_poll(now, &poll).answer(now, proposed, None).unwrap_or(0);
            targets[worker] = targets[worker].saturating_add_signed(sent).clamp(1, MAXIMUM_TARGETS[worker]);
            (poll, proposed)
        };
        let polls = (0..Self::POLLS).map(poll).collect();
        Self { polls, decisions: std::mem::take(&mut recorder.1.lock().expect("nothing has panicked")) }
    }

    /// Serves every poll from a new fleet view, with its guard and its counters.
    pub fn serve(&self, hook: Arc<dyn PollerHook>) {
        let (fleets, mut now) = (Fleets::new(hook, FleetConfig::default()), Instant::now());
        for (poll, proposed) in &self.polls {
            now += BETWEEN_TASKS;
            black_box(fleets.open_poll(now, poll).answer(now, *proposed, None));
        }
    }

    /// Puts every question to a hook, and checks its answers.
    pub fn ask(&self, hook: &dyn PollerHook, now: &mut Instant) {
        self.decisions.iter().for_each(|decision| Self::ask_one(hook, now, decision));
    }

    /// Likewise for one of [`Traffic::decisions`].
    #[inline]
    pub fn ask_one(
        hook: &dyn PollerHook,
        now: &mut Instant,
        (question, expected): &(PollerQuestion, PollerAnswer),
    ) {
        *now += BETWEEN_TASKS;
        assert!(hook.decide(*now, &mut |_| question.clone()).as_ref() == Some(expected));
    }
}

/// The hook that a fleet on this queue gets.
pub fn fleet_hook(engine: &Engine, queue: &str) -> Arc<dyn PollerHook> {
    let names = Names { namespace: "default".into(), queue: queue.into(), ..Names::default() };
    engine.poller_hook().for_fleet(&names).expect("the engine tells fleets apart")
}
