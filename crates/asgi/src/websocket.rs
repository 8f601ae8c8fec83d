//! The app's side of a WebSocket. Until the app accepts, and for a denial, it is an HTTP exchange.

mod channel;
mod message;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use http::{Response, StatusCode};
use parking_lot::{Mutex, MutexGuard};
use pyo3::exceptions::PyOSError;
use pyo3::types::PyDict;
use pyo3::{create_exception, prelude::*};
use servery_server::websocket::{Close, Handshake};

use self::channel::{Channel, State};
pub use self::message::adapt_scope;
use crate::call::{Call, Received};
use crate::message::{Message, refuse};
use crate::sending::Sender;
use crate::turns::Turns;
use crate::vectorcall::Entry;
use crate::waiter::Waiter;
use crate::{backlog, receiving, sending};

const POLICY_VIOLATION: u16 = 1008;

create_exception!(servery, ClientDisconnected, PyOSError, "`send()` on a closed WebSocket.");

/// One call of the app for a WebSocket. It has the methods of a [`Call`], and so its coroutines.
#[pyclass(frozen, module = "servery._native")]
pub struct WebSocketCall {
    pub http: Call,
    /// Until the app accepts.
    handshake: Mutex<Option<Box<Handshake>>>,
    /// From then on.
    channel: OnceLock<Arc<Channel>>,
    has_connected: AtomicBool,
    entry: Entry,
}

impl WebSocketCall {
    pub fn new(http: Call, handshake: Handshake) -> Self {
        let (channel, has_connected) = Default::default();
        let handshake = Mutex::new(Some(Box::new(handshake)));
        Self { http, handshake, channel, has_connected, entry: Entry::of::<Self>() }
    }

    fn accept(&self, message: &Message<'_>) -> PyResult<()> {
        let (subprotocol, extra_headers) = message::acceptance(message)?;
        if !self.http.is_answerable(message)? {
            return Err(disconnected());
        }
        let Some(handshake) = self.handshake.lock().take() else { return Ok(()) };
        let mut response = handshake.response(subprotocol);
        let own_headers = std::mem::replace(response.headers_mut(), extra_headers);
        response.headers_mut().extend(own_headers);

        let host = self.http.host.get();
        let upgrade = handshake.upgrade(host.server.stopping()).map(Result::ok);
        let channel = self.channel.get_or_init(|| Channel::new(self.http.exchange.mailbox));
        host.turns.standby.engine.handle.spawn(channel.clone().relay(upgrade));
        self.http.answer(message.py(), response)
    }

    fn deny(&self, message: &Message<'_>) -> PyResult<()> {
        let mut response = Response::default();
        *response.status_mut() = StatusCode::FORBIDDEN;
        self.http.answer(message.py(), response)
    }

    /// Returns whether the sender must wait.
    fn send(&self, channel: &Arc<Channel>, message: &Message<'_>) -> PyResult<bool> {
        let (py, data) = (message.py(), message::data(message)?);
        let mut state = channel.lock();
        if state.close.is_some() {
            return Err(disconnected());
        }
        if self.http.overflows(state.unwritten(), data.as_bytes().len()) {
            drop(state);
            backlog::report();
            self.close(py, Close { code: POLICY_VIOLATION, reason: "too far behind".into() })?;
            return Err(disconnected());
        }
        channel.queue(&mut state, data);
        let is_writable = state.is_writable();
        drop(state);
        if !is_writable {
            self.turns().flush(py)?;
            if !channel.lock().is_writable() {
                return Ok(true);
            }
        }
        self.http.must_yield(py)
    }

    /// Closing a closed socket does nothing, since apps do it in `finally` blocks.
    fn close(&self, py: Python<'_>, close: Close) -> PyResult<()> {
        let Some(mut channel) = self.channel.get().map(|channel| channel.lock()) else {
            return Ok(());
        };
        channel.close.get_or_insert(close);
        channel.wake_app(self.http.exchange.mailbox);
        self.wake_connection(py, channel)
    }

    fn wake_connection(&self, py: Python<'_>, mut channel: MutexGuard<'_, State>) -> PyResult<()> {
        self.http.exchange.wake_in_tick(&mut channel.connection);
        drop(channel);
        self.turns().request(py)
    }

    fn is_closed(&self) -> bool {
        match self.channel.get() {
            Some(channel) => channel.lock().close.is_some(),
            None => self.http.exchange.state.lock().is_over(),
        }
    }

    fn next_message<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        if !self.has_connected.load(Relaxed) {
            self.has_connected.store(true, Relaxed);
            return message::connect(py).map(Some);
        }
        let Some(channel) = self.channel.get() else {
            // A handshake's body means nothing, so only the end of the exchange is news.
            while let Received::Body(..) = self.http.take_received(py)? {}
            let is_due = self.is_closed() && !self.http.must_yield(py)?;
            return is_due.then(|| message::disconnect(py, &Close::LOST)).transpose();
        };
        let mut channel = channel.lock();
        if !channel.is_readable() || self.http.is_streak_too_long() {
            return Ok(None);
        }
        let was_paused = channel.inbound.is_full();
        let next = channel.inbound.pop().ok_or_else(|| channel.close.clone());
        match was_paused && !channel.inbound.is_full() {
            true => self.wake_connection(py, channel)?,
            false => drop(channel),
        }
        self.turns().request(py)?;
        match next {
            Ok(data) => message::receive(py, &data).map(Some),
            Err(close) => close.map(|close| message::disconnect(py, &close)).transpose(),
        }
    }

    fn readable(&self, py: Python<'_>) -> PyResult<Py<Waiter>> {
        let Some(channel) = self.channel.get() else { return self.http.readable(py) };
        self.turns().wait(py, |waiter| {
            let mut channel = channel.lock();
            if channel.is_readable() {
                return Some(waiter);
            }
            channel.readers.push(waiter);
            None
        })
    }
}

#[pymethods]
impl WebSocketCall {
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

    fn writable(&self, py: Python<'_>) -> PyResult<Py<Waiter>> {
        let Some(channel) = self.channel.get() else { return self.http.writable(py) };
        self.turns().wait(py, |waiter| {
            let mut channel = channel.lock();
            if channel.is_writable() {
                return Some(waiter);
            }
            channel.writers.push(waiter);
            None
        })
    }

    /// Closes with 1011. Returns whether `error` only says that this socket had closed already.
    fn fail(&self, error: &Bound<'_, PyAny>) -> PyResult<bool> {
        let is_expected = error.is_instance_of::<ClientDisconnected>() && self.is_closed();
        self.close(error.py(), Close::INTERNAL_ERROR)?;
        Ok(is_expected)
    }

    fn finish(&self, py: Python<'_>) -> PyResult<Option<&'static str>> {
        self.close(py, Close::NORMAL)?;
        let complaint = self.http.finish(py)?;
        Ok(complaint.map(|_| "ASGI callable returned without completing the WebSocket handshake."))
    }
}

impl Sender for WebSocketCall {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    #[inline]
    fn turns(&self) -> &Turns {
        self.http.turns()
    }

    #[inline]
    fn push(&self, message: &Bound<'_, PyAny>) -> PyResult<bool> {
        let message = Message::new(message)?;
        match (message.kind()?, self.channel.get()) {
            ("websocket.send", Some(channel)) => return self.send(channel, &message),
            ("websocket.close", Some(_)) => self.close(message.py(), message::close(&message)?)?,
            ("websocket.accept", None) => self.accept(&message)?,
            ("websocket.close", None) => self.deny(&message)?,
            ("websocket.http.response.start", None) => self.http.start_response(&message)?,
            ("websocket.http.response.body", None) => return self.http.send_body(&message),
            ("websocket.send", None) if self.is_closed() => return Err(disconnected()),
            (kind, Some(_)) => {
                return refuse(format_args!("the app sent '{kind}' after 'websocket.accept'"));
            }
            (kind, None) => {
                return refuse(format_args!("the app sent '{kind}' before 'websocket.accept'"));
            }
        }
        Ok(false)
    }
}

fn disconnected() -> PyErr {
    ClientDisconnected::new_err("the WebSocket is closed")
}
