//! A connection that was accepted while every worker is blocked, in case it asks for the health path.

use std::future::poll_fn;
use std::time::Duration;

use rustix::io::Errno;
use servery_lifespan_core::{Leave, Phase};
use tokio::time::{sleep, timeout};

use super::Shared;
use super::registry::Order;
use super::socket::Socket;
use crate::listen::handover::{self, Past};

/// The wait for a request's first bytes, and for room in the queue.
const WAIT: Duration = Duration::from_millis(50);

impl Shared {
    /// Whether a health check could be told from another request, and this worker may answer for
    /// the others: it would pass, or all are about to stop. Other requests must find room in the queue.
    pub(crate) fn can_triage(&self) -> bool {
        self.config.health_path.is_some()
            && self.config.tls.is_none()
            && self.registry.handover.get().is_some_and(handover::is_nearly_empty)
            && (self.handle.readiness().is_ok() || self.handle.phase() == Phase::Delaying)
    }

    /// Queues any other request, unread, for whichever worker is free first. Returns whether this
    /// worker is to serve the connection.
    #[cold]
    pub(super) async fn triage(&self, socket: &Socket) -> bool {
        let connection = &socket.registration.connection;
        let (Some(path), Some(sender)) = (&self.config.health_path, self.registry.handover.get())
        else {
            return true;
        };
        let mut start = vec![0; "OPTIONS ".len() + path.len() + 1];
        let peek = poll_fn(|cx| socket.stream.poll_peek(cx, &mut start));
        let length = match timeout(WAIT, peek).await {
            Ok(Ok(0) | Err(_)) => return false,
            Ok(Ok(length)) => length,
            Err(_silent) => 0,
        };
        let mut words = start[..length].split(|byte| b" ?".contains(byte));
        if words.nth(1) == Some(path.as_bytes()) && words.next().is_some() {
            // A later request on it would wait for this worker alone.
            connection.is_closing.set(true);
            return true;
        }
        // In a stop, the queue may have been emptied for the last time.
        while let Order::Serve | Order::Finish | Order::Drain(Leave::Retire, _) =
            self.registry.order()
        {
            match handover::send(sender, connection.socket(), Past::default()) {
                Ok(()) => return false,
                Err(Errno::AGAIN | Errno::TOOMANYREFS) => sleep(WAIT).await,
                Err(_) => break,
            }
        }
        true
    }
}
