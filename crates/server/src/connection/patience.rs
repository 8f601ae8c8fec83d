//! A timer that costs nothing until something has to wait.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

/// Times one wait after another.
#[derive(Debug, Default)]
pub(super) struct Patience {
    timer: Option<Pin<Box<Sleep>>>,
    is_running: bool,
}

impl Patience {
    /// Ready when `limit` has passed since the first call that followed progress or expiry.
    pub(super) fn poll_expired(&mut self, cx: &mut Context<'_>, limit: Duration) -> Poll<()> {
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(limit)));
        if !std::mem::replace(&mut self.is_running, true) {
            timer.as_mut().reset(Instant::now() + limit);
        }
        ready!(timer.as_mut().poll(cx));
        self.is_running = false;
        Poll::Ready(())
    }

    #[inline]
    pub(super) fn progress(&mut self) {
        self.is_running = false;
    }
}
