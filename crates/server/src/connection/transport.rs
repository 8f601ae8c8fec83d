//! A socket with or without TLS, as one type, so that hyper is compiled once.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::either::Either;

use super::socket::Socket;
use crate::reading::poll_read_with;
use crate::tls::TlsStream;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";

pub(super) struct Transport {
    stream: Either<Socket, Box<TlsStream<Socket>>>,
    /// Read already, and given again to the next read.
    pub(super) unread: Bytes,
}

impl Transport {
    pub(super) fn plain(socket: Socket) -> Self {
        Self { stream: Either::Left(socket), unread: Bytes::new() }
    }

    pub(super) fn tls(stream: TlsStream<Socket>) -> Self {
        Self { stream: Either::Right(Box::new(stream)), unread: Bytes::new() }
    }

    pub(super) fn is_tls(&self) -> bool {
        matches!(self.stream, Either::Right(_))
    }

    pub(super) fn socket(&mut self) -> &mut Socket {
        match &mut self.stream {
            Either::Left(socket) => socket,
            Either::Right(stream) => stream.get_mut().0,
        }
    }

    /// Adds to what is unread. The end of the input is an error.
    pub(super) fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let keep = |bytes: &[u8]| self.unread = [&self.unread, bytes].concat().into();
        poll_read_with(&mut self.stream, cx, keep).map_ok(drop)
    }

    /// Reads until the first bytes tell whether they begin HTTP/2.
    pub(super) fn poll_preface(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        while self.unread.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&self.unread) {
            ready!(self.poll_more(cx))?;
        }
        Poll::Ready(Ok(self.unread.starts_with(HTTP2_PREFACE)))
    }
}

impl AsyncRead for Transport {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Transport {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        // hyper ends each poll with a flush, so this is where a client that has left is noticed.
        let is_waiting = self.socket().registration.connection.awaits_only_its_response();
        if is_waiting && self.unread.is_empty() && self.poll_more(cx)?.is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
