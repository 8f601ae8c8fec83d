//! Small dicts that each scope must have to itself, and that nearly no app keeps or changes.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::cursor::Cursor;

/// A value of `None` stands for an empty dict.
type Item = (Py<PyString>, Option<Py<PyString>>);

/// A dict in the template of scopes. It stays there while nothing could tell it from a new one.
pub struct Recycled {
    key: Py<PyString>,
    items: Vec<Item>,
    placed: Option<Py<PyDict>>,
}

impl Recycled {
    pub fn new(py: Python<'_>, key: &str, items: &[(&str, Option<&str>)]) -> Self {
        let text = |text| PyString::intern(py, text).unbind();
        let items = items.iter().map(|(key, value)| (text(key), value.map(text))).collect();
        Self { key: text(key), items, placed: None }
    }

    /// Sees to it that `template` has the dict as new, and that no scope has it.
    #[inline]
    pub fn place(&mut self, template: &Bound<'_, PyDict>) -> PyResult<()> {
        let py = template.py();
        if self.placed.as_ref().is_some_and(|dict| self.is_as_new(dict.bind(py))) {
            return Ok(());
        }
        let dict = PyDict::new(py);
        for (key, value) in &self.items {
            match value {
                Some(text) => dict.set_item(key, text)?,
                None => dict.set_item(key, PyDict::new(py))?,
            }
        }
        template.set_item(&self.key, &dict)?;
        self.placed.replace(dict.unbind()).into_iter().for_each(|old| old.drop_ref(py));
        Ok(())
    }

    #[inline]
    pub fn remove(&mut self, template: &Bound<'_, PyDict>) -> PyResult<()> {
        self.placed.take().map_or(Ok(()), |_| template.del_item(&self.key))
    }

    #[inline]
    fn is_as_new(&self, dict: &Bound<'_, PyDict>) -> bool {
        let is_empty = |value: &Bound<'_, PyAny>| {
            !is_shared(value) && value.cast_exact::<PyDict>().is_ok_and(|dict| dict.is_empty())
        };
        let cursor = Cursor::default();
        !is_shared(dict)
            && dict.len() == self.items.len()
            && self.items.iter().all(|(key, text)| {
                cursor.next_if(dict, key.bind(dict.py())).is_some_and(|value| {
                    text.as_ref().map_or_else(|| is_empty(&value), |text| value.is(text))
                })
            })
    }
}

/// Whether anything refers to it but its container and the caller.
#[inline]
fn is_shared(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: a `Bound` is a live object.
    unsafe { pyo3::ffi::Py_REFCNT(object.as_ptr()) > 2 }
}
