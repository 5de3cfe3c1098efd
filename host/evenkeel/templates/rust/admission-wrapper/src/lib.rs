//! A built-in policy, except that requests over a size are refused.

use evenkeel_policy::admission::{Decision, Observation, Policy, Refused};
use serde::Deserialize;

type Base = BaseType;

/// What the operator writes, in TOML or JSON. An unknown key is refused.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The largest request, in bytes. By default there is no limit.
    max_bytes: Option<u32>,
    /// The built-in's own settings.
    base: <Base as Policy>::Settings,
}

pub struct MyPolicy {
    max_bytes: Option<u32>,
    base: Base,
}

impl Policy for MyPolicy {
    const NAME: &str = "{{name}}";
    type Settings = Settings;

    fn new(Settings { max_bytes, base }: Settings) -> Result<Self, String> {
        Ok(Self { max_bytes, base: Base::new(base)? })
    }

    fn decide(&self, seen: &Observation) -> Decision {
        let decision = self.base.decide(seen);
        match self.max_bytes {
            Some(max_bytes) if seen.size_bytes > max_bytes => Decision::Refuse(Refused {
                tenant: decision.tenant().unwrap_or(&seen.namespace).into(),
                reason: format!("a request may have {max_bytes} bytes; pass a reference to the data"),
                is_final: true,
            }),
            _ => decision,
        }
    }
}

evenkeel_policy::export_admission!(MyPolicy);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::{TestCall, TestCallers};

    use super::*;

    #[test]
    fn a_large_request_is_refused() {
        let mut call = TestCall::start("shop");
        call.size_bytes = 1001;
        assert_eq!(TestCallers::<MyPolicy>::new(r#"{"max_bytes": 1000}"#).unwrap().offer(&call, 1), 0);
    }

    #[test]
    fn with_no_limit_it_is_the_built_in() {
        let call = TestCall::start("shop");
        let own = TestCallers::<MyPolicy>::new("{}").unwrap().decide(&call);
        assert_eq!(own, TestCallers::<Base>::new("{}").unwrap().decide(&call));
    }
}
