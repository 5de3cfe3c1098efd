//! Who may enter the fleet view. The gateway checks no credential itself; it remembers upstream's verdicts.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use http::HeaderName;
use lru::LruCache;
use parking_lot::Mutex;
use tonic::Code;

use super::RequestNotes;
use crate::net::credential::Caller;
use crate::proxy::{Ending, Interceptor, Request, Verdict, Wants};
use crate::temporal::methods::Method;

/// How long upstream's OK counts for. This is longer than the gap between two answers to an idle worker.
const LIFETIME: Duration = Duration::from_secs(600);
/// A busy caller's entry is renewed no more often than this.
const RENEW_AFTER: Duration = Duration::from_secs(10);
/// Past this many callers, the entry that was renewed longest ago makes room.
const MAX_CALLERS: NonZeroUsize = NonZeroUsize::new(50_000).unwrap();

/// Fills in [`RequestNotes::is_trusted`], and learns from each ending what upstream thinks of the caller.
pub(super) struct Trust {
    credential_headers: Vec<HeaderName>,
    callers: Mutex<TrustedCallers>,
}

pub(super) struct TrustCall {
    method: Option<Method>,
    /// The caller is known once the request has been decoded.
    caller: Option<Caller>,
}

impl Trust {
    pub(super) fn new(credential_headers: Vec<HeaderName>) -> Self {
        Self { credential_headers, callers: Mutex::new(TrustedCallers::new()) }
    }
}

impl Interceptor for Trust {
    type Notes = RequestNotes;
    type State = TrustCall;

    fn start(&self, path: &str) -> TrustCall {
        TrustCall { method: Method::of(path), caller: None }
    }

    fn wants(&self, call: &TrustCall) -> Wants {
        Wants { request: call.method.is_some(), ending: call.caller.is_some(), ..Wants::NOTHING }
    }

    async fn on_request(
        &self,
        call: &mut TrustCall,
        request: &mut Request<'_>,
        notes: &mut RequestNotes,
    ) -> Verdict {
        if let Some(decoded) = &notes.request {
            let headers = &*request.message.headers;
            let caller =
                Caller::new(request.certificate, headers, &self.credential_headers, &decoded.namespace);
            let now = Instant::now();
            notes.is_trusted = self.callers.lock().is_trusted(now, caller);
            call.caller = Some(caller);
        }
        Verdict::Forward
    }

    fn on_end(&self, call: &mut TrustCall, ending: Ending<'_>) {
        let Some(caller) = call.caller else { return };
        // An authorizer may forbid the other methods, and still let the same caller take its tasks.
        let is_essential = matches!(call.method, Some(Method::PollWorkflow | Method::PollActivity));

        match ending.upstream_code() {
            Some(Code::Ok) => {
                let now = Instant::now();
                self.callers.lock().grant(now, caller);
            }
            Some(Code::Unauthenticated) => self.callers.lock().revoke(caller),
            Some(Code::PermissionDenied) if is_essential => self.callers.lock().revoke(caller),
            _ => {}
        }
    }
}

/// The callers that upstream has accepted lately.
pub(super) struct TrustedCallers {
    /// Lookups only peek, so the order of the entries is that of their renewals.
    renewed_at: LruCache<Caller, Instant>,
}

impl TrustedCallers {
    pub(super) fn new() -> Self {
        Self { renewed_at: LruCache::sparse(MAX_CALLERS) }
    }

    pub(super) fn is_trusted(&self, now: Instant, caller: Caller) -> bool {
        self.was_renewed_within(LIFETIME, now, caller)
    }

    /// Notes that upstream has answered OK.
    pub(super) fn grant(&mut self, now: Instant, caller: Caller) {
        if !self.was_renewed_within(RENEW_AFTER, now, caller) {
            self.remove_expired(now);
            self.renewed_at.put(caller, now);
        }
    }

    /// Notes that upstream has refused the credential.
    pub(super) fn revoke(&mut self, caller: Caller) {
        self.renewed_at.pop(&caller);
    }

    fn was_renewed_within(&self, period: Duration, now: Instant, caller: Caller) -> bool {
        self.renewed_at.peek(&caller).is_some_and(|&renewed_at| now.duration_since(renewed_at) < period)
    }

    fn remove_expired(&mut self, now: Instant) {
        while let Some((_, &renewed_at)) = self.renewed_at.peek_lru()
            && now.duration_since(renewed_at) >= LIFETIME
        {
            self.renewed_at.pop_lru();
        }
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;

    use super::*;

    #[test]
    fn trust_expires_and_the_oldest_makes_room() {
        let mut callers = TrustedCallers::new();
        let start = Instant::now();
        let caller = |number: usize| Caller::new(&number.to_le_bytes(), &HeaderMap::new(), &[], "default");
        for number in 0..=MAX_CALLERS.get() {
            callers.grant(start + Duration::from_micros(number as u64), caller(number));
        }
        assert_eq!([0, 1].map(|number| callers.is_trusted(start, caller(number))), [false, true]);

        let later = start + LIFETIME + Duration::from_secs(1);
        assert!(!callers.is_trusted(later, caller(1)));
        callers.grant(later, caller(0));
        assert_eq!(callers.renewed_at.len(), 1);
    }
}
