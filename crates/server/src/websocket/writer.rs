//! Queues frames and writes them in as few system calls as it can.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::deflate::Deflate;
use super::reader::MAX_CONTROL_SIZE;
use super::{Close, Message};

/// A longer payload is written from where it is, instead of being copied next to its header.
const MAX_COPY: usize = 4 << 10;
/// Past this much unwritten output, only the latest ping is answered.
const MAX_BACKLOG: usize = 64 << 10;
const MAX_SLICES: usize = 16;

pub(super) struct Writer {
    deflate: Option<Deflate>,
    /// Written first, in order.
    chunks: VecDeque<Bytes>,
    /// Headers and short payloads that follow the last chunk.
    tail: Vec<u8>,
    unwritten: usize,
    late_pong: Option<Bytes>,
    /// TLS may hold bytes that it has accepted.
    needs_flush: bool,
    blocked: bool,
    /// Set when a write succeeds after one was blocked, which shows that the peer reads.
    pub drained: bool,
}

impl Writer {
    pub fn new(deflate: Option<Deflate>) -> Self {
        let (chunks, tail, unwritten, late_pong, needs_flush, blocked, drained) =
            Default::default();
        Self { deflate, chunks, tail, unwritten, late_pong, needs_flush, blocked, drained }
    }

    pub fn unwritten(&self) -> usize {
        self.unwritten
    }

    pub fn message(&mut self, message: Message) {
        let compressed = self.deflate.and_then(|deflate| deflate.compress(message.as_bytes()));
        let (kind, plain) = match message {
            Message::Text(text) => (Data::Text, text.into()),
            Message::Binary(bytes) => (Data::Binary, bytes),
        };
        self.frame(OpCode::Data(kind), compressed.is_some(), compressed.map_or(plain, Bytes::from));
    }

    pub fn ping(&mut self) {
        self.frame(OpCode::Control(Control::Ping), false, Bytes::new());
    }

    pub fn pong(&mut self, payload: Bytes) {
        if self.unwritten > MAX_BACKLOG {
            self.late_pong = Some(payload);
        } else {
            self.frame(OpCode::Control(Control::Pong), false, payload);
        }
    }

    /// A code that may not be sent, such as 1005, gives a frame with no code.
    pub fn close(&mut self, close: &Close) {
        let mut payload = Vec::new();
        if close.has_wire_code() {
            let cut = close.reason.floor_char_boundary(MAX_CONTROL_SIZE - size_of::<u16>());
            payload = [&close.code.to_be_bytes(), &close.reason.as_bytes()[..cut]].concat();
        }
        self.late_pong = None;
        self.frame(OpCode::Control(Control::Close), false, payload.into());
    }

    fn frame(&mut self, opcode: OpCode, compressed: bool, payload: Bytes) {
        let header = FrameHeader { opcode, rsv1: compressed, ..FrameHeader::default() };
        let length = payload.len() as u64;
        let size = header.len(length) + payload.len();
        self.unwritten += size;
        self.needs_flush = true;
        self.tail.reserve(size.min(MAX_COPY));
        header.format(length, &mut self.tail).expect("writing to a Vec cannot fail");
        if payload.len() <= MAX_COPY {
            self.tail.extend_from_slice(&payload);
        } else {
            self.chunks.extend([mem::take(&mut self.tail).into(), payload]);
        }
    }

    pub fn poll_flush(
        &mut self,
        io: &mut (impl AsyncWrite + Unpin),
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unwritten > 0 {
            let write = self.poll_write(Pin::new(io), cx);
            self.drained |= mem::replace(&mut self.blocked, write.is_pending()) && write.is_ready();
            let written = ready!(write)?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.advance(written);
            if let Some(payload) = self.late_pong.take() {
                self.pong(payload);
            }
        }
        if self.needs_flush {
            ready!(Pin::new(io).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(
        &self,
        io: Pin<&mut impl AsyncWrite>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        if self.chunks.is_empty() {
            return io.poll_write(cx, &self.tail);
        }
        let mut slices = [IoSlice::new(&[]); MAX_SLICES];
        let pending = self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]]);
        slices.iter_mut().zip(pending).for_each(|(slice, bytes)| *slice = IoSlice::new(bytes));
        io.poll_write_vectored(cx, &slices[..MAX_SLICES.min(self.chunks.len() + 1)])
    }

    fn advance(&mut self, mut written: usize) {
        self.unwritten -= written;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= written) {
            written -= chunk.len();
        }
        match self.chunks.front_mut() {
            Some(chunk) => chunk.advance(written),
            None if self.unwritten > 0 => drop(self.tail.drain(..written)),
            // An idle socket keeps no buffer.
            None => (self.chunks, self.tail) = Default::default(),
        }
    }
}
