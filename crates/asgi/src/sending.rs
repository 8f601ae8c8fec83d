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

/// Sends with `push` now, and returns something to await. `push` says whether the sender must wait.
#[inline]
pub fn send<'py>(
    call: &Bound<'py, PyAny>,
    turns: &Turns,
    message: &Bound<'py, PyAny>,
    push: impl FnOnce() -> PyResult<bool>,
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
        Ok(false) => SENT.import(py, "servery._sending", "SENT").cloned(),
        Ok(true) => WAIT.import(py, "servery._sending", "wait")?.call1((call,)),
        // Raised by the `await`, so that `gather(..., return_exceptions=True)` can catch it.
        Err(error) => helpers()?.call_method1("fail", (error.into_value(py),)),
    }
}
