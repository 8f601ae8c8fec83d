//! What `send(message)` returns. A coroutine for each message would cost more than sending it.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyIterator, PyTuple};

use crate::call::Call;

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
#[derive(PartialEq)]
#[pyclass(frozen, eq, module = "servery._native")]
pub enum Pushed {
    Taken,
    /// Taken, but its sender must wait for room, or let others run.
    MustWait,
    /// Not taken, since an earlier message still waits for room.
    NoRoom,
}

impl Pushed {
    #[inline]
    pub fn taken(must_wait: bool) -> Self {
        if must_wait { Self::MustWait } else { Self::Taken }
    }
}

/// Sends with `push`, and returns something to await. `object` is `call`, or holds it.
///
/// A message is taken at once, and the wait for room comes after. An app that cancels that wait, or
/// sends from several tasks, could queue without end. Once it finds no room, its messages line up.
#[inline]
pub fn send<'py>(
    object: &Bound<'py, PyAny>,
    call: &Call,
    message: &Bound<'py, PyAny>,
    push: impl FnOnce() -> PyResult<Pushed>,
) -> PyResult<Bound<'py, PyAny>> {
    static SENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static WAIT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = object.py();
    let helpers = || py.import("servery._sending");
    if !call.turns().is_on_loop_thread() {
        // As in `run_coroutine_threadsafe(send(message), loop)`.
        return helpers()?.call_method1("send_later", (object, message));
    }
    match if call.line.get(py).is_some() { Ok(Pushed::NoRoom) } else { push() } {
        Ok(Pushed::Taken) => SENT.import(py, "servery._sending", "SENT").cloned(),
        Ok(Pushed::MustWait) => WAIT.import(py, "servery._sending", "wait")?.call1((object,)),
        Ok(Pushed::NoRoom) => {
            let new_line = || py.import("asyncio")?.call_method0("Lock").map(Bound::unbind);
            let line = call.line.get_or_try_init(py, new_line)?;
            helpers()?.call_method1("send_in_turn", (object, message, line))
        }
        // Raised by the `await`, so that `gather(..., return_exceptions=True)` can catch it.
        Err(error) => helpers()?.call_method1("fail", (error.into_value(py),)),
    }
}
