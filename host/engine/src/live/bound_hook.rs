//! One fleet or stream, as a hook knows it: its route, its recent decisions and its vitals.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{
    MemoryEpoch, PollerAnswer, PollerHook, PollerQuestion, ThrottleAnswer, ThrottleHook, ThrottleQuestion,
};
use evenkeel_policy::poller::Verdict;
use parking_lot::{Mutex, MutexGuard};

use super::route::{Key, Route};
use super::shadow::{self, Job};
use super::vitals::{Tally, Window};
use super::{LiveHook, Routes, Running};
use crate::rollout::state::push_bounded;
use crate::{Exchange, Explanation, Stage, Vitals};

/// A decision that changes nothing is kept, and the vitals are sampled, no more often than this.
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Subject {
    pub(crate) key: Key,
    hook: Arc<LiveHook>,
    /// Held through a decision, which is serialised anyway.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Of the routes that `route` is for.
    generation: u64,
    route: Route,
    /// The epoch and the number of the version that it follows.
    follows: Option<(MemoryEpoch, u64)>,
    /// Its own, as it can move between versions that are running all along.
    epoch: MemoryEpoch,
    shadow: Option<Arc<shadow::Memory>>,
    next_sample: Option<Instant>,
    window: Window,
    /// The vitals under the version before this.
    before: Tally,
    /// With the version's number and name.
    recent: VecDeque<(Instant, u64, Arc<str>, Exchange)>,
    name: Arc<str>,
}

impl Subject {
    pub(super) fn new(hook: Arc<LiveHook>, key: Key) -> Self {
        Self { key, hook, state: Mutex::default() }
    }

    /// The vitals before the candidate with this number ruled it, and those since.
    pub(crate) fn vitals_around(&self, number: u64) -> (Vitals, Vitals) {
        let state = self.state.lock();
        let has_switched = state.follows.is_some_and(|(_, follows)| follows == number);
        if has_switched {
            (state.before.vitals(), state.window.total().vitals())
        } else {
            (state.window.total().vitals(), Vitals::default())
        }
    }

    pub(crate) fn combined_vitals<'a>(subjects: impl Iterator<Item = &'a Arc<Self>>) -> Vitals {
        subjects
            .map(|subject| subject.state.lock().window.total())
            .fold(Tally::default(), Tally::plus)
            .vitals()
    }

    /// Its newest decisions about a worker or a namespace that `wanted` accepts by those two names.
    pub(crate) fn explain(
        &self,
        wanted: &dyn Fn(Option<&str>, &str) -> bool,
        limit: usize,
    ) -> Vec<Explanation> {
        let state = self.state.lock();
        let explain = |(at, version, policy, exchange): &(Instant, u64, Arc<str>, Exchange)| {
            exchange.explain(wanted, &self.key, at.elapsed(), *version, policy)
        };
        state.recent.iter().rev().flat_map(explain).take(limit).collect()
    }

    #[inline(always)]
    fn enter(&self, routes: &Routes) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if state.generation != routes.generation {
            self.reroute(&mut state, routes);
        }
        state
    }

    #[cold]
    fn reroute(&self, state: &mut State, routes: &Routes) {
        let candidate = routes
            .candidate
            .as_ref()
            .filter(|(candidate, _)| self.key.would_follow(&candidate.scope, routes))
            .map(|(candidate, _)| candidate);
        // So that a canary that is widened, or paused and resumed, is still held to what came before it.
        let is_baseline = !matches!(state.route, Route::Canary | Route::Stock);
        state.generation = routes.generation;
        state.route = match candidate.map(|candidate| candidate.stage) {
            _ if routes.is_paused => Route::Stock,
            Some(Stage::Canary(percent)) if self.key.percentile() < percent => Route::Canary,
            _ => routes
                .bindings
                .iter()
                .position(|(scope, _)| self.key.is_in(scope))
                .map_or(Route::Default, Route::Binding),
        };
        let shadowing = candidate
            .filter(|candidate| candidate.stage == Stage::Shadow)
            .map(|candidate| candidate.version.number);
        state.shadow = shadowing.map(|number| {
            state
                .shadow
                .take()
                .filter(|memory| memory.version == number)
                .unwrap_or_else(|| shadow::Memory::new(number))
        });

        let running = state.route.resolve(routes);
        let follows = running.map(|running| (running.epoch, running.version.number));
        if follows != state.follows {
            let keeps_memory =
                state.follows.zip(follows).is_some_and(|(old, new)| old.0 == new.0 && old.1 < new.1);
            let window = std::mem::take(&mut state.window);
            if is_baseline {
                state.before = window.total();
            }
            state.follows = follows;
            state.epoch.0 += u64::from(!keeps_memory);
            state.name = running.map_or("", |running| &running.version.name).into();
        }
    }

    /// Everything that looks at a decision. Most poller decisions never get here.
    #[inline(never)]
    fn note(
        &self,
        state: &mut State,
        now: Instant,
        routes: &Routes,
        running: &Arc<Running>,
        exchange: Exchange,
    ) {
        if let Some(recorder) = &routes.recorder {
            recorder.offer(exchange.weight(), || (running.clone(), exchange.clone()));
        }
        if let (Some(memory), Some((_, candidate))) = (&state.shadow, &routes.candidate) {
            let job = || Job {
                now,
                candidate: candidate.clone(),
                memory: memory.clone(),
                exchange: exchange.clone(),
                supervisor: self.hook.supervisor.clone(),
            };
            if !self.hook.shadows.offer(exchange.weight(), job) {
                candidate.record.lock().dropped += 1;
            }
        }
        if exchange.is_fault() {
            state.window.add_fault();
        }
        let is_sample = state.next_sample.is_none_or(|due| now >= due);
        if is_sample {
            state.next_sample = Some(now + SAMPLE_EVERY);
            if let Some(period) = state.window.add(now, &exchange)
                && let (Route::Canary, Some((candidate, _))) = (state.route, &routes.candidate)
                && let Some(breach) = candidate.guards.breach(&period.vitals(), &state.before.vitals())
            {
                running.condemn(format!("on {}, {breach}", self.key), &self.hook.supervisor);
            }
        }
        if is_sample || !exchange.is_uneventful() {
            let kept = exchange.worth_keeping();
            push_bounded(
                &mut state.recent,
                (now, running.version.number, state.name.clone(), exchange),
                kept,
            );
        }
    }
}

impl PollerHook for Subject {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion,
    ) -> Option<PollerAnswer> {
        let routes = self.hook.routes.load();
        let mut state = self.enter(&routes);
        let running = state.route.resolve(&routes)?;
        self.hook.call(now, running, |instance| {
            let result = instance.decide_poller(ask(state.epoch));
            if state.route == Route::Canary {
                running.note_trial_call(instance);
            }
            let is_watched = routes.recorder.is_some()
                || state.shadow.is_some()
                || state.next_sample.is_none_or(|due| now >= due);
            let is_uneventful = |question: &&PollerQuestion| {
                question.seen.proposed == 0
                    && matches!(result, Ok(PollerAnswer { verdict: Verdict::Forward, .. }))
            };
            if let Some(question) =
                instance.last_poller_question().filter(|question| is_watched || !is_uneventful(question))
            {
                self.note(
                    &mut state,
                    now,
                    &routes,
                    running,
                    Exchange::Poller(question.clone(), result.as_ref().ok().copied()),
                );
            }
            result
        })
    }
}

impl ThrottleHook for Subject {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        let routes = self.hook.routes.load();
        let mut state = self.enter(&routes);
        let Some(running) = state.route.resolve(&routes) else {
            // Asking is what ages the stream's figures.
            ask(state.epoch);
            return Some(ThrottleAnswer::default());
        };
        self.hook.call(now, running, |instance| {
            let question = ask(state.epoch);
            let result = instance.decide_throttle(&question);
            if state.route == Route::Canary {
                running.note_trial_call(instance);
            }
            self.note(
                &mut state,
                now,
                &routes,
                running,
                Exchange::Throttle(question, result.as_ref().ok().cloned()),
            );
            result
        })
    }

    fn digest(&self) -> String {
        let routes = self.hook.routes.load();
        let route = self.enter(&routes).route;
        route.resolve(&routes).map_or("paused".into(), |running| running.version.digest.to_string())
    }
}
