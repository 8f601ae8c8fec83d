//! What a task awaits until its connection has news.
//!
//! It is a future as far as `asyncio.Task` is concerned. A real one would cost more, and would put
//! the task's next step off for an iteration of the loop, past the write that ends this turn.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pyo3::types::IntoPyDict;
use pyo3::{intern, prelude::*};

#[pyclass(frozen, module = "servery._native")]
pub struct Waiter {
    #[pyo3(get, name = "_loop")]
    event_loop: Py<PyAny>,
    /// A resolved future, for the task to take its result from.
    resolved: Py<PyAny>,
    has_suspended: AtomicBool,
    is_done: AtomicBool,
    step: Mutex<Option<Step>>,
}

/// A task's next step. It takes the future that the task waited for.
struct Step {
    callback: Py<PyAny>,
    context: Py<PyAny>,
}

impl Waiter {
    pub fn new(event_loop: Py<PyAny>, resolved: Py<PyAny>) -> Self {
        let (has_suspended, is_done, step) = Default::default();
        Self { event_loop, resolved, has_suspended, is_done, step }
    }

    /// Runs the waiting task's next step, at once.
    pub fn resume(&self, py: Python<'_>) -> PyResult<()> {
        let Some(Step { callback, context }) = self.end() else { return Ok(()) };
        let arguments = (callback.into_bound(py), &self.resolved);
        context.into_bound(py).call_method1(intern!(py, "run"), arguments).map(drop)
    }

    fn end(&self) -> Option<Step> {
        self.is_done.store(true, Relaxed);
        self.step.lock().take()
    }
}

impl Step {
    /// Leaves it to a real future, and so to the loop.
    fn follow(self, future: &Bound<'_, PyAny>) -> PyResult<()> {
        let options = [("context", self.context)].into_py_dict(future.py())?;
        future.call_method("add_done_callback", (self.callback,), Some(&options)).map(drop)
    }
}

#[pymethods]
impl Waiter {
    fn __await__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(this: Bound<'_, Self>) -> Option<Bound<'_, Self>> {
        let has_suspended = this.get().has_suspended.load(Relaxed);
        this.get().has_suspended.store(true, Relaxed);
        (!has_suspended).then_some(this)
    }

    /// A task checks this, and clears it, to tell `await` from a bare `yield`.
    #[getter(_asyncio_future_blocking)]
    fn is_blocking(&self) -> bool {
        true
    }

    #[setter(_asyncio_future_blocking)]
    fn set_blocking(&self, _value: &Bound<'_, PyAny>) {}

    #[pyo3(signature = (callback, /, *, context))]
    fn add_done_callback(&self, callback: Bound<'_, PyAny>, context: Py<PyAny>) -> PyResult<()> {
        let (py, step) = (callback.py(), Step { callback: callback.unbind(), context });
        if self.done() {
            return step.follow(self.resolved.bind(py));
        }
        *self.step.lock() = Some(step);
        Ok(())
    }

    #[pyo3(signature = (msg = None))]
    fn cancel(&self, py: Python<'_>, msg: Option<Py<PyAny>>) -> PyResult<bool> {
        let Some(step) = self.end() else { return Ok(false) };
        let cancelled = self.event_loop.bind(py).call_method0(intern!(py, "create_future"))?;
        cancelled.call_method1(intern!(py, "cancel"), (msg,))?;
        step.follow(&cancelled).map(|()| true)
    }

    pub fn done(&self) -> bool {
        self.is_done.load(Relaxed)
    }
}

/// The tasks that wait for one thing. A tick may move them, but never looks at them.
#[derive(Default)]
pub struct Waiters(pub Vec<Py<Waiter>>);

impl Waiters {
    /// Leaves out the cancelled ones, which an app that polls would pile up. They hold no task, so
    /// dropping them runs no Python code.
    #[inline]
    pub fn push(&mut self, waiter: Py<Waiter>) {
        // Only when full, so that many tasks can wait at a cost in proportion.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|waiter| !waiter.get().done());
        }
        self.0.push(waiter);
    }
}
