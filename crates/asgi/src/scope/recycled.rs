//! Small dicts that each scope must have to itself, and that nearly no app keeps or changes.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

/// A value of `None` stands for an empty dict.
type Item = (Py<PyString>, Option<Py<PyString>>);

/// Hands out the same dict again if nothing could tell it from a new one.
pub struct Recycled {
    items: Vec<Item>,
    last: Py<PyDict>,
}

impl Recycled {
    pub fn new(py: Python<'_>, items: &[(&str, Option<&str>)]) -> Self {
        let text = |text| PyString::intern(py, text).unbind();
        let items = items.iter().map(|(key, value)| (text(key), value.map(text))).collect();
        Self { items, last: PyDict::new(py).unbind() }
    }

    #[inline]
    pub fn get<'py>(&mut self, py: Python<'py>) -> PyResult<&Bound<'py, PyDict>> {
        if !self.is_as_new(self.last.bind(py)) {
            let dict = PyDict::new(py);
            for (key, value) in &self.items {
                match value {
                    Some(text) => dict.set_item(key, text)?,
                    None => dict.set_item(key, PyDict::new(py))?,
                }
            }
            drop(std::mem::replace(&mut self.last, dict.unbind()).into_bound(py));
        }
        Ok(self.last.bind(py))
    }

    #[inline]
    fn is_as_new(&self, dict: &Bound<'_, PyDict>) -> bool {
        let is_same = |((key, value), item): ((Bound<'_, PyAny>, Bound<'_, PyAny>), &Item)| {
            key.is(&item.0)
                && match &item.1 {
                    Some(text) => value.is(text),
                    // Its dict and this closure hold it.
                    None => {
                        holders(&value) == 2
                            && value.cast_exact::<PyDict>().is_ok_and(|inner| inner.is_empty())
                    }
                }
        };
        holders(dict) == 1
            && dict.len() == self.items.len()
            && dict.iter().zip(&self.items).all(is_same)
    }
}

#[inline]
fn holders(object: &Bound<'_, PyAny>) -> isize {
    // SAFETY: a `Bound` is a live object.
    unsafe { pyo3::ffi::Py_REFCNT(object.as_ptr()) }
}
