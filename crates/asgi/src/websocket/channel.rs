//! An accepted socket's messages, between its connection task and the app's. It never touches Python.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use servery_server::websocket::{Close, Message, WebSocket};

use crate::exchange::HIGH_WATER;
use crate::mailbox::{Mailbox, Waiter};

#[derive(Default)]
pub struct Channel {
    pub inbound: Queue,
    pub outbound: Queue,
    /// Bytes that the socket has taken from `outbound` and not yet written.
    unwritten: usize,
    /// Set by whichever side ends it first. What is in the queues by then still goes through.
    pub close: Option<Close>,
    pub readers: Vec<Waiter>,
    pub writers: Vec<Waiter>,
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

impl Channel {
    /// Whether `receive()` has something to return.
    pub fn is_readable(&self) -> bool {
        self.inbound.size > 0 || self.close.is_some()
    }

    /// Whether `send()` may return.
    pub fn is_writable(&self) -> bool {
        self.outbound.size + self.unwritten <= HIGH_WATER || self.close.is_some()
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
    fn poll_relay(&mut self, socket: &mut WebSocket, cx: &mut Context<'_>) -> Poll<Close> {
        while let Some(message) = self.outbound.pop() {
            socket.queue(message);
        }
        while self.close.is_none() {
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
        self.unwritten = socket.unwritten();
        self.connection.get_or_insert_with(|| cx.waker().clone());
        self.close.clone().map_or(Poll::Pending, Poll::Ready)
    }
}

/// The connection's task. `upgrade` gives `None` if the client left before it had the 101.
pub async fn relay(
    upgrade: impl Future<Output = Option<WebSocket>>,
    channel: Arc<Mutex<Channel>>,
    mailbox: Arc<Mailbox>,
) {
    let Some(mut socket) = upgrade.await else {
        let mut channel = channel.lock();
        channel.close.get_or_insert(Close::LOST);
        return channel.wake_app(&mailbox);
    };
    let close = poll_fn(|cx| {
        let mut channel = channel.lock();
        let polled = channel.poll_relay(&mut socket, cx);
        channel.wake_app(&mailbox);
        polled
    })
    .await;
    socket.close(close).await;
}
