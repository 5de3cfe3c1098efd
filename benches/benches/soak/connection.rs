//! What an SDK behind a balancer has: a client that reconnects, and that can move on to another address.

use std::cell::Cell;
use std::net::SocketAddr;

use evenkeel_testbed::activities::Client;
use tonic::transport::Channel;

pub(crate) struct Connection {
    clients: Vec<Client>,
    current: Cell<usize>,
    /// Whether each call goes to the next address, and not only a call after a failure.
    spreads_calls: bool,
}

impl Connection {
    /// Makes a connection that stays with one address until a call fails.
    pub(crate) fn sticky(addresses: &[SocketAddr]) -> Self {
        let dial = |address: &SocketAddr| {
            Client::new(Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy())
        };
        Self { clients: addresses.iter().map(dial).collect(), current: Cell::new(0), spreads_calls: false }
    }

    /// Makes a connection that takes the addresses in turns.
    pub(crate) fn spreading(addresses: &[SocketAddr]) -> Self {
        Self { spreads_calls: true, ..Self::sticky(addresses) }
    }

    /// Returns the client for the next call.
    pub(crate) fn client(&self) -> Client {
        if self.spreads_calls {
            self.move_on();
        }
        self.clients[self.current.get()].clone()
    }

    pub(crate) fn move_on(&self) {
        self.current.set((self.current.get() + 1) % self.clients.len());
    }
}
