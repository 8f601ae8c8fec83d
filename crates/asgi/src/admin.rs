//! The admin listener of a server that has no supervisor.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pyo3::prelude::*;
use servery_server::metrics::Report;
use servery_server::{Handle, Phase, admin};

use crate::host::Host;
use crate::settings::Settings;
use crate::supervision::refusal;

#[pyclass(frozen, module = "servery._native")]
pub struct Admin {
    listener: Mutex<Option<admin::Admin>>,
    /// Empty while the app is imported.
    server: Arc<OnceLock<Handle>>,
}

#[pymethods]
impl Admin {
    #[new]
    fn new(py: Python<'_>, settings: &Settings) -> PyResult<Self> {
        let server = Arc::new(OnceLock::new());
        let watched = server.clone();
        let source = move || {
            let importing = || Report {
                phase: Phase::Starting.as_str().into(),
                live: true,
                ..Report::default()
            };
            let report = watched.get().map_or_else(importing, servery_cli::admin::report);
            std::future::ready(Some(report.into()))
        };
        let listener = servery_cli::admin::start(&settings.0, source)
            .map_err(|problem| refusal(py, problem))?;
        Ok(Self { listener: Mutex::new(listener), server })
    }

    fn watch(&self, host: &Host) {
        _ = self.server.set(host.server.clone());
    }

    fn close(&self) {
        self.listener.lock().take();
    }
}
