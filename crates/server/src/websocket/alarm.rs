//! Spares a future that is seldom ready from being polled for every message.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};

/// A future with a waker of its own, which remembers whether it has been woken.
pub(super) struct Alarm {
    future: Pin<Box<dyn Future<Output = ()> + Send>>,
    bell: Option<Arc<Bell>>,
}

struct Bell {
    has_rung: AtomicBool,
    task: Waker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Release);
        self.task.wake_by_ref();
    }
}

impl Alarm {
    pub fn new(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { future: Box::pin(future), bell: None }
    }

    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let is_silent =
            |bell: &Arc<Bell>| !bell.has_rung.load(Acquire) && bell.task.will_wake(cx.waker());
        if self.bell.as_ref().is_some_and(is_silent) {
            return Poll::Pending;
        }
        let bell = Arc::new(Bell { has_rung: AtomicBool::new(false), task: cx.waker().clone() });
        let polled = self.future.as_mut().poll(&mut Context::from_waker(&bell.clone().into()));
        self.bell = polled.is_pending().then_some(bell);
        polled
    }
}
