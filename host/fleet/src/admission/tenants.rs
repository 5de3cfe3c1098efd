//! The bounded table of tenants. A flood of names can push a tenant out only while its buckets are full.

use std::collections::HashMap;
use std::time::Instant;

use super::tenant::{Tenant, TenantSnapshot};
use crate::group::report::{MAX_SPENDING, Spending};

const MAX_TENANTS: usize = 10_000;
/// How many tenants are looked at to make room for one.
const CANDIDATES: usize = 8;

#[derive(Default)]
pub(super) struct Tenants {
    slots: Vec<Tenant>,
    by_name: HashMap<String, usize>,
    /// Where the next search for room begins.
    hand: usize,
    /// Where the next report begins, so that every tenant gets its turn in a full one.
    next_to_report: usize,
    /// The calls that had no limit, as there was no room for their tenant.
    pub(super) overflows: u64,
}

impl Tenants {
    pub(super) fn get(&mut self, name: &str) -> Option<&mut Tenant> {
        self.slots.get_mut(*self.by_name.get(name)?)
    }

    pub(super) fn get_or_add(&mut self, now: Instant, name: &str) -> Option<&mut Tenant> {
        if let Some(&index) = self.by_name.get(name) {
            return self.slots.get_mut(index);
        }

        let Some(index) = self.free_slot(now) else {
            self.overflows += 1;
            return None;
        };
        self.by_name.insert(name.into(), index);
        self.slots[index] = Tenant::new(name);
        self.slots.get_mut(index)
    }

    fn free_slot(&mut self, now: Instant) -> Option<usize> {
        if self.slots.len() < MAX_TENANTS {
            self.slots.push(Tenant::default());
            return Some(self.slots.len() - 1);
        }

        let candidates = self.hand..self.hand + CANDIDATES;
        self.hand = candidates.end % MAX_TENANTS;
        let rested = candidates.filter(|&index| self.slots[index].is_rested(now));
        let least_used = rested.min_by_key(|&index| self.slots[index].calls())?;
        self.by_name.remove(self.slots[least_used].name());
        Some(least_used)
    }

    pub(super) fn take_spending(&mut self, now: Instant) -> Vec<Spending> {
        let mut spending = Vec::new();
        for _ in 0..self.slots.len() {
            self.next_to_report = (self.next_to_report + 1) % self.slots.len();
            let tenant = &mut self.slots[self.next_to_report];
            if tenant.is_unreported {
                spending.push(tenant.take_spending(now));
            }
            if spending.len() == MAX_SPENDING {
                break;
            }
        }
        spending
    }

    pub(super) fn snapshot(&self, now: Instant) -> Vec<TenantSnapshot> {
        self.slots.iter().map(|tenant| tenant.snapshot(now)).collect()
    }
}
