//! Accepting on a TCP or Unix socket, behind one type.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::{Address, unmapped};

/// A listening socket, registered with the runtime.
#[derive(Debug)]
pub struct Listener {
    socket: ListeningSocket,
    address: Address,
}

#[derive(Debug)]
enum ListeningSocket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// An accepted connection.
#[derive(Debug)]
pub enum Stream {
    /// Has `TCP_NODELAY`, inherited from a listener that [`bind`](super::bind) returned.
    Tcp(TcpStream),
    /// Its peer has no address.
    Unix(UnixStream),
}

impl Listener {
    /// Takes over a socket from [`bind`](super::bind). Call it inside a runtime.
    pub fn from_fd(fd: OwnedFd) -> io::Result<Self> {
        let address = Address::of(&fd)?;
        SockRef::from(&fd).set_nonblocking(true)?;
        let socket = match address {
            Address::Tcp(_) => ListeningSocket::Tcp(TcpListener::from_std(fd.into())?),
            Address::Unix(_) => ListeningSocket::Unix(UnixListener::from_std(fd.into())?),
        };
        Ok(Self { socket, address })
    }

    /// The next connection, and its peer's address if it has one.
    pub fn poll_accept(
        &self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<(Stream, Option<SocketAddr>)>> {
        match &self.socket {
            ListeningSocket::Tcp(listener) => listener
                .poll_accept(cx)
                .map_ok(|(stream, peer)| (Stream::Tcp(stream), Some(unmapped(peer)))),
            ListeningSocket::Unix(listener) => {
                listener.poll_accept(cx).map_ok(|(stream, _)| (Stream::Unix(stream), None))
            }
        }
    }

    /// Asks the kernel directly, for connections that the runtime has not heard of yet.
    /// An empty backlog is the error `WouldBlock`.
    pub fn accept_now(&self) -> io::Result<(Stream, Option<SocketAddr>)> {
        let (socket, peer) = SockRef::from(self).accept()?;
        socket.set_nonblocking(true)?;
        let stream = match self.socket {
            ListeningSocket::Tcp(_) => Stream::Tcp(TcpStream::from_std(socket.into())?),
            ListeningSocket::Unix(_) => Stream::Unix(UnixStream::from_std(socket.into())?),
        };
        Ok((stream, peer.as_socket().map(unmapped)))
    }

    /// The address this is bound to, which may be a wildcard.
    pub fn local_address(&self) -> Address {
        self.address.clone()
    }

    /// The address that `stream` reached us on. Only a wildcard listener has to ask the kernel.
    pub fn local_address_of(&self, stream: &Stream) -> Address {
        match &self.address {
            Address::Tcp(address) if address.ip().is_unspecified() => {
                stream.local_address().unwrap_or(Address::Tcp(*address))
            }
            known => known.clone(),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.socket {
            ListeningSocket::Tcp(listener) => listener.as_fd(),
            ListeningSocket::Unix(listener) => listener.as_fd(),
        }
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

/// Evaluates one expression for whichever kind of stream this is.
macro_rules! either {
    ($stream:expr, $inner:ident => $body:expr) => {
        match $stream {
            Stream::Tcp($inner) => $body,
            Stream::Unix($inner) => $body,
        }
    };
}

impl Stream {
    /// Asks the kernel; [`Listener::local_address_of`] mostly need not.
    pub fn local_address(&self) -> io::Result<Address> {
        Address::of(self)
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        either!(self, stream => stream.as_fd())
    }
}

impl AsRawFd for Stream {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_read(cx, buf))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_shutdown(cx))
    }
}
