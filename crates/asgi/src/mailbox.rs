//! What ticks and Python leave for each other.

use std::sync::Arc;
use std::task::Waker;

use http::request::Parts;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::exchange::Exchange;

/// An asyncio future that a task awaits. A tick may move it, but never look at it.
pub type Waiter = Py<PyAny>;

/// Something for the loop thread to do in its next turn.
pub enum Work {
    /// Call the app.
    Start(Parts, Arc<Exchange>),
    /// Resolve the future.
    Wake(Waiter),
    /// Anything that is not per request.
    Run(Box<dyn FnOnce(Python<'_>) -> PyResult<()> + Send>),
}

#[derive(Default)]
pub struct Mailbox {
    /// For Python. Whoever ran the tick that filled it sees to a turn.
    pub inbox: Mutex<Vec<Work>>,
    /// Tasks with news from Python. Waking them inside a tick saves a system call each.
    pub outbox: Mutex<Vec<Waker>>,
}

impl Mailbox {
    #[inline]
    pub fn wake(&self, waiters: &mut Vec<Waiter>) {
        if !waiters.is_empty() {
            self.inbox.lock().extend(waiters.drain(..).map(Work::Wake));
        }
    }

    /// Call it inside a tick.
    pub fn post(&self, work: impl FnOnce(Python<'_>) -> PyResult<()> + Send + 'static) {
        self.inbox.lock().push(Work::Run(Box::new(work)));
    }
}
