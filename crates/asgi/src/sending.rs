//! What `send(message)` returns. A coroutine for each message would cost more than sending it.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::turns::Turns;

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
