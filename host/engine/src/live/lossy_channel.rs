//! A queue that leads off the request path. When it is full it drops, and never makes the sender wait.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// The most that the waiting items may [weigh](crate::hook::HookKind::weight) together.
const MAX_WEIGHT: usize = 32_768;

pub(crate) fn lossy_channel<T>() -> (LossySender<T>, LossyReceiver<T>) {
    let (sender, receiver) = mpsc::channel();
    let load = Arc::<Load>::default();
    (LossySender { messages: sender, load: load.clone() }, LossyReceiver { messages: receiver, load })
}

pub(crate) struct LossySender<T> {
    messages: mpsc::Sender<Message<T>>,
    load: Arc<Load>,
}

pub(crate) struct LossyReceiver<T> {
    messages: mpsc::Receiver<Message<T>>,
    load: Arc<Load>,
}

enum Message<T> {
    Item { item: T, weight: usize },
    Wake,
}

#[derive(Default)]
struct Load {
    waiting_weight: AtomicUsize,
    dropped: AtomicU64,
}

impl<T> Clone for LossySender<T> {
    fn clone(&self) -> Self {
        Self { messages: self.messages.clone(), load: self.load.clone() }
    }
}

impl<T> LossySender<T> {
    /// Makes and sends the item if there is room for it, and returns whether there was.
    pub(super) fn offer(&self, weight: usize, make_item: impl FnOnce() -> T) -> bool {
        let add_weight = |waiting| Some(waiting + weight).filter(|&total| total <= MAX_WEIGHT);
        let has_room = self.load.waiting_weight.fetch_update(Relaxed, Relaxed, add_weight).is_ok();

        let is_sent = has_room && self.messages.send(Message::Item { item: make_item(), weight }).is_ok();
        if !is_sent {
            self.load.dropped.fetch_add(1, Relaxed);
        }
        is_sent
    }

    /// Ends the receiver's wait, even while other senders live on.
    pub(crate) fn wake_receiver(&self) {
        let _ = self.messages.send(Message::Wake);
    }
}

impl<T> LossyReceiver<T> {
    pub(crate) fn next(&self, timeout: Duration) -> Option<T> {
        let Ok(Message::Item { item, weight }) = self.messages.recv_timeout(timeout) else { return None };
        self.load.waiting_weight.fetch_sub(weight, Relaxed);
        Some(item)
    }

    /// The weight of the waiting items, which is at least their number.
    pub(crate) fn waiting_weight(&self) -> usize {
        self.load.waiting_weight.load(Relaxed)
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.load.dropped.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_is_counted_and_dropped() {
        let (sender, receiver) = lossy_channel();
        assert_eq!((0..5).filter(|_| sender.offer(MAX_WEIGHT / 3, || ())).count(), 3);
        assert_eq!((receiver.next(Duration::ZERO), receiver.dropped()), (Some(()), 2));
        assert!(sender.offer(MAX_WEIGHT / 3, || ()));
    }
}
