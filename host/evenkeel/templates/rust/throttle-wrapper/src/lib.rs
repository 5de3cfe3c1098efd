//! A built-in policy, except that some namespaces are listed whenever they have tasks pending.

use evenkeel_policy::Pattern;
use evenkeel_policy::throttle::{Observation, Policy};
use serde::Deserialize;

type Base = BaseType;

/// What the operator writes, in TOML or JSON. An unknown key is refused.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Names or ids of the namespaces that should always give way.
    background: Vec<Pattern>,
    /// The built-in's own settings.
    base: <Base as Policy>::Settings,
}

pub struct MyPolicy {
    background: Vec<Pattern>,
    base: Base,
}

impl Policy for MyPolicy {
    const NAME: &str = "{{name}}";
    // The memory is the built-in's, so a swap between the two forgets nothing.
    const MEMORY_LAYOUT: &str = <Base as Policy>::MEMORY_LAYOUT;
    type Settings = Settings;
    type StreamMemory = <Base as Policy>::StreamMemory;
    type NamespaceMemory = <Base as Policy>::NamespaceMemory;

    fn new(Settings { background, base }: Settings) -> Result<Self, String> {
        Ok(Self { background, base: Base::new(base)? })
    }

    fn decide(
        &self,
        seen: &Observation,
        stream: &mut Self::StreamMemory,
        namespaces: &mut [Self::NamespaceMemory],
    ) -> Vec<String> {
        let mut listed = self.base.decide(seen, stream, namespaces);

        for namespace in seen.namespaces.iter() {
            if namespace.pending > 0 && namespace.matches_any(&self.background) {
                // The built-in may have listed it too. The host drops repeats.
                listed.push(namespace.id.clone());
            }
        }
        listed
    }
}

evenkeel_policy::export_throttle!(MyPolicy);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::TestStream;
    use evenkeel_policy::throttle::Namespace;

    use super::*;

    fn pending(id: &str, pending: u32) -> Namespace {
        let mut namespace = Namespace::new(id);
        namespace.pending = pending;
        namespace
    }

    #[test]
    fn a_background_namespace_is_listed_while_it_is_busy() {
        let mut stream = TestStream::<MyPolicy>::new(r#"{"background": ["batch-*"]}"#).unwrap();
        let seen = [pending("batch-1", 2), pending("batch-2", 0), pending("shop", 2)];
        assert_eq!(stream.tick(&seen), ["batch-1"]);
    }

    #[test]
    fn for_the_others_it_is_the_built_in() {
        let mut seen = [pending("noisy", 5000), pending("quiet", 2)];
        seen[0].oldest_pending_age = std::time::Duration::from_secs(3);

        let mut own = TestStream::<MyPolicy>::new("{}").unwrap();
        let mut base = TestStream::<Base>::new("{}").unwrap();
        assert_eq!(own.tick(&seen), base.tick(&seen));
    }

    #[test]
    fn an_unknown_setting_is_refused() {
        assert!(TestStream::<MyPolicy>::new(r#"{"base": {"unknown": 1}}"#).is_err());
    }
}
