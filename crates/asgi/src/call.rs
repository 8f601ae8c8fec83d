//! The app's side of an HTTP exchange: what `receive()` and `send()` do.

mod response;

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use pyo3::types::{PyBytes, PyDict};
use pyo3::{intern, prelude::*};
use servery_server::Ticket;

use crate::exchange::{Exchange, Stage};
use crate::host::Host;
use crate::mailbox::Waiter;
use crate::sending;
use crate::turns::{self, Streak, Turns};

/// One call of the app. It is the app's `send`, and `servery._calls` gives it a `receive`.
#[pyclass(frozen, module = "servery._native")]
pub struct Call {
    pub host: Py<Host>,
    pub exchange: Arc<Exchange>,
    is_head: bool,
    own: Mutex<Own>,
}

/// What no tick needs.
#[derive(Default)]
struct Own {
    /// `None` once the app's task has ended.
    ticket: Option<Ticket>,
    /// Whether the host holds the task, which it need not when that ends without suspending.
    is_held: bool,
    /// The request's map, kept for the response so that hyper gets it back for the next request.
    spare_headers: Option<HeaderMap>,
    has_received: bool,
    has_seen_disconnect: bool,
    streak: Streak,
}

pub enum Received {
    Nothing,
    Body(Vec<Bytes>, usize, bool),
    Disconnect,
}

impl Call {
    #[inline]
    pub fn new(
        host: Py<Host>,
        exchange: Arc<Exchange>,
        ticket: Option<Ticket>,
        is_head: bool,
        spare_headers: HeaderMap,
    ) -> Self {
        let own = Own { ticket, spare_headers: Some(spare_headers), ..Own::default() };
        Self { host, exchange, is_head, own: Mutex::new(own) }
    }

    /// The ticket's id, if the task is still running and so must be held.
    #[inline]
    pub fn hold(&self) -> Option<usize> {
        let mut own = self.own.lock();
        own.is_held = true;
        own.ticket.as_ref().map(Ticket::id)
    }

    #[inline]
    pub fn turns(&self) -> &Turns {
        &self.host.get().turns
    }

    #[inline]
    pub fn must_yield(&self, py: Python<'_>) -> PyResult<bool> {
        self.turns().request(py)?;
        Ok(self.own.lock().streak.is_too_long(self.turns()))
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
        let mut own = self.own.lock();
        let may_yield = std::mem::replace(&mut own.has_received, true);
        let has_seen_disconnect = own.has_seen_disconnect;
        drop(own);
        if may_yield {
            let state = self.exchange.state.lock();
            let is_repeating =
                if state.is_over() { has_seen_disconnect } else { state.inbound.length > 0 };
            drop(state);
            if is_repeating && self.must_yield(py)? {
                return Ok(None);
            }
        }
        let message = PyDict::new(py);
        match self.take_received(py)? {
            Received::Nothing => return Ok(None),
            Received::Disconnect => {
                self.own.lock().has_seen_disconnect = true;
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

    pub fn readable(&self, py: Python<'_>) -> PyResult<Waiter> {
        let earlier = std::mem::take(&mut self.exchange.state.lock().inbound.readers);
        let mut waiters = turns::still_waiting(py, earlier);
        self.turns().wait(py, |waiter| {
            let mut state = self.exchange.state.lock();
            let inbound = &state.inbound;
            if state.is_over() || inbound.length > 0 || inbound.is_ended != inbound.is_delivered {
                self.exchange.mailbox.wake(&mut waiters);
                return Some(waiter);
            }
            state.inbound.readers.extend(waiters.into_iter().chain([waiter]));
            None
        })
    }
}

#[pymethods]
impl Call {
    /// The next message, or a future to await before asking again.
    fn poll(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.next_message(py)?.map_or_else(|| self.readable(py), |message| Ok(message.into()))
    }

    /// This is the app's `send`.
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        message: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let call = this.get();
        sending::send(this, call.turns(), message, || call.push(message))
    }

    pub fn writable(&self, py: Python<'_>) -> PyResult<Waiter> {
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
        let mut own = self.own.lock();
        let (Some(ticket), is_held) = (own.ticket.take(), own.is_held) else { return Ok(None) };
        drop(own);
        let mut state = self.exchange.state.lock();
        (state.is_finished, state.orphan) = (true, None);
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
        if is_held {
            self.host.get().release(py, &ticket)?;
        }
        Ok(complaint)
    }
}

impl Drop for Call {
    /// A task that is cancelled before its first step never gets to say that it has finished.
    #[inline]
    fn drop(&mut self) {
        if self.own.get_mut().ticket.is_some() {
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
