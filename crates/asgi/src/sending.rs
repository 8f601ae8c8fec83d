//! What `send(message)` returns. A coroutine for each message would cost more than sending it.

use pyo3::pyclass::boolean_struct::True;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyIterator, PyTuple};
use pyo3::{PyClass, prelude::*};

use crate::turns::Turns;
use crate::vectorcall::Entry;

/// A class whose instance is an app's `send`.
pub trait Sender: PyClass<Frozen = True> + Sync {
    /// A field of the instance.
    fn entry(&self) -> &Entry;

    fn turns(&self) -> &Turns;

    /// Takes a message. Returns whether the app must wait.
    fn push(&self, message: &Bound<'_, PyAny>) -> PyResult<bool>;
}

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

/// Sends now, and returns something to await.
#[inline]
pub fn send<'py>(
    call: &Bound<'py, impl Sender>,
    message: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    static SENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static WAIT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = call.py();
    let helpers = || py.import("servery._sending");
    if !call.get().turns().is_on_loop_thread() {
        // As in `run_coroutine_threadsafe(send(message), loop)`.
        return helpers()?.call_method1("send_later", (call, message));
    }
    match call.get().push(message) {
        Ok(false) => SENT.import(py, "servery._sending", "SENT").cloned(),
        Ok(true) => WAIT.import(py, "servery._sending", "wait")?.call1((call,)),
        // Raised by the `await`, so that `gather(..., return_exceptions=True)` can catch it.
        Err(error) => helpers()?.call_method1("fail", (error.into_value(py),)),
    }
}
