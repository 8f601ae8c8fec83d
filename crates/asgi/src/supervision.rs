//! Becoming a supervisor, or one of its workers.

use std::ffi::OsString;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use pyo3::prelude::*;
use servery_cli::worker::{self, Assigned};
use servery_cli::{Problem, named};

use crate::settings::Settings;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("SUPERVISOR_SIGNALS", servery_cli::supervise::SIGNALS)?;
    module.add("TERMINAL_SIGNALS", servery_cli::supervise::TERMINAL_SIGNALS)?;
    module.add_function(wrap_pyfunction!(supervise, module)?)?;
    module.add_function(wrap_pyfunction!(release_name, module)?)?;
    module.add_function(wrap_pyfunction!(become_worker, module)?)?;
    module.add_function(wrap_pyfunction!(is_worker, module)?)?;
    module.add_function(wrap_pyfunction!(advise_spare, module)?)?;
    module.add_function(wrap_pyfunction!(blame_code, module)?)
}

/// The exception for a server that cannot start.
pub fn refusal(py: Python<'_>, Problem { message, help, .. }: Problem) -> PyErr {
    let text = help.map_or_else(|| message.clone(), |help| format!("{message}\n  help: {help}"));
    let error =
        py.import("servery._importer").and_then(|m| m.call_method1("AppLoadError", (text,)));
    error.map_or_else(|error| error, PyErr::from_value)
}

/// Runs `command` as the workers, each of which is given `context`. Returns the exit status.
#[pyfunction]
fn supervise(py: Python<'_>, settings: &Settings, command: Vec<OsString>, context: Vec<u8>) -> u8 {
    crate::memory::trim();
    py.detach(|| servery_cli::supervise::supervise(&settings.0, command, context))
}

/// For a program that goes on after its supervisor.
#[pyfunction]
fn release_name() {
    named::release();
}

type Assignment = (Settings, Vec<u8>, Vec<String>);

/// Waits for the settings, the context and the files just edited, if they ever come.
#[pyfunction]
fn become_worker(py: Python<'_>, link: RawFd) -> PyResult<Option<Assignment>> {
    // This raises for a number that is no open descriptor.
    py.import("os")?.call_method1("fstat", (link,))?;
    // SAFETY: it is open, and the supervisor passed it for this call alone.
    let socket = unsafe { OwnedFd::from_raw_fd(link) };
    let assigned = py.detach(|| worker::connect(socket))?;
    Ok(assigned.map(|Assigned { settings, context, changed }| {
        (Settings(Arc::new(settings)), context, changed)
    }))
}

#[pyfunction]
fn is_worker() -> bool {
    worker::link().is_some()
}

/// Gives the arguments for the process that will wait to be the next worker.
#[pyfunction]
fn advise_spare(arguments: Vec<String>) {
    worker::link().inspect(|link| link.advise_spare(arguments));
}

/// Tells a supervisor that stopping the old worker would not mend this import.
#[pyfunction]
fn blame_code() {
    worker::link().inspect(|link| link.blame_code());
}
