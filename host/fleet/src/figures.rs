//! A fleet's totals, kept up to date in O(log n) so that no poll scans the fleet.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use evenkeel_policy::poller;

use crate::pool::{Weight, weight_as_f32};

#[derive(Default)]
pub(crate) struct Figures {
    size: u32,
    total_weight: u64,
    total_target: u64,
    pools_by_target: BTreeMap<u32, u32>,
}

impl Figures {
    /// Exchanges one pool's old target and weight for its new ones.
    pub(crate) fn replace(&mut self, old: Option<(u32, Weight)>, new: Option<(u32, Weight)>) {
        if old == new {
            return;
        }
        if let Some((target, weight)) = new {
            self.size += 1;
            self.total_weight += u64::from(weight.0);
            self.total_target += u64::from(target);
            *self.pools_by_target.entry(target).or_default() += 1;
        }
        if let Some((target, weight)) = old {
            self.size -= 1;
            self.total_weight -= u64::from(weight.0);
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

    /// The lowest and the highest target.
    pub(crate) fn range(&self) -> (u32, u32) {
        let mut targets = self.pools_by_target.keys().copied();
        let lowest = targets.next().unwrap_or(0);
        (lowest, targets.next_back().unwrap_or(lowest))
    }
}
