//! One coarse timer for all of a connection's deadlines.

mod drain;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use coarsetime::{Duration, Instant};
use tokio::task::unconstrained;
use tokio::time::{Sleep, sleep};

use self::drain::Part;
use super::Shared;
use super::registry::Order;
use super::state::{Connection, UNSENT_CHECK};

/// Unwanted input is read this long in all, so that a reset cannot destroy an early response.
const DISCARD_SECONDS: u64 = 30;
/// The same, for a client that sends nothing.
const DISCARD_SILENCE_SECONDS: u64 = 5;
/// How long an idle HTTP/2 peer has to acknowledge GOAWAY.
const GOAWAY_SECONDS: u64 = 1;
/// A connection with no deadline is still looked at this often.
const LONGEST_SLEEP_SECONDS: u64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    /// New, and has sent nothing.
    Silent,
    /// Part of a request's head, or of a TLS handshake, has come.
    Head,
    Busy,
    /// Every HTTP/2 response waits for the peer to open its window.
    Sending,
    /// The response is out, and the peer may still be sending.
    Discarding,
    Idle,
}

pub(super) struct Watch {
    shared: Arc<Shared>,
    pub(super) connection: Arc<Connection>,
    pub(super) is_http2: bool,
    pub(super) opened: Instant,
    is_lingering: bool,
    /// Neither TLS nor hyper has state for the socket, so another process could go on with it.
    is_bare: bool,
    /// A drain has waited for a response on it.
    was_awaited: bool,
    keep_alive: Duration,
    /// What the connection was last seen doing, and since when.
    seen: (Activity, u32),
    since: Instant,
    reads: u32,
    last_read: Instant,
    timer: Pin<Box<Sleep>>,
    armed_for: Option<Instant>,
}

impl Watch {
    pub(super) fn new(shared: Arc<Shared>, connection: Arc<Connection>) -> Self {
        let now = Instant::now();
        Self {
            keep_alive: shared.config.limits.keep_alive_timeout.into(),
            timer: Box::pin(sleep(std::time::Duration::ZERO)),
            shared,
            connection,
            is_http2: false,
            opened: now,
            is_lingering: false,
            is_bare: false,
            was_awaited: false,
            seen: (Activity::Silent, 0),
            since: now,
            reads: 0,
            last_read: now,
            armed_for: None,
        }
    }

    /// Runs `work` until it ends, or until the connection has to. The error is the activity that
    /// ran out of time, or `None` when the server closes.
    pub(super) async fn over<T>(
        &mut self,
        mut work: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Result<T, Option<Activity>> {
        poll_fn(|cx| match work(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => self.poll_expired(cx).map(Err),
        })
        .await
    }

    /// The same, for a wait for first bytes. If `is_bare`, the server may hand the socket over.
    pub(super) async fn over_bare<T>(
        &mut self,
        is_bare: bool,
        work: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Result<T, Option<Activity>> {
        self.is_bare = is_bare;
        let result = self.over(work).await;
        self.is_bare = false;
        result
    }

    pub(super) fn begin_linger(&mut self) {
        self.is_lingering = true;
    }

    pub(super) fn begin_goaway(&mut self) {
        self.keep_alive = Duration::from_secs(GOAWAY_SECONDS);
        self.since = Instant::now();
    }

    #[inline]
    fn activity(&self) -> Activity {
        let connection = &self.connection;
        let open = connection.open.load(Relaxed);
        if connection.is_write_blocked.get() {
            Activity::Busy
        } else if self.is_lingering {
            Activity::Discarding
        } else if open > 0 {
            match connection.sending.load(Relaxed) == open {
                true => Activity::Sending,
                false => Activity::Busy,
            }
        } else if connection.has_unread_input.get() {
            Activity::Discarding
        } else if connection.has_partial_head.get() && !self.is_http2 {
            Activity::Head
        } else if connection.advances.get() == 0 {
            Activity::Silent
        } else {
            Activity::Idle
        }
    }

    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Option<Activity>> {
        if self.armed_for.is_none() {
            self.connection.set_waker(cx.waker());
        }
        let seen = (self.activity(), self.connection.advances.get());
        let is_armed = self.armed_for.is_some() && !self.timer.is_elapsed();
        if seen.0 == Activity::Busy && is_armed && !self.connection.has_order.get() {
            // It has no deadline, so the clock can wait for whatever comes next.
            self.seen = seen;
            return Poll::Pending;
        }
        let now = Instant::now();
        if std::mem::replace(&mut self.seen, seen) != seen {
            self.since = now;
        }
        let reads = self.connection.reads.get();
        if std::mem::replace(&mut self.reads, reads) != reads {
            self.last_read = now;
        }

        let mut deadline = self.deadline();
        let mut next_look = None;
        match self.shared.registry.order() {
            Order::Serve | Order::Finish => {}
            Order::Close => return Poll::Ready(None),
            Order::Drain(leave, began) => match self.drain(leave, began, now, &mut deadline) {
                Part::HandedOver => return Poll::Ready(None),
                Part::Stays { until } => next_look = until,
            },
        }
        if deadline.is_some_and(|deadline| now >= deadline) {
            return Poll::Ready(Some(seen.0));
        }
        // An HTTP/2 stream's task finds its window shut without waking the connection.
        let patience = Duration::from(self.shared.config.limits.progress_timeout.max(UNSENT_CHECK));
        let longest = Duration::from_secs(LONGEST_SLEEP_SECONDS);
        let wake_at = deadline
            .unwrap_or_else(|| now + if self.is_http2 { patience.min(longest) } else { longest });
        self.arm(cx, now, next_look.map_or(wake_at, |look| look.min(wake_at)));
        Poll::Pending
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        let limits = &self.shared.config.limits;
        Some(match self.seen.0 {
            Activity::Busy => return None,
            Activity::Idle => self.since + self.keep_alive,
            Activity::Silent if self.is_http2 => {
                self.since + self.keep_alive.max(Duration::from_secs(GOAWAY_SECONDS))
            }
            Activity::Silent | Activity::Head => self.since + limits.request_head_timeout.into(),
            Activity::Sending => self.since + limits.progress_timeout.into(),
            Activity::Discarding => (self.since + Duration::from_secs(DISCARD_SECONDS))
                .min(self.since.max(self.last_read) + Duration::from_secs(DISCARD_SILENCE_SECONDS)),
        })
    }

    /// Deadlines mostly move later, so the timer is left alone until it fires too early.
    #[inline]
    fn arm(&mut self, cx: &mut Context<'_>, now: Instant, wake_at: Instant) {
        if self.armed_for.is_some_and(|armed| armed <= wake_at) && !self.timer.is_elapsed() {
            return;
        }
        self.armed_for = Some(wake_at);
        let wait = std::time::Duration::from(wake_at.duration_since(now));
        self.timer.as_mut().reset(tokio::time::Instant::now() + wait);
        // It is not polled again, and a task that has used up its share would not register it.
        if pin!(unconstrained(&mut self.timer)).poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::coop::poll_proceed;

    use super::*;
    use crate::{Config, Handle, Limits};

    pub(super) fn watch(config: Config) -> Watch {
        let shared = Shared::new(config.clone(), Handle::new(&config).0, false);
        Watch::new(Arc::new(shared), Arc::default())
    }

    #[tokio::test]
    async fn a_deadline_holds_after_a_poll_that_used_up_the_tasks_share() {
        let request_head_timeout = std::time::Duration::from_millis(50);
        let limits = Limits { request_head_timeout, ..Limits::default() };
        let mut watch = watch(Config { limits, ..Config::default() });
        let mut is_first = true;
        let busy_once = move |cx: &mut Context<'_>| {
            while is_first && let Poll::Ready(share) = poll_proceed(cx) {
                share.made_progress();
            }
            is_first = false;
            Poll::<()>::Pending
        };
        let task = tokio::spawn(async move { watch.over(busy_once).await });
        let ending = tokio::time::timeout(std::time::Duration::from_secs(30), task).await;
        assert_eq!(ending.unwrap().unwrap(), Err(Some(Activity::Silent)));
    }
}
