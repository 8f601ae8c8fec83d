//! The open connections, and what a stop needs to know of each.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use coarsetime::Instant;
use http::HeaderMap;
use parking_lot::Mutex;
use servery_lifespan_core::Leave;
use slab::Slab;
use tokio::sync::watch;

use super::state::Connection;

/// What a stop asks of connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Order {
    #[default]
    Serve,
    /// Make the next response the last.
    Finish,
    /// Finish, and say whether the stop must wait. It has waited since the time given.
    Drain(Leave, Instant),
    Close,
}

/// Every open connection of one server.
#[derive(Debug, Default)]
pub(crate) struct Registry {
    connections: Mutex<Slab<Arc<Connection>>>,
    /// Their number, for requests to read without the lock.
    count: AtomicUsize,
    order: Mutex<Order>,
    /// Spares requests the lock above until a stop begins.
    has_order: AtomicBool,
    /// How many connections a drain must wait for.
    holding: watch::Sender<usize>,
    /// Where idle connections go when this server is replaced.
    pub(crate) handover: OnceLock<OwnedFd>,
}

impl Registry {
    pub(crate) fn register(self: &Arc<Self>, fd: RawFd, headers: Arc<HeaderMap>) -> Registration {
        let connection = Arc::new(Connection::new(fd, headers));
        let key = self.connections.lock().insert(connection.clone());
        if self.order() != Order::Serve {
            connection.has_order.set(true);
        }
        self.count.fetch_add(1, Relaxed);
        self.set_holding(&connection, true);
        Registration { registry: self.clone(), connection, key }
    }

    #[inline]
    pub(crate) fn order(&self) -> Order {
        if self.has_order.load(Acquire) { *self.order.lock() } else { Order::Serve }
    }

    pub(crate) fn give(&self, order: Order) {
        *self.order.lock() = order;
        self.has_order.store(true, Release);
        for (_, connection) in &*self.connections.lock() {
            connection.has_order.set(true);
            connection.wake();
        }
    }

    pub(crate) fn set_holding(&self, connection: &Connection, holds: bool) {
        if connection.holds.swap(holds, Relaxed) != holds {
            self.holding.send_if_modified(|count| {
                *count = if holds { *count + 1 } else { *count - 1 };
                *count == 0
            });
        }
    }

    /// Makes a drain wait until the connection's socket is dropped, unless that has happened.
    pub(crate) fn hold_until_closed(&self, connection: &Connection) {
        let _listing = self.connections.lock();
        self.set_holding(connection, !connection.is_unlisted.get());
    }

    /// Waits until every connection is closed or has nothing that closing it would lose.
    pub(crate) async fn settled(&self) {
        _ = self.holding.subscribe().wait_for(|count| *count == 0).await;
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub(crate) fn upgraded(&self) -> usize {
        self.connections
            .lock()
            .iter()
            .filter(|(_, connection)| connection.is_upgraded.get())
            .count()
    }

    pub(crate) fn descriptors(&self) -> Vec<RawFd> {
        let sender = self.handover.get().map(AsRawFd::as_raw_fd);
        self.connections.lock().iter().map(|(_, connection)| connection.fd).chain(sender).collect()
    }
}

/// Keeps a connection listed. It lives in the socket, so it outlasts an upgrade.
#[derive(Debug)]
pub(crate) struct Registration {
    pub(super) registry: Arc<Registry>,
    pub(super) connection: Arc<Connection>,
    key: usize,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut connections = self.registry.connections.lock();
        connections.remove(self.key).is_unlisted.set(true);
        drop(connections);
        self.registry.count.fetch_sub(1, Relaxed);
        self.registry.set_holding(&self.connection, false);
    }
}
