//! Keeps Python's garbage collector from running over and over on requests that are still alive.
//!
//! It runs when young objects pass a threshold, garbage or not. Requests that wait together pass it
//! with every batch, and each such run frees nothing and moves them toward a full collection. So the
//! threshold gets room for what the last run found alive, and beyond that only a little.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::types::{PyDict, PyModule, PyString};
use pyo3::{intern, prelude::*};

use crate::host::Host;

/// The most room for one waiting request. What an app keeps for itself earns none.
const ROOM_PER_TASK: usize = 256;
const MOST_ROOM: usize = 20_000;
/// The room for garbage is the default divided by this. Requests that are alive at a run leave
/// theirs to an older generation, where it stays longer.
const GARBAGE_DIVISOR: usize = 4;
/// Room that no batch has needed for this many turns is taken away, without waiting for a run.
const TURNS_REMEMBERED: u64 = 64;

/// An entry in `gc.callbacks` for as long as its `with` block lasts. It is native, so that no
/// debugger steps into it and no thread takes the GIL in the middle of an allocation.
#[pyclass(frozen, module = "servery._native")]
pub struct Pacer {
    gc: Py<PyModule>,
    tasks: Py<PyDict>,
    default: usize,
    /// The threshold that this last set.
    own: AtomicUsize,
    /// How many young objects the latest run began with.
    young: AtomicUsize,
    most_tasks: AtomicUsize,
}

impl Pacer {
    #[inline]
    pub fn after_turn(&self, py: Python<'_>, turn: u64) -> PyResult<()> {
        if self.own.load(Relaxed) == self.default {
            return Ok(());
        }
        let tasks = self.tasks.bind(py).len();
        let most_tasks = self.most_tasks.fetch_max(tasks, Relaxed).max(tasks);
        if !turn.is_multiple_of(TURNS_REMEMBERED) {
            return Ok(());
        }
        self.most_tasks.store(tasks, Relaxed);
        self.set(py, self.own.load(Relaxed), most_tasks)
    }

    /// Does nothing once someone else has set the threshold.
    fn set(&self, py: Python<'_>, wanted: usize, tasks: usize) -> PyResult<()> {
        let (gc, own) = (self.gc.bind(py), self.own.load(Relaxed));
        let next = wanted.clamp(self.default, self.default + MOST_ROOM.min(tasks * ROOM_PER_TASK));
        if next != own && self.first(intern!(py, "get_threshold"))? == own {
            self.own.store(next, Relaxed);
            self.most_tasks.fetch_max(self.tasks.bind(py).len(), Relaxed);
            gc.call_method1(intern!(py, "set_threshold"), (next,))?;
        }
        Ok(())
    }

    /// What a function of `gc` says of the youngest generation.
    fn first(&self, function: &Bound<'_, PyString>) -> PyResult<usize> {
        self.gc.bind(function.py()).call_method0(function)?.get_item(0)?.extract()
    }
}

#[pymethods]
impl Pacer {
    #[new]
    fn new(py: Python<'_>, host: &Host) -> PyResult<Py<Self>> {
        let default = if py.version_info() >= (3, 13) { 2000 } else { 700 };
        let (gc, tasks) = (py.import("gc")?.unbind(), host.tasks.clone_ref(py));
        let (own, young, most_tasks) = (default.into(), 0.into(), 0.into());
        let pacer = Py::new(py, Self { gc, tasks, default, own, young, most_tasks })?;
        _ = host.pacer.set(pacer.clone_ref(py));
        Ok(pacer)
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
        pacer.set(py, pacer.default, 0)
    }

    fn __call__(&self, phase: &str, run: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = run.py();
        let figure = |name| run.get_item(name)?.extract::<usize>();
        // A full collection says nothing of the young.
        if figure(intern!(py, "generation"))? == 2 {
            return Ok(());
        }
        if phase == "start" {
            // A free-threaded build can count below zero.
            self.young.store(self.first(intern!(py, "get_count")).unwrap_or(0), Relaxed);
            return Ok(());
        }
        let alive = self.young.load(Relaxed).saturating_sub(figure(intern!(py, "collected"))?);
        self.set(py, alive + self.default / GARBAGE_DIVISOR, self.tasks.bind(py).len())
    }
}
