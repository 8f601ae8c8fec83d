//! Getting a turn on the app's event loop, and making a task wait for one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use pyo3::types::PyDict;
use pyo3::{intern, prelude::*};

use crate::mailbox::Work;
use crate::stacks::LoopThread;
use crate::standby::Standby;
use crate::waiter::Waiter;

/// How long a task may send or receive without letting others run.
const FAIR_SHARE: Duration = Duration::from_millis(1);
/// Sends and receives in one turn that are not timed. Most tasks make no more.
const UNTIMED: u64 = 2;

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
    created: Instant,
    /// A resolved future of the loop's.
    resolved: Py<PyAny>,
}

impl Turns {
    /// Call it on the loop's thread.
    pub fn new(event_loop: Bound<'_, PyAny>, standby: Arc<Standby>) -> PyResult<Self> {
        let (callback, options, is_due, count) = Default::default();
        let resolved = event_loop.call_method0("create_future")?;
        resolved.call_method1("set_result", (event_loop.py().None(),))?;
        Ok(Self {
            event_loop: event_loop.unbind(),
            standby,
            thread: LoopThread::current(),
            callback,
            options,
            is_due,
            count,
            created: Instant::now(),
            resolved: resolved.unbind(),
        })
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

    #[inline]
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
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

    /// Something for a task to await. `enlist` keeps it for whoever will have the news, or gives it
    /// back if the task only has to let others run.
    pub fn wait(
        &self,
        py: Python<'_>,
        enlist: impl FnOnce(Py<Waiter>) -> Option<Py<Waiter>>,
    ) -> PyResult<Py<Waiter>> {
        let waiter = Waiter::new(self.event_loop.clone_ref(py), self.resolved.clone_ref(py));
        let waiter = Py::new(py, waiter)?;
        if let Some(waiter) = enlist(waiter.clone_ref(py)) {
            self.standby.engine.mailbox.inbox.lock().push(Work::Wake(waiter));
            self.request(py)?;
        }
        Ok(waiter)
    }
}

/// How long a task has gone on within one turn. A lost update only makes it yield a little later.
#[derive(Default)]
pub struct Streak {
    turn: AtomicU64,
    calls: AtomicU64,
    /// Microseconds after the turns were created.
    began: AtomicU64,
}

impl Streak {
    /// Whether the task should let others run. The caller has requested a turn, so the count moves
    /// on as soon as the task suspends.
    #[inline]
    pub fn is_too_long(&self, turns: &Turns) -> bool {
        let turn = turns.count();
        let earlier = if self.turn.load(Relaxed) == turn { self.calls.load(Relaxed) } else { 0 };
        self.turn.store(turn, Relaxed);
        self.calls.store(earlier + 1, Relaxed);
        if earlier < UNTIMED {
            return false;
        }
        let now = turns.created.elapsed().as_micros() as u64;
        if earlier == UNTIMED {
            self.began.store(now, Relaxed);
        }
        Duration::from_micros(now.saturating_sub(self.began.load(Relaxed))) > FAIR_SHARE
    }
}
