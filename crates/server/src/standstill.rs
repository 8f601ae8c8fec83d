//! Taking the connections that every process leaves waiting, in one that is blocked itself.

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Sleep, sleep};
use tokio_util::sync::PollSemaphore;

use crate::Siblings;
use crate::listen::{Accepted, Listener};

/// When no process has accepted for this long, all of them may be blocked.
const STANDSTILL: Duration = Duration::from_millis(100);
/// How many are held at once. The rest are safer in the backlog, where they take no descriptors
/// and outlive this process.
const PLACES: usize = 16;

pub(crate) struct Standstill {
    siblings: Siblings,
    /// The shared total when the wait began.
    wait: Option<(u64, Pin<Box<Sleep>>)>,
    places: PollSemaphore,
}

impl Standstill {
    pub(crate) fn new(siblings: Siblings) -> Self {
        Self { siblings, wait: None, places: PollSemaphore::new(Semaphore::new(PLACES).into()) }
    }

    pub(crate) fn end(&mut self) {
        self.wait = None;
    }

    /// The index of the listener, and what it gave.
    #[cold]
    pub(crate) fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
        listeners: &[Listener],
    ) -> Poll<(usize, io::Result<Accepted>)> {
        let bound = || listeners.iter().enumerate().filter(|(_, listener)| !listener.is_handover);
        while bound().any(|(_, listener)| listener.poll_pending(cx).is_ready()) {
            let total = self.siblings.accepted.load(Relaxed);
            let (earlier, timer) =
                self.wait.get_or_insert_with(|| (total, Box::pin(sleep(STANDSTILL))));
            ready!(timer.as_mut().poll(cx));
            let place = ready!(self.places.poll_acquire(cx));
            for (index, listener) in bound().filter(|_| *earlier == total) {
                if let Poll::Ready(mut accepted) = listener.poll_accept(cx) {
                    if let Ok((stream, _)) = &mut accepted {
                        stream.triage = place.map(Box::new);
                    }
                    return Poll::Ready((index, accepted));
                }
            }
            self.end();
        }
        Poll::Pending
    }
}
