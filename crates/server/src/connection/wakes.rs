//! A waker for hyper whose wakes can be held back.
//!
//! hyper wakes its connection for each chunk that is taken from a request's body. After the last
//! it has nothing to do, and that poll would cost a small upload over 1% of its time.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Wake, Waker};

thread_local! {
    static IS_HOLDING: Cell<bool> = const { Cell::new(false) };
    static HELD: Cell<Option<Waker>> = const { Cell::new(None) };
}

struct Holdable(Waker);

impl Wake for Holdable {
    #[inline]
    fn wake(self: Arc<Self>) {
        match IS_HOLDING.replace(false) {
            true => HELD.set(Some(self.into())),
            false => self.0.wake_by_ref(),
        }
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.wake_by_ref();
    }
}

pub(super) fn holdable(task: &Waker) -> Waker {
    Arc::new(Holdable(task.clone())).into()
}

/// Runs `work`, and returns the first [`holdable`] waker that it would have woken.
#[inline]
pub(super) fn hold<T>(work: impl FnOnce() -> T) -> (T, Option<Waker>) {
    IS_HOLDING.set(true);
    let result = work();
    IS_HOLDING.set(false);
    (result, HELD.take())
}
