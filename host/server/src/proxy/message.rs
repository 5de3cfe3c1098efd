//! A request or a response, as an interceptor sees it.

use std::sync::{Arc, OnceLock};

use http::HeaderMap;
use http::header::CONTENT_LENGTH;

use super::budget::{Budget, Purpose, Reservation};
use super::framing::{self, Unframed, Unread};
use super::pump::{Gathered, Watcher};

/// The headers and the first message of a request or a response, before they are sent on.
pub(crate) struct Message<'a> {
    pub(crate) headers: &'a mut HeaderMap,
    pub(super) gathered: &'a mut Gathered,
    pub(super) watcher: &'a mut Option<Watcher>,
    pub(super) budget: &'a Arc<Budget>,
    /// The most bytes that the message may inflate to.
    pub(super) limit: usize,
    /// Several interceptors may read a message, and it is inflated only once.
    pub(super) unframed: OnceLock<Result<Unframed, Unread>>,
}

impl Message<'_> {
    /// Whether no message came, as in a response that is an error.
    pub(crate) fn is_absent(&self) -> bool {
        self.gathered.bytes.is_empty()
    }

    /// Returns the message, with the edits made so far. One that cannot be read still goes on, as it came.
    pub(crate) fn read(&self) -> Result<Unframed, Unread> {
        self.unframed.get_or_init(|| framing::unframe(&self.gathered.bytes, self.headers, self.limit)).clone()
    }

    /// Returns the start of the body as it will be sent, with gRPC's prefix.
    pub(crate) fn bytes_so_far(&self) -> &[u8] {
        &self.gathered.bytes
    }

    /// Shows `watch` each later piece of the body on its way. `room` pays for what it keeps.
    pub(crate) fn watch_rest(&mut self, room: Reservation, watch: impl Fn(&[u8]) + Send + Sync + 'static) {
        let earlier = self.watcher.take();
        *self.watcher = Some(Box::new(move |bytes: &[u8]| {
            let _room = &room;
            if let Some(earlier) = &earlier {
                earlier(bytes);
            }
            watch(bytes);
        }));
    }

    /// Takes room from the client's budget, for an edit or for something else that is made of the message.
    pub(crate) fn reserve(&self, bytes: usize) -> Option<Reservation> {
        self.budget.reserve(bytes, Purpose::Inspection)
    }

    /// Replaces the message that was read as `old` with what `write` appends, which must fit in `room`.
    pub(crate) fn replace(&mut self, old: &Unframed, room: Reservation, write: impl FnOnce(&mut Vec<u8>)) {
        let framed = framing::frame(room.bytes(), write, &old.rest);
        *self.gathered = Gathered::prepaid(framed, room);
        self.unframed = OnceLock::new();
        self.headers.remove(CONTENT_LENGTH);
    }
}
