//! Joins a client's frames into messages. It holds no buffer while the socket is idle.

use std::io::Cursor;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::{Close, Message, deflate};
use crate::reading::{READ_SIZE, poll_read_with};

/// The most that is allocated on the word of a frame's header alone.
const MAX_RESERVE: usize = 2 << 20;
pub(super) const MAX_CONTROL_SIZE: usize = 125;

pub(super) enum Event {
    Message(Message),
    Ping(Bytes),
    Pong,
    Close(Close),
}

pub(super) struct Reader {
    max_size: usize,
    deflate: bool,
    /// Read and not yet parsed.
    input: BytesMut,
    /// The header that began the message, until its last frame ends.
    first: Option<FrameHeader>,
    /// The message so far.
    payload: Vec<u8>,
    frame: Option<Frame>,
    /// Set by every read that gives bytes.
    pub heard: bool,
}

/// A data frame whose bytes are arriving, and its place in the message.
struct Frame {
    start: usize,
    end: usize,
    mask: [u8; 4],
    is_final: bool,
}

impl Reader {
    pub fn new(max_size: usize, deflate: bool) -> Self {
        let (input, first, payload, frame, heard) = Default::default();
        Self { max_size, deflate, input, first, payload, frame, heard }
    }

    /// The next event, or the close with which to fail the socket.
    pub fn poll_event(
        &mut self,
        io: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
    ) -> Poll<Result<Event, Close>> {
        loop {
            if let Some(event) = self.parse()? {
                return Poll::Ready(Ok(event));
            }
            ready!(self.poll_read(io, cx))?;
        }
    }

    /// Throws input away until the peer closes the connection.
    pub fn poll_discard(
        &mut self,
        io: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            *self = Self::new(0, false);
            if ready!(self.poll_read(io, cx)).is_err() {
                return Poll::Ready(());
            }
        }
    }

    fn poll_read(
        &mut self,
        io: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Close>> {
        let missing = self.frame.as_ref().map_or(0, |frame| frame.end - self.payload.len());
        // The rest of a long frame is read straight into its message.
        let read = if missing >= READ_SIZE {
            if self.payload.len() == self.payload.capacity() {
                self.payload.reserve_exact(missing.min(self.payload.len()));
            }
            poll_read_buf(Pin::new(io), cx, &mut (&mut self.payload).limit(missing))
        } else {
            poll_read_with(io, cx, |bytes| self.input.extend_from_slice(bytes))
        };
        if read.is_pending() && self.input.is_empty() {
            self.input = BytesMut::new();
        }
        let Ok(1..) = ready!(read) else { return Poll::Ready(Err(Close::LOST)) };
        self.heard = true;
        Poll::Ready(Ok(()))
    }

    /// Consumes input up to the next event. `None` needs more bytes.
    fn parse(&mut self) -> Result<Option<Event>, Close> {
        loop {
            if let Some(Frame { start, end, mask, is_final }) = self.frame {
                let count = self.input.len().min(end - self.payload.len());
                self.payload.extend_from_slice(&self.input[..count]);
                self.input.advance(count);
                if self.payload.len() < end {
                    return Ok(None);
                }
                self.frame = None;
                unmask(&mut self.payload[start..], mask);
                if let Some(first) = self.first.take_if(|_| is_final) {
                    return self
                        .finish_message(&first)
                        .map(|message| Some(Event::Message(message)));
                }
            }

            if self.input.is_empty() {
                return Ok(None);
            }
            let mut cursor = Cursor::new(&self.input[..]);
            let parsed = FrameHeader::parse(&mut cursor);
            let Some((header, length)) = parsed.map_err(|_| Close::violation("unknown opcode"))?
            else {
                return Ok(None);
            };
            let header_size = cursor.position() as usize;
            let length = usize::try_from(length).unwrap_or(usize::MAX);
            let mask = self.check(&header, length)?;
            if let OpCode::Control(kind) = header.opcode {
                let Some(payload) = self.input.get(header_size..header_size + length) else {
                    return Ok(None);
                };
                let mut payload = payload.to_vec();
                self.input.advance(header_size + length);
                unmask(&mut payload, mask);
                return control_event(kind, payload.into()).map(Some);
            }
            self.input.advance(header_size);
            self.begin_frame(header, length, mask)?;
        }
    }

    /// Applies RFC 6455's rules for a client's frame, and returns its mask.
    fn check(&self, header: &FrameHeader, length: usize) -> Result<[u8; 4], Close> {
        let is_control = matches!(header.opcode, OpCode::Control(_));
        let continues = header.opcode == OpCode::Data(Data::Continue);
        let may_be_compressed = self.deflate && !is_control && !continues;
        if header.rsv2 || header.rsv3 || (header.rsv1 && !may_be_compressed) {
            Err(Close::violation("reserved bit is set"))
        } else if is_control && (!header.is_final || length > MAX_CONTROL_SIZE) {
            Err(Close::violation("control frame is fragmented or too long"))
        } else if !is_control && continues != self.first.is_some() {
            Err(Close::violation("fragments are out of order"))
        } else {
            header.mask.ok_or_else(|| Close::violation("frame is not masked"))
        }
    }

    fn begin_frame(
        &mut self,
        header: FrameHeader,
        length: usize,
        mask: [u8; 4],
    ) -> Result<(), Close> {
        let is_final = header.is_final;
        let compressed = self.first.get_or_insert(header).rsv1;
        let limit = if compressed { deflate::bound(self.max_size) } else { self.max_size };
        let start = self.payload.len();
        let end = start.checked_add(length).filter(|end| *end <= limit).ok_or(Close::TOO_BIG)?;
        self.payload.reserve(length.min(MAX_RESERVE));
        self.frame = Some(Frame { start, end, mask, is_final });
        Ok(())
    }

    fn finish_message(&mut self, first: &FrameHeader) -> Result<Message, Close> {
        let mut payload = mem::take(&mut self.payload);
        if first.rsv1 {
            payload = deflate::inflate(payload, self.max_size)?;
        }
        if first.opcode == OpCode::Data(Data::Text) {
            payload.try_into().map(Message::Text).map_err(|_| Close::BAD_TEXT)
        } else {
            Ok(Message::Binary(payload.into()))
        }
    }
}

fn control_event(kind: Control, mut payload: Bytes) -> Result<Event, Close> {
    match kind {
        Control::Ping => Ok(Event::Ping(payload)),
        Control::Pong | Control::Reserved(_) => Ok(Event::Pong),
        Control::Close if payload.is_empty() => Ok(Event::Close(Close::NO_CODE)),
        Control::Close => {
            let code = payload.try_get_u16().unwrap_or(0);
            let close = Close { code, reason: payload.try_into().map_err(|_| Close::BAD_TEXT)? };
            let close = Some(close).filter(Close::has_wire_code);
            close.map(Event::Close).ok_or(Close::violation("invalid close code"))
        }
    }
}

/// Works a word at a time, which the compiler turns into vector instructions.
fn unmask(bytes: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, key)| *byte ^= key);
}
