//! A connection that was accepted while every worker is blocked, in case it asks for the health path.

use std::time::Duration;

use rustix::io::Errno;

use super::Shared;
use super::registry::Order;
use super::socket::Socket;
use super::watch::Watch;
use crate::listen::handover::{self, Past};

/// The wait for room in the queue.
const RETRY: Duration = Duration::from_millis(50);

impl Shared {
    /// Whether [`triage`](Self::triage) could tell a health check from another request.
    pub(crate) fn can_triage(&self) -> bool {
        self.config.health_path.is_some()
            && self.config.tls.is_none()
            && self.registry.handover.get().is_some()
    }

    /// Queues any other request, unread, for whichever worker is free first. Gives the socket back
    /// if this worker is to serve it.
    #[cold]
    pub(super) async fn triage(&self, socket: Socket, watch: &mut Watch) -> Option<Socket> {
        let (path, sender) = self.config.health_path.as_ref().zip(self.registry.handover.get())?;
        let mut start = vec![0; "HEAD ".len() + path.len() + 1];
        let peek = watch.over_bare(true, |cx| socket.stream.poll_peek(cx, &mut start));
        let length = peek.await.ok()?.ok()?;
        let mut words = start[..length].split(|byte| b" ?".contains(byte));
        if words.nth(1) == Some(path.as_bytes()) && words.next().is_some() {
            // A later request on it would wait for this worker alone.
            watch.connection.is_closing.set(true);
            return Some(socket);
        }
        // In a stop, the queue may have been emptied for the last time.
        while matches!(self.registry.order(), Order::Serve | Order::Finish) {
            match handover::send(sender, watch.connection.socket(), Past::default()) {
                Ok(()) => return None,
                Err(Errno::AGAIN | Errno::TOOMANYREFS) => tokio::time::sleep(RETRY).await,
                Err(_) => break,
            }
        }
        Some(socket)
    }
}
