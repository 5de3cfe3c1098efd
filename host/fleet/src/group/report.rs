//! What a member publishes in each round: one byte for the format, and then [`Report`] in postcard.
//!
//! A reader ignores what follows the fields that it knows, so a later release can add some at the end.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use evenkeel_policy::dispatch::{Event, MAX_RANK, Outcome};
use evenkeel_policy::hook::buckets::TENANT_BUCKETS;
use serde::{Deserialize, Serialize};

use super::MAX_MEMBERS;
use super::lease::Stake;

const FORMAT: u8 = 1;
const MAX_REPORT_BYTES: usize = 16 << 20;
/// The longest name or message in a report.
pub(crate) const MAX_TEXT_BYTES: usize = 1000;
/// No count of polls or tasks is believed beyond this, so that no sum overflows.
const MAX_COUNT: u32 = 1 << 22;
pub(crate) const MAX_NEWS: usize = 8192;
pub(crate) const MAX_SAMPLES: usize = 256;
pub(crate) const MAX_SPENDING: usize = 1024;

/// The hash of a fleet's id.
pub(crate) type FleetKey = u64;
/// The hash of what tells a worker from the others on its queue.
pub(crate) type WorkerKey = u64;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) member: u64,
    pub(crate) about: About,
    pub(crate) fleets: Vec<FleetReport>,
    pub(crate) pools: Vec<FleetPools>,
    pub(crate) samples: Vec<Sample>,
    pub(crate) news: Vec<TaskNews>,
    pub(crate) spending: Vec<Spending>,
}

/// What a member says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct About {
    /// Its name.
    pub name: String,
    /// Its version of Evenkeel.
    pub version: String,
    /// The policies that it runs.
    pub policies: Stamp,
    /// The drains that it has.
    pub drains: Stamp,
    /// Why it cannot take the group's policies or drains.
    pub problem: Option<String>,
}

/// Names one state of a shared record. The highest wins, so two changes at once end the same everywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// The number of changes so far.
    pub revision: u64,
    /// A hash of the record.
    pub digest: u64,
}

/// A member's part of one fleet of activity workers.
#[derive(Serialize, Deserialize)]
pub(crate) struct FleetReport {
    pub(crate) fleet: FleetKey,
    pub(crate) stake: Stake,
    pub(crate) in_flight: u32,
    pub(crate) held_polls: u32,
    /// The polls upstream that are likely to outlast the report, going by the tasks of the last round.
    pub(crate) lasting_polls: u32,
    /// The best rank among its workers, if it has a lasting poll.
    pub(crate) lowest_rank: Option<f32>,
    pub(crate) least_in_flight: Option<u32>,
    pub(crate) workers: Vec<WorkerReport>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WorkerReport {
    pub(crate) worker: WorkerKey,
    pub(crate) stake: Stake,
    pub(crate) in_flight: u32,
    pub(crate) upstream_polls: u32,
}

/// The pools that count in one fleet's figures.
#[derive(Serialize, Deserialize)]
pub(crate) struct FleetPools {
    pub(crate) fleet: FleetKey,
    pub(crate) pools: Vec<PoolReport>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PoolReport {
    pub(crate) worker: WorkerKey,
    pub(crate) target: u32,
    pub(crate) weight_in_thousandths: u32,
}

/// The start or the end of a task, from which the other members' policies learn what is usual in the fleet.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) fleet: FleetKey,
    pub(crate) worker: WorkerKey,
    pub(crate) identity: String,
    pub(crate) activity_type: String,
    pub(crate) event: Event,
}

/// A result or a heartbeat for a task that the reporting member did not hand out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct TaskNews {
    pub(crate) task: u64,
    /// A heartbeat has none.
    pub(crate) outcome: Option<Outcome>,
}

/// What one tenant has been charged since the last report that named it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Spending {
    pub(crate) tenant: String,
    /// Its buckets in their order, up to the last that it has used.
    pub(crate) buckets: Vec<Spent>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Spent {
    /// A refund makes this negative.
    pub(crate) tokens: f32,
    pub(crate) rate: f32,
}

/// Why a message on the channel was ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadReport {
    /// It has another format.
    Format,
    /// It does not decode, or has a figure that no member would send.
    Damaged,
    /// The group is full.
    TooManyMembers,
}

impl Report {
    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT]).expect("a report has only lists of known length")
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, BadReport> {
        let Some((&FORMAT, rest)) = bytes.split_first() else { return Err(BadReport::Format) };
        let decoded = (rest.len() <= MAX_REPORT_BYTES).then(|| postcard::from_bytes(rest).ok());
        decoded.flatten().filter(Self::is_sound).ok_or(BadReport::Damaged)
    }

    fn is_sound(&self) -> bool {
        let About { name, version, problem, .. } = &self.about;
        let mut texts = [name, version].into_iter().chain(problem);
        texts.all(|text| text.len() <= MAX_TEXT_BYTES)
            && self.news.len() <= MAX_NEWS
            && self.samples.len() <= MAX_SAMPLES
            && self.spending.len() <= MAX_SPENDING
            && self.fleets.iter().all(FleetReport::is_sound)
            && self.samples.iter().all(Sample::is_sound)
            && self.spending.iter().all(Spending::is_sound)
    }
}

impl About {
    /// Cuts each text to what a report may hold.
    #[must_use]
    pub fn shortened(mut self) -> Self {
        for text in [&mut self.name, &mut self.version].into_iter().chain(&mut self.problem) {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        }
        self
    }
}

impl FleetReport {
    fn is_sound(&self) -> bool {
        let of_workers = self.workers.iter().flat_map(|worker| [worker.in_flight, worker.stake.wanted]);
        let counts = [self.in_flight, self.held_polls, self.lasting_polls, self.stake.wanted];
        counts.into_iter().chain(of_workers).all(|count| count <= MAX_COUNT)
            && self.lowest_rank.is_none_or(|rank| rank.is_sign_positive() && rank <= MAX_RANK)
    }
}

impl Sample {
    fn is_sound(&self) -> bool {
        let is_usual = |time: Duration| time.as_millis() <= u32::MAX.into();
        let is_event_sound = match self.event {
            Event::Started(task) => is_usual(task.task_wait) && is_usual(task.poll_wait),
            Event::Ended(task) => {
                is_usual(task.duration) && (1.0..=MAX_COUNT as f32).contains(&task.concurrency)
            }
            Event::Poll | Event::Tick | Event::Left => false,
        };
        is_event_sound && self.identity.len().max(self.activity_type.len()) <= MAX_TEXT_BYTES
    }
}

impl Spending {
    fn is_sound(&self) -> bool {
        let is_sound =
            |spent: &Spent| spent.tokens.is_finite() && spent.rate.is_finite() && spent.rate >= 0.0;
        self.tenant.len() <= MAX_TEXT_BYTES
            && self.buckets.len() <= TENANT_BUCKETS
            && self.buckets.iter().all(is_sound)
    }
}

impl fmt::Display for BadReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Format => out.write_str("it has another format; run one release on all members"),
            Self::Damaged => out.write_str("it is damaged; check who else writes to the store"),
            Self::TooManyMembers => write!(out, "the group has {MAX_MEMBERS} members already; split it"),
        }
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{:016x}", self.revision, self.digest)
    }
}

impl FromStr for Stamp {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (revision, digest) = text.split_once('-').unwrap_or((text, ""));
        Ok(Self { revision: revision.parse()?, digest: u64::from_str_radix(digest, 16)? })
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_policy::dispatch::{EndedTask, StartedTask};

    use super::*;

    /// Asserts that a report is read when `fill` is given the bound, and is damaged when it is given one more.
    #[track_caller]
    fn assert_bound(bound: usize, fill: impl Fn(&mut Report, usize)) {
        let problem_at = |size: usize| {
            let mut report = Report::default();
            fill(&mut report, size);
            Report::decode(&report.encode()).err()
        };
        assert_eq!(problem_at(bound), None);
        assert_eq!(problem_at(bound + 1), Some(BadReport::Damaged));
    }

    fn sample() -> Sample {
        let event = Event::Started(StartedTask::default());
        Sample { fleet: 0, worker: 0, identity: String::new(), activity_type: String::new(), event }
    }

    fn spending(tenant: String) -> Spending {
        Spending { tenant, ..Default::default() }
    }

    fn fleet_with_a_worker() -> FleetReport {
        let worker = WorkerReport { worker: 0, stake: Stake::default(), in_flight: 0, upstream_polls: 0 };
        FleetReport {
            fleet: 0,
            stake: Stake::default(),
            in_flight: 0,
            held_polls: 0,
            lasting_polls: 0,
            lowest_rank: None,
            least_in_flight: None,
            workers: vec![worker],
        }
    }

    /// Members of two releases meet during a rolling upgrade, so these bytes must always read the same.
    #[test]
    fn a_report_of_release_0_2_is_read_and_written_as_it_was() {
        let stake = Stake { wanted: 1, claim: 2, limit: Some(3) };
        let about = About {
            name: "a".into(),
            version: "v".into(),
            policies: Stamp { revision: 4, digest: 5 },
            drains: Stamp { revision: 6, digest: 7 },
            problem: Some("p".into()),
        };
        let fleet = FleetReport {
            fleet: 8,
            stake,
            in_flight: 9,
            held_polls: 10,
            lasting_polls: 11,
            lowest_rank: Some(2.0),
            least_in_flight: Some(12),
            workers: vec![WorkerReport { worker: 13, stake, in_flight: 14, upstream_polls: 15 }],
        };
        let pool = PoolReport { worker: 17, target: 18, weight_in_thousandths: 19 };
        let second = Duration::from_secs(1);
        let started = Event::Started(StartedTask { task_wait: second, poll_wait: 2 * second });
        let ended = Event::Ended(EndedTask {
            outcome: Outcome::Failed,
            duration: 3 * second,
            concurrency: 2.0,
            concurrency_at_start: 4,
        });
        let sample =
            |event| Sample { fleet: 20, worker: 21, identity: "i".into(), activity_type: "t".into(), event };
        let report = Report {
            member: 99,
            about,
            fleets: vec![fleet],
            pools: vec![FleetPools { fleet: 16, pools: vec![pool] }],
            samples: vec![sample(started), sample(ended)],
            news: vec![TaskNews { task: 22, outcome: Some(Outcome::TimedOut) }],
            spending: vec![Spending { tenant: "s".into(), buckets: vec![Spent { tokens: 2.0, rate: 8.0 }] }],
        };

        let released = [
            &[1, 99][..],
            &[1, b'a', 1, b'v', 4, 5, 6, 7, 1, 1, b'p'],
            &[1, 8, 1, 2, 1, 3, 9, 10, 11, 1, 0, 0, 0, 64, 1, 12, 1, 13, 1, 2, 1, 3, 14, 15],
            &[1, 16, 1, 17, 18, 19],
            &[2, 20, 21, 1, b'i', 1, b't', 1, 1, 0, 2, 0],
            &[20, 21, 1, b'i', 1, b't', 2, 1, 3, 0, 0, 0, 0, 64, 4],
            &[1, 22, 1, 3],
            &[1, 1, b's', 1, 0, 0, 0, 64, 0, 0, 0, 65],
        ]
        .concat();
        assert_eq!(report.encode(), released);
        assert_eq!(Report::decode(&released).unwrap().encode(), released);
    }

    #[test]
    fn a_report_with_too_many_bytes_is_damaged() {
        let mut bytes = Report::default().encode();
        // The byte of the format does not count.
        bytes.resize(1 + MAX_REPORT_BYTES, 0);
        assert_eq!(Report::decode(&bytes).err(), None);
        bytes.push(0);
        assert_eq!(Report::decode(&bytes).err(), Some(BadReport::Damaged));
    }

    #[test]
    fn a_report_with_too_long_a_list_is_damaged() {
        assert_bound(MAX_NEWS, |report, length| {
            report.news = vec![TaskNews { task: 0, outcome: None }; length]
        });
        assert_bound(MAX_SAMPLES, |report, length| report.samples.resize_with(length, sample));
        assert_bound(MAX_SPENDING, |report, length| {
            report.spending.resize_with(length, || spending("team".into()));
        });
        assert_bound(TENANT_BUCKETS, |report, length| {
            report.spending.push(Spending { buckets: vec![Spent::default(); length], ..Default::default() });
        });
    }

    #[test]
    fn a_report_with_too_long_a_text_is_damaged() {
        let places: [fn(&mut Report, String); 6] = [
            |report, text| report.about.name = text,
            |report, text| report.about.version = text,
            |report, text| report.about.problem = Some(text),
            |report, identity| report.samples.push(Sample { identity, ..sample() }),
            |report, activity_type| report.samples.push(Sample { activity_type, ..sample() }),
            |report, tenant| report.spending.push(spending(tenant)),
        ];
        for put in places {
            assert_bound(MAX_TEXT_BYTES, |report, length| put(report, "x".repeat(length)));
        }
    }

    #[test]
    fn a_report_with_too_high_a_count_is_damaged() {
        let places: [fn(&mut FleetReport, u32); 6] = [
            |fleet, count| fleet.in_flight = count,
            |fleet, count| fleet.held_polls = count,
            |fleet, count| fleet.lasting_polls = count,
            |fleet, count| fleet.stake.wanted = count,
            |fleet, count| fleet.workers[0].in_flight = count,
            |fleet, count| fleet.workers[0].stake.wanted = count,
        ];
        for put in places {
            assert_bound(MAX_COUNT as usize, |report, count| {
                let mut fleet = fleet_with_a_worker();
                put(&mut fleet, count as u32);
                report.fleets.push(fleet);
            });
        }
    }

    #[test]
    fn a_members_own_long_problem_is_cut_between_characters() {
        let about = About { problem: Some("€".repeat(MAX_TEXT_BYTES)), ..About::default() };
        let report = Report { about: about.shortened(), ..Report::default() };
        let heard = Report::decode(&report.encode()).unwrap();
        assert_eq!(heard.about.problem, Some("€".repeat(MAX_TEXT_BYTES / "€".len())));
    }
}
