//! Steers one client away from an address that fails its calls.
//!
//! A call that is cancelled or times out may be the caller's own fault, so it cannot eject an address. It moves only
//! the calls of the connection that met it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use evenkeel_runtime::now;
use http::HeaderMap;
use parking_lot::Mutex;
use tonic::Code;

use super::backend::Lease;
use crate::proxy::Ending;

const MISSES_TO_AVOID: u32 = 2;
const AVOID_FOR: Duration = Duration::from_secs(10);
/// The most addresses that are remembered for one connection. The one that failed longest ago makes room.
const MAX_ADDRESSES: usize = 8;

/// The addresses at which a connection's latest calls got no answer, or UNAVAILABLE.
#[derive(Default)]
pub(in crate::proxy) struct Misses {
    /// The latest is last.
    runs: Vec<Run>,
}

/// The misses in a row at one address.
struct Run {
    address: SocketAddr,
    count: u32,
    last_at: Instant,
}

impl Misses {
    pub(super) fn avoids(&self, now: Instant, address: SocketAddr) -> bool {
        let run = self.runs.iter().find(|run| run.address == address);
        run.is_some_and(|run| run.count >= MISSES_TO_AVOID && now < run.last_at + AVOID_FOR)
    }

    fn missed(&mut self, now: Instant, address: SocketAddr) {
        let earlier = self.end_run(address);
        if self.runs.len() == MAX_ADDRESSES {
            self.runs.remove(0);
        }
        self.runs.push(Run { address, count: earlier.saturating_add(1), last_at: now });
    }

    /// Forgets the misses at an address, and returns how many there were.
    fn end_run(&mut self, address: SocketAddr) -> u32 {
        let index = self.runs.iter().position(|run| run.address == address);
        index.map_or(0, |index| self.runs.remove(index).count)
    }
}

/// A call that has gone upstream. When it is dropped, its outcome counts for or against its address.
///
/// One that the client cancels is a miss too, as that is all there is to see of a frontend that hangs.
pub(in crate::proxy) struct Attempt<'a> {
    lease: &'a Lease,
    misses: &'a Mutex<Misses>,
    code: Option<Code>,
}

impl<'a> Attempt<'a> {
    pub(in crate::proxy) fn new(lease: &'a Lease, misses: &'a Mutex<Misses>) -> Self {
        Self { lease, misses, code: None }
    }

    /// Takes upstream's status from the frame that ends the call.
    pub(in crate::proxy) fn ended_with(&mut self, trailers: &HeaderMap) {
        self.code = Ending::Upstream(trailers).upstream_code();
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let backend = &self.lease.backend;
        let change = {
            let mut health = backend.health.lock();
            if self.code == Some(Code::Ok) {
                health.answered(now());
            }
            match self.code {
                None | Some(Code::DeadlineExceeded) => None,
                Some(Code::Unavailable) => health.call_failed(now()),
                Some(_) => health.call_got_through(),
            }
        };
        if let Some(change) = change {
            change.log(backend.address);
        }

        if matches!(self.code, None | Some(Code::Unavailable | Code::DeadlineExceeded)) {
            self.misses.lock().missed(now(), backend.address);
            backend.needs_probe.notify_one();
        } else {
            self.misses.lock().end_run(backend.address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(port: usize) -> SocketAddr {
        SocketAddr::from(([127, 0, 0, 1], port as u16))
    }

    #[test]
    fn two_misses_in_a_row_avoid_an_address_for_a_while_and_one_more_renews_that() {
        let start = Instant::now();
        let mut misses = Misses::default();
        misses.missed(start, address(1));
        misses.end_run(address(1));
        misses.missed(start, address(1));
        assert!(!misses.avoids(start, address(1)));

        misses.missed(start, address(1));
        assert!(misses.avoids(start, address(1)) && !misses.avoids(start, address(2)));

        let later = start + AVOID_FOR;
        assert!(!misses.avoids(later, address(1)));
        misses.missed(later, address(1));
        assert!(misses.avoids(later, address(1)));
    }

    #[test]
    fn the_address_that_failed_longest_ago_makes_room() {
        let now = Instant::now();
        let mut misses = Misses::default();
        for port in 0..=MAX_ADDRESSES {
            misses.missed(now, address(port));
            misses.missed(now, address(port));
        }
        assert!(!misses.avoids(now, address(0)));
        assert!((1..=MAX_ADDRESSES).all(|port| misses.avoids(now, address(port))));
    }
}
