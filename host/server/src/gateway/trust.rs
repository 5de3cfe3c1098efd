//! Who may enter the fleet view. The gateway checks no credential itself; it remembers upstream's verdicts.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderName};
use sha2::{Digest, Sha256};

/// Longer than the gap between two answers to an idle worker.
const LIFETIME: Duration = Duration::from_secs(600);
/// A busy caller's entry is renewed no more often than this.
const RENEW_AFTER: Duration = Duration::from_secs(10);
/// Past this, the entry that was renewed longest ago makes room.
const MAX_CALLERS: usize = 50_000;

/// A credential and a namespace, as a hash, so that no secret is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Caller([u8; 32]);

impl Caller {
    /// `namespace` must come from the message. Upstream authorises by that one, not by the header.
    pub(super) fn new(
        certificate: &[u8],
        headers: &HeaderMap,
        credential_headers: &[HeaderName],
        namespace: &str,
    ) -> Self {
        let mut hash = Sha256::new();
        let mut add = |part: &[u8]| {
            hash.update((part.len() as u32).to_le_bytes());
            hash.update(part);
        };
        add(certificate);
        add(namespace.as_bytes());
        for name in credential_headers {
            for value in headers.get_all(name) {
                add(name.as_ref());
                add(value.as_bytes());
            }
        }
        Self(hash.finalize().into())
    }
}

#[derive(Default)]
pub(super) struct Trust {
    renewed: HashMap<Caller, Instant>,
    by_age: BTreeSet<(Instant, Caller)>,
}

impl Trust {
    pub(super) fn is_trusted(&self, now: Instant, caller: Caller) -> bool {
        self.renewed.get(&caller).is_some_and(|&at| now.duration_since(at) < LIFETIME)
    }

    /// Upstream has answered OK.
    pub(super) fn grant(&mut self, now: Instant, caller: Caller) {
        if self.renewed.get(&caller).is_some_and(|&at| now.duration_since(at) < RENEW_AFTER) {
            return;
        }
        self.revoke(caller);
        while let Some(&(at, oldest)) = self.by_age.first()
            && (self.renewed.len() >= MAX_CALLERS || now.duration_since(at) >= LIFETIME)
        {
            self.revoke(oldest);
        }
        self.renewed.insert(caller, now);
        self.by_age.insert((now, caller));
    }

    /// Upstream has refused the credential.
    pub(super) fn revoke(&mut self, caller: Caller) {
        if let Some(at) = self.renewed.remove(&caller) {
            self.by_age.remove(&(at, caller));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trust_expires_and_the_oldest_makes_room() {
        let (mut trust, start) = (Trust::default(), Instant::now());
        let caller = |number: usize| Caller::new(&number.to_le_bytes(), &HeaderMap::new(), &[], "default");
        for number in 0..=MAX_CALLERS {
            trust.grant(start + Duration::from_micros(number as u64), caller(number));
        }
        assert_eq!([0, 1].map(|number| trust.is_trusted(start, caller(number))), [false, true]);
        let later = start + LIFETIME + Duration::from_secs(1);
        assert!(!trust.is_trusted(later, caller(1)));
        trust.grant(later, caller(0));
        assert_eq!((trust.renewed.len(), trust.by_age.len()), (1, 1));
    }
}
