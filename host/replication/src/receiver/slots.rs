//! Shares a pool of apply slots among namespaces, over all streams.
//!
//! A free slot goes to the namespace that holds the fewest, so one with slow applies cannot take them all.
//! Listed namespaces get what the others leave.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use super::runs::Work;
use crate::Priority;

/// After this many slots in a row for others, the listed get one if they hold none, so that they never starve.
const MOST_PASSED_OVER: u32 = 15;

/// One pool of slots.
pub(super) struct Slots {
    free: usize,
    /// The claim of each namespace that has work that runs or waits.
    claims: BTreeMap<Claimant, Claim>,
    /// The namespaces that are not listed and have work that waits, in the order in which they are served.
    unlisted_line: BTreeMap<PlaceInLine, Claimant>,
    /// The same line for the listed namespaces.
    listed_line: BTreeMap<PlaceInLine, Claimant>,
    /// The last turn number that was given out.
    last_turn: u64,
    /// How many slots in a row have gone to others while the listed waited and held none.
    passed_over: u32,
    held_by_listed: usize,
}

/// A pool for each priority.
pub(super) struct Pools {
    high: Slots,
    low: Slots,
}

/// A namespace that wants slots. One that is listed on only some streams is two claimants.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claimant {
    /// Whether the namespace is listed on the work's stream.
    is_listed: bool,
    namespace_id: Arc<str>,
}

/// Work that has been given a slot.
pub(super) struct Grant {
    /// The index of the work's stream.
    pub(super) stream: usize,
    pub(super) work: Work,
    pub(super) claimant: Claimant,
}

/// A line is in order of the slots that each claimant holds, and then of who has waited longest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PlaceInLine {
    slots_held: usize,
    turn: u64,
}

struct Claim {
    place: PlaceInLine,
    /// The work that waits, by stream. No queue is empty.
    waiting: BTreeMap<usize, VecDeque<Work>>,
    /// The stream whose work had the last slot.
    last_stream: usize,
}

impl Slots {
    fn new(free: usize) -> Self {
        Self {
            free,
            claims: BTreeMap::new(),
            unlisted_line: BTreeMap::new(),
            listed_line: BTreeMap::new(),
            last_turn: 0,
            passed_over: 0,
            held_by_listed: 0,
        }
    }

    pub(super) fn push(&mut self, stream: usize, is_listed: bool, work: Work) {
        let claimant = Claimant { is_listed, namespace_id: work.task.namespace_id.as_str().into() };
        self.change_claim(claimant, |claim| claim.waiting.entry(stream).or_default().push_back(work));
    }

    /// Takes a slot for the work that is next. [`Slots::release`] must follow.
    fn grant(&mut self) -> Option<Grant> {
        if self.free == 0 {
            return None;
        }
        let claimant = self.next_claimant()?.clone();

        let passes_over_listed =
            !claimant.is_listed && !self.listed_line.is_empty() && self.held_by_listed == 0;
        self.passed_over = if passes_over_listed { self.passed_over + 1 } else { 0 };
        self.held_by_listed += usize::from(claimant.is_listed);
        self.free -= 1;
        self.last_turn += 1;

        let turn = self.last_turn;
        self.change_claim(claimant.clone(), |claim| {
            claim.place.slots_held += 1;
            claim.place.turn = turn;
            let stream = claim.next_stream()?;
            let work = claim.take_work_of(stream)?;
            Some(Grant { stream, work, claimant })
        })
    }

    fn next_claimant(&self) -> Option<&Claimant> {
        let unlisted = self.unlisted_line.values().next();
        let listed = self.listed_line.values().next();
        let are_listed_starving = self.passed_over >= MOST_PASSED_OVER && self.held_by_listed == 0;
        if are_listed_starving { listed.or(unlisted) } else { unlisted.or(listed) }
    }

    pub(super) fn release(&mut self, claimant: Claimant) {
        self.free += 1;
        self.held_by_listed -= usize::from(claimant.is_listed);
        self.change_claim(claimant, |claim| claim.place.slots_held -= 1);
    }

    /// Moves all of a stream's work that waits into `withdrawn`.
    fn withdraw(&mut self, stream: usize, withdrawn: &mut Vec<Work>) {
        let with_work = self.claims.iter().filter(|(_, claim)| claim.waiting.contains_key(&stream));
        let claimants: Vec<_> = with_work.map(|(claimant, _)| claimant.clone()).collect();
        for claimant in claimants {
            let queue = self.change_claim(claimant, |claim| claim.waiting.remove(&stream));
            withdrawn.extend(queue.unwrap_or_default());
        }
    }

    /// Changes a claim, and then puts it at its new place in line. A claim with no work left is dropped.
    fn change_claim<T>(&mut self, claimant: Claimant, change: impl FnOnce(&mut Claim) -> T) -> T {
        let line = if claimant.is_listed { &mut self.listed_line } else { &mut self.unlisted_line };
        let claim = self.claims.entry(claimant.clone()).or_insert_with(|| {
            self.last_turn += 1;
            Claim::new(self.last_turn)
        });

        line.remove(&claim.place);
        let result = change(claim);
        if !claim.waiting.is_empty() {
            line.insert(claim.place, claimant);
        } else if claim.place.slots_held == 0 {
            self.claims.remove(&claimant);
        }
        result
    }
}

impl Pools {
    pub(super) fn new(high_slots: usize, low_slots: usize) -> Self {
        Self { high: Slots::new(high_slots), low: Slots::new(low_slots) }
    }

    pub(super) fn of(&mut self, priority: Priority) -> &mut Slots {
        match priority {
            Priority::High => &mut self.high,
            Priority::Low => &mut self.low,
        }
    }

    /// Takes a slot of either pool for the work that is next. [`Slots::release`] must follow.
    pub(super) fn grant(&mut self) -> Option<Grant> {
        self.high.grant().or_else(|| self.low.grant())
    }

    /// Takes back all of a stream's work that waits.
    pub(super) fn withdraw(&mut self, stream: usize) -> Vec<Work> {
        let mut withdrawn = Vec::new();
        self.high.withdraw(stream, &mut withdrawn);
        self.low.withdraw(stream, &mut withdrawn);
        withdrawn
    }
}

impl Claim {
    fn new(turn: u64) -> Self {
        Self { place: PlaceInLine { slots_held: 0, turn }, waiting: BTreeMap::new(), last_stream: 0 }
    }

    /// Returns the stream whose turn it is, of those with work that waits.
    fn next_stream(&self) -> Option<usize> {
        let later = self.waiting.range((Bound::Excluded(self.last_stream), Bound::Unbounded));
        later.chain(&self.waiting).map(|(&stream, _)| stream).next()
    }

    fn take_work_of(&mut self, stream: usize) -> Option<Work> {
        self.last_stream = stream;
        let queue = self.waiting.get_mut(&stream)?;
        let work = queue.pop_front()?;
        if queue.is_empty() {
            self.waiting.remove(&stream);
        }
        Some(work)
    }
}
