//! Shares a pool of apply slots among namespaces, over all streams.
//!
//! A free slot goes to the namespace that holds the fewest, so one with slow applies cannot take them all.
//! Listed namespaces get what the others leave.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use super::runs::Work;

/// After this many slots in a row for others, the listed get one if they hold none, so that they never starve.
const MOST_PASSED_OVER: u32 = 15;

/// Whether the namespace is listed on the work's stream, and the namespace.
pub(super) type Claimant = (bool, Arc<str>);

pub(super) struct Slots {
    free: usize,
    /// Those with work that runs or waits.
    claims: BTreeMap<Claimant, Claim>,
    /// Those with work that waits, by slots held and then by turn. The second line is of the listed.
    lines: [BTreeMap<(usize, u64), Claimant>; 2],
    turns: u64,
    passed_over: u32,
    held_by_listed: usize,
}

#[derive(Default)]
struct Claim {
    held: usize,
    turn: u64,
    /// By stream. No queue is empty.
    waiting: BTreeMap<usize, VecDeque<Work>>,
    last_stream: usize,
}

impl Slots {
    pub(super) fn new(free: usize) -> Self {
        Self {
            free,
            claims: BTreeMap::new(),
            lines: Default::default(),
            turns: 0,
            passed_over: 0,
            held_by_listed: 0,
        }
    }

    pub(super) fn push(&mut self, stream: usize, is_listed: bool, work: Work) {
        let claimant = (is_listed, work.task.namespace_id.as_str().into());
        self.change(claimant, |claim| claim.waiting.entry(stream).or_default().push_back(work));
    }

    /// Takes a slot for the work that is next. [`Slots::release`] must follow.
    pub(super) fn grant(&mut self) -> Option<(usize, Work, Claimant)> {
        let free = self.free.checked_sub(1)?;
        let [others, listed] = self.lines.each_ref().map(|line| line.values().next());
        let claimant = listed
            .filter(|_| self.passed_over >= MOST_PASSED_OVER && self.held_by_listed == 0)
            .or(others)
            .or(listed)?
            .clone();
        self.passed_over = if listed.is_some() && !claimant.0 && self.held_by_listed == 0 {
            self.passed_over + 1
        } else {
            0
        };
        self.held_by_listed += usize::from(claimant.0);
        (self.free, self.turns) = (free, self.turns + 1);
        let turn = self.turns;
        let (stream, work) = self.change(claimant.clone(), |claim| {
            (claim.held, claim.turn) = (claim.held + 1, turn);
            claim.take_next()
        })?;
        Some((stream, work, claimant))
    }

    pub(super) fn release(&mut self, claimant: Claimant) {
        (self.free, self.held_by_listed) = (self.free + 1, self.held_by_listed - usize::from(claimant.0));
        self.change(claimant, |claim| claim.held -= 1);
    }

    /// Takes back all of a stream's work that waits.
    pub(super) fn withdraw(&mut self, stream: usize) -> Vec<Work> {
        let involved = self.claims.iter().filter(|(_, claim)| claim.waiting.contains_key(&stream));
        let involved: Vec<_> = involved.map(|(claimant, _)| claimant.clone()).collect();
        involved
            .into_iter()
            .filter_map(|claimant| self.change(claimant, |claim| claim.waiting.remove(&stream)))
            .flatten()
            .collect()
    }

    /// Keeps the lines true to the claims.
    fn change<T>(&mut self, claimant: Claimant, change: impl FnOnce(&mut Claim) -> T) -> T {
        let line = &mut self.lines[usize::from(claimant.0)];
        let claim = self.claims.entry(claimant.clone()).or_insert_with(|| {
            self.turns += 1;
            Claim { turn: self.turns, ..Claim::default() }
        });
        line.remove(&(claim.held, claim.turn));
        let result = change(claim);
        if !claim.waiting.is_empty() {
            line.insert((claim.held, claim.turn), claimant);
        } else if claim.held == 0 {
            self.claims.remove(&claimant);
        }
        result
    }
}

impl Claim {
    /// The streams take turns.
    fn take_next(&mut self) -> Option<(usize, Work)> {
        let later = self.waiting.range((Bound::Excluded(self.last_stream), Bound::Unbounded));
        self.last_stream = *later.chain(&self.waiting).next()?.0;
        let queue = self.waiting.get_mut(&self.last_stream)?;
        let work = queue.pop_front()?;
        if queue.is_empty() {
            self.waiting.remove(&self.last_stream);
        }
        Some((self.last_stream, work))
    }
}
