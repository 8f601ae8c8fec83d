//! What ticks and Python leave for each other.

use std::sync::Arc;
use std::task::Waker;

use http::request::Parts;
use pyo3::prelude::*;
use servery_server::Gate;

use crate::exchange::Exchange;
use crate::lock::Lock;
use crate::waiter::{Waiter, Waiters};

/// Something for the loop thread to do in its next turn.
pub enum Work {
    /// Call the app.
    Start(Parts, Arc<Exchange>),
    /// Resume the task.
    Wake(Py<Waiter>),
    /// Anything that is not per request.
    Run(Box<dyn FnOnce(Python<'_>) -> PyResult<()> + Send>),
}

pub struct Mailbox {
    /// For Python. Whoever ran the tick that filled it sees to a turn.
    pub inbox: Lock<Vec<Work>>,
    /// Tasks with news from Python. Waking them inside a tick saves a system call each.
    pub outbox: Lock<Vec<Waker>>,
    /// For a task that outlasts its response.
    pub gate: Gate,
}

impl Mailbox {
    /// A few empty lists stay behind for each server, and spare each request a reference count.
    pub fn leak(gate: Gate) -> &'static Self {
        Box::leak(Box::new(Self { inbox: Lock::default(), outbox: Lock::default(), gate }))
    }

    #[inline]
    pub fn wake(&self, Waiters(waiters): &mut Waiters) {
        if !waiters.is_empty() {
            self.inbox.lock().extend(waiters.drain(..).map(Work::Wake));
        }
    }

    /// Call it inside a tick.
    pub fn post(&self, work: impl FnOnce(Python<'_>) -> PyResult<()> + Send + 'static) {
        self.inbox.lock().push(Work::Run(Box::new(work)));
    }
}
