//! Tasks that were set aside, and what an operator can do with them.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::shared::guarded;
use crate::{ApplyError, BoxError, Receiver, Task};

/// The letters are counted after a change, but no more often than this.
const MIN_COUNT_INTERVAL: Duration = Duration::from_secs(1);
/// They are counted this often in any case, as others may change the store.
const MAX_COUNT_INTERVAL: Duration = Duration::from_secs(60);

/// A durable, bounded store for tasks that cannot be applied.
#[async_trait]
pub trait DeadLetters: Send + Sync + 'static {
    /// Keeps the task, once however often it comes. After an error, as when the store is full, the task
    /// holds back the ack and is offered again.
    async fn put(&self, stream: StreamId, task: &Task, reason: &str) -> Result<(), BoxError>;

    /// Returns the next letters after this number, in order: as many as is convenient, and none only at the end.
    async fn list(&self, after: i64) -> Result<Vec<DeadLetter>, BoxError>;

    /// Deletes these letters.
    async fn remove(&self, numbers: Vec<i64>) -> Result<(), BoxError>;

    /// Returns how many letters there are, for a metric. By default it lists them all.
    async fn count_letters(&self) -> Result<u64, BoxError> {
        let mut count = 0;
        let mut after = 0;
        loop {
            let letters = self.list(after).await?;
            let Some(last) = letters.last().filter(|last| last.number > after) else { return Ok(count) };
            after = last.number;
            count += letters.len() as u64;
        }
    }

    /// Returns how many letters that do not decode the store has met since it was opened, for a metric.
    fn damaged_letters(&self) -> u64 {
        0
    }
}

/// A task that was set aside.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The letter's number. Numbers are positive, rise, and are never used again.
    pub number: i64,
    /// The stream on which the task came.
    pub stream: StreamId,
    /// The task.
    pub task: Task,
    /// The task's last error.
    pub reason: String,
    /// When the task was set aside.
    pub at: SystemTime,
}

impl DeadLetter {
    /// Makes a letter for a store to return. The arguments are the fields, in their order.
    pub fn new(number: i64, stream: StreamId, task: Task, reason: impl Into<String>, at: SystemTime) -> Self {
        Self { number, stream, task, reason: reason.into(), at }
    }
}

/// Which dead letters to act on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeadLetterChoice {
    /// Every letter.
    All,
    /// The letters with these numbers.
    Numbers(BTreeSet<i64>),
    /// The letters of the namespace with this id or name.
    Namespace(String),
}

/// The result of [`Receiver::retry_dead_letters`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retried {
    /// How many letters were applied, and are gone from the store.
    pub applied: u64,
    /// How many letters failed again, and stay in the store.
    pub failed: u64,
    /// The error of the last letter that failed.
    pub last_error: Option<String>,
}

impl Receiver {
    /// See [`DeadLetters::list`].
    pub async fn dead_letters(&self, after: i64) -> Result<Vec<DeadLetter>, BoxError> {
        self.shared.dead_letters()?.list(after).await
    }

    /// The number of dead letters, as last counted. It is `None` with no store, and before the first count.
    #[doc(hidden)]
    pub fn dead_letter_count(&self) -> Option<u64> {
        *self.letter_count.lock()
    }

    /// Gives the chosen letters to the applier again, oldest first and one at a time. Each waits for
    /// the tasks of its workflow that are being applied, and later ones wait for it.
    pub async fn retry_dead_letters(&self, choice: &DeadLetterChoice) -> Result<Retried, BoxError> {
        let mut retried = Retried::default();
        let mut after = 0;
        while let Some(letters) = self.next_chosen(choice, &mut after).await? {
            for DeadLetter { number, stream, task, .. } in letters {
                if let Err(error) = self.shared.apply_alone(stream, &task).await {
                    retried.failed += 1;
                    retried.last_error = Some(error.to_string());
                } else {
                    self.remove_letters(vec![number]).await?;
                    retried.applied += 1;
                }
            }
        }
        Ok(retried)
    }

    /// Deletes the chosen letters for good, and returns how many there were.
    pub async fn purge_dead_letters(&self, choice: &DeadLetterChoice) -> Result<u64, BoxError> {
        let mut purged = 0;
        let mut after = 0;
        while let Some(letters) = self.next_chosen(choice, &mut after).await? {
            purged += letters.len() as u64;
            let numbers = letters.iter().map(|letter| letter.number).collect();
            self.remove_letters(numbers).await?;
        }
        Ok(purged)
    }

    async fn remove_letters(&self, numbers: Vec<i64>) -> Result<(), BoxError> {
        let removed = self.shared.dead_letters()?.remove(numbers).await;
        self.shared.dead_letters_changed.notify_one();
        removed
    }

    /// Keeps the count of the letters up to date, as a report cannot wait for the store.
    pub(super) async fn keep_counting_letters<Never>(&self) -> Never {
        let Ok(store) = self.shared.dead_letters() else { return std::future::pending().await };
        loop {
            let count =
                async { store.count_letters().await.map_err(|error| ApplyError::Retry(error.to_string())) };
            // If the store fails, the last count stands.
            if let Ok(count) = guarded(count).await {
                *self.letter_count.lock() = Some(count);
            }

            sleep(MIN_COUNT_INTERVAL).await;
            let _ = timeout(MAX_COUNT_INTERVAL, self.shared.dead_letters_changed.notified()).await;
        }
    }

    /// Returns the chosen letters of the next page, or `None` at the end. Moves `after` past that page.
    async fn next_chosen(
        &self,
        choice: &DeadLetterChoice,
        after: &mut i64,
    ) -> Result<Option<Vec<DeadLetter>>, BoxError> {
        let mut letters = self.dead_letters(*after).await?;
        let Some(last) = letters.last() else { return Ok(None) };
        *after = last.number;
        letters.retain(|letter| self.is_chosen(letter, choice));
        Ok(Some(letters))
    }

    fn is_chosen(&self, letter: &DeadLetter, choice: &DeadLetterChoice) -> bool {
        match choice {
            DeadLetterChoice::All => true,
            DeadLetterChoice::Numbers(numbers) => numbers.contains(&letter.number),
            DeadLetterChoice::Namespace(wanted) => {
                let id = &letter.task.namespace_id;
                wanted == id || self.shared.config.names.name(id).as_ref() == Some(wanted)
            }
        }
    }
}
