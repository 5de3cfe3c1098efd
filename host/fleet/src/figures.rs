//! A fleet's totals, kept up to date in O(log n) so that no poll scans the fleet.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use evenkeel_policy::poller;

use crate::pool::{Weight, weight_as_f32};

/// What one pool adds to its fleet's figures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Contribution {
    pub(crate) target: u32,
    pub(crate) weight: Weight,
}

#[derive(Default)]
pub(crate) struct Figures {
    size: u32,
    /// The sum of the pools' weights, in thousandths.
    total_weight: u64,
    total_target: u64,
    /// How many pools have each target.
    pools_by_target: BTreeMap<u32, u32>,
}

impl Figures {
    /// Exchanges one pool's old target and weight for its new ones.
    pub(crate) fn replace(&mut self, old: Option<Contribution>, new: Option<Contribution>) {
        if old == new {
            return;
        }
        if let Some(Contribution { target, weight }) = new {
            self.size += 1;
            self.total_weight += u64::from(weight.thousandths);
            self.total_target += u64::from(target);
            *self.pools_by_target.entry(target).or_default() += 1;
        }

        if let Some(Contribution { target, weight }) = old {
            self.size -= 1;
            self.total_weight -= u64::from(weight.thousandths);
            self.total_target -= u64::from(target);
            if let Entry::Occupied(mut pools) = self.pools_by_target.entry(target) {
                *pools.get_mut() -= 1;
                if *pools.get() == 0 {
                    pools.remove();
                }
            }
        }
    }

    pub(crate) fn total_target(&self) -> u64 {
        self.total_target
    }

    pub(crate) fn observe(&self) -> poller::Fleet {
        poller::Fleet {
            size: self.size,
            total_weight: weight_as_f32(self.total_weight),
            total_target: self.total_target.try_into().unwrap_or(u32::MAX),
        }
    }

    /// The lowest target of any pool, or 0 if there is none.
    pub(crate) fn lowest_target(&self) -> u32 {
        self.pools_by_target.first_key_value().map_or(0, |(&target, _)| target)
    }

    /// The highest target of any pool, or 0 if there is none.
    pub(crate) fn highest_target(&self) -> u32 {
        self.pools_by_target.last_key_value().map_or(0, |(&target, _)| target)
    }
}
