//! An accepted connection, TCP or Unix alike.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, sendmsg, shutdown};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::coop;

use super::Address;
use super::handover::Past;

#[cfg(not(target_vendor = "apple"))]
const NO_SIGPIPE: SendFlags = SendFlags::NOSIGNAL;
/// There it is an option of the socket, which socket2 sets.
#[cfg(target_vendor = "apple")]
const NO_SIGPIPE: SendFlags = SendFlags::empty();

/// An accepted connection. Over TCP it has `TCP_NODELAY`, inherited from its listener.
///
/// tokio's streams cost about 1% more for each request: they ask the runtime before each write, and
/// go through libc's cancellation points.
#[derive(Debug)]
pub struct Stream {
    socket: AsyncFd<OwnedFd>,
    /// The last write found no room.
    is_full: bool,
    /// If another server handed it over.
    pub(crate) past: Option<Box<Past>>,
    /// One of a few places, if it was accepted only because it may be a health check.
    pub(crate) triage: Option<Box<OwnedSemaphorePermit>>,
}

impl Stream {
    /// Takes a non-blocking socket. Call it inside a runtime.
    pub(super) fn new(socket: OwnedFd) -> io::Result<Self> {
        // SAFETY: `OwnedFd` owns its descriptor, and nothing replaces it inside the `AsyncFd`.
        let socket = unsafe { AsyncFd::register(socket) }?;
        Ok(Self { socket, is_full: false, past: None, triage: None })
    }

    /// Asks the kernel; [`Listener::local_address_of`](super::Listener::local_address_of) mostly
    /// need not.
    pub fn local_address(&self) -> io::Result<Address> {
        Address::of(self)
    }

    /// Copies the first bytes that wait, and leaves them there.
    pub(crate) fn poll_peek(
        &self,
        cx: &mut Context<'_>,
        bytes: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut readiness = ready!(self.socket.poll_read_ready(cx))?;
            match recv(&self.socket, &mut *bytes, RecvFlags::PEEK) {
                Err(Errno::AGAIN) => readiness.clear_ready(),
                peeked => return Poll::Ready(Ok(peeked?.0)),
            }
        }
    }

    #[inline]
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        send: impl Fn(BorrowedFd<'_>) -> rustix::io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        ready!(coop::poll_proceed(cx)).made_progress();
        loop {
            let readiness = match self.is_full {
                true => Some(ready!(self.socket.poll_write_ready(cx))?),
                false => None,
            };
            let sent = send(self.socket.as_fd());
            self.is_full = sent == Err(Errno::AGAIN);
            if !self.is_full {
                return Poll::Ready(Ok(sent?));
            }
            readiness.into_iter().for_each(|mut readiness| readiness.clear_ready());
        }
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for Stream {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut readiness = ready!(self.socket.poll_read_ready(cx))?;
            // SAFETY: `recv` only writes initialised bytes.
            let count =
                match recv(&self.socket, unsafe { buffer.unfilled_mut() }, RecvFlags::empty()) {
                    Err(Errno::AGAIN) => {
                        readiness.clear_ready();
                        continue;
                    }
                    received => received?.1,
                };
            // A short read has emptied the socket, which spares the call that would say so.
            if (1..buffer.remaining()).contains(&count) {
                readiness.clear_ready();
            }
            // SAFETY: `recv` has written that many.
            unsafe { buffer.assume_init(count) };
            buffer.advance(count);
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |socket| send(socket, bytes, NO_SIGPIPE))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |socket| sendmsg(socket, parts, &mut Default::default(), NO_SIGPIPE))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(match shutdown(&self.socket, Shutdown::Write) {
            Err(Errno::NOTCONN) => Ok(()),
            result => Ok(result?),
        })
    }
}
