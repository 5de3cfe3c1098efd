//! When an address is ejected and let back. Only the gateway's own probes count, so no client can eject one.

use std::time::{Duration, Instant};

/// One failed probe may have crossed a GOAWAY, so it is repeated at once.
const FAILURES_TO_EJECT: u32 = 2;
const PASSES_TO_RETURN: u32 = 3;
const PROBE_EVERY: Duration = Duration::from_secs(2);
const PROBE_EJECTED_EVERY: Duration = Duration::from_secs(1);
/// Calls avoid an address whose probe has been open for this long, well before that probe fails.
const PROBE_IS_LATE_AFTER: Duration = Duration::from_secs(1);
/// How long an answer keeps the gateway ready.
const ANSWER_LASTS: Duration = Duration::from_secs(10);

/// How fit an address is for calls, best first. A call goes to one of the best that there are, so the last
/// address gets calls whatever its standing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Good,
    /// Its last probe failed, or the one under way is late.
    Doubted,
    Ejected,
}

/// What a probe's result has changed.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change {
    Ejected { problem: String },
    LetBack,
}

/// What is known of one address.
#[derive(Default)]
pub(super) struct AddressHealth {
    is_ejected: bool,
    /// How many probes in a row have spoken against `is_ejected`.
    contrary_probes: u32,
    probing_since: Option<Instant>,
    answered_at: Option<Instant>,
    /// Why the address last failed a probe or a connection. It is cleared once the address is well.
    problem: Option<String>,
}

impl AddressHealth {
    pub(super) fn probe_started(&mut self, now: Instant) {
        self.probing_since = Some(now);
    }

    pub(super) fn probe_ended(&mut self, now: Instant, result: Result<(), String>) -> Option<Change> {
        self.probing_since = None;
        match result {
            Ok(()) => self.probe_passed(now),
            Err(problem) => self.probe_failed(problem),
        }
    }

    fn probe_passed(&mut self, now: Instant) -> Option<Change> {
        self.answered(now);
        if self.is_ejected && self.contrary_probes + 1 < PASSES_TO_RETURN {
            self.contrary_probes += 1;
            return None;
        }

        self.contrary_probes = 0;
        self.problem = None;
        std::mem::take(&mut self.is_ejected).then_some(Change::LetBack)
    }

    fn probe_failed(&mut self, problem: String) -> Option<Change> {
        self.problem = Some(problem.clone());
        if !self.is_ejected && self.contrary_probes + 1 < FAILURES_TO_EJECT {
            self.contrary_probes += 1;
            return None;
        }

        self.contrary_probes = 0;
        let was_ejected = std::mem::replace(&mut self.is_ejected, true);
        (!was_ejected).then_some(Change::Ejected { problem })
    }

    /// Notes that the address has passed a probe, or answered a call with OK.
    pub(super) fn answered(&mut self, now: Instant) {
        self.answered_at = Some(now);
    }

    pub(super) fn cannot_connect(&mut self, cause: &str) {
        self.problem = Some(format!("cannot connect: {cause}"));
    }

    pub(super) fn standing(&self, now: Instant) -> Standing {
        let is_late = self.probing_since.is_some_and(|since| now >= since + PROBE_IS_LATE_AFTER);
        if self.is_ejected {
            Standing::Ejected
        } else if is_late || self.contrary_probes > 0 {
            Standing::Doubted
        } else {
            Standing::Good
        }
    }

    pub(super) fn pause_before_probe(&self) -> Duration {
        if self.is_ejected {
            PROBE_EJECTED_EVERY
        } else if self.contrary_probes > 0 {
            Duration::ZERO
        } else {
            PROBE_EVERY
        }
    }

    pub(super) fn has_answered_lately(&self, now: Instant) -> bool {
        self.answered_at.is_some_and(|at| now < at + ANSWER_LASTS)
    }

    pub(super) fn problem(&self) -> &str {
        self.problem.as_deref().unwrap_or("it has not answered yet")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fail(health: &mut AddressHealth, now: Instant) -> Option<Change> {
        health.probe_ended(now, Err("sick".into()))
    }

    #[test]
    fn two_failures_in_a_row_eject_and_three_passes_in_a_row_let_back() {
        let now = Instant::now();
        let mut health = AddressHealth::default();
        assert_eq!(fail(&mut health, now), None);
        assert_eq!(health.standing(now), Standing::Doubted);
        assert_eq!(health.pause_before_probe(), Duration::ZERO);
        assert_eq!(health.probe_ended(now, Ok(())), None);
        assert_eq!(health.standing(now), Standing::Good);

        assert_eq!(fail(&mut health, now), None);
        assert_eq!(fail(&mut health, now), Some(Change::Ejected { problem: "sick".into() }));

        for result in [Ok(()), Ok(()), Err("sick".into()), Ok(()), Ok(())] {
            assert_eq!(health.probe_ended(now, result), None);
            assert_eq!(health.standing(now), Standing::Ejected);
            assert_eq!(health.pause_before_probe(), PROBE_EJECTED_EVERY);
        }
        assert_eq!(health.probe_ended(now, Ok(())), Some(Change::LetBack));
        assert_eq!(health.standing(now), Standing::Good);
    }

    #[test]
    fn a_late_probe_casts_doubt_before_it_fails() {
        let start = Instant::now();
        let mut health = AddressHealth::default();
        health.probe_started(start);
        assert_eq!(health.standing(start + PROBE_IS_LATE_AFTER / 2), Standing::Good);
        assert_eq!(health.standing(start + PROBE_IS_LATE_AFTER), Standing::Doubted);
    }

    #[test]
    fn an_answer_lasts_ten_seconds_whatever_fails_meanwhile() {
        let start = Instant::now();
        let mut health = AddressHealth::default();
        assert!(!health.has_answered_lately(start));

        health.probe_ended(start, Ok(()));
        fail(&mut health, start);
        fail(&mut health, start);
        assert!(health.has_answered_lately(start + Duration::from_secs(9)));
        assert!(!health.has_answered_lately(start + Duration::from_secs(10)));
    }
}
