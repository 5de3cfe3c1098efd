//! Wake-ups for long polls, by key.

use std::collections::HashMap;
use std::hash::Hash;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::shrink_if_sparse;

/// Keeps long polls by what they wait for. A key takes memory only while it has a [`Waiter`].
pub struct Waiters<K> {
    senders: Mutex<HashMap<K, watch::Sender<()>>>,
}

/// A waiter hears every wake since it was made. So make it first, then look at the state, then wait.
pub struct Waiter<'a, K: Eq + Hash> {
    waiters: &'a Waiters<K>,
    key: K,
    /// This is `None` only during the drop, which has to let go of the receiver under the lock.
    receiver: Option<watch::Receiver<()>>,
}

impl<K> Default for Waiters<K> {
    fn default() -> Self {
        Self { senders: Mutex::default() }
    }
}

impl<K: Clone + Eq + Hash> Waiters<K> {
    /// Starts to listen for this key.
    pub fn register(&self, key: K) -> Waiter<'_, K> {
        let receiver = Some(self.senders.lock().entry(key.clone()).or_default().subscribe());
        Waiter { waiters: self, key, receiver }
    }

    /// Wakes all who listen for this key.
    pub fn wake(&self, key: &K) {
        if let Some(sender) = self.senders.lock().get(key) {
            sender.send_replace(());
        }
    }
}

impl<K: Eq + Hash> Waiter<'_, K> {
    /// Waits for a wake that it has not yet seen.
    pub async fn woken(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            receiver.changed().await.expect("a key stays while it has a waiter");
        }
    }
}

impl<K: Eq + Hash> Drop for Waiter<'_, K> {
    fn drop(&mut self) {
        let mut keys = self.waiters.senders.lock();
        self.receiver = None;
        if keys.get(&self.key).is_some_and(watch::Sender::is_closed) {
            keys.remove(&self.key);
            shrink_if_sparse(&mut keys);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_wake_reaches_its_key_alone_and_the_last_waiter_takes_the_key_with_it() {
        let waiters = Waiters::default();
        let mut registered = ["a", "a", "b"].map(|key| waiters.register(key));
        waiters.wake(&"a");
        assert_eq!(
            registered.each_mut().map(|one| one.woken().now_or_never().is_some()),
            [true, true, false]
        );
        drop(registered);
        assert!(waiters.senders.lock().is_empty());
    }
}
