//! Rate limits on dispatch, for a queue and for each of its fairness keys.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Record;
use crate::{QueueConfig, RateLimitSource};

/// Past this, the keys that owe least are forgiven their debt.
const MAX_KEYS: usize = 2000;
/// How often a blocked queue looks again, at the latest.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Limiter {
    /// From the newest poll.
    pub(super) worker_rate: Option<f64>,
    queue: Option<Bucket>,
    keys: HashMap<String, Bucket>,
}

/// A token bucket, as the tokens missing from a full one. It holds a second's worth, and at least one.
#[derive(Clone, Copy)]
struct Bucket {
    spent: f64,
    at: Instant,
}

impl Bucket {
    fn spent_by(bucket: Option<&Self>, now: Instant, rate: f64) -> f64 {
        let refilled = |bucket: &Self| {
            bucket.spent.min(rate.max(1.0)) - now.duration_since(bucket.at).as_secs_f64() * rate
        };
        bucket.map_or(0.0, refilled).max(0.0)
    }

    /// `None` if there is a token now.
    fn wait(bucket: Option<&Self>, now: Instant, rate: f64) -> Option<Duration> {
        let missing = Self::spent_by(bucket, now, rate) + 1.0 - rate.max(1.0);
        let wait = || {
            Duration::try_from_secs_f64(missing / rate).map_or(LONGEST_WAIT, |wait| wait.min(LONGEST_WAIT))
        };
        // Rounding must not make a wait that is over look a nanosecond short.
        (rate == 0.0 || missing > 1e-6).then(|| wait() + Duration::from_micros(1))
    }

    fn after(bucket: Option<&Self>, now: Instant, rate: f64, tokens: f64) -> Self {
        Self { spent: Self::spent_by(bucket, now, rate) + tokens, at: now }
    }
}

impl Limiter {
    pub(super) fn queue_rate(&self, config: &QueueConfig) -> Option<(f64, RateLimitSource)> {
        let configured =
            config.rate_limit.as_ref().map(|limit| (limit.per_second.into(), RateLimitSource::Config));
        configured.or(self.worker_rate.map(|rate| (rate, RateLimitSource::Worker)))
    }

    /// How long until the queue may dispatch; `None` if it may now.
    pub(super) fn queue_wait(&self, now: Instant, config: &QueueConfig) -> Option<Duration> {
        Bucket::wait(self.queue.as_ref(), now, self.queue_rate(config)?.0)
    }

    /// The same for this task's key.
    pub(super) fn key_wait(&self, now: Instant, config: &QueueConfig, task: &Record) -> Option<Duration> {
        let rate = key_rate(config, task)?;
        Bucket::wait(self.keys.get(&task.key), now, rate)
    }

    /// Spends a token on a task that goes out, or with -1, gets it back for one that did not start.
    pub(super) fn spend(&mut self, now: Instant, config: &QueueConfig, task: &Record, tokens: f64) {
        self.queue =
            self.queue_rate(config).map(|(rate, _)| Bucket::after(self.queue.as_ref(), now, rate, tokens));
        let Some(rate) = key_rate(config, task) else { return self.keys.clear() };
        let bucket = Bucket::after(self.keys.get(&task.key), now, rate, tokens);
        if self.keys.len() >= MAX_KEYS && !self.keys.contains_key(&task.key) {
            let mut keys: Vec<_> = self.keys.drain().collect();
            let debt = |bucket: &Bucket| Bucket::spent_by(Some(bucket), now, rate);
            keys.sort_unstable_by(|a, b| debt(&b.1).total_cmp(&debt(&a.1)).then_with(|| a.0.cmp(&b.0)));
            self.keys.extend(keys.into_iter().take(MAX_KEYS / 2));
        }
        self.keys.insert(task.key.clone(), bucket);
    }
}

fn key_rate(config: &QueueConfig, task: &Record) -> Option<f64> {
    Some(f64::from(config.key_rate_limit.as_ref()?.per_second) * config.weight(&task.key, task.weight))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RateLimit;

    #[test]
    fn a_crowd_of_keys_does_not_free_the_one_that_owes_most() {
        let (now, mut limiter) = (Instant::now(), Limiter::default());
        let config = QueueConfig { key_rate_limit: Some(RateLimit::new(2.0)), ..QueueConfig::default() };
        let task = |key: String| Record { key, ..Record::default() };
        limiter.spend(now, &config, &task("busy".into()), 2.0);
        (0..3 * MAX_KEYS).for_each(|key| limiter.spend(now, &config, &task(key.to_string()), 1.0));
        assert!(limiter.keys.len() <= MAX_KEYS);
        assert_eq!(limiter.key_wait(now, &config, &task("busy".into())).unwrap().as_millis(), 500);
    }
}
