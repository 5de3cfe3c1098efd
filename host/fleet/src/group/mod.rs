//! What lets several hosts act as one: the reports that they send each other, and the leases of their limits.
//!
//! All members publish on one channel, which gives every member every report in the same order. A member publishes,
//! waits until it hears its own report, pauses for [`Member::interval`], and publishes again.

pub(crate) mod lease;
mod merge;
pub(crate) mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use siphasher::sip::SipHasher13;

use crate::Fleets;
pub use merge::{merge_drains, merge_fleets, merge_tenants};
pub use report::{About, BadReport, Stamp};
use report::{FleetKey, FleetReport, PoolReport, Report, Sample, TaskNews};

/// The most members of a group. Reports of further ones are refused.
pub const MAX_MEMBERS: usize = 256;
/// A member that is silent for this long has gone, and its leases are free.
const GONE_AFTER: Duration = Duration::from_secs(5);
/// A member takes no lease before it has listened for this long, and so has heard of all others.
const LISTEN_FOR: Duration = Duration::from_millis(1500);

const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// A large group reports less often, so that each member hears about this many bytes a second.
const BYTES_PER_SECOND: f64 = 256_000.0;
/// What a report costs the store beyond its length, in bytes of the same cost.
const COST_OF_REPORT: usize = 1000;
/// The most samples of others that wait for this member's next round.
const MAX_HEARD_SAMPLES: usize = 4096;

/// Hashes names and tokens. A lone host has a random key, and the members of a group have one from its name.
#[derive(Clone, Copy)]
pub(crate) struct Keys(SipHasher13);

impl Keys {
    pub(crate) fn shared(secret: &[u8; 16]) -> Self {
        Self(SipHasher13::new_with_key(secret))
    }

    pub(crate) fn random() -> Self {
        let random = RandomState::new();
        Self(SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1)))
    }

    pub(crate) fn of(&self, value: impl Hash) -> u64 {
        let mut hasher = self.0;
        value.hash(&mut hasher);
        std::hash::Hasher::finish(&hasher)
    }
}

/// What the other members say of each fleet.
#[derive(Default)]
pub(crate) struct Others<'a> {
    pub(crate) own_id: u64,
    pub(crate) fleets: HashMap<FleetKey, Vec<OtherFleet<'a>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct OtherFleet<'a> {
    pub(crate) member: u64,
    pub(crate) report: &'a FleetReport,
}

/// One host's part in a group.
pub struct Member {
    id: u64,
    fleets: Arc<Fleets>,
    peers: BTreeMap<u64, Peer>,
    /// This is `None` while the store is away.
    listening_since: Option<Instant>,
    last_report_bytes: usize,
    /// The news in the last report, which is sent again if that report is not heard.
    unheard_news: Vec<TaskNews>,
    heard_samples: Vec<Sample>,
}

/// Another member, as its last report had it.
pub struct Peer {
    /// What it says of itself.
    pub about: About,
    /// When that was heard.
    pub heard_at: Instant,
    report: Report,
    report_bytes: usize,
}

/// Whose report was heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard {
    /// This member's, which ends its round.
    Own,
    /// Another member's.
    Peer,
}

impl Member {
    /// `id` is random, and `fleets` was made [for a group](Fleets::in_group).
    pub fn new(id: u64, fleets: Arc<Fleets>) -> Self {
        Self {
            id,
            fleets,
            peers: BTreeMap::new(),
            listening_since: None,
            last_report_bytes: 0,
            unheard_news: Vec::new(),
            heard_samples: Vec::new(),
        }
    }

    /// The other members, by their ids. While the store is away, these are the last that were known.
    pub fn peers(&self) -> &BTreeMap<u64, Peer> {
        &self.peers
    }

    /// Notes that the channel can be heard from now on.
    pub fn handle_connected(&mut self, now: Instant) {
        self.listening_since = Some(now);
    }

    /// Goes on with this host's own workers and its last leases.
    pub fn handle_store_lost(&mut self) {
        self.listening_since = None;
        self.heard_samples.clear();
        let dispatcher = self.fleets.dispatcher();
        dispatcher.keep_news(std::mem::take(&mut self.unheard_news));
        dispatcher.go_on_alone(self.peers.len() as u32 + 1);
        self.fleets.admitter().set_alone(true);
        self.fleets.count_other_pools(&HashMap::new());
    }

    /// Whether it has heard of all other members, and so takes leases.
    pub fn is_settled(&self, now: Instant) -> bool {
        self.listening_since.is_some_and(|since| now >= since + LISTEN_FOR)
    }

    /// The pause between two rounds. It depends on the size of the reports alone.
    pub fn interval(&self) -> Duration {
        let sizes = self.peers.values().map(|peer| peer.report_bytes).chain([self.last_report_bytes]);
        let cost: usize = sizes.map(|bytes| bytes + COST_OF_REPORT).sum();
        Duration::from_secs_f64(cost as f64 / BYTES_PER_SECOND).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
    }

    /// Begins a round, and returns the report to publish.
    pub fn report(&mut self, now: Instant, about: About) -> Vec<u8> {
        let dispatcher = self.fleets.dispatcher();
        let mut report = Report { member: self.id, about, ..Report::default() };
        dispatcher.claim_leases(&self.others(), &mut report);
        report.pools = self.fleets.report_pools();
        report.spending = self.fleets.admitter().take_spending(now);
        // Until then, the member that waits for a result may not be listening yet.
        if self.is_settled(now) {
            report.news = dispatcher.take_news();
        }

        let bytes = report.encode();
        self.last_report_bytes = bytes.len();
        self.unheard_news = report.news;
        bytes
    }

    /// Takes the next message of the channel.
    pub fn hear(&mut self, now: Instant, bytes: &[u8]) -> Result<Heard, BadReport> {
        let mut report = Report::decode(bytes)?;
        if report.member == self.id {
            self.end_round(now);
            return Ok(Heard::Own);
        }
        if self.peers.len() + 1 >= MAX_MEMBERS && !self.peers.contains_key(&report.member) {
            return Err(BadReport::TooManyMembers);
        }

        self.fleets.dispatcher().handle_news(now, &std::mem::take(&mut report.news));
        self.fleets.admitter().charge_for_others(now, &std::mem::take(&mut report.spending));
        let room = MAX_HEARD_SAMPLES - self.heard_samples.len();
        self.heard_samples.extend(report.samples.drain(..).take(room));

        let about = std::mem::take(&mut report.about);
        self.peers.insert(report.member, Peer { about, heard_at: now, report, report_bytes: bytes.len() });
        Ok(Heard::Peer)
    }

    /// Every earlier claim has been heard by now, and every later one will allow for this member's.
    fn end_round(&mut self, now: Instant) {
        self.unheard_news.clear();
        let Some(since) = self.listening_since.filter(|_| self.is_settled(now)) else { return };

        let known = self.peers.len();
        self.peers.retain(|_, peer| now < peer.heard_at.max(since) + GONE_AFTER);
        if self.peers.len() < known {
            self.fleets.dispatcher().write_off_crossed_tasks(now);
        }

        let samples = std::mem::take(&mut self.heard_samples);
        self.fleets.dispatcher().take_leases(now, &self.others(), samples);
        self.fleets.admitter().set_alone(false);

        let mut pools = HashMap::<FleetKey, Vec<&PoolReport>>::new();
        for fleet in self.peers.values().flat_map(|peer| &peer.report.pools) {
            pools.entry(fleet.fleet).or_default().extend(&fleet.pools);
        }
        self.fleets.count_other_pools(&pools);
    }

    fn others(&self) -> Others<'_> {
        let mut others = Others { own_id: self.id, ..Others::default() };
        for (&member, peer) in &self.peers {
            for report in &peer.report.fleets {
                others.fleets.entry(report.fleet).or_default().push(OtherFleet { member, report });
            }
        }
        others
    }
}
