//! One member's part of a limit that holds for the whole group.
//!
//! A member gives up room before it says so, and takes more only once it has heard its own claim, and then only what
//! the earlier claims leave. So the parts never add up to more than the limit.

use serde::{Deserialize, Serialize};

/// The claim of a member that no other competes with. Its limit can then rise with no round.
const WHOLE: u32 = u32::MAX;

/// What a member tells the others of its part.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stake {
    /// What it uses, and what more it could use at once.
    pub(crate) wanted: u32,
    /// The most that it will use until its next report.
    pub(crate) claim: u32,
    /// The whole limit, as its own copy of the policy has it.
    pub(crate) limit: Option<u32>,
}

/// Another member's stake in the same limit.
#[derive(Clone, Copy)]
pub(crate) struct Rival {
    /// Whether it comes before this member where a limit does not divide evenly.
    pub(crate) is_senior: bool,
    pub(crate) stake: Stake,
}

/// How a host stands with its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    #[default]
    NoGroup,
    Joined,
    /// The store is away, and the group had this many members.
    Away {
        members: u32,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Lease {
    part: Part,
    /// The part that the last report asked for, if it had a limit to divide.
    asked: Option<u32>,
}

#[derive(Clone, Copy)]
enum Part {
    Granted(u32),
    /// With nobody to ask, it takes one of this many equal parts.
    OneOf(u32),
}

impl Lease {
    pub(crate) fn new(standing: Standing) -> Self {
        let part = match standing {
            Standing::NoGroup => Part::Granted(WHOLE),
            Standing::Joined => Part::Granted(0),
            Standing::Away { members } => Part::OneOf(members),
        };
        Self { part, asked: None }
    }

    /// How much this member may use. A limit of 0 is leased as 1, for the one poll that an idle fleet always gets.
    pub(crate) fn part_of(&self, limit: Option<u32>) -> u32 {
        match (limit, self.part) {
            (None, _) => WHOLE,
            (Some(limit), Part::Granted(part)) => part.min(limit.max(1)),
            (Some(limit), Part::OneOf(members)) => (limit / members).max(1),
        }
    }

    /// Gives up what is more than a fair part, and returns the stake to publish.
    pub(crate) fn claim(&mut self, limit: Option<u32>, used: u32, wanted: u32, rivals: &[Rival]) -> Stake {
        self.asked = match limit {
            _ if rivals.is_empty() => Some(WHOLE),
            Some(limit) => Some(fair_part(common_limit(limit, rivals).max(1), wanted, rivals)),
            None => None,
        };
        let asked = self.asked.unwrap_or(0);
        self.part = match self.part {
            Part::Granted(part) => Part::Granted(part.min(asked)),
            Part::OneOf(_) if limit.is_some() => Part::Granted(self.part_of(limit).min(asked)),
            unused => unused,
        };
        Stake { wanted, claim: asked.max(used), limit }
    }

    /// Takes as much of the last claim as the others' claims leave.
    pub(crate) fn confirm(&mut self, limit: Option<u32>, rivals: &[Rival]) {
        let claimed = rivals.iter().fold(0u32, |sum, rival| sum.saturating_add(rival.stake.claim));
        let left = match limit {
            _ if rivals.is_empty() => WHOLE,
            Some(limit) => limit.max(1).saturating_sub(claimed),
            None => 0,
        };
        let held = match self.part {
            Part::Granted(part) => part,
            Part::OneOf(_) => 0,
        };
        self.part = Part::Granted(held.max(self.asked.unwrap_or(0).min(left)));
    }

    /// Keeps the last part, but at least 1, as nobody may be left to do the work. `sharers` includes this member.
    pub(crate) fn go_on_alone(&mut self, sharers: u32) {
        self.part = match (self.part, self.asked) {
            (Part::Granted(part), Some(_)) => Part::Granted(part.max(1)),
            (Part::Granted(_), None) => Part::OneOf(sharers),
            (equal, _) => equal,
        };
    }
}

/// Policies that learn can disagree on a limit. A member that divided a higher one would leave the others nothing.
fn common_limit(own: u32, rivals: &[Rival]) -> u32 {
    let wanting = rivals.iter().filter(|rival| rival.stake.wanted > 0);
    wanting.filter_map(|rival| rival.stake.limit).fold(own, u32::min)
}

/// Gives every member what it wants up to a common level, and spreads what is then left, so that it is there in time.
fn fair_part(limit: u32, wanted: u32, rivals: &[Rival]) -> u32 {
    let all_wanted = || rivals.iter().map(|rival| rival.stake.wanted).chain([wanted]);
    let given_at = |level: u32| all_wanted().map(|wanted| u64::from(wanted.min(level))).sum::<u64>();
    let seniors_that_want_over = |level: Option<u32>| {
        rivals.iter().filter(|rival| rival.is_senior && Some(rival.stake.wanted) > level).count() as u64
    };

    if let Some(spare) = u64::from(limit).checked_sub(given_at(u32::MAX)) {
        let members = rivals.len() as u64 + 1;
        let gets_odd_one = seniors_that_want_over(None) < spare % members;
        return wanted + (spare / members) as u32 + u32::from(gets_odd_one);
    }

    let mut level = 0;
    for bit in (0..=limit.ilog2()).rev() {
        if given_at(level | 1 << bit) <= limit.into() {
            level |= 1 << bit;
        }
    }
    let gets_odd_one =
        wanted > level && seniors_that_want_over(Some(level)) < u64::from(limit) - given_at(level);
    wanted.min(level) + u32::from(gets_odd_one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_member_with_a_higher_limit_leaves_room_for_a_busy_one() {
        let [mut busy, mut idle] = [Lease::new(Standing::Joined); 2];
        let mut of_idle = Rival { is_senior: true, stake: Stake::default() };
        for _ in 0..2 {
            let of_busy = Rival { is_senior: false, stake: busy.claim(Some(2), 0, 5, &[of_idle]) };
            of_idle.stake = idle.claim(Some(10), 0, 0, &[of_busy]);
            busy.confirm(Some(2), &[of_idle]);
        }
        assert_eq!(busy.part_of(Some(2)), 2);
    }

    #[test]
    fn the_fair_parts_add_up_to_the_limit_and_nobody_lacks_while_another_has_too_much() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let limit = rng.u32(1..40);
            let wants = Vec::from_iter((0..rng.usize(2..7)).map(|_| rng.u32(..15)));
            let part_of = |member: usize| {
                let others = (0..wants.len()).filter(|&other| other != member);
                let rival = |other: usize| Rival {
                    is_senior: other < member,
                    stake: Stake { wanted: wants[other], ..Stake::default() },
                };
                fair_part(limit, wants[member], &Vec::from_iter(others.map(rival)))
            };
            let parts = Vec::from_iter((0..wants.len()).map(part_of));

            assert_eq!(parts.iter().sum::<u32>(), limit, "{wants:?}");
            let lacks = parts.iter().zip(&wants).any(|(part, wanted)| part < wanted);
            let has_spare = parts.iter().zip(&wants).any(|(part, wanted)| part > wanted);
            assert!(!(lacks && has_spare), "{wants:?} {parts:?}");
        }
    }
}
