//! Accepting on a TCP or Unix socket, behind one type.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::task::{Context, Poll, ready};

use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::{Address, Stream, handover, unmapped};

/// A connection, and its peer's address if it has one.
pub type Accepted = (Stream, Option<SocketAddr>);

/// A listening socket, registered with the runtime.
#[derive(Debug)]
pub struct Listener {
    socket: AsyncFd<Socket>,
    address: Address,
    /// Its connections come from another server, through a [`Handover`](super::Handover).
    pub(crate) is_handover: bool,
}

impl Listener {
    /// Takes over a socket from [`bind`](super::bind). Call it inside a runtime.
    pub fn from_fd(fd: OwnedFd) -> io::Result<Self> {
        let address = Address::of(&fd)?;
        let socket = Socket::from(fd);
        socket.set_nonblocking(true)?;
        if let Address::Tcp(_) = address {
            // `bind` sets it before any client can come, but others' sockets may lack it.
            socket.set_tcp_nodelay(true)?;
        }
        // SAFETY: `Socket` owns its descriptor, and nothing replaces it inside the `AsyncFd`.
        let socket = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
        Ok(Self { socket, address, is_handover: false })
    }

    pub(crate) fn from_handover(receiver: OwnedFd) -> io::Result<Self> {
        Ok(Self { is_handover: true, ..Self::from_fd(receiver)? })
    }

    /// The next connection.
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Accepted>> {
        loop {
            let mut readiness = ready!(self.socket.poll_read_ready(cx))?;
            if let Ok(result) = readiness.try_io(|_| self.accept_now()) {
                return Poll::Ready(result);
            }
        }
    }

    /// Ready when a connection may be waiting, until [`poll_accept`](Self::poll_accept) finds none.
    pub fn poll_pending(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.socket.poll_read_ready(cx).map(drop)
    }

    /// Asks the kernel directly, for connections that the runtime has not heard of yet.
    /// An empty backlog is the error `WouldBlock`.
    pub fn accept_now(&self) -> io::Result<Accepted> {
        if self.is_handover {
            return self.take_over();
        }
        #[cfg(not(target_vendor = "apple"))]
        let (socket, peer) =
            self.socket.get_ref().accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        // There, an accepted socket is non-blocking if its listener is.
        #[cfg(target_vendor = "apple")]
        let (socket, peer) = self.socket.get_ref().accept()?;
        Ok((Stream::new(socket.into())?, peer.as_socket().map(unmapped)))
    }

    #[cold]
    fn take_over(&self) -> io::Result<Accepted> {
        let (socket, past) = handover::receive(self.socket.get_ref())?;
        let peer = socket.peer_addr().map_err(|_| io::ErrorKind::ConnectionReset)?;
        let mut stream = Stream::new(socket.into())?;
        stream.past = Some(Box::new(past));
        Ok((stream, peer.as_socket().map(unmapped)))
    }

    /// The address this is bound to, which may be a wildcard.
    pub fn local_address(&self) -> Address {
        self.address.clone()
    }

    /// The address that `stream` reached us on. Most listeners need not ask the kernel.
    pub fn local_address_of(&self, stream: &Stream) -> Address {
        let must_ask = match &self.address {
            Address::Tcp(address) => address.ip().is_unspecified(),
            Address::Unix(_) => self.is_handover,
        };
        must_ask
            .then(|| stream.local_address().ok())
            .flatten()
            .unwrap_or_else(|| self.local_address())
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::net::{TcpListener, TcpStream};

    use socket2::SockRef;

    use super::*;
    use crate::listen::{Listen, bind};

    async fn accepted_on(socket: OwnedFd) -> Stream {
        let listener = Listener::from_fd(socket).unwrap();
        let _client = TcpStream::connect(listener.local_address().to_string()).unwrap();
        poll_fn(|cx| listener.poll_accept(cx)).await.unwrap().0
    }

    #[tokio::test]
    async fn a_socket_that_another_has_bound_gets_no_delay_too() {
        let stream = accepted_on(TcpListener::bind("127.0.0.1:0").unwrap().into()).await;
        assert!(SockRef::from(&stream).tcp_nodelay().unwrap());
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn loopback_is_not_paced() {
        let mut bound = bind(&Listen::tcp("127.0.0.1", 0)).unwrap();
        let stream = accepted_on(bound.sockets.remove(0)).await;
        assert!(SockRef::from(&stream).tcp_congestion().unwrap().starts_with(b"reno"));
    }
}
