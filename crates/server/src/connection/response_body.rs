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

use super::registry::Open;

pin_project! {
    pub(super) struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        // What comes in place of the inner body's next frame: the text of a reply that the server
        // makes itself, or a failure that was held back. Boxed, since this struct is moved often.
        instead: Option<Box<Result<Bytes, BoxError>>>,
        hold: Hold,
    }
}

enum Hold {
    /// hyper writes what it has taken in the same poll, or the socket says that it is blocked.
    Http1 { _open: Open },
    /// Data may wait for the peer's window long after the body is dropped.
    Http2(Arc<Stream>),
}

struct Stream {
    open: Open,
    chunks: AtomicU32,
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn new(inner: Option<B>, own: Option<String>, open: Open, is_http2: bool) -> Self {
        let hold = match is_http2 {
            true => Hold::Http2(Arc::new(Stream { open, chunks: AtomicU32::new(0) })),
            false => Hold::Http1 { _open: open },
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
        let this = self.project();
        if let Some(instead) = this.instead.take() {
            return Poll::Ready(Some(instead.map(|text| Frame::data(this.hold.chunk(text)))));
        }
        let Some(inner) = this.inner.as_pin_mut() else { return Poll::Ready(None) };
        match ready!(inner.poll_frame(cx)).transpose() {
            Ok(frame) => {
                Poll::Ready(frame.map(|frame| Ok(frame.map_data(|bytes| this.hold.chunk(bytes)))))
            }
            Err(failure) => {
                // hyper drops what it has queued when a body fails, so let it write that first.
                *this.instead = Some(Box::new(Err(failure.into())));
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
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

impl Hold {
    #[inline]
    fn chunk(&self, bytes: Bytes) -> Chunk {
        let Self::Http2(stream) = self else { return Chunk { bytes, stream: None } };
        if stream.chunks.fetch_add(1, Relaxed) == 0 {
            stream.open.0.sending.fetch_add(1, Relaxed);
        }
        Chunk { bytes, stream: Some(stream.clone()) }
    }
}

/// Bytes that hyper drops when it has written them.
pub(super) struct Chunk {
    bytes: Bytes,
    stream: Option<Arc<Stream>>,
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
        if let Some(stream) = &self.stream {
            stream.open.0.advances.beat();
        }
    }
}

impl Drop for Chunk {
    #[inline]
    fn drop(&mut self) {
        if let Some(stream) = &self.stream
            && stream.chunks.fetch_sub(1, Relaxed) == 1
        {
            stream.open.0.sending.fetch_sub(1, Relaxed);
        }
    }
}
