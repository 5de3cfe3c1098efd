//! How far a host has got with following its file, and so whether it is in sync and ready.

use evenkeel_server::admin::{FollowStatus, OutOfSync};

use super::file::WantedPolicy;
use crate::support::output::error_text;

/// One reason why the policies are not as the file says.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Problem {
    pub(super) cause: OutOfSync,
    pub(super) message: String,
}

impl Problem {
    pub(super) fn new(cause: OutOfSync, error: impl Into<anyhow::Error>) -> Self {
        Self { cause, message: error_text(&error.into()) }
    }
}

/// What one reading of the file found.
pub(super) struct Reading {
    pub(super) policies: Result<Vec<WantedPolicy>, Problem>,
    pub(super) warnings: Vec<String>,
    pub(super) is_paused: bool,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The policies of the last file that had no mistake, or `None` before there was one.
    pub(super) wanted: Option<Vec<WantedPolicy>>,
    /// Once a host is ready it stays so, as a later mistake in the file must not take every host out of service.
    pub(super) is_ready: bool,
    file_problem: Option<Problem>,
    warnings: Vec<String>,
    /// What the last round for `wanted` could not do, or `None` until one has ended.
    round_problems: Option<Vec<Problem>>,
}

impl Progress {
    /// Returns whether the file wants other policies than before.
    pub(super) fn note_reading(&mut self, reading: Reading) -> bool {
        // A paused host steers nothing, so it does not matter which policies it has.
        self.is_ready |= reading.is_paused;
        self.warnings = reading.warnings;
        self.file_problem = reading.policies.as_ref().err().cloned();

        let Ok(policies) = reading.policies else { return false };
        let has_changed = self.wanted.as_ref() != Some(&policies);
        if has_changed {
            self.wanted = Some(policies);
            self.round_problems = None;
        }
        has_changed
    }

    /// A round says nothing about a file that has changed since it began.
    pub(super) fn note_round(&mut self, policies: &[WantedPolicy], problems: Vec<Problem>) {
        if self.wanted.as_deref() == Some(policies) {
            self.is_ready |= problems.is_empty();
            self.round_problems = Some(problems);
        }
    }

    pub(super) fn status(&self) -> FollowStatus {
        let pending = [Problem {
            cause: OutOfSync::Pending,
            message: "the file's policies are being fetched and compiled".into(),
        }];
        let problems = match (&self.file_problem, &self.round_problems) {
            (Some(problem), _) => std::slice::from_ref(problem),
            (None, Some(problems)) => problems.as_slice(),
            (None, None) => pending.as_slice(),
        };

        let messages: Vec<_> = problems.iter().map(|problem| problem.message.as_str()).collect();
        FollowStatus {
            in_sync: problems.is_empty(),
            cause: problems.first().map(|problem| problem.cause),
            problem: (!messages.is_empty()).then(|| messages.join("\n")),
            warnings: self.warnings.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use evenkeel::engine::Hook;

    use super::*;

    fn reading(policies: &[WantedPolicy]) -> Reading {
        Reading { policies: Ok(policies.into()), warnings: Vec::new(), is_paused: false }
    }

    #[test]
    fn a_round_for_an_older_file_makes_a_host_neither_ready_nor_in_sync() {
        let old = [WantedPolicy::default_for(Hook::Poller)];
        let new = [WantedPolicy::default_for(Hook::Throttle)];
        let mut progress = Progress::default();
        assert!(progress.note_reading(reading(&old)));
        assert!(progress.note_reading(reading(&new)));

        progress.note_round(&old, Vec::new());
        assert_eq!((progress.is_ready, progress.status().cause), (false, Some(OutOfSync::Pending)));
        progress.note_round(&new, Vec::new());
        assert_eq!((progress.is_ready, progress.status().cause), (true, None));

        assert!(!progress.note_reading(reading(&new)));
        assert!(progress.note_reading(reading(&old)));
        assert_eq!((progress.is_ready, progress.status().cause), (true, Some(OutOfSync::Pending)));
    }
}
