//! The settings as Python sees them. `servery._config.Config` is the public face.

use std::ffi::OsString;
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyAttributeError, PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use serde_json::Value;
use servery_cli::{Invocation, SettingsError};
use servery_server::listen::{Bound, bind};

#[pyclass(frozen, module = "servery._native")]
pub struct Settings(pub Arc<servery_cli::Settings>);

#[pymethods]
impl Settings {
    /// Resolves keywords, each as a list of texts, over the variables and the files.
    #[new]
    fn new(keywords: Vec<(String, Vec<String>)>) -> PyResult<Self> {
        let settings = servery_cli::Settings::from_keywords(keywords).map_err(value_error)?;
        Ok(Self(Arc::new(settings)))
    }

    /// A setting's value, by any of its names.
    fn value(&self, py: Python<'_>, name: &str) -> PyResult<Py<PyAny>> {
        let unknown = || PyAttributeError::new_err(format!("there is no setting {name:?}"));
        match self.0.value(name).ok_or_else(unknown)? {
            Value::Array(items) => all_to_python(py, items)?.into_py_any(py),
            value => to_python(py, value),
        }
    }

    /// A copy for worker processes, which import `app` and unpickle `python_objects`.
    fn for_workers(&self, app: String, python_objects: Vec<u8>) -> Self {
        let settings = servery_cli::Settings::clone(&self.0);
        Self(Arc::new(servery_cli::Settings { app: Some(app), python_objects, ..settings }))
    }

    /// Raises `ValueError` if the TLS files cannot be used.
    fn check_tls(&self) -> PyResult<()> {
        let paths = [&self.0.ssl_certfile, &self.0.ssl_keyfile, &self.0.ssl_ca_certs];
        let mut files = paths.into_iter().flatten().flat_map(std::fs::metadata);
        // A pipe gives its content once, and the server needs that.
        if files.any(|file| file.file_type().is_fifo()) {
            return Ok(());
        }
        self.0.tls().map(drop).map_err(value_error)
    }

    /// A listening socket for the first address, which the caller owns. Raises `OSError`.
    fn bind(&self, py: Python<'_>) -> PyResult<RawFd> {
        let Bound { mut sockets, cleanup } = py
            .detach(|| bind(&self.0.listen()))
            .map_err(|error| PyOSError::new_err(format!("{error}; {}", error.help())))?;
        // A Unix socket's file stays, as with any socket that a program binds for itself.
        std::mem::forget(cleanup);
        Ok(sockets.swap_remove(0).into_raw_fd())
    }

    #[getter]
    fn is_log_level_given(&self) -> bool {
        self.0.is_log_level_given
    }

    #[getter]
    fn environment(&self) -> Vec<(String, String)> {
        self.0.environment.clone()
    }

    #[getter]
    fn python_objects(&self) -> &[u8] {
        &self.0.python_objects
    }

    #[getter]
    fn supervised(&self) -> bool {
        self.0.supervised()
    }
}

/// An exit status, or `"serve"` or `"check"` with the settings.
#[pyfunction]
pub fn interpret(py: Python<'_>, argv: Vec<OsString>) -> PyResult<Py<PyAny>> {
    match py.detach(|| servery_cli::interpret(argv)) {
        Invocation::Exit(status) => status.into_py_any(py),
        Invocation::Serve(settings) => ("serve", Settings(settings.into())).into_py_any(py),
        Invocation::Check(settings) => ("check", Settings(settings.into())).into_py_any(py),
    }
}

pub fn value_error(error: SettingsError) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn to_python(py: Python<'_>, value: Value) -> PyResult<Py<PyAny>> {
    match value {
        Value::Null | Value::Object(_) => Ok(py.None()),
        Value::Bool(value) => value.into_py_any(py),
        Value::Number(number) if number.is_f64() => number.as_f64().into_py_any(py),
        Value::Number(number) => number.as_i64().into_py_any(py),
        Value::String(text) => text.into_py_any(py),
        Value::Array(items) => PyTuple::new(py, all_to_python(py, items)?)?.into_py_any(py),
    }
}

fn all_to_python(py: Python<'_>, items: Vec<Value>) -> PyResult<Vec<Py<PyAny>>> {
    items.into_iter().map(|item| to_python(py, item)).collect()
}
