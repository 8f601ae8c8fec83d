//! The app's `receive`: a coroutine function of `servery._calls`, bound to its call.

use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use pyo3::{ffi, prelude::*};

use crate::waiter::Waiter;

unsafe extern "C" {
    /// Part of CPython's API that pyo3 does not declare.
    fn PyMethod_New(function: *mut ffi::PyObject, this: *mut ffi::PyObject) -> *mut ffi::PyObject;
}

/// What `call.receive` would give if it were a method, without the lookup.
#[inline]
pub fn receive_of<'py>(call: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static RECEIVE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let receive = RECEIVE.import(call.py(), "servery._calls", "receive")?;
    // SAFETY: both objects are alive, and it returns a new reference or sets an error.
    unsafe {
        Bound::from_owned_ptr_or_err(call.py(), PyMethod_New(receive.as_ptr(), call.as_ptr()))
    }
}

/// What `receive` asks its call for: the next message, or something to await before asking again.
#[inline]
pub fn poll(
    message: Option<Bound<'_, PyDict>>,
    wait: impl FnOnce() -> PyResult<Py<Waiter>>,
) -> PyResult<Py<PyAny>> {
    message.map_or_else(|| wait().map(Py::into_any), |message| Ok(message.into()))
}
