//! Lets Python call `send` without making a tuple of its argument, which pyo3 has no option for.
//!
//! A method would do that too, but could not be marked as a coroutine function.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Release};

use pyo3::panic::PanicException;
use pyo3::{ffi, prelude::*};

use crate::sending::{Sender, send};

/// Where CPython finds the function to call.
#[repr(transparent)]
pub struct Entry(ffi::vectorcallfunc);

impl Entry {
    /// For an instance of `T`, and of no other class.
    #[inline]
    pub fn of<T: Sender>() -> Self {
        Self(enter::<T>)
    }
}

/// Makes the object. The first of its class shows where all of them have their entry.
#[inline]
pub fn instance<T: Sender + Into<PyClassInitializer<T>>>(
    py: Python<'_>,
    value: T,
) -> PyResult<Bound<'_, T>> {
    let object = Bound::new(py, value)?;
    let class = object.as_any().get_type_ptr();
    // SAFETY: the class is alive, and a `c_ulong` is a `usize` on Unix. All its instances have one
    // layout, since it has no subclasses, so threads that race here write the same offset.
    unsafe {
        if ffi::PyType_HasFeature(class, ffi::Py_TPFLAGS_HAVE_VECTORCALL) == 0 {
            let offset = std::ptr::from_ref(object.get().entry()).addr() - object.as_ptr().addr();
            AtomicUsize::from_ptr((&raw mut (*class).tp_vectorcall_offset).cast())
                .store(offset, Release);
            AtomicUsize::from_ptr((&raw mut (*class).tp_flags).cast())
                .fetch_or(ffi::Py_TPFLAGS_HAVE_VECTORCALL as usize, Release);
        }
    }
    Ok(object)
}

/// # Safety
///
/// Only CPython may call it, as the vectorcall function of an instance of `T`.
unsafe extern "C" fn enter<T: Sender>(
    this: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    count: usize,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: the thread is attached, and the caller keeps `this` and `count` arguments alive.
    unsafe {
        Python::attach_unchecked(|py| {
            let this = Borrowed::from_ptr(py, this).cast_unchecked::<T>();
            let result = catch_unwind(AssertUnwindSafe(|| {
                if ffi::PyVectorcall_NARGS(count) == 1 && keywords.is_null() {
                    return send(&this, &Borrowed::from_ptr(py, *arguments));
                }
                // pyo3 makes sense of a keyword, or says what is wrong.
                let method = this.as_any().getattr("__call__")?;
                let result = ffi::PyObject_Vectorcall(method.as_ptr(), arguments, count, keywords);
                Bound::from_owned_ptr_or_err(py, result)
            }));
            match result.unwrap_or_else(|_| Err(PanicException::new_err("send() panicked"))) {
                Ok(value) => value.into_ptr(),
                Err(error) => {
                    error.restore(py);
                    null_mut()
                }
            }
        })
    }
}
