//! Keeps Python's garbage collector from running over and over on requests that are still alive.
//!
//! It runs when young objects pass a threshold, garbage or not. Requests that wait together pass it
//! with every batch, and each such run frees nothing and moves them toward a full collection. So the
//! threshold gets room for what the last run found alive, and the garbage that a run finds stays
//! about what it would be by default.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::types::{PyDict, PyModule};
use pyo3::{intern, prelude::*};

/// CPython's thresholds, before and from 3.13. Any other is the user's choice.
const DEFAULTS: [usize; 2] = [700, 2000];
/// The most room for one waiting request. What an app keeps for itself earns none.
const ROOM_PER_TASK: usize = 256;
/// The most for all. It bounds the garbage that piles up, once, when an app begins to make more.
const MOST_ROOM: usize = 20_000;

/// An entry in `gc.callbacks` for as long as its `with` block lasts. It is native, so that no
/// debugger steps into it and no thread takes the GIL in the middle of an allocation.
#[pyclass(frozen, module = "servery._native")]
pub struct Pacer {
    gc: Py<PyModule>,
    tasks: Py<PyDict>,
    default: usize,
    /// The threshold that this last set.
    own: AtomicUsize,
}

impl Pacer {
    /// Does nothing once someone else has set the threshold.
    fn replace(&self, py: Python<'_>, choose: impl FnOnce(usize) -> usize) -> PyResult<()> {
        let (gc, own) = (self.gc.bind(py), self.own.load(Relaxed));
        let next = choose(own);
        if next != own && DEFAULTS.contains(&self.default) && threshold(gc)? == own {
            self.own.store(next, Relaxed);
            gc.call_method1(intern!(py, "set_threshold"), (next,))?;
        }
        Ok(())
    }
}

#[pymethods]
impl Pacer {
    #[new]
    fn new(tasks: Bound<'_, PyDict>) -> PyResult<Self> {
        let gc = tasks.py().import("gc")?;
        let default = threshold(&gc)?;
        Ok(Self { gc: gc.unbind(), tasks: tasks.unbind(), default, own: default.into() })
    }

    fn __enter__(this: &Bound<'_, Self>) -> PyResult<()> {
        this.get().gc.bind(this.py()).getattr("callbacks")?.call_method1("append", (this,))?;
        Ok(())
    }

    #[pyo3(signature = (*_error))]
    fn __exit__(this: &Bound<'_, Self>, _error: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, pacer) = (this.py(), this.get());
        // The app may have cleared the list.
        _ = pacer.gc.bind(py).getattr("callbacks")?.call_method1("remove", (this,));
        pacer.replace(py, |_| pacer.default)
    }

    fn __call__(&self, phase: &str, run: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = run.py();
        let figure = |name| run.get_item(name)?.extract::<usize>();
        // A full collection says nothing of the young.
        if phase != "stop" || figure(intern!(py, "generation"))? == 2 {
            return Ok(());
        }
        let (freed, tasks) = (figure(intern!(py, "collected"))?, self.tasks.bind(py).len());
        let most = MOST_ROOM.min(tasks * ROOM_PER_TASK);
        self.replace(py, |young| self.default + young.saturating_sub(freed).min(most))
    }
}

fn threshold(gc: &Bound<'_, PyModule>) -> PyResult<usize> {
    gc.call_method0(intern!(gc.py(), "get_threshold"))?.get_item(0)?.extract()
}
