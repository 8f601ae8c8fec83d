//! One request and its response, between the connection's task and the app's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use http::{HeaderMap, Response};
use servery_server::{Orphan, Peer, Ticket};

use crate::lock::Lock;
use crate::mailbox::Mailbox;
use crate::waiter::Waiters;

/// Above this many bytes, in either direction, the producer waits.
pub const HIGH_WATER: usize = 64 * 1024;

pub struct Exchange {
    pub state: Lock<State>,
    pub mailbox: &'static Mailbox,
    pub peer: Arc<Peer>,
    /// The id of the request's ticket.
    pub id: usize,
}

#[derive(Default)]
pub struct State {
    pub inbound: Inbound,
    pub outbound: Outbound,
    /// The client can no longer be answered.
    pub is_gone: bool,
    /// The app's task has not ended.
    pub is_running: bool,
    /// See [`Exchange::keep_registered`].
    pub ticket: Option<Ticket>,
    pub orphan: Option<Orphan>,
}

#[derive(Default)]
pub struct Inbound {
    pub chunks: Vec<Bytes>,
    pub length: usize,
    /// Every chunk has been queued.
    pub is_ended: bool,
    /// The app has had the message with `more_body` false.
    pub is_delivered: bool,
    /// The app asked, and found nothing.
    pub is_wanted: bool,
    pub readers: Waiters,
    pub pump: Option<Waker>,
}

#[derive(Default)]
pub struct Outbound {
    pub stage: Stage,
    pub head: Option<Response<()>>,
    /// Large chunks, and whatever came before them.
    chunks: VecDeque<Bytes>,
    /// Small chunks that came last, joined so that they are written together.
    tail: Vec<u8>,
    length: usize,
    pub file: Option<(std::fs::File, u64)>,
    pub trailers: Option<Box<HeaderMap>>,
    /// What `content-length` still promises.
    pub promised: Option<u64>,
    /// HEAD, 204 and 304: what the app sends as the body is dropped.
    pub is_bodiless: bool,
    pub has_trailers: bool,
    /// The client did not say `TE: trailers`. Over HTTP/1, hyper sees to that itself.
    pub drops_trailers: bool,
    pub writers: Waiters,
    pub connection: Option<Waker>,
}

/// What the app may send next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Start,
    Body,
    Trailers,
    Complete,
    /// The app ended in the middle.
    Aborted,
}

impl State {
    #[inline]
    pub fn new(is_ended: bool, drops_trailers: bool) -> Self {
        let mut state = Self { is_running: true, ..Self::default() };
        (state.inbound.is_ended, state.outbound.drops_trailers) = (is_ended, drops_trailers);
        state
    }

    /// Whether `receive()` gives `http.disconnect`, and the rest of the request is of no use.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_gone || matches!(self.outbound.stage, Stage::Complete | Stage::Aborted)
    }
}

impl Outbound {
    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) {
        self.length += bytes.len();
        self.tail.extend_from_slice(bytes);
    }

    pub fn lend(&mut self, bytes: Bytes) {
        self.length += bytes.len();
        let tail = self.take_tail();
        self.chunks.extend(tail);
        self.chunks.push_back(bytes);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Bytes> {
        let chunk = self.chunks.pop_front().or_else(|| self.take_tail())?;
        self.length -= chunk.len();
        Some(chunk)
    }

    #[inline]
    fn take_tail(&mut self) -> Option<Bytes> {
        (!self.tail.is_empty()).then(|| std::mem::take(&mut self.tail).into())
    }

    /// Bytes that the connection has not taken yet.
    #[inline]
    pub fn queued(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.length > HIGH_WATER
    }
}

impl Exchange {
    /// Gives a task that is still running a ticket of its own; most have ended by now. Call it only
    /// from the response's future, since the admission layer keeps the id in use no longer than that.
    #[inline]
    pub fn keep_registered(&self, state: &mut State) {
        if state.is_running {
            state.ticket = self.mailbox.gate.ticket(self.id);
        }
    }

    /// Tells the app that its client has gone. It is never cancelled for that.
    pub fn disconnect(&self, state: &mut State) {
        state.is_gone = true;
        state.orphan = state.is_running.then(|| self.peer.connection.orphan());
        while state.outbound.pop().is_some() {}
        self.mailbox.wake(&mut state.inbound.readers);
        self.mailbox.wake(&mut state.outbound.writers);
        let wakers = [state.inbound.pump.take(), state.outbound.connection.take()];
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    /// Passes on what the app just sent. Returns whether that calls for a turn.
    #[inline]
    pub fn publish(&self, state: &mut State) -> bool {
        let mut has_news = false;
        if state.is_over() {
            has_news = !state.inbound.readers.0.is_empty();
            self.mailbox.wake(&mut state.inbound.readers);
            has_news |= self.wake_in_tick(&mut state.inbound.pump);
        }
        self.wake_in_tick(&mut state.outbound.connection) || has_news
    }

    /// Returns whether there was a task to wake.
    #[inline]
    pub fn wake_in_tick(&self, task: &mut Option<Waker>) -> bool {
        task.take().map(|waker| self.mailbox.outbox.lock().push(waker)).is_some()
    }
}
