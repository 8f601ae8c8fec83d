//! Reading a dict whose keys come in a known order, which is cheaper than looking them up.

use std::cell::Cell;
use std::ptr::null_mut;

use pyo3::sync::critical_section::with_critical_section;
use pyo3::types::{PyDict, PyString};
use pyo3::{ffi, prelude::*};

/// A place in a dict. Should the dict change, it still gives only a key's true value, or nothing.
#[derive(Default)]
pub struct Cursor(Cell<ffi::Py_ssize_t>);

impl Cursor {
    /// Takes the next item's value, if its key is this very object.
    #[inline]
    pub fn next_if<'py>(
        &self,
        dict: &Bound<'py, PyDict>,
        key: &Bound<'py, PyString>,
    ) -> Option<Bound<'py, PyAny>> {
        let (mut place, mut found, mut value) = (self.0.get(), null_mut(), null_mut());
        // SAFETY: CPython checks `place` against the dict, which cannot change in this section,
        // so `value` is alive until it is owned.
        let value = with_critical_section(dict, || unsafe {
            let is_item = ffi::PyDict_Next(dict.as_ptr(), &mut place, &mut found, &mut value) != 0;
            (is_item && found == key.as_ptr()).then(|| Bound::from_borrowed_ptr(dict.py(), value))
        })?;
        self.0.set(place);
        Some(value)
    }
}
