//! Puts each call of a client to the admission policy, and keeps the tenants' buckets and figures.
//!
//! Whoever serves calls [asks](Admitter::ask) before a call goes on, and [says](Admitter::settle) how it ended.

mod metrics;
mod tenant;
mod tenants;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::admission::{Admitted, Decision, Kind, Limit, Observation, Refused};
use evenkeel_policy::hook::AdmissionHook;
use evenkeel_policy::hook::buckets::{Bucket, bucket_index, over_limit};
use lru::LruCache;
use parking_lot::Mutex;

use crate::group::report::Spending;
pub use tenant::TenantSnapshot;
use tenants::Tenants;

/// How many admitted requests are remembered, so that a retry of one is free.
const MAX_REMEMBERED_REQUESTS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();
/// SDKs give up on a call sooner than this.
const RETRY_WITHIN: Duration = Duration::from_secs(300);

/// The tenants of a host.
pub struct Admitter {
    hook: Option<Arc<dyn AdmissionHook>>,
    hasher: RandomState,
    state: Mutex<State>,
}

struct State {
    tenants: Tenants,
    /// When each request was admitted, by a keyed hash of its ids.
    requests: LruCache<u64, Instant>,
    /// The cost of the calls under way whose caller upstream has not accepted yet, by a hash of the caller and the
    /// bucket. It holds back only that caller.
    promised: HashMap<u64, Promise>,
    admitted: u64,
    refused: u64,
    /// Whether the host is in a group whose store is away.
    is_alone: bool,
}

#[derive(Default)]
struct Promise {
    calls: u32,
    cost: f64,
}

/// Whether a call's credentials are known to be good.
#[derive(Clone, Copy)]
pub enum Caller {
    /// Upstream has accepted them, so the call is charged at once.
    Known,
    /// The call is charged only once upstream accepts it. This is a hash of the credentials.
    Unknown([u8; 32]),
}

/// What becomes of a call.
pub enum Verdict {
    /// It goes on unchanged.
    Pass,
    /// It goes on with this priority. [`Admitter::settle`] must be told how it ends.
    Admit(Ticket),
    /// It ends. The reason is whole, and names the tenant.
    Refuse(Refused),
}

/// An admitted call.
pub struct Ticket {
    /// The terms that the policy gave.
    pub terms: Admitted,
    kind: Kind,
    is_demoted: bool,
    request: Option<u64>,
    payment: Payment,
}

enum Payment {
    Made,
    /// The key of its entry among the promises.
    Promised(u64),
    /// The call repeats one that has been paid for.
    NotDue,
}

/// What upstream made of an admitted call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reception {
    /// It took the call, and so the caller's credentials.
    Accepted,
    /// It refused the call, and did no work for it.
    Rejected,
    /// The call may or may not have had an effect.
    Unknown,
}

impl Admitter {
    /// Makes an admitter that has no tenant. With no hook, every call passes.
    pub fn new(hook: Option<Arc<dyn AdmissionHook>>) -> Self {
        let state = State {
            tenants: Tenants::default(),
            requests: LruCache::sparse(MAX_REMEMBERED_REQUESTS),
            promised: HashMap::new(),
            admitted: 0,
            refused: 0,
            is_alone: false,
        };
        Self { hook, hasher: RandomState::new(), state: Mutex::new(state) }
    }

    /// Whether every call would pass, so that none needs to be read.
    pub fn is_idle(&self) -> bool {
        self.hook.as_ref().is_none_or(|hook| hook.is_idle())
    }

    /// Decides on a call. `request_id` is what the caller's retries have in common, and may be empty.
    pub fn ask(&self, now: Instant, seen: &Arc<Observation>, request_id: &[u8], caller: Caller) -> Verdict {
        let decision = self.hook.as_ref().and_then(|hook| hook.decide(now, seen));
        let terms = match decision.map_or(Decision::Pass, Decision::clamped) {
            Decision::Pass => return Verdict::Pass,
            Decision::Admit(terms) => terms,
            Decision::Refuse(refused) => {
                self.state.lock().count_refusal(now, &refused.tenant);
                let reason = format!("tenant \"{}\" is refused: {}", refused.tenant, refused.reason);
                return Verdict::Refuse(Refused { reason, ..refused });
            }
        };

        let kind = seen.kind;
        let ids = (&terms.tenant, &seen.namespace, &seen.method, seen.id(), request_id);
        let request = (terms.limit.is_some() && !request_id.is_empty()).then(|| self.hasher.hash_one(ids));
        let payment = match caller {
            Caller::Known => Payment::Made,
            Caller::Unknown(caller) => {
                let bucket = terms.limit.map(|limit| bucket_index(kind, limit));
                Payment::Promised(self.hasher.hash_one((caller, &terms.tenant, bucket)))
            }
        };
        self.state.lock().admit(now, Ticket { terms, kind, is_demoted: false, request, payment })
    }

    /// Charges a call that upstream has accepted, or gives back the cost of one that it has rejected.
    pub fn settle(&self, now: Instant, ticket: Ticket, reception: Reception) {
        match (&ticket.payment, reception) {
            (Payment::Made, Reception::Rejected) => self.state.lock().refund(now, &ticket),
            (&Payment::Promised(key), _) => {
                let mut state = self.state.lock();
                state.release_promise(key, ticket.cost());
                if reception == Reception::Accepted {
                    state.charge(now, &ticket);
                }
            }
            _ => {}
        }
    }

    /// Notes how long a task with this fairness key waited for a worker, if a tenant has that name.
    pub fn note_task(&self, now: Instant, fairness_key: &str, wait: Duration) {
        if let Some(tenant) = self.state.lock().tenants.get(fairness_key) {
            tenant.count_task(now, wait);
        }
    }

    /// Returns what the other members must be charged with. What was spent with the store away has been paid for.
    pub(crate) fn take_spending(&self, now: Instant) -> Vec<Spending> {
        let mut state = self.state.lock();
        let spending = state.tenants.take_spending(now);
        if state.is_alone { Vec::new() } else { spending }
    }

    pub(crate) fn charge_for_others(&self, now: Instant, spending: &[Spending]) {
        let mut state = self.state.lock();
        for spent in spending {
            if let Some(tenant) = state.tenants.get_or_add(now, &spent.tenant) {
                tenant.charge_for_other(now, spent);
            }
        }
    }

    pub(crate) fn set_alone(&self, is_alone: bool) {
        self.state.lock().is_alone = is_alone;
    }

    /// Returns the tenants, those with the most calls lately first.
    pub fn snapshot(&self, now: Instant) -> Vec<TenantSnapshot> {
        let mut tenants = self.state.lock().tenants.snapshot(now);
        TenantSnapshot::rank(&mut tenants);
        tenants
    }
}

impl Ticket {
    fn cost(&self) -> f32 {
        self.terms.limit.map_or(0.0, |limit| limit.cost)
    }
}

impl State {
    fn admit(&mut self, now: Instant, mut ticket: Ticket) -> Verdict {
        let admitted_at = ticket.request.and_then(|request| self.requests.peek(&request));
        if admitted_at.is_some_and(|&at| now.saturating_duration_since(at) < RETRY_WITHIN) {
            ticket.payment = Payment::NotDue;
            return Verdict::Admit(ticket);
        }

        let whole_limit = ticket.terms.limit;
        if self.is_alone
            && let Some(tenant) = self.tenants.get(&ticket.terms.tenant)
        {
            ticket.terms.limit = whole_limit.map(|limit| tenant.own_part(ticket.kind, limit));
        }
        if let (Some(limit), Some(whole_limit)) = (ticket.terms.limit, whole_limit)
            && !self.has_room(now, &ticket, limit)
        {
            match over_limit(ticket.kind, whole_limit, ticket.terms) {
                Ok(demoted) => {
                    // It has paid nothing, so its retry must not pass for one that has.
                    ticket.request = None;
                    ticket.terms = demoted;
                    ticket.is_demoted = true;
                }
                Err(refused) => {
                    self.count_refusal(now, &refused.tenant);
                    return Verdict::Refuse(refused);
                }
            }
        }

        if let Payment::Promised(key) = ticket.payment {
            let promise = self.promised.entry(key).or_default();
            promise.calls += 1;
            promise.cost += f64::from(ticket.cost());
        } else {
            self.charge(now, &ticket);
        }
        Verdict::Admit(ticket)
    }

    fn has_room(&mut self, now: Instant, ticket: &Ticket, limit: Limit) -> bool {
        let promised = match ticket.payment {
            Payment::Promised(key) => self.promised.get(&key).map_or(0.0, |promise| promise.cost),
            _ => 0.0,
        };
        match self.tenants.get(&ticket.terms.tenant) {
            Some(tenant) => tenant.has_room(now, ticket.kind, limit, promised),
            None => Bucket::default().has_room(now, limit, promised),
        }
    }

    fn charge(&mut self, now: Instant, ticket: &Ticket) {
        self.admitted += 1;
        if let Some(tenant) = self.tenants.get_or_add(now, &ticket.terms.tenant) {
            tenant.count_admission(now, ticket.kind, ticket.terms.limit);
            if ticket.is_demoted {
                tenant.count_demotion();
            }
        }
        if let Some(request) = ticket.request {
            self.requests.put(request, now);
        }
    }

    fn refund(&mut self, now: Instant, ticket: &Ticket) {
        if let Some(request) = ticket.request {
            self.requests.pop(&request);
        }
        if let (Some(tenant), Some(limit)) = (self.tenants.get(&ticket.terms.tenant), ticket.terms.limit) {
            tenant.refund(now, ticket.kind, limit);
        }
    }

    fn release_promise(&mut self, key: u64, cost: f32) {
        let Some(promise) = self.promised.get_mut(&key) else { return };
        promise.calls -= 1;
        promise.cost -= f64::from(cost);
        if promise.calls == 0 {
            self.promised.remove(&key);
            evenkeel_runtime::shrink_if_sparse(&mut self.promised);
        }
    }

    fn count_refusal(&mut self, now: Instant, tenant: &str) {
        self.refused += 1;
        if let Some(tenant) = self.tenants.get_or_add(now, tenant) {
            tenant.count_refusal(now);
        }
    }
}
