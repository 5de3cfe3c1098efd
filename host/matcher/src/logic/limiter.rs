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
    /// The limit that the newest poll asked for.
    pub(super) worker_rate: Option<f64>,
    /// The queue's bucket. One that is absent is full, here and in `keys`.
    queue: Option<TokenBucket>,
    keys: HashMap<String, TokenBucket>,
}

/// The limit in force on a whole queue.
pub(super) struct QueueRate {
    pub(super) per_second: f64,
    pub(super) source: RateLimitSource,
}

/// A token bucket, as the tokens missing from a full one. It holds a second's worth, and at least one.
#[derive(Clone, Copy)]
struct TokenBucket {
    spent: f64,
    at: Instant,
}

impl Limiter {
    /// Returns the configured limit, or else the one that the newest poll asked for.
    pub(super) fn queue_rate(&self, config: &QueueConfig) -> Option<QueueRate> {
        match &config.rate_limit {
            Some(limit) => {
                Some(QueueRate { per_second: limit.per_second.into(), source: RateLimitSource::Config })
            }
            None => Some(QueueRate { per_second: self.worker_rate?, source: RateLimitSource::Worker }),
        }
    }

    /// Returns how long it is until the queue may dispatch, or `None` if it may now.
    pub(super) fn queue_wait(&self, now: Instant, config: &QueueConfig) -> Option<Duration> {
        let rate = self.queue_rate(config)?;
        TokenBucket::wait(self.queue.as_ref(), now, rate.per_second)
    }

    /// Returns how long it is until this task's key may dispatch, or `None` if it may now.
    pub(super) fn key_wait(&self, now: Instant, config: &QueueConfig, task: &Record) -> Option<Duration> {
        let rate = key_rate(config, task)?;
        TokenBucket::wait(self.keys.get(&task.key), now, rate)
    }

    /// Spends a token on a task that goes out.
    pub(super) fn take_token(&mut self, now: Instant, config: &QueueConfig, task: &Record) {
        self.spend(now, config, task, 1.0);
    }

    /// Gives back the token of a task that did not start.
    pub(super) fn refund_token(&mut self, now: Instant, config: &QueueConfig, task: &Record) {
        self.spend(now, config, task, -1.0);
    }

    fn spend(&mut self, now: Instant, config: &QueueConfig, task: &Record, tokens: f64) {
        let queue_rate = self.queue_rate(config);
        self.queue = queue_rate
            .map(|rate| TokenBucket::after_spending(self.queue.as_ref(), now, rate.per_second, tokens));

        let Some(rate) = key_rate(config, task) else {
            self.keys.clear();
            return;
        };
        let bucket = TokenBucket::after_spending(self.keys.get(&task.key), now, rate, tokens);
        if self.keys.len() >= MAX_KEYS && !self.keys.contains_key(&task.key) {
            self.forget_least_indebted_keys(now, rate);
        }
        self.keys.insert(task.key.clone(), bucket);
    }

    /// Keeps only the half of the keys that owes most.
    fn forget_least_indebted_keys(&mut self, now: Instant, rate: f64) {
        let debt = |bucket: &TokenBucket| TokenBucket::spent_by(Some(bucket), now, rate);
        let mut keys: Vec<_> = self.keys.drain().collect();
        keys.sort_unstable_by(|(key, bucket), (other_key, other_bucket)| {
            debt(other_bucket).total_cmp(&debt(bucket)).then_with(|| key.cmp(other_key))
        });
        self.keys.extend(keys.into_iter().take(MAX_KEYS / 2));
    }
}

impl TokenBucket {
    fn capacity(rate: f64) -> f64 {
        rate.max(1.0)
    }

    /// Returns the tokens that are still missing at `now`.
    fn spent_by(bucket: Option<&Self>, now: Instant, rate: f64) -> f64 {
        let Some(bucket) = bucket else { return 0.0 };
        let refill = now.duration_since(bucket.at).as_secs_f64() * rate;
        (bucket.spent.min(Self::capacity(rate)) - refill).max(0.0)
    }

    /// Returns how long it is until there is a token, or `None` if there is one now.
    fn wait(bucket: Option<&Self>, now: Instant, rate: f64) -> Option<Duration> {
        let missing = Self::spent_by(bucket, now, rate) + 1.0 - Self::capacity(rate);
        // The two margins keep rounding from making a wait that is over look a nanosecond short.
        let must_wait = rate == 0.0 || missing > 1e-6;
        if !must_wait {
            return None;
        }

        let wait = Duration::try_from_secs_f64(missing / rate).unwrap_or(LONGEST_WAIT);
        Some(wait.min(LONGEST_WAIT) + Duration::from_micros(1))
    }

    fn after_spending(bucket: Option<&Self>, now: Instant, rate: f64, tokens: f64) -> Self {
        Self { spent: Self::spent_by(bucket, now, rate) + tokens, at: now }
    }
}

fn key_rate(config: &QueueConfig, task: &Record) -> Option<f64> {
    let limit = config.key_rate_limit.as_ref()?;
    Some(f64::from(limit.per_second) * config.weight(&task.key, task.weight))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RateLimit;

    #[test]
    fn a_crowd_of_keys_does_not_free_the_one_that_owes_most() {
        let now = Instant::now();
        let mut limiter = Limiter::default();
        let config = QueueConfig { key_rate_limit: Some(RateLimit::new(2.0)), ..QueueConfig::default() };
        let task = |key: String| Record { key, ..Record::default() };
        limiter.spend(now, &config, &task("busy".into()), 2.0);
        (0..3 * MAX_KEYS).for_each(|key| limiter.spend(now, &config, &task(key.to_string()), 1.0));
        assert!(limiter.keys.len() <= MAX_KEYS);
        assert_eq!(limiter.key_wait(now, &config, &task("busy".into())).unwrap().as_millis(), 500);
    }
}
