//! The admission hook: whose work is this, and may it start now?
//!
//! A policy names a call's tenant and that tenant's [`Limit`]. The host keeps the buckets, refuses or demotes what is
//! over the limit, and writes the priority into the request. A policy has no memory.

use std::borrow::Cow;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The longest tenant name and fairness key, which is Temporal's limit on the key. The host shortens a longer one.
pub const MAX_KEY_BYTES: usize = 64;
/// The host cuts each text in an observation to this.
pub const MAX_TEXT_BYTES: usize = 1000;
/// A tenant has this many buckets for calls that add work, and as many for reads.
pub const BUCKETS: u8 = 4;
const MAX_REASON_BYTES: usize = 500;
/// Headers that come after this many bytes of others are not shown.
const MAX_HEADER_BYTES: usize = 8 << 10;

/// Decides on each call of a client that starts, signals, updates, queries or lists work.
pub trait Policy: Sized + Send + Sync + 'static {
    /// The name shown in status, history and logs. It may have 64 bytes.
    const NAME: &str;

    /// The settings, read from the operator's TOML or JSON. An unknown key is an error.
    type Settings: DeserializeOwned;

    /// Checks the settings. The error is shown to the operator, and the upload is refused.
    fn new(settings: Self::Settings) -> Result<Self, String>;

    /// Decides on one call.
    fn decide(&self, seen: &Observation) -> Decision;
}

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// It starts a workflow, an activity or a Nexus operation, now or on a schedule. It may signal or update it too.
    Start,
    /// It signals workflows.
    Signal,
    /// It updates a workflow.
    Update,
    /// It queries a workflow.
    Query,
    /// It lists or counts work.
    List,
}

impl Kind {
    /// Whether the call adds work. Those that do share no bucket with the reads.
    pub fn adds_work(self) -> bool {
        matches!(self, Self::Start | Self::Signal | Self::Update)
    }
}

/// One call. Its methods are calls to the host in the sandbox, and give `None` for a text that is absent or empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    /// What the call does.
    pub kind: Kind,
    /// Temporal's name for the method, such as `SignalWithStartWorkflowExecution`.
    pub method: String,
    /// The Temporal namespace.
    pub namespace: String,
    /// The size of the request, after inflating.
    pub size_bytes: u32,
    /// The host's time of day, in whole seconds since 1970 in UTC.
    pub time: Duration,
    /// This is `None` in the sandbox, where each part is fetched on demand.
    pub(crate) details: Option<Details>,
}

/// The parts of a call that a policy gets on demand. An empty text is absent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Details {
    /// See [`Observation::queue`].
    pub queue: String,
    /// See [`Observation::type_name`].
    pub type_name: String,
    /// See [`Observation::id`].
    pub id: String,
    /// See [`Observation::identity`].
    pub identity: String,
    /// See [`Observation::subject`].
    pub subject: String,
    /// See [`Observation::priority`].
    pub priority: OwnPriority,
    /// Each header is a line `name:value`, as one text costs a call less than a list of them.
    headers: String,
}

impl Details {
    /// Adds a header, unless that has a line break or there are too many.
    pub fn add_header(&mut self, name: &str, value: &str) {
        let value = cut(value, MAX_TEXT_BYTES);
        let fits = self.headers.len() + name.len() + value.len() < MAX_HEADER_BYTES;
        if fits && !name.contains('\n') && !value.contains('\n') {
            self.headers.extend([name, ":", value, "\n"]);
        }
    }

    fn header(&self, wanted: &str) -> Option<&str> {
        let mut newest_first = self.headers.rsplit('\n').filter_map(|line| line.split_once(':'));
        newest_first.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
    }
}

/// The priority that a caller has set. A part that is 0 or empty is not set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OwnPriority {
    /// 1 is the most urgent.
    pub priority: u32,
    /// Temporal takes the keys of a backlog in turns.
    pub fairness_key: String,
    /// The key's share of the turns.
    pub fairness_weight: f32,
}

macro_rules! text_on_demand {
    ($(#[$doc:meta])* $name:ident, $host_function:ident) => {
        $(#[$doc])*
        pub fn $name(&self) -> Option<Cow<'_, str>> {
            #[cfg(target_arch = "wasm32")]
            if self.details.is_none() {
                return crate::guest::admission::host::$host_function().map(Cow::Owned);
            }
            unless_empty(&self.details.as_ref()?.$name)
        }
    };
}

impl Observation {
    /// An observation of an empty request at the time 0.
    pub fn new(
        kind: Kind,
        method: impl Into<String>,
        namespace: impl Into<String>,
        details: Details,
    ) -> Self {
        Self {
            kind,
            method: method.into(),
            namespace: namespace.into(),
            size_bytes: 0,
            time: Duration::ZERO,
            details: Some(details),
        }
    }

    text_on_demand!(
        /// The task queue of the work that the call starts.
        queue,
        current_queue
    );
    text_on_demand!(
        /// The type of the workflow or activity that the call starts, or the name of its Nexus operation.
        type_name,
        current_type
    );
    text_on_demand!(
        /// The id of the workflow, activity, operation or schedule that the call is about.
        id,
        current_id
    );
    text_on_demand!(
        /// The caller's own name for itself, often `pid@host`.
        identity,
        current_identity
    );
    text_on_demand!(
        /// The first name of the caller's TLS certificate: a common name, or else a DNS or URI name.
        subject,
        current_subject
    );

    /// The priority that the caller has set.
    pub fn priority(&self) -> OwnPriority {
        #[cfg(target_arch = "wasm32")]
        if self.details.is_none() {
            return crate::guest::admission::current_priority();
        }
        self.details.as_ref().map(|details| details.priority.clone()).unwrap_or_default()
    }

    /// The last value of a gRPC header, whose name has no case. Credentials and binary headers are never shown.
    pub fn header(&self, name: &str) -> Option<Cow<'_, str>> {
        #[cfg(target_arch = "wasm32")]
        if self.details.is_none() {
            return crate::guest::admission::host::current_header(name).map(Cow::Owned);
        }
        unless_empty(self.details.as_ref()?.header(name)?)
    }
}

fn unless_empty(text: &str) -> Option<Cow<'_, str>> {
    (!text.is_empty()).then_some(text.into())
}

/// What becomes of a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Decision {
    /// The call goes on unchanged and belongs to no tenant, which is what stock Temporal does.
    Pass,
    /// The call goes on, unless its tenant is over the limit.
    Admit(Admitted),
    /// The call ends with an error.
    Refuse(Refused),
}

/// The terms on which a call goes on. A part of the priority that is `None` stays as the caller set it, and only a
/// start has a priority.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Admitted {
    /// Whose call it is. The same name in two namespaces is one tenant.
    pub tenant: String,
    /// The tenant's limit on calls of this kind.
    pub limit: Option<Limit>,
    /// What becomes of the call if that has no room.
    pub over_limit: OverLimit,
    /// 1 is the most urgent. By default Temporal has five levels, and a task with no priority gets 3.
    pub priority: Option<u32>,
    /// Temporal takes the keys of a backlog in turns.
    pub fairness_key: Option<String>,
    /// The key's share of the turns, from 0.001 to 1000.
    pub fairness_weight: Option<f32>,
}

/// A token bucket. A number that is negative or NaN counts as 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    /// The tokens that come back each second.
    pub rate: f32,
    /// The most tokens that the bucket holds. A full bucket admits a call of any cost, and later calls wait out
    /// the debt.
    pub burst: f32,
    /// The tokens that this call takes.
    pub cost: f32,
    /// Which of the tenant's [`BUCKETS`] this is, from 0. A higher number counts as the last.
    pub bucket: u8,
}

impl Limit {
    /// Allows `rate` calls a second, and `burst` at once.
    pub fn calls(rate: f32, burst: f32) -> Self {
        Self { rate, burst, cost: 1.0, bucket: 0 }
    }

    /// Makes this call count as `cost` calls.
    #[must_use]
    pub fn with_cost(self, cost: f32) -> Self {
        Self { cost, ..self }
    }

    /// Uses another of the tenant's buckets. Give costly calls their own, or cheap ones may never leave enough for them.
    #[must_use]
    pub fn with_bucket(self, bucket: u8) -> Self {
        Self { bucket, ..self }
    }
}

/// What becomes of a call that its bucket has no room for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OverLimit {
    /// It ends with RESOURCE_EXHAUSTED, which SDKs try again, and is told the limit.
    #[default]
    Refuse,
    /// The same, but it is told this, after its tenant's name. It is cut to 500 bytes.
    RefuseWith(String),
    /// It goes on and takes no tokens. A start gets this priority in place of the other.
    Demote(u32),
}

/// Why a call does not go on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refused {
    /// Whose call it is.
    pub tenant: String,
    /// The caller is told this, after its tenant's name. It is cut to 500 bytes.
    pub reason: String,
    /// SDKs give up at once on a final refusal, which is FAILED_PRECONDITION. Any other is RESOURCE_EXHAUSTED, which
    /// they try again.
    pub is_final: bool,
}

impl Decision {
    /// The tenant that the decision names.
    pub fn tenant(&self) -> Option<&str> {
        match self {
            Self::Pass => None,
            Self::Admit(Admitted { tenant, .. }) | Self::Refuse(Refused { tenant, .. }) => Some(tenant),
        }
    }

    /// The decision as the host takes it, with its texts and numbers in range.
    #[must_use]
    pub fn clamped(self) -> Self {
        match self {
            Self::Pass => Self::Pass,
            Self::Admit(admitted) => Self::Admit(admitted.clamped()),
            Self::Refuse(Refused { tenant, reason, is_final }) => {
                Self::Refuse(Refused { tenant: shortened(tenant), reason: cut_reason(reason), is_final })
            }
        }
    }
}

impl Admitted {
    fn clamped(self) -> Self {
        // NaN fails the comparison.
        let amount = |value: f32| if value > 0.0 { value.min(1e12) } else { 0.0 };
        let limit = |limit: Limit| Limit {
            rate: amount(limit.rate),
            burst: amount(limit.burst),
            cost: amount(limit.cost),
            bucket: limit.bucket.min(BUCKETS - 1),
        };
        let priority = |priority: u32| priority.min(i32::MAX as u32);
        let over_limit = match self.over_limit {
            OverLimit::Refuse => OverLimit::Refuse,
            OverLimit::RefuseWith(reason) => OverLimit::RefuseWith(cut_reason(reason)),
            OverLimit::Demote(lower) => OverLimit::Demote(priority(lower)),
        };
        Self {
            tenant: shortened(self.tenant),
            limit: self.limit.map(limit),
            over_limit,
            priority: self.priority.map(priority),
            fairness_key: self.fairness_key.map(shortened),
            fairness_weight: self.fairness_weight.map(|weight| amount(weight).clamp(0.001, 1000.0)),
        }
    }
}

/// Cuts a text to at most this many bytes, between characters.
#[doc(hidden)]
pub fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn cut_reason(mut reason: String) -> String {
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    reason
}

/// Replaces the end of a long name with a hash of all of it. Keys are stored by Temporal, so this must never change.
fn shortened(name: String) -> String {
    if name.len() <= MAX_KEY_BYTES {
        return name;
    }
    let fnv_1a = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = name.bytes().fold(0xcbf2_9ce4_8422_2325, fnv_1a);
    format!("{}~{hash:016x}", cut(&name, MAX_KEY_BYTES - 17))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_shortened_and_stay_distinct() {
        let [one, other] = ["a", "b"].map(|end| shortened("é".repeat(40) + end));
        assert!(one != other && one.len() <= MAX_KEY_BYTES, "{one}");
        assert_eq!(shortened(one.clone()), one);
    }

    #[test]
    fn numbers_that_temporal_would_refuse_are_brought_into_range() {
        let limit = Some(Limit { rate: f32::NAN, burst: -1.0, cost: f32::INFINITY, bucket: 200 });
        let wild = Admitted {
            limit,
            over_limit: OverLimit::Demote(u32::MAX),
            priority: Some(u32::MAX),
            fairness_weight: Some(f32::NAN),
            ..Admitted::default()
        };
        let tame = wild.clamped();
        assert_eq!(tame.limit, Some(Limit { rate: 0.0, burst: 0.0, cost: 1e12, bucket: 3 }));
        assert_eq!(tame.over_limit, OverLimit::Demote(i32::MAX as u32));
        assert_eq!((tame.priority, tame.fairness_weight), (Some(i32::MAX as u32), Some(0.001)));
    }

    #[test]
    fn a_long_reason_is_cut() {
        let wordy = Admitted { over_limit: OverLimit::RefuseWith("é".repeat(1000)), ..Admitted::default() };
        assert_eq!(wordy.clamped().over_limit, OverLimit::RefuseWith("é".repeat(MAX_REASON_BYTES / 2)));
    }

    #[test]
    fn the_last_header_counts_and_headers_are_bounded() {
        let mut details = Details::default();
        for (name, value) in [("x-team", "a"), ("x-team", "b:c"), ("other", "x\nx-team:forged")] {
            details.add_header(name, value);
        }
        assert_eq!(details.header("X-Team"), Some("b:c"));

        for _ in 0..100 {
            details.add_header("padding", &"x".repeat(5000));
        }
        assert!(details.headers.len() <= MAX_HEADER_BYTES + 1);
    }
}
