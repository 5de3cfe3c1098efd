//! The dispatcher's part in a group.

use std::collections::HashMap;
use std::time::Instant;

use evenkeel_policy::dispatch::Outcome;
use parking_lot::Mutex;

use super::{Dispatcher, TaskKey};
use crate::group::lease::Standing;
use crate::group::report::{FleetKey, MAX_NEWS, Report, Sample, TaskNews};
use crate::group::{Keys, Others};

/// The most news that waits for the store. The oldest is dropped, and its task then ends at its timeout.
const MAX_KEPT_NEWS: usize = 65_536;

impl Dispatcher {
    /// Makes a new dispatcher wait for its leases.
    pub(crate) fn in_group(mut self, keys: Keys) -> Self {
        self.directory.get_mut().standing = Standing::Joined;
        Self { keys, news: Some(Mutex::default()), ..self }
    }

    pub(crate) fn keep_news(&self, news: impl IntoIterator<Item = TaskNews>) {
        let Some(mut kept) = self.news.as_ref().map(Mutex::lock) else { return };
        kept.extend(news);
        let excess = kept.len().saturating_sub(MAX_KEPT_NEWS);
        kept.drain(..excess);
    }

    pub(crate) fn take_news(&self) -> Vec<TaskNews> {
        let Some(mut kept) = self.news.as_ref().map(Mutex::lock) else { return Vec::new() };
        let count = kept.len().min(MAX_NEWS);
        kept.drain(..count).collect()
    }

    pub(crate) fn handle_news(&self, now: Instant, news: &[TaskNews]) {
        for &TaskNews { task, outcome } in news {
            match outcome {
                Some(outcome) => self.end_own_task(now, TaskKey(task), outcome),
                None => self.renew_own_task(now, TaskKey(task)),
            };
        }
    }

    /// Adds each fleet's claims and samples to a report.
    pub(crate) fn claim_leases(&self, others: &Others<'_>, report: &mut Report) {
        let fleets = self.directory.lock().fleets();
        for fleet in fleets {
            fleet.lock().claim_leases(&self.keys, others, report);
        }
    }

    /// Takes the leases that were claimed, and learns from the tasks that have ended elsewhere.
    pub(crate) fn take_leases(&self, now: Instant, others: &Others<'_>, samples: Vec<Sample>) {
        let mut samples_by_fleet = HashMap::<FleetKey, Vec<Sample>>::new();
        for sample in samples {
            samples_by_fleet.entry(sample.fleet).or_default().push(sample);
        }

        let fleets = self.directory.lock().set_standing(Standing::Joined);
        for fleet in fleets {
            fleet.lock().take_leases(now, &self.keys, others, &mut samples_by_fleet);
        }
    }

    pub(crate) fn go_on_alone(&self, members: u32) {
        let fleets = self.directory.lock().set_standing(Standing::Away { members });
        for fleet in fleets {
            fleet.lock().go_on_alone(members);
        }
    }

    /// Stops counting the overdue tasks whose results may have gone to a member that cannot be heard.
    pub(crate) fn write_off_crossed_tasks(&self, now: Instant) {
        let fleets = self.directory.lock().fleets();
        for fleet in fleets {
            let overdue = fleet.lock().overdue_tasks_of_spread_workers(now);
            for key in overdue {
                self.end_own_task(now, key, Outcome::Cancelled);
            }
        }
    }
}
