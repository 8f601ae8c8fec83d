//! The app's side of an HTTP exchange: what `receive()` and `send()` do.

mod response;

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::HeaderMap;
use pyo3::types::{PyBytes, PyDict};
use pyo3::{intern, prelude::*};

use crate::backlog::Backlog;
use crate::exchange::{Exchange, Stage};
use crate::host::Host;
use crate::lock::Lock;
use crate::sending::Sender;
use crate::turns::Streak;
use crate::vectorcall::Entry;
use crate::waiter::Waiter;
use crate::{receiving, sending};

/// One call of the app. It is the app's `send`, and its `receive` is bound to it.
#[pyclass(frozen, module = "servery._native")]
pub struct Call {
    pub host: Py<Host>,
    pub exchange: Arc<Exchange>,
    is_head: bool,
    /// The request's map, kept for the response so that hyper gets it back for the next request.
    spare_headers: Lock<Option<HeaderMap>>,
    /// Whether the host holds the task, which it need not when that ends without suspending.
    is_held: AtomicBool,
    is_finished: AtomicBool,
    has_received: AtomicBool,
    has_seen_disconnect: AtomicBool,
    streak: Streak,
    backlog: Backlog,
    entry: Entry,
}

pub enum Received {
    Nothing,
    Body(Vec<Bytes>, usize, bool),
    Disconnect,
}

impl Call {
    #[inline]
    pub fn new(host: Py<Host>, exchange: Arc<Exchange>, is_head: bool, spare: HeaderMap) -> Self {
        let (is_held, is_finished, has_received, has_seen_disconnect, streak) = Default::default();
        let spare_headers = Lock::new(Some(spare));
        Self {
            host,
            exchange,
            is_head,
            spare_headers,
            is_held,
            is_finished,
            has_received,
            has_seen_disconnect,
            streak,
            backlog: Backlog::default(),
            entry: Entry::of::<Self>(),
        }
    }

    /// Whether the task is still running, and so must be held.
    #[inline]
    pub fn hold(&self) -> bool {
        self.is_held.store(true, Relaxed);
        !self.is_finished()
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Relaxed)
    }

    #[inline]
    pub fn must_yield(&self, py: Python<'_>) -> PyResult<bool> {
        self.turns().request(py)?;
        Ok(self.is_streak_too_long())
    }

    /// [`must_yield`](Self::must_yield) for a caller that holds a lock, and requests the turn later.
    #[inline]
    pub fn is_streak_too_long(&self) -> bool {
        self.streak.is_too_long(self.turns())
    }

    /// See [`Backlog::overflows`].
    #[inline]
    pub fn overflows(&self, unwritten: usize, length: usize) -> bool {
        self.backlog.overflows(self.turns().count(), unwritten, length)
    }

    #[inline]
    pub fn take_received(&self, py: Python<'_>) -> PyResult<Received> {
        let mut state = self.exchange.state.lock();
        let is_over = state.is_over();
        let is_answered = is_over && !state.is_gone;
        let inbound = &mut state.inbound;
        // A body that arrived whole is delivered even if its client did not stay for the answer.
        let is_salvageable = inbound.is_ended && inbound.length > 0 && !is_answered;
        if is_over && !is_salvageable {
            return Ok(Received::Disconnect);
        }
        let received = if inbound.length > 0 || (inbound.is_ended && !inbound.is_delivered) {
            inbound.is_delivered = inbound.is_ended;
            Received::Body(
                std::mem::take(&mut inbound.chunks),
                std::mem::take(&mut inbound.length),
                !inbound.is_ended,
            )
        } else {
            inbound.is_wanted = true;
            Received::Nothing
        };
        let has_news = self.exchange.wake_in_tick(&mut inbound.pump);
        drop(state);
        if has_news {
            self.turns().request(py)?;
        }
        Ok(received)
    }

    /// The next message, or `None` if the caller must wait.
    fn next_message<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        // Never at the first message or the first disconnect: `Request.is_disconnected` asks inside
        // a cancelled scope, and takes any suspension for "still connected".
        if self.has_received.load(Relaxed) {
            let has_seen_disconnect = self.has_seen_disconnect.load(Relaxed);
            let state = self.exchange.state.lock();
            let is_repeating =
                if state.is_over() { has_seen_disconnect } else { state.inbound.length > 0 };
            drop(state);
            if is_repeating && self.must_yield(py)? {
                return Ok(None);
            }
        }
        self.has_received.store(true, Relaxed);
        let message = PyDict::new(py);
        match self.take_received(py)? {
            Received::Nothing => return Ok(None),
            Received::Disconnect => {
                self.has_seen_disconnect.store(true, Relaxed);
                message.set_item(intern!(py, "type"), intern!(py, "http.disconnect"))?;
            }
            Received::Body(chunks, length, has_more) => {
                message.set_item(intern!(py, "type"), intern!(py, "http.request"))?;
                message.set_item(intern!(py, "body"), join(py, &chunks, length)?)?;
                message.set_item(intern!(py, "more_body"), has_more)?;
            }
        }
        Ok(Some(message))
    }

    pub fn readable(&self, py: Python<'_>) -> PyResult<Py<Waiter>> {
        self.turns().wait(py, |waiter| {
            let mut state = self.exchange.state.lock();
            let inbound = &state.inbound;
            if state.is_over() || inbound.length > 0 || inbound.is_ended != inbound.is_delivered {
                return Some(waiter);
            }
            state.inbound.readers.push(waiter);
            None
        })
    }
}

#[pymethods]
impl Call {
    fn poll(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        receiving::poll(self.next_message(py)?, || self.readable(py))
    }

    /// This is the app's `send`.
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        message: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        sending::send(this, message)
    }

    pub fn writable(&self, py: Python<'_>) -> PyResult<Py<Waiter>> {
        self.turns().wait(py, |waiter| {
            let mut state = self.exchange.state.lock();
            if !state.outbound.is_full() {
                return Some(waiter);
            }
            state.outbound.writers.push(waiter);
            None
        })
    }

    /// Ends the call. Returns what to log if the app left a waiting client without its response.
    pub fn finish(&self, py: Python<'_>) -> PyResult<Option<&'static str>> {
        self.is_finished.store(true, Relaxed);
        let mut state = self.exchange.state.lock();
        if !std::mem::take(&mut state.is_running) {
            return Ok(None);
        }
        let _ticket = state.ticket.take();
        state.orphan = None;
        let complaint = match state.outbound.stage {
            _ if state.is_over() => None,
            Stage::Start => {
                response::answer_500(&mut state.outbound, self.is_head);
                Some("ASGI callable returned without starting response.")
            }
            _ => {
                state.outbound.stage = Stage::Aborted;
                Some("ASGI callable returned without completing response.")
            }
        };
        self.publish(py, state)?;
        if self.is_held.load(Relaxed) {
            self.host.get().release(py, self.exchange.id)?;
        }
        Ok(complaint)
    }
}

impl Drop for Call {
    /// A call whose task could not be made, or was dropped unstarted, still gets its answer.
    #[inline]
    fn drop(&mut self) {
        if !*self.is_finished.get_mut() {
            Python::try_attach(|py| _ = self.finish(py));
        }
    }
}

#[inline]
fn join<'py>(py: Python<'py>, chunks: &[Bytes], length: usize) -> PyResult<Bound<'py, PyBytes>> {
    match chunks {
        [] => Ok(PyBytes::new(py, b"")),
        [only] => Ok(PyBytes::new(py, only)),
        _ => PyBytes::new_with_writer(py, length, |writer| {
            Ok(chunks.iter().try_for_each(|chunk| writer.write_all(chunk))?)
        }),
    }
}
