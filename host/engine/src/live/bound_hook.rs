//! The hook of one subject, which keeps its route, its recent decisions and its vitals.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::MemoryEpoch;
use parking_lot::{Mutex, MutexGuard};

use super::route::Route;
use super::shadow::ShadowMemory;
use super::vitals::{Tally, Window};
use super::{LiveDecision, LiveHook, LiveVersion, RouteKey, Routes, ShadowJob, VitalsSample};
use crate::bounded::push_bounded;
use crate::hook::HookKind;
use crate::hook::exchange::ExplainFilter;
use crate::{CanarySubject, Digest, Exchange, Explanation, Stage, Vitals};

/// A decision that changes nothing is kept, and the vitals are sampled, no more often than this.
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct BoundHook {
    pub(crate) key: RouteKey,
    hook: Arc<LiveHook>,
    /// The lock is held through a decision, as the caller makes a subject's decisions one at a time anyway.
    state: Mutex<SubjectState>,
}

#[derive(Default)]
struct SubjectState {
    /// The generation of the routing table that `route` was chosen from.
    generation: u64,
    route: Route,
    ruled_by: Option<RulingVersion>,
    /// The name of the policy that rules the subject.
    policy_name: Arc<str>,
    /// The subject has an epoch of its own, as it can move between versions that are running all along.
    epoch: MemoryEpoch,
    /// The memory of the candidate that shadows this subject, if one does.
    shadow: Option<Arc<ShadowMemory>>,
    next_sample: Option<Instant>,
    vitals: Window,
    /// The vitals under the version before this one, which a canary is held to.
    baseline: Tally,
    /// The decisions that are kept for explaining, oldest first.
    recent: VecDeque<RecentDecision>,
}

#[derive(Clone, Copy, PartialEq)]
struct RulingVersion {
    number: u64,
    epoch: MemoryEpoch,
}

struct RecentDecision {
    at: Instant,
    version: u64,
    policy_name: Arc<str>,
    exchange: Exchange,
    is_overridden: bool,
}

impl BoundHook {
    pub(super) fn new(hook: Arc<LiveHook>, key: RouteKey) -> Self {
        Self { key, hook, state: Mutex::default() }
    }

    /// Answers with the version that rules this subject.
    #[inline(always)]
    pub(crate) fn answer<K: HookKind>(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> K::Question,
    ) -> Option<K::Answer> {
        let routes = self.hook.routes.load();
        let mut state = self.routed_state(&routes);
        let Some(live) = state.route.resolve(&routes) else {
            if K::IS_ASKED_WHILE_PAUSED {
                ask(state.epoch);
            }
            return K::stock_answer();
        };

        self.hook.call(now, live, |instance| {
            let question = ask(state.epoch);
            if let Some(wait) = K::event_wait(&question) {
                state.vitals.add_wait(wait);
            }
            let result = instance.decide::<K>(question);
            if state.route == Route::Canary {
                live.count_candidate_call(instance);
            }

            let answer = result.as_ref().ok();
            let is_watched = routes.recorder.is_some() || state.shadow.is_some() || state.is_sample_due(now);
            let is_worth_noting =
                |question: &mut K::Question| is_watched || is_eventful::<K>(question, answer);
            if let Some(question) = instance.last_question::<K>().take_if(is_worth_noting) {
                self.note::<K>(&mut state, now, &routes, live, question, answer.cloned());
            }
            result
        })
    }

    /// Counts an answer that the host's guard overrode. Such an answer changed something, so it was kept.
    pub(crate) fn mark_last_overridden(&self) {
        self.count_override();
        if let Some(decision) = self.state.lock().recent.back_mut() {
            decision.is_overridden = true;
        }
    }

    /// Counts an override that belongs to no one answer.
    pub(crate) fn count_override(&self) {
        self.hook.guard_overrides.fetch_add(1, Relaxed);
    }

    /// Adds a task's wait to the vitals.
    pub(crate) fn add_wait(&self, wait: Duration) {
        self.state.lock().vitals.add_wait(wait);
    }

    /// The digest of the version that rules this subject. There is none during a pause.
    pub(crate) fn ruling_digest(&self) -> Option<Digest> {
        let routes = self.hook.routes.load();
        let route = self.routed_state(&routes).route;
        route.resolve(&routes).map(|live| live.version.digest)
    }

    /// The subject's vitals before the canary with this version number ruled it, and since.
    pub(crate) fn under_canary(&self, number: u64) -> CanarySubject {
        let name = self.key.name.clone();
        let state = self.state.lock();
        let latest = state.vitals.total().vitals();
        if state.ruled_by.is_some_and(|ruling| ruling.number == number) {
            CanarySubject { name, before: state.baseline.vitals(), now: latest }
        } else {
            CanarySubject { name, before: latest, now: Vitals::default() }
        }
    }

    pub(crate) fn combined_vitals(bound_hooks: &[Arc<Self>]) -> Vitals {
        let tallies = bound_hooks.iter().map(|bound| bound.state.lock().vitals.total());
        tallies.fold(Tally::default(), Tally::plus).vitals()
    }

    /// The subject's newest decisions about the workers and namespaces that the filter accepts.
    pub(crate) fn explain(&self, filter: &ExplainFilter, limit: usize) -> Vec<Explanation> {
        let state = self.state.lock();
        let newest_first = state.recent.iter().rev();
        newest_first.flat_map(|decision| decision.explain(&self.key.name, filter)).take(limit).collect()
    }

    /// Locks the state, with its route brought up to date.
    #[inline(always)]
    fn routed_state(&self, routes: &Routes) -> MutexGuard<'_, SubjectState> {
        let mut state = self.state.lock();
        if state.generation != routes.generation {
            state.reroute(&self.key, routes);
        }
        state
    }

    /// Shows a decision to everything that looks at it. Most decisions are uneventful, and never get here.
    #[inline(never)]
    fn note<K: HookKind>(
        &self,
        state: &mut SubjectState,
        now: Instant,
        routes: &Routes,
        live: &Arc<LiveVersion>,
        question: K::Question,
        answer: Option<K::Answer>,
    ) {
        if answer.is_none() {
            state.vitals.add_fault();
        }
        let is_sample = state.is_sample_due(now);
        if is_sample {
            self.sample_vitals(state, now, routes, K::vitals(&question));
        }

        let is_kept = is_sample || is_eventful::<K>(&question, answer.as_ref());
        let decisions_kept = K::decisions_kept(&question);
        let weight = K::weight(&question);
        let exchange = K::exchange(question, answer);

        if let Some(recorder) = &routes.recorder {
            recorder.offer(weight, || LiveDecision { made_by: live.clone(), exchange: exchange.clone() });
        }
        if let (Some(memory), Some(candidate)) = (&state.shadow, &routes.candidate) {
            let is_taken = self.hook.shadow_jobs.offer(weight, || ShadowJob {
                now,
                candidate: candidate.live.clone(),
                memory: memory.clone(),
                exchange: exchange.clone(),
                supervisor: self.hook.supervisor.clone(),
            });
            if !is_taken {
                candidate.live.record.lock().dropped += 1;
            }
        }
        if is_kept {
            let policy_name = state.policy_name.clone();
            let decision = RecentDecision {
                at: now,
                version: live.version.number,
                policy_name,
                exchange,
                is_overridden: false,
            };
            push_bounded(&mut state.recent, decision, decisions_kept);
        }
    }

    /// Adds a sample. If that ends a period under a canary, it holds the period to the canary's guards.
    fn sample_vitals(&self, state: &mut SubjectState, now: Instant, routes: &Routes, sample: VitalsSample) {
        state.next_sample = Some(now + SAMPLE_EVERY);
        let ended_period = state.vitals.add(now, sample);

        if let Some(period) = ended_period
            && state.route == Route::Canary
            && let Some(canary) = &routes.candidate
            && let Some(breach) = canary.guards.breach(&period.vitals(), &state.baseline.vitals())
        {
            canary.live.mark_for_withdrawal(format!("on {}, {breach}", self.key.name), &self.hook.supervisor);
        }
    }
}

/// Whether a decision changed something or faulted.
#[inline(always)]
fn is_eventful<K: HookKind>(question: &K::Question, answer: Option<&K::Answer>) -> bool {
    answer.is_none_or(|answer| !K::is_uneventful(question, answer))
}

impl SubjectState {
    #[inline(always)]
    fn is_sample_due(&self, now: Instant) -> bool {
        self.next_sample.is_none_or(|due| now >= due)
    }

    #[cold]
    fn reroute(&mut self, key: &RouteKey, routes: &Routes) {
        let old_route = self.route;
        self.generation = routes.generation;
        self.route = Route::choose(key, routes);
        self.update_shadow(key, routes);

        let live = self.route.resolve(routes);
        let ruled_by = live.map(|live| RulingVersion { number: live.version.number, epoch: live.epoch });
        if ruled_by == self.ruled_by {
            return;
        }

        // A canary that is widened, or paused and resumed, is still held to what came before it.
        if !matches!(old_route, Route::Canary | Route::Stock) {
            self.baseline = self.vitals.total();
        }
        self.vitals = Window::default();

        let keeps_memory = match (self.ruled_by, ruled_by) {
            (Some(old), Some(new)) => old.epoch == new.epoch && old.number < new.number,
            _ => false,
        };
        if !keeps_memory {
            self.epoch.0 += 1;
        }
        self.ruled_by = ruled_by;
        self.policy_name = live.map_or("", |live| &live.version.name).into();
    }

    /// Keeps the shadow's memory for as long as the same candidate shadows this subject.
    fn update_shadow(&mut self, key: &RouteKey, routes: &Routes) {
        let shadowing = key.candidate(routes).filter(|candidate| candidate.stage == Stage::Shadow);
        let number = shadowing.map(|candidate| candidate.live.version.number);
        if number != self.shadow.as_ref().map(|memory| memory.version) {
            self.shadow = number.map(ShadowMemory::new);
        }
    }
}

impl RecentDecision {
    fn explain(&self, subject: &str, filter: &ExplainFilter) -> Vec<Explanation> {
        let age_ms = self.at.elapsed().as_millis() as u64;
        let findings = self.exchange.explain(filter).into_iter();
        let explanations = findings.map(|finding| Explanation {
            hook: self.exchange.hook(),
            age_ms,
            subject: subject.into(),
            about: finding.about,
            version: self.version,
            policy: self.policy_name.to_string(),
            observed: finding.observed.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            answered: finding.answered,
            overridden: self.is_overridden,
        });
        explanations.collect()
    }
}
