//! What `send(message)` returns. A coroutine for each message would cost more than sending it.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyIterator, PyTuple};

use crate::turns::Turns;

/// An awaitable that is ready at once, however often it is awaited.
#[pyclass(frozen, subclass, module = "servery._native")]
pub struct Ready {
    spent_iterator: Py<PyIterator>,
}

#[pymethods]
impl Ready {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        Ok(Self { spent_iterator: PyTuple::empty(py).try_iter()?.unbind() })
    }

    fn __await__(&self) -> &Py<PyIterator> {
        &self.spent_iterator
    }
}

/// What became of a message.
pub enum Pushed {
    Taken,
    /// Taken, but its sender must wait for room, or let others run.
    MustWait,
    /// Not taken. An app that cancels its waits for room has to wait before it sends, or it could
    /// queue without end.
    NoRoom,
}

impl Pushed {
    #[inline]
    pub fn taken(must_wait: bool) -> Self {
        if must_wait { Self::MustWait } else { Self::Taken }
    }
}

/// Sends with `push` now, and returns something to await.
#[inline]
pub fn send<'py>(
    call: &Bound<'py, PyAny>,
    turns: &Turns,
    message: &Bound<'py, PyAny>,
    push: impl FnOnce() -> PyResult<Pushed>,
) -> PyResult<Bound<'py, PyAny>> {
    static SENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static WAIT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = call.py();
    let helpers = || py.import("servery._sending");
    if !turns.is_on_loop_thread() {
        // As in `run_coroutine_threadsafe(send(message), loop)`.
        return helpers()?.call_method1("send_later", (call, message));
    }
    match push() {
        Ok(Pushed::Taken) => SENT.import(py, "servery._sending", "SENT").cloned(),
        Ok(Pushed::MustWait) => WAIT.import(py, "servery._sending", "wait")?.call1((call,)),
        Ok(Pushed::NoRoom) => helpers()?.call_method1("wait_and_send", (call, message)),
        // Raised by the `await`, so that `gather(..., return_exceptions=True)` can catch it.
        Err(error) => helpers()?.call_method1("fail", (error.into_value(py),)),
    }
}
