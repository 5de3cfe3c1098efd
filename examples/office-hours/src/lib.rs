//! Keeps batch work out of the way during office hours. Each namespace is a tenant.

use evenkeel_policy::Pattern;
use evenkeel_policy::admission::{Admitted, Decision, Limit, Observation, OverLimit, Policy};
use serde::Deserialize;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// The settings, of which none is required.
#[derive(Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The tenants that are limited.
    batch: Pattern,
    /// Office hours, in UTC, from Monday to Friday.
    opens: u64,
    closes: u64,
    /// A batch tenant's starts a second. Further ones go on at `low_priority`.
    rate: f32,
    low_priority: u32,
    /// A request of more bytes than this is large.
    large_bytes: u32,
    /// A batch tenant's large requests a second. Further ones are refused.
    large_rate: f32,
}

impl Default for Settings {
    fn default() -> Self {
        let batch = Pattern::new("batch-*");
        Self {
            batch,
            opens: 9,
            closes: 17,
            rate: 5.0,
            low_priority: 5,
            large_bytes: 100_000,
            large_rate: 0.1,
        }
    }
}

/// The policy.
pub struct OfficeHours(Settings);

impl OfficeHours {
    fn is_open(&self, unix_seconds: u64) -> bool {
        // 1970 began on a Thursday.
        let days_since_monday = (unix_seconds / DAY + 3) % 7;
        let hour = unix_seconds % DAY / HOUR;
        days_since_monday < 5 && (self.0.opens..self.0.closes).contains(&hour)
    }
}

impl Policy for OfficeHours {
    const NAME: &str = "office-hours";
    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        if settings.opens >= settings.closes || settings.closes > 24 {
            return Err("`opens` must be before `closes`, which is at most 24".into());
        }
        if settings.rate <= 0.0 || settings.large_rate <= 0.0 || settings.low_priority == 0 {
            return Err("`rate`, `large_rate` and `low_priority` must be above 0".into());
        }
        Ok(Self(settings))
    }

    fn decide(&self, seen: &Observation) -> Decision {
        let Self(settings) = self;
        let mut terms = Admitted { tenant: seen.namespace.clone(), ..Admitted::default() };

        if seen.kind.adds_work() && settings.batch.matches(&terms.tenant) && self.is_open(seen.time.as_secs())
        {
            if seen.size_bytes > settings.large_bytes {
                terms.limit = Some(Limit::calls(settings.large_rate, 1.0).with_bucket(1));
                terms.over_limit = OverLimit::RefuseWith(format!(
                    "too many requests of over {} bytes: slow down, or send them after {}:00 UTC",
                    settings.large_bytes, settings.closes
                ));
            } else {
                terms.limit = Some(Limit::calls(settings.rate, settings.rate.max(1.0)));
                terms.over_limit = OverLimit::Demote(settings.low_priority);
            }
        }
        Decision::Admit(terms)
    }
}

evenkeel_policy::export_admission!(OfficeHours);

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use evenkeel_policy::testing::{TestCall, TestCallers};

    use super::*;

    const MONDAY: u64 = 4 * DAY;
    const SATURDAY: u64 = 2 * DAY;

    fn callers_at(day: u64, hour: u64) -> TestCallers<OfficeHours> {
        let mut callers = TestCallers::new(r#"{"rate": 2}"#).unwrap();
        callers.now = Duration::from_secs(day + hour * HOUR);
        callers
    }

    fn priority(decision: Decision) -> Option<u32> {
        let Decision::Admit(terms) = decision else { panic!("not admitted: {decision:?}") };
        terms.priority
    }

    #[test]
    fn what_is_over_the_rate_goes_on_at_a_low_priority() {
        let mut callers = callers_at(MONDAY, 9);
        let mut three_starts = |tenant| [(); 3].map(|()| priority(callers.call(&TestCall::start(tenant))));
        assert_eq!(three_starts("batch-etl"), [None, None, Some(5)]);
        assert_eq!(three_starts("shop"), [None; 3]);
    }

    #[test]
    fn large_requests_have_their_own_allowance() {
        let mut callers = callers_at(MONDAY, 16);
        let large = TestCall::start("batch-etl").with_size(200_000);
        assert_eq!(callers.offer(&large, 5), 1);
        assert!(matches!(callers.call(&large), Decision::Refuse(no) if no.reason.contains("after 17:00")));
        assert_eq!(priority(callers.call(&TestCall::start("batch-etl"))), None);
    }

    #[test]
    fn nights_and_weekends_have_no_limit() {
        let large = TestCall::start("batch-etl").with_size(200_000);
        for (day, hour) in [(MONDAY, 8), (MONDAY, 17), (SATURDAY, 12), (SATURDAY + DAY, 12)] {
            assert_eq!(callers_at(day, hour).offer(&large, 100), 100);
        }
    }

    #[test]
    fn bad_settings_are_refused() {
        for settings in [r#"{"opens": 18}"#, r#"{"rate": 0}"#, r#"{"low_priority": 0}"#] {
            assert!(TestCallers::<OfficeHours>::new(settings).is_err());
        }
    }
}
