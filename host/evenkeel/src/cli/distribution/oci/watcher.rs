//! Looks at the same references round after round, and asks their registries as little as it can.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::http::RateLimited;
use super::{Artifact, Reference, Session};

/// The wait after a first refusal that names no time. It doubles with each further one.
const FIRST_WAIT: Duration = Duration::from_secs(60);
const MIN_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(3600);

/// It keeps only what the last round used, so the followed file bounds its size.
#[derive(Default)]
pub(crate) struct Watcher {
    references: HashMap<Reference, Watched>,
    backoffs: Backoffs,
}

#[derive(Default)]
struct Watched {
    /// What the reference stood for when its registry last answered.
    artifact: Option<Artifact>,
    is_used_this_round: bool,
    is_current_this_round: bool,
}

impl Watcher {
    pub(crate) fn begin_round(&mut self) {
        self.references.retain(|_, watched| watched.is_used_this_round);
        for watched in self.references.values_mut() {
            watched.is_used_this_round = false;
            watched.is_current_this_round = false;
        }

        let is_in_use = |registry: &String| self.references.keys().any(|used| used.registry == *registry);
        self.backoffs.0.retain(|registry, _| is_in_use(registry));
    }

    /// Returns what a reference stands for now. `held` is the artifact that the host runs for it, if any.
    pub(crate) fn find(
        &mut self,
        reference: &Reference,
        held: Option<Artifact>,
        now: Instant,
    ) -> anyhow::Result<Artifact> {
        let watched = self.references.entry(reference.clone()).or_default();
        watched.is_used_this_round = true;

        let fits = |held: &Artifact| reference.digest.is_none() || reference.digest == held.pinned.digest;
        let known = watched.artifact.clone().or(held.filter(fits));
        // What a digest stands for never changes.
        if let Some(known) = &known
            && (reference.digest.is_some() || watched.is_current_this_round)
        {
            return Ok(known.clone());
        }

        let found = self.backoffs.ask(reference, now, |session| match known {
            // Registries do not count a HEAD as a pull.
            Some(known) if session.manifest_digest(reference)? == known.pinned.digest => Ok(known),
            _ => Artifact::find(session, reference),
        })?;
        watched.artifact = Some(found.clone());
        watched.is_current_this_round = true;
        Ok(found)
    }

    pub(crate) fn pull(&mut self, artifact: &Artifact, now: Instant) -> anyhow::Result<Vec<u8>> {
        self.backoffs.ask(&artifact.pinned, now, |session| artifact.pull(session))
    }
}

/// The registries that have asked to be left alone, by name.
#[derive(Default)]
struct Backoffs(HashMap<String, Backoff>);

struct Backoff {
    since: Instant,
    wait: Duration,
}

impl Backoffs {
    /// Makes requests to a reference's registry, unless that is being left alone.
    fn ask<T>(
        &mut self,
        reference: &Reference,
        now: Instant,
        requests: impl FnOnce(&mut Session) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let answer =
            self.unless_waiting(&reference.registry, now, || requests(&mut Session::open(reference)?));
        answer.with_context(|| format!("cannot pull {reference}"))
    }

    fn unless_waiting<T>(
        &mut self,
        registry: &str,
        now: Instant,
        requests: impl FnOnce() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let last = self.0.get(registry);
        if let Some(backoff) = last
            && now < backoff.since + backoff.wait
        {
            return Err(RateLimited { retry_after: Some(backoff.wait) }.into());
        }

        let answer = requests();
        let Some(limited) = answer.as_ref().err().and_then(|error| error.downcast_ref::<RateLimited>())
        else {
            self.0.remove(registry);
            return answer;
        };

        let unasked_wait = last.map_or(FIRST_WAIT, |backoff| FIRST_WAIT.max(2 * backoff.wait));
        let wait = limited.retry_after.unwrap_or(unasked_wait).clamp(MIN_WAIT, MAX_WAIT);
        self.0.insert(registry.into(), Backoff { since: now, wait });
        Err(RateLimited { retry_after: Some(wait) }.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the minutes at which a registry that always refuses is asked, of the first 200.
    fn minutes_asked(retry_after: Option<Duration>) -> Vec<u32> {
        let start = Instant::now();
        let mut backoffs = Backoffs::default();
        let mut asked = Vec::new();
        for minute in 0..200 {
            let now = start + minute * Duration::from_secs(60);
            let refused = backoffs.unless_waiting::<()>("busy", now, || {
                asked.push(minute);
                Err(RateLimited { retry_after }.into())
            });
            assert!(refused.is_err());
            assert!(backoffs.unless_waiting("other", now, || Ok(())).is_ok());
        }
        asked
    }

    #[test]
    fn a_registry_is_left_alone_for_as_long_as_it_asks_or_ever_longer_up_to_an_hour() {
        assert_eq!(minutes_asked(None), [0, 1, 3, 7, 15, 31, 63, 123, 183]);
        assert_eq!(minutes_asked(Some(Duration::from_secs(50 * 60))), [0, 50, 100, 150]);
        assert_eq!(minutes_asked(Some(Duration::MAX)), [0, 60, 120, 180]);
    }
}
