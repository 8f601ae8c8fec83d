//! The native half of `servery._logs`.

use std::collections::HashMap;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};
use servery_cli::logs::relay::{self, Event};
use servery_cli::logs::{self, Access, Field, Level, Message};
use servery_server::access_log::LogContext;

use crate::mailbox::Mailbox;
use crate::settings::Settings;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(init_logs, module)?)?;
    module.add_function(wrap_pyfunction!(flush_logs, module)?)?;
    module.add_function(wrap_pyfunction!(route_logs, module)?)?;
    module.add_function(wrap_pyfunction!(relay_log_event, module)?)?;
    module.add_function(wrap_pyfunction!(log_error, module)?)?;
    module.add_function(wrap_pyfunction!(log_message, module)?)?;
    module.add_function(wrap_pyfunction!(log_access, module)?)?;
    module.add_function(wrap_pyfunction!(log_formatted, module)?)
}

/// The running request's context variables, for its response to carry, if Python handles access
/// lines. Filters read correlation and trace ids from them.
///
/// It may release the GIL to let the handlers catch up, so the caller must hold no lock.
#[inline]
pub fn access_context(py: Python<'_>, mailbox: &'static Mailbox) -> Option<LogContext> {
    relay::level(true).filter(|level| *level <= Level::INFO)?;
    if relay::is_crowded() {
        py.detach(relay::wait_for_room);
    }
    static COPY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let context = COPY.import(py, "contextvars", "copy_context").ok()?.call0().ok()?;
    Some(LogContext(Arc::new(Variables { context: Some(context.unbind()), mailbox })))
}

struct Variables {
    /// `None` only while this is dropped.
    context: Option<Py<PyAny>>,
    mailbox: &'static Mailbox,
}

impl Drop for Variables {
    /// Their values may have finalizers, which must not run in a tick.
    fn drop(&mut self) {
        if tokio::runtime::Handle::try_current().is_ok() {
            let context = self.context.take();
            self.mailbox.post(move |_| {
                drop(context);
                Ok(())
            });
        }
    }
}

/// Notices changes that the app has made to uvicorn's loggers while it runs.
pub fn refresh(py: Python<'_>) -> PyResult<()> {
    static REFRESH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    REFRESH.import(py, "servery._logs", "refresh")?.call0().map(drop)
}

/// Sets up the sink, and returns its level.
#[pyfunction]
fn init_logs(settings: &Settings) -> u8 {
    logs::init(&settings.0);
    Level::from(settings.0.log_level).0
}

#[pyfunction]
fn flush_logs(py: Python<'_>) {
    py.detach(logs::finish);
}

#[pyfunction]
fn route_logs(messages: Option<u8>, access: Option<u8>) {
    relay::route(messages.map(Level), access.map(Level));
}

/// Waits for one relayed event, and passes it to the function for its kind.
#[pyfunction]
fn relay_log_event(on_message: &Bound<'_, PyAny>, on_access: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = on_message.py();
    // Events are fetched only with the GIL, so the sink can still rescue them while we wait for it.
    match relay::fetch() {
        None => py.detach(relay::wait),
        Some(Event::Message(message)) => {
            let (whole, Message { level, text, detail, help, .. }) = (message.body(), message);
            on_message.call1((level.0, whole, text, detail, help))?;
        }
        Some(Event::Access(access, context)) => {
            let fields = PyDict::new(py);
            for (field, name) in Field::ALL {
                fields.set_item(name, String::from_utf8_lossy(access.get(field)))?;
            }
            let Access { status, duration_us, length, .. } = *access;
            let variables = context.as_ref().and_then(|it| it.0.downcast_ref::<Variables>());
            match variables.and_then(|variables| variables.context.as_ref()) {
                Some(context) => {
                    let arguments = (on_access, fields, status, duration_us, length);
                    context.bind(py).call_method1("run", arguments)?
                }
                None => on_access.call1((fields, status, duration_us, length))?,
            };
        }
    }
    Ok(())
}

/// Text as Python has it, which may hold lone surrogates.
type Text<'py> = Bound<'py, PyString>;

#[pyfunction]
fn log_message(
    level: u8,
    text: &Text<'_>,
    detail: &Text<'_>,
    help: &Text<'_>,
    fields: Vec<(String, String)>,
) {
    let [text, detail, help] = [text, detail, help].map(|text| text.to_string_lossy().into_owned());
    logs::write_message(&Message { detail, help, fields, ..Message::new(Level(level), text) });
}

#[pyfunction]
fn log_access(fields: HashMap<String, String>, status: u16, duration_us: u64, length: Option<u64>) {
    let mut access = Access::default();
    (access.status, access.duration_us, access.length) = (status, duration_us, length);
    for (field, name) in Field::ALL {
        access.set(field, fields.get(name).map_or(&[], String::as_bytes));
    }
    logs::write_access(&access);
}

#[pyfunction]
fn log_formatted(text: &Text<'_>, is_access: bool) {
    logs::write_formatted(&text.to_string_lossy(), is_access);
}

/// Takes a whole message: a headline, then perhaps a traceback, then perhaps a `help:` line.
#[pyfunction]
fn log_error(message: &str) {
    let (message, help) =
        message.rsplit_once("\n  help: ").map_or((message, None), |(m, h)| (m, Some(h)));
    let (headline, detail) = message.split_once('\n').unwrap_or((message, ""));
    tracing::error!(detail, help, "{headline}");
}
