//! Spreading connections over processes that share a listener.
//!
//! Every process hears of every connection, and left alone the quickest takes them all. So one
//! that is ahead of its share gives the others a head start, and takes only what they leave. That
//! keeps the shares even, yet no connection waits for a process that is busy or blocked.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use crate::listen::Listener;

const HEAD_START: Duration = Duration::from_millis(1);
/// A process may be ahead by an eighth of what it took in about this time, so that head starts
/// become rare as connections come faster.
const RECENT: Duration = Duration::from_millis(100);
/// How many connections beyond that are remembered, and evened out later.
const MEMORY: i64 = 16;

/// Counters in memory that all the processes on a listener share.
#[derive(Clone, Copy, Debug)]
pub struct Siblings {
    /// How many processes accept, this one included.
    pub count: &'static AtomicU64,
    /// How many connections they have accepted together.
    pub accepted: &'static AtomicU64,
}

impl Siblings {
    /// How many other processes accept.
    pub fn others(&self) -> u64 {
        self.count.load(Relaxed).saturating_sub(1)
    }
}

pub(crate) struct Turns {
    siblings: Siblings,
    /// The shared total when `lead` was last right.
    seen: u64,
    /// The sum, over the siblings, of how many more this process has accepted than each.
    lead: i64,
    recent: i64,
    recent_since: Instant,
    head_start: Option<Pin<Box<Sleep>>>,
    /// Connections that may be taken out of turn, because the siblings left one waiting.
    credit: i64,
}

impl Turns {
    pub(crate) fn new(siblings: Siblings) -> Self {
        let seen = siblings.accepted.load(Relaxed);
        let recent_since = Instant::now();
        Self { siblings, seen, lead: 0, recent: 0, recent_since, head_start: None, credit: 0 }
    }

    /// Ready when this process should try to accept, with whether that is out of turn.
    pub(crate) fn poll_turn(&mut self, cx: &mut Context<'_>, listeners: &[Listener]) -> Poll<bool> {
        if !self.is_ahead() || self.credit > 0 {
            self.head_start = None;
            return Poll::Ready(false);
        }
        if self.head_start.is_none() && listeners.iter().all(|l| l.poll_pending(cx).is_pending()) {
            return Poll::Pending;
        }
        ready!(
            self.head_start.get_or_insert_with(|| Box::pin(sleep(HEAD_START))).as_mut().poll(cx)
        );
        self.head_start = None;
        Poll::Ready(true)
    }

    /// Counts a connection. `left_over` is what [`poll_turn`](Self::poll_turn) gave.
    pub(crate) fn accepted(&mut self, left_over: bool) {
        self.siblings.accepted.fetch_add(1, Relaxed);
        self.seen += 1;
        self.lead += self.siblings.others() as i64;
        self.recent += 1;
        self.credit = if left_over { self.slack() } else { (self.credit - 1).max(0) };
    }

    fn is_ahead(&mut self) -> bool {
        let periods = self.recent_since.elapsed().div_duration_f32(RECENT) as u32;
        if periods > 0 {
            self.recent = self.recent.checked_shr(periods).unwrap_or(0);
            self.credit = 0;
            self.recent_since = Instant::now();
        }
        let total = self.siblings.accepted.load(Relaxed);
        let theirs = total.wrapping_sub(std::mem::replace(&mut self.seen, total)) as i64;
        let others = self.siblings.others() as i64;
        let bound = (self.slack() + MEMORY) * others;
        self.lead = (self.lead - theirs).clamp(-bound, bound);
        self.lead > self.slack() * others
    }

    fn slack(&self) -> i64 {
        self.recent / 8
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::net::TcpStream;

    use super::*;
    use crate::listen::{Listen, bind};

    fn processes<const N: usize>() -> [Turns; N] {
        let counter = |value| &*Box::leak(Box::new(AtomicU64::new(value)));
        let siblings = Siblings { count: counter(N as u64), accepted: counter(0) };
        [(); N].map(|()| Turns::new(siblings))
    }

    #[tokio::test(start_paused = true)]
    async fn the_quickest_gets_no_more_than_its_share() {
        for (gap, tolerance) in [(Duration::from_secs(1), 0), (Duration::ZERO, 100 / 8)] {
            let mut all = processes::<4>();
            let mut taken = [0_u32; 4];
            for _ in 0..400 {
                tokio::time::advance(gap).await;
                let first = all.iter_mut().position(|turns| !turns.is_ahead()).unwrap();
                all[first].accepted(false);
                taken[first] += 1;
            }
            assert!(taken.iter().all(|count| *count <= 100 + tolerance), "{taken:?}");
        }
    }

    #[tokio::test]
    async fn what_a_blocked_sibling_leaves_is_taken() {
        let socket = bind(&Listen::tcp("127.0.0.1", 0)).unwrap().sockets.remove(0);
        let listeners = [Listener::from_fd(socket).unwrap()];
        let [mut turns, _blocked] = processes();
        turns.accepted(false);
        assert!(poll_fn(|cx| Poll::Ready(turns.poll_turn(cx, &listeners))).await.is_pending());
        let _client = TcpStream::connect(listeners[0].local_address().to_string()).unwrap();
        assert!(poll_fn(|cx| turns.poll_turn(cx, &listeners)).await);
    }
}
