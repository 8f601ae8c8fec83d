//! The accepted socket, below TLS: it reports activity, and bounds a write that makes no progress.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::patience::Patience;
use super::registry::{Order, Registration};
use super::state::UNSENT_CHECK;
use crate::listen::Stream;

/// Up to here, copying the parts and calling `send` is cheaper than `writev`.
const JOIN_LIMIT: usize = 4096;
/// How many times in one progress timeout the kernel's queue is looked at.
const STALL_CHECKS: u32 = 4;
/// How long a request that came together with the end of its client's input has for its response.
const HALF_CLOSE_GRACE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Socket {
    /// Before the stream, so that the descriptor is unlisted before it is closed.
    pub(super) registration: Registration,
    pub(super) stream: Stream,
    progress_timeout: Duration,
    patience: Patience,
    next_unsent_check: Patience,
    /// The kernel's queue at the last check, and how many checks in a row have seen just that.
    stall: (libc::c_int, u32),
    /// No read has had to wait since the last bytes came.
    is_fresh: bool,
    half_close: Patience,
    /// The request that it times.
    graced: u32,
}

impl Socket {
    pub(crate) fn new(
        stream: Stream,
        registration: Registration,
        progress_timeout: Duration,
    ) -> Self {
        let (patience, next_unsent_check, stall, is_fresh, half_close, graced) = Default::default();
        Self {
            registration,
            stream,
            progress_timeout,
            patience,
            next_unsent_check,
            stall,
            is_fresh,
            half_close,
            graced,
        }
    }

    /// Each of the requests that came with the end of the input has a grace of its own.
    #[cold]
    fn poll_grace(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let request = self.registration.connection.advances.get();
        if std::mem::replace(&mut self.graced, request) != request {
            self.half_close.progress();
        }
        self.half_close.poll_expired(cx, HALF_CLOSE_GRACE)
    }

    /// After an upgrade no connection task is left to hear that the server closes, so the I/O does.
    fn wait<T>(&self, cx: &Context<'_>) -> Poll<io::Result<T>> {
        let Registration { registry, connection, .. } = &self.registration;
        if connection.is_upgraded.get() {
            connection.set_waker(cx.waker());
            if registry.order() == Order::Close {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            }
        }
        Poll::Pending
    }

    #[inline]
    fn after_write(
        &mut self,
        cx: &mut Context<'_>,
        result: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        self.registration.connection.is_write_blocked.set(result.is_pending());
        if result.is_ready() {
            self.patience.progress();
            self.stall.1 = 0;
            return result;
        }
        // The kernel reports room only once a third of its buffer is free, which takes a slow
        // reader long. That reader still makes the queue shrink.
        while self.patience.poll_expired(cx, self.progress_timeout / STALL_CHECKS).is_ready() {
            let queued = self.registration.connection.unacknowledged_output();
            self.stall = (queued, if queued == self.stall.0 { self.stall.1 + 1 } else { 1 });
            if self.stall.1 > STALL_CHECKS {
                tracing::warn!(
                    "Closed a connection whose client stopped reading (--timeout-progress)"
                );
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        self.wait(cx)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.registration.connection.is_unframed.get() {
            _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if Pin::new(&mut self.stream).poll_read(cx, buffer)?.is_pending() {
            self.is_fresh = false;
            return self.wait(cx);
        }
        let is_end = buffer.filled().len() == before;
        // `nc -N` ends its input with its request, and hyper would take that for a disconnect.
        if is_end && self.is_fresh && self.registration.connection.open.load(Relaxed) > 0 {
            ready!(self.poll_grace(cx));
        }
        self.is_fresh = !is_end;
        let connection = &self.registration.connection;
        connection.reads.beat();
        // Some clients end a body with a spare line break, which begins no request.
        let is_content = !buffer.filled()[before..].trim_ascii_start().is_empty();
        if is_content && connection.open.load(Relaxed) == 0 && !connection.has_unread_input.get() {
            connection.has_partial_head.set(true);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.after_write(cx, result)
    }

    #[inline(never)]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [only] = parts {
            return self.poll_write(cx, only);
        }
        if parts.iter().map(|part| part.len()).sum::<usize>() <= JOIN_LIMIT {
            let mut space = [MaybeUninit::uninit(); JOIN_LIMIT];
            let mut joined = ReadBuf::uninit(&mut space);
            parts.iter().for_each(|part| joined.put_slice(part));
            return self.poll_write(cx, joined.filled());
        }
        let result = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        self.after_write(cx, result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.registration.connection.is_unflushed.set(false);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A WebSocket's peer may send at any time, so its last messages must be out before it goes.
        let connection = self.registration.connection.clone();
        while connection.is_upgraded.get() && connection.has_unsent_output() {
            if self.next_unsent_check.poll_expired(cx, UNSENT_CHECK).is_pending() {
                return self.after_write(cx, Poll::Pending).map_ok(drop);
            }
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
