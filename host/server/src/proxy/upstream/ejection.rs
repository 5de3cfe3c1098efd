//! When an address is ejected and let back, by the gateway's probes and by the calls that it fails.

use std::net::SocketAddr;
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
/// Any other answer, to any client, ends such a run. So one caller's errors eject no address that serves others.
const FAILED_CALLS_TO_EJECT: u32 = 3;
/// How long an address is ejected for its calls. It doubles whenever the first call afterwards fails too.
const FIRST_REST: Duration = Duration::from_secs(5);
const MAX_REST: Duration = Duration::from_secs(30);
const FAILS_CALLS: &str = "it answers calls with UNAVAILABLE";

/// How fit an address is for calls, best first. A call goes to one of the best that there are, so the last
/// address gets calls whatever its standing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Good,
    /// Its last probe failed, or the one under way is late.
    Doubted,
    /// It passes its probes, and has answered only UNAVAILABLE to its latest calls.
    FailsCalls,
    Ejected,
}

/// What the result of a probe or a call has changed.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change {
    Ejected { problem: String },
    LetBack,
}

impl Change {
    pub(super) fn log(self, upstream: SocketAddr) {
        match self {
            Self::Ejected { problem } => {
                tracing::warn!(%upstream, problem, "ejected; it gets calls only while no other address answers")
            }
            Self::LetBack => tracing::info!(%upstream, "answers again, and is let back"),
        }
    }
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
    failed_calls_in_a_row: u32,
    /// The latest ejection for failed calls, which is kept after its end until a call gets through.
    rest: Option<Rest>,
}

#[derive(Clone, Copy)]
struct Rest {
    length: Duration,
    until: Instant,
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

    /// Notes a call that the address has answered with UNAVAILABLE.
    pub(super) fn call_failed(&mut self, now: Instant) -> Option<Change> {
        self.failed_calls_in_a_row = self.failed_calls_in_a_row.saturating_add(1);
        if self.failed_calls_in_a_row < FAILED_CALLS_TO_EJECT || self.is_resting(now) {
            return None;
        }

        let length = self.rest.map_or(FIRST_REST, |last| (last.length * 2).min(MAX_REST));
        let last = self.rest.replace(Rest { length, until: now + length });
        last.is_none().then(|| Change::Ejected { problem: FAILS_CALLS.into() })
    }

    /// Notes a call that the address has answered with any other code.
    pub(super) fn call_got_through(&mut self) -> Option<Change> {
        self.failed_calls_in_a_row = 0;
        self.rest.take().map(|_| Change::LetBack)
    }

    fn is_resting(&self, now: Instant) -> bool {
        self.rest.is_some_and(|rest| now < rest.until)
    }

    pub(super) fn cannot_connect(&mut self, cause: &str) {
        self.problem = Some(format!("cannot connect: {cause}"));
    }

    pub(super) fn standing(&self, now: Instant) -> Standing {
        let is_late = self.probing_since.is_some_and(|since| now >= since + PROBE_IS_LATE_AFTER);
        if self.is_ejected {
            Standing::Ejected
        } else if self.is_resting(now) {
            Standing::FailsCalls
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
        match &self.problem {
            Some(problem) => problem,
            None if self.rest.is_some() => FAILS_CALLS,
            None => "it has not answered yet",
        }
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
    fn three_failed_calls_in_a_row_eject_for_longer_each_time_until_one_gets_through() {
        let mut now = Instant::now();
        let mut health = AddressHealth::default();
        health.call_failed(now);
        assert_eq!(health.call_got_through(), None);
        assert_eq!(health.call_failed(now), None);
        assert_eq!(health.call_failed(now), None);
        assert_eq!(health.call_failed(now), Some(Change::Ejected { problem: FAILS_CALLS.into() }));

        for seconds in [5, 10, 20, 30, 30] {
            health.probe_ended(now, Ok(()));
            now += Duration::from_secs(seconds);
            assert_eq!(health.standing(now - Duration::from_millis(1)), Standing::FailsCalls);
            assert_eq!(health.standing(now), Standing::Good);
            assert_eq!(health.call_failed(now), None);
        }
        assert_eq!(health.call_got_through(), Some(Change::LetBack));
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
