//! What stock Temporal does: forward every suggestion, hold no poll, admit every call and throttle nobody.

use evenkeel_policy::{NoSettings, admission, dispatch, poller, throttle};

/// The `pass-through` policy, for every hook.
#[derive(Clone, Copy, Debug, Default)]
pub struct PassThrough;

impl poller::Policy for PassThrough {
    const NAME: &str = "pass-through";
    type Settings = NoSettings;
    type FleetMemory = ();
    type PoolMemory = ();

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }

    fn decide(&self, _: &poller::Observation, _: &mut (), _: &mut ()) -> poller::Decision {
        poller::Decision::forward()
    }
}

impl throttle::Policy for PassThrough {
    const NAME: &str = "pass-through";
    type Settings = NoSettings;
    type StreamMemory = ();
    type NamespaceMemory = ();

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }

    fn decide(&self, _: &throttle::Observation, _: &mut (), _: &mut [()]) -> Vec<String> {
        Vec::new()
    }
}

impl dispatch::Policy for PassThrough {
    const NAME: &str = "pass-through";
    type Settings = NoSettings;
    type FleetMemory = ();
    type WorkerMemory = ();

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }

    fn decide(&self, _: &dispatch::Observation, _: &mut (), _: &mut ()) -> dispatch::Decision {
        dispatch::Decision::pass()
    }
}

impl admission::Policy for PassThrough {
    const NAME: &str = "pass-through";
    type Settings = NoSettings;

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }

    fn decide(&self, _: &admission::Observation) -> admission::Decision {
        admission::Decision::Pass
    }
}

evenkeel_policy::export_admission!(PassThrough);
evenkeel_policy::export_dispatch!(PassThrough);
evenkeel_policy::export_poller!(PassThrough);
evenkeel_policy::export_throttle!(PassThrough);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::{TestFleet, TestStream};

    use super::*;

    #[test]
    fn forwards_whatever_the_skew() {
        let mut fleet = TestFleet::<PassThrough>::new("{}", &[74, 12]).unwrap();
        assert_eq!([fleet.offer(0, 1), fleet.offer(1, -1), fleet.offer(1, 0)], [1, -1, 0]);
    }

    #[test]
    fn lists_nobody() {
        let mut flood = throttle::Namespace::new("flood");
        flood.pending = 100_000;
        let mut stream = TestStream::<PassThrough>::new("{}").unwrap();
        assert!(stream.tick(&[flood, throttle::Namespace::new("quiet")]).is_empty());
    }
}
