//! A response's body on its way to hyper. It keeps its connection busy until it has been written.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::BoxError;

use super::state::Open;

/// Up to here, copying a chunk costs less than writing it from where it is.
const SMALL_CHUNK: usize = 4096;
/// After this many small chunks in a row, the next is likely to be small too.
const SMALL_RUN: u32 = 16;
/// hyper is given no more than this at once to copy.
const LARGEST_COPY: usize = 64 * 1024;

/// How many of an HTTP/1 connection's latest chunks were small.
#[derive(Debug, Default)]
pub(super) struct ChunkSizes(AtomicU32);

impl ChunkSizes {
    #[inline]
    fn note(&self, length: usize) {
        let run = if length > SMALL_CHUNK { 0 } else { self.0.load(Relaxed) + 1 };
        self.0.store(run.min(SMALL_RUN), Relaxed);
    }

    #[inline]
    pub(super) fn are_small(&self) -> bool {
        self.0.load(Relaxed) == SMALL_RUN
    }
}

pin_project! {
    pub(super) struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        // What comes in place of the inner body's next frame: the text of a reply that the server
        // makes itself, the rest of a large chunk, or a failure that was held back. Boxed, since
        // this struct is moved often.
        instead: Option<Box<Result<Bytes, BoxError>>>,
        hold: Hold,
    }
}

enum Hold {
    /// hyper writes what it has taken in the same poll, or the socket says that it is blocked.
    Http1(Open),
    /// Data may wait for the peer's window long after the body is dropped, so chunks hold too.
    Http2(Share),
}

/// A part in keeping a connection busy with one HTTP/2 response.
#[derive(Default)]
enum Share {
    #[default]
    None,
    /// Most responses have one chunk, which then takes this over.
    Whole(Open),
    Part(Arc<Stream>),
}

struct Stream {
    open: Open,
    chunks: AtomicU32,
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn new(inner: Option<B>, own: Option<String>, open: Open, is_http2: bool) -> Self {
        let hold = match is_http2 {
            true => Hold::Http2(Share::Whole(open)),
            false => Hold::Http1(open),
        };
        Self { inner, instead: own.map(|text| Box::new(Ok(text.into()))), hold }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Chunk;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        let mut this = self.project();
        let frame = match (this.instead.take(), this.inner.as_mut().as_pin_mut()) {
            (Some(instead), _) => Frame::data((*instead)?),
            (None, None) => return Poll::Ready(None),
            (None, Some(inner)) => match ready!(inner.poll_frame(cx)) {
                None => return Poll::Ready(None),
                Some(Ok(frame)) => frame,
                Some(Err(failure)) => {
                    // hyper drops what it has queued when a body fails, so let it write that first.
                    *this.instead = Some(Box::new(Err(failure.into())));
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            },
        };
        Poll::Ready(Some(Ok(frame.map_data(|mut bytes| {
            let share = match this.hold {
                Hold::Http1(Open(connection)) => {
                    connection.chunks.note(bytes.len());
                    if bytes.len() > LARGEST_COPY && connection.is_copying.get() {
                        *this.instead = Some(Box::new(Ok(bytes.split_off(LARGEST_COPY))));
                    }
                    Share::None
                }
                Hold::Http2(held) => {
                    held.split((*this.inner).as_ref().is_none_or(B::is_end_stream))
                }
            };
            Chunk { bytes, share }
        }))))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.instead.is_none() && self.inner.as_ref().is_none_or(B::is_end_stream)
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map(B::size_hint).unwrap_or_default()
    }
}

impl Share {
    /// The share of a body's next chunk.
    #[inline]
    fn split(&mut self, is_last: bool) -> Self {
        let stream = match std::mem::take(self) {
            Self::None => return Self::None,
            Self::Whole(open) if is_last => {
                open.0.sending.fetch_add(1, Relaxed);
                return Self::Whole(open);
            }
            Self::Whole(open) => Arc::new(Stream { open, chunks: AtomicU32::new(0) }),
            Self::Part(stream) => stream,
        };
        if stream.chunks.fetch_add(1, Relaxed) == 0 {
            stream.open.0.sending.fetch_add(1, Relaxed);
        }
        *self = Self::Part(stream.clone());
        Self::Part(stream)
    }
}

/// Bytes that hyper drops when it has written them.
pub(super) struct Chunk {
    bytes: Bytes,
    share: Share,
}

impl Buf for Chunk {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        match &self.share {
            Share::None => {}
            Share::Whole(open) => open.0.advances.beat(),
            Share::Part(stream) => stream.open.0.advances.beat(),
        }
    }
}

impl Drop for Chunk {
    #[inline]
    fn drop(&mut self) {
        let open = match &self.share {
            Share::Whole(open) => open,
            Share::Part(stream) if stream.chunks.fetch_sub(1, Relaxed) == 1 => &stream.open,
            Share::Part(_) | Share::None => return,
        };
        open.0.sending.fetch_sub(1, Relaxed);
    }
}
