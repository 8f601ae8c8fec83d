//! Getting a turn on the app's event loop, and making a task wait for one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList};
use pyo3::{intern, prelude::*};

use crate::mailbox::{Waiter, Work};
use crate::stacks::LoopThread;
use crate::standby::Standby;

/// How long a task may send or receive without letting others run.
const FAIR_SHARE: Duration = Duration::from_millis(1);

pub struct Turns {
    pub event_loop: Py<PyAny>,
    pub standby: Arc<Standby>,
    pub thread: LoopThread,
    /// Takes a turn. `Host.attach` sets it.
    callback: parking_lot::Mutex<Option<Py<PyAny>>>,
    /// The context that turns run in, and so the one that each request's is copied from.
    options: OnceLock<Py<PyDict>>,
    /// A turn is under way or scheduled.
    is_due: AtomicBool,
    count: AtomicU64,
}

impl Turns {
    /// Call it on the loop's thread.
    pub fn new(event_loop: Py<PyAny>, standby: Arc<Standby>) -> Self {
        let (callback, options, is_due, count) = Default::default();
        Self {
            event_loop,
            standby,
            thread: LoopThread::current(),
            callback,
            options,
            is_due,
            count,
        }
    }

    #[inline]
    pub fn is_on_loop_thread(&self) -> bool {
        LoopThread::current() == self.thread
    }

    pub fn attach(&self, callback: Bound<'_, PyAny>, context: Bound<'_, PyAny>) -> PyResult<()> {
        let options = PyDict::new(context.py());
        options.set_item("context", context)?;
        _ = self.options.set(options.unbind());
        *self.callback.lock() = Some(callback.unbind());
        Ok(())
    }

    /// No turn is scheduled after this. It also breaks the cycle through the callback.
    pub fn detach(&self) {
        let _callback = self.callback.lock().take();
    }

    pub fn is_due(&self) -> bool {
        self.is_due.load(Relaxed)
    }

    pub fn begin(&self) {
        self.is_due.store(true, Relaxed);
        self.count.fetch_add(1, Relaxed);
    }

    pub fn end(&self) {
        self.is_due.store(false, Relaxed);
    }

    /// Call it after leaving anything in the mailbox from the Python side.
    #[inline]
    pub fn request(&self, py: Python<'_>) -> PyResult<()> {
        self.standby.stir();
        if self.is_due.load(Relaxed) {
            return Ok(());
        }
        let callback = self.callback.lock().as_ref().map(|callback| callback.clone_ref(py));
        let (Some(callback), Some(options)) = (callback, self.options.get()) else { return Ok(()) };
        self.event_loop.bind(py).call_method(
            intern!(py, "call_soon"),
            (callback,),
            Some(options.bind(py)),
        )?;
        self.is_due.store(true, Relaxed);
        Ok(())
    }

    /// Writes now what would otherwise wait for the next turn.
    pub fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.standby.tick();
        self.request(py)
    }

    /// A future for a task to await. `enlist` keeps it for whoever will have the news, or gives it
    /// back if the task only has to let others run.
    pub fn wait(
        &self,
        py: Python<'_>,
        enlist: impl FnOnce(Waiter) -> Option<Waiter>,
    ) -> PyResult<Waiter> {
        static FUTURE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let future = FUTURE.import(py, "asyncio", "Future")?.call0()?.unbind();
        if let Some(waiter) = enlist(future.clone_ref(py)) {
            self.standby.engine.mailbox.inbox.lock().push(Work::Wake(waiter));
            self.request(py)?;
        }
        Ok(future)
    }
}

/// Resolves the future and runs its task's next step at once. Left to the loop, that step would
/// come an iteration later, and miss the write that ends this turn.
pub fn resume(waiter: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = waiter.py();
    let set_result = || waiter.call_method1(intern!(py, "set_result"), (py.None(),)).map(drop);
    // Private, but a future without it, or with other than one callback, still gets resolved.
    let callbacks = waiter.getattr(intern!(py, "_callbacks")).ok();
    let only = callbacks.and_then(|callbacks| {
        let callbacks = callbacks.cast_into::<PyList>().ok().filter(|list| list.len() == 1)?;
        callbacks.get_item(0).ok()?.extract::<(Bound<'_, PyAny>, Bound<'_, PyAny>)>().ok()
    });
    let Some((step, context)) = only else {
        return if is_done(waiter)? { Ok(()) } else { set_result() };
    };
    waiter.call_method1(intern!(py, "remove_done_callback"), (&step,))?;
    set_result()?;
    context.call_method1(intern!(py, "run"), (step, waiter)).map(drop)
}

fn is_done(waiter: &Bound<'_, PyAny>) -> PyResult<bool> {
    waiter.call_method0(intern!(waiter.py(), "done"))?.is_truthy()
}

/// Leaves out cancelled waiters, which an app that polls would pile up.
pub fn still_waiting(py: Python<'_>, mut waiters: Vec<Waiter>) -> Vec<Waiter> {
    waiters.retain(|waiter| !is_done(waiter.bind(py)).unwrap_or(true));
    waiters
}

/// How long a task has gone on within one turn.
#[derive(Default)]
pub struct Streak(Option<(u64, Instant)>);

impl Streak {
    /// Whether the task should let others run. The caller has requested a turn, so the count moves
    /// on as soon as the task suspends.
    #[inline]
    pub fn is_too_long(&mut self, turns: &Turns) -> bool {
        let (turn, now) = (turns.count.load(Relaxed), Instant::now());
        match self.0 {
            Some((began_in, began)) if began_in == turn => now - began > FAIR_SHARE,
            _ => {
                self.0 = Some((turn, now));
                false
            }
        }
    }
}
