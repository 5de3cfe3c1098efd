//! Lists a namespace that has many tasks pending, until it has been calm for a while.

use evenkeel_policy::throttle::{Observation, Policy};
use serde::{Deserialize, Serialize};

/// What the operator writes, in TOML or JSON. An unknown key is refused.
#[derive(Deserialize)]
#[serde(default)]
pub struct Settings {
    /// A namespace with this many unapplied tasks is listed.
    pending: u32,
    /// A namespace stays listed for this many ticks after its flood ends.
    calm_ticks: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { pending: 100, calm_ticks: 5 }
    }
}

/// What the host keeps for each namespace between calls, in up to 256 bytes.
#[derive(Default, Serialize, Deserialize)]
pub struct NamespaceMemory {
    ticks_left: u32,
}

pub struct MyPolicy {
    settings: Settings,
}

impl Policy for MyPolicy {
    const NAME: &str = "{{name}}";
    // Change this whenever a memory type changes.
    const MEMORY_LAYOUT: &str = "{{name}}/1";
    type Settings = Settings;
    type StreamMemory = ();
    type NamespaceMemory = NamespaceMemory;

    fn new(settings: Settings) -> Result<Self, String> {
        if settings.pending == 0 {
            return Err("`pending` must be at least 1".into());
        }
        Ok(Self { settings })
    }

    fn decide(&self, seen: &Observation, _stream: &mut (), memories: &mut [NamespaceMemory]) -> Vec<String> {
        // Throttling the only tenant would help nobody.
        let has_neighbors = seen.namespaces.len() > 1;

        let mut listed = Vec::new();
        for (namespace, memory) in seen.namespaces.iter().zip(memories) {
            if has_neighbors && namespace.pending >= self.settings.pending {
                memory.ticks_left = self.settings.calm_ticks;
                listed.push(namespace);
            } else if memory.ticks_left > 0 {
                memory.ticks_left -= 1;
                listed.push(namespace);
            }
        }

        listed.sort_by_key(|namespace| std::cmp::Reverse(namespace.pending));
        listed.into_iter().map(|namespace| namespace.id.clone()).collect()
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
    fn a_flood_is_listed_until_it_has_been_calm() {
        let mut stream = TestStream::<MyPolicy>::new(r#"{"calm_ticks": 1}"#).unwrap();
        let lists = [500, 0, 0].map(|count| stream.tick(&[pending("noisy", count), pending("quiet", 3)]));
        assert_eq!(lists, [vec!["noisy"], vec!["noisy"], vec![]]);
    }

    #[test]
    fn a_lone_tenant_is_not_listed() {
        let mut stream = TestStream::<MyPolicy>::new("{}").unwrap();
        assert!(stream.tick(&[pending("only", 500)]).is_empty());
    }

    #[test]
    fn bad_settings_are_refused() {
        for settings in [r#"{"pending": 0}"#, r#"{"pendng": 5}"#] {
            assert!(TestStream::<MyPolicy>::new(settings).is_err());
        }
    }
}
