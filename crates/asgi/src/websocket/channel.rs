//! An accepted socket's messages, between its connection task and the app's. It never touches Python.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::{Mutex, MutexGuard};
use servery_server::websocket::{Close, Message, WebSocket};

use crate::exchange::HIGH_WATER;
use crate::mailbox::Mailbox;
use crate::waiter::Waiters;

pub struct Channel {
    state: Mutex<State>,
    mailbox: &'static Mailbox,
}

#[derive(Default)]
pub struct State {
    pub inbound: Queue,
    /// From when the 101 is out until either side closes.
    socket: Option<WebSocket>,
    /// What the app sent before there was a socket.
    early: Queue,
    /// The channel is in the outbox.
    is_write_due: bool,
    /// Set by whichever side ends it first. What is in the queues by then still goes through.
    pub close: Option<Close>,
    pub readers: Waiters,
    pub writers: Waiters,
    pub connection: Option<Waker>,
}

#[derive(Default)]
pub struct Queue {
    messages: VecDeque<Message>,
    size: usize,
}

impl Queue {
    /// The slot counts too, or empty messages could pile up without limit.
    fn size_of(message: &Message) -> usize {
        message.as_bytes().len() + size_of::<Message>()
    }

    pub fn push(&mut self, message: Message) {
        self.size += Self::size_of(&message);
        self.messages.push_back(message);
    }

    pub fn pop(&mut self) -> Option<Message> {
        let message = self.messages.pop_front()?;
        self.size -= Self::size_of(&message);
        if self.messages.is_empty() {
            // An idle socket does not keep the room that a burst took.
            self.messages.shrink_to(4);
        }
        Some(message)
    }

    pub fn is_full(&self) -> bool {
        self.size > HIGH_WATER
    }
}

impl State {
    /// Whether `receive()` has something to return.
    pub fn is_readable(&self) -> bool {
        self.inbound.size > 0 || self.close.is_some()
    }

    /// Whether `send()` may return.
    pub fn is_writable(&self) -> bool {
        self.unwritten() <= HIGH_WATER || self.close.is_some()
    }

    pub fn unwritten(&self) -> usize {
        self.socket.as_ref().map_or(self.early.size, WebSocket::unwritten)
    }

    pub fn wake_app(&mut self, mailbox: &Mailbox) {
        if self.is_readable() {
            mailbox.wake(&mut self.readers);
        }
        if self.is_writable() {
            mailbox.wake(&mut self.writers);
        }
    }

    /// Moves messages both ways, as far as there is room, until either side closes.
    fn poll_relay(&mut self, cx: &mut Context<'_>) -> Poll<(WebSocket, Close)> {
        while let (Some(socket), None) = (&mut self.socket, &self.close) {
            let polled = match self.inbound.is_full() {
                true => socket.poll_paused(cx).map(Err),
                false => socket.poll_receive(cx),
            };
            match polled {
                Poll::Ready(Ok(message)) => self.inbound.push(message),
                Poll::Ready(Err(close)) => self.close = Some(close),
                Poll::Pending => break,
            }
        }
        self.connection.get_or_insert_with(|| cx.waker().clone());
        let ending = self.close.clone().and_then(|close| Some((self.socket.take()?, close)));
        ending.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Channel {
    pub fn new(mailbox: &'static Mailbox) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), mailbox })
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The next tick writes the message. The caller sees to a turn.
    #[inline]
    pub fn queue(self: &Arc<Self>, state: &mut State, message: Message) {
        let Some(socket) = &mut state.socket else { return state.early.push(message) };
        socket.queue(message);
        if !std::mem::replace(&mut state.is_write_due, true) {
            self.mailbox.outbox.lock().push(self.clone().into());
        }
    }

    /// The connection's task. `upgrade` gives `None` if the client left before it had the 101.
    pub async fn relay(self: Arc<Self>, upgrade: impl Future<Output = Option<WebSocket>>) {
        if !self.open(upgrade.await) {
            return;
        }
        let ending = poll_fn(|cx| {
            let mut state = self.lock();
            let polled = state.poll_relay(cx);
            state.wake_app(self.mailbox);
            polled.map(Box::new)
        });
        // An app that keeps its `send` must not keep the socket open after the server has closed.
        let _closes_with_the_task = Closer(&self);
        let mut ending = ending.await;
        let (socket, close) = &mut *ending;
        socket.close(close.clone()).await;
    }

    fn open(&self, socket: Option<WebSocket>) -> bool {
        let mut state = self.lock();
        let mut early = std::mem::take(&mut state.early);
        let Some(mut socket) = socket else {
            state.close.get_or_insert(Close::LOST);
            state.wake_app(self.mailbox);
            return false;
        };
        std::iter::from_fn(|| early.pop()).for_each(|message| socket.queue(message));
        state.socket = Some(socket);
        true
    }
}

/// Writing from the tick itself spares a poll of the task, which is left the writes that go badly.
impl Wake for Channel {
    fn wake(self: Arc<Self>) {
        let mut state = self.lock();
        state.is_write_due = false;
        match state.socket.as_mut().is_some_and(WebSocket::try_flush) {
            true => self.mailbox.wake(&mut state.writers),
            false => state.connection.iter().for_each(Waker::wake_by_ref),
        }
    }
}

struct Closer<'a>(&'a Channel);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        self.0.lock().socket = None;
    }
}
