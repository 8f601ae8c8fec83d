//! Listening sockets: [`bind`] makes them, in any process, and a [`Listener`] accepts on one.
//!
//! ```
//! use servery_server::listen::{Listen, bind};
//!
//! let bound = bind(&Listen::Tcp { host: "127.0.0.1".into(), port: 0, backlog: 128 })?;
//! assert_eq!(bound.sockets.len(), 1);
//! # Ok::<(), servery_server::listen::BindError>(())
//! ```

mod accept;
mod error;
pub(crate) mod handover;
mod socket_file;
mod stream;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::{fmt, io};

use socket2::{Domain, SockRef, Socket, Type};

pub use self::accept::{Accepted, Listener};
pub use self::error::BindError;
use self::error::Cause;
pub use self::handover::Handover;
pub use self::socket_file::Cleanup;
pub use self::stream::Stream;

/// How often to pick another free port when it turns out to be taken on a second address.
const FREE_PORT_ATTEMPTS: usize = 8;

/// Where to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listen {
    /// Every address of `host`, on one port; port 0 picks a free one. `::` takes IPv4 as well.
    Tcp { host: String, port: u16, backlog: u32 },
    /// A Unix socket. Without `mode` it gets that of the stale socket it replaces, or else 0666.
    Unix { path: PathBuf, mode: Option<u32>, backlog: u32 },
    /// An inherited listening socket. It is duplicated, so its owner may still close it.
    Fd(RawFd),
}

impl Listen {
    /// A TCP address, with a backlog of 2048.
    pub fn tcp(host: &str, port: u16) -> Self {
        Self::Tcp { host: host.to_owned(), port, backlog: 2048 }
    }
}

/// Sockets that listen, and what to undo at exit.
#[derive(Debug)]
pub struct Bound {
    /// Never empty.
    pub sockets: Vec<OwnedFd>,
    /// Keep it for as long as the server runs.
    pub cleanup: Cleanup,
}

/// Our end of a socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// Shown as `127.0.0.1:8000` or `[::1]:8000`.
    Tcp(SocketAddr),
    /// Shown as `unix:/run/app.sock`. A name in Linux's abstract namespace starts with `@`.
    Unix(PathBuf),
}

/// Binds and listens. Resolving a host name may block.
pub fn bind(listen: &Listen) -> Result<Bound, BindError> {
    let plain = |sockets| Bound { sockets, cleanup: Cleanup::default() };
    match listen {
        Listen::Tcp { host, port, backlog } => bind_tcp(host, *port, *backlog).map(plain),
        Listen::Unix { path, mode, backlog } => socket_file::bind(path, *mode, *backlog),
        Listen::Fd(fd) => inherit(*fd).map(|socket| plain(vec![socket])),
    }
    .map_err(|cause| BindError { listen: listen.clone(), cause })
}

fn bind_tcp(host: &str, port: u16, backlog: u32) -> Result<Vec<OwnedFd>, Cause> {
    let addresses = resolve(host, port).map_err(Cause::Unresolved)?;
    for _ in 1..FREE_PORT_ATTEMPTS {
        match bind_all(&addresses, backlog) {
            Err(error) if port == 0 && error.kind() == io::ErrorKind::AddrInUse => {}
            result => return Ok(result?),
        }
    }
    Ok(bind_all(&addresses, backlog)?)
}

fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if host.is_empty() {
        return Ok(vec![
            (Ipv4Addr::UNSPECIFIED, port).into(),
            (Ipv6Addr::UNSPECIFIED, port).into(),
        ]);
    }
    let mut addresses: Vec<_> = (unbracketed(host), port).to_socket_addrs()?.collect();
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

fn unbracketed(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

fn bind_all(addresses: &[SocketAddr], backlog: u32) -> io::Result<Vec<OwnedFd>> {
    let dual_stack = addresses.iter().all(SocketAddr::is_ipv6);
    let mut sockets: Vec<OwnedFd> = Vec::new();
    let mut absent = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for mut address in addresses.iter().copied() {
        if let Some(Address::Tcp(first)) = sockets.first().map(Address::of).transpose()? {
            address.set_port(first.port());
        }
        match bind_one(address, dual_stack, backlog) {
            Ok(socket) => sockets.push(socket.into()),
            // `localhost` resolves to `::1` even where IPv6 is turned off.
            Err(error) if is_absent(&error) => absent = error,
            Err(error) => return Err(error),
        }
    }
    if sockets.is_empty() { Err(absent) } else { Ok(sockets) }
}

/// Whether the machine lacks the address, or its whole family.
fn is_absent(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::AddrNotAvailable
        || error.raw_os_error() == Some(libc::EAFNOSUPPORT)
}

fn bind_one(address: SocketAddr, dual_stack: bool, backlog: u32) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this, which saves a system call for each.
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    if address.ip().is_loopback() {
        // BBR, where it is the default, would pace what goes to a proxy on this same machine.
        _ = socket.set_tcp_congestion(b"reno");
    }
    if address.is_ipv6() {
        socket.set_only_v6(!dual_stack)?;
    }
    socket.bind(&address.into())?;
    start_listening(&socket, backlog)?;
    Ok(socket)
}

fn start_listening(socket: &Socket, backlog: u32) -> io::Result<()> {
    socket.listen(backlog.try_into().unwrap_or(i32::MAX))
}

fn inherit(fd: RawFd) -> Result<OwnedFd, Cause> {
    // SAFETY: `fcntl` accepts any number, and fails if it is not an open descriptor.
    let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) };
    if copy < 0 {
        return Err(io::Error::last_os_error().into());
    }
    // SAFETY: the descriptor was made just above, and nothing else owns it.
    let socket = unsafe { Socket::from_raw_fd(copy) };
    if socket.r#type()? != Type::STREAM {
        return Err(Cause::NotAStream);
    }
    #[cfg(not(target_vendor = "apple"))] // It has no `SO_ACCEPTCONN`.
    if !socket.is_listener()? {
        return Err(Cause::NotListening);
    }
    Ok(socket.into())
}

impl Address {
    /// The address that `socket` is bound to.
    pub fn of(socket: &impl AsFd) -> io::Result<Self> {
        let address = SockRef::from(socket).local_addr()?;
        Ok(match (address.as_socket(), address.as_abstract_namespace()) {
            (Some(address), _) => Self::Tcp(unmapped(address)),
            (_, Some(name)) => Self::Unix(format!("@{}", String::from_utf8_lossy(name)).into()),
            _ => Self::Unix(address.as_pathname().map(PathBuf::from).unwrap_or_default()),
        })
    }
}

/// A dual-stack socket shows IPv4 as `::ffff:a.b.c.d`, which no allow list expects.
fn unmapped(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port, .. } if host.contains(':') => {
                write!(f, "[{}]:{port}", unbracketed(host))
            }
            Self::Tcp { host, port, .. } => write!(f, "{host}:{port}"),
            Self::Unix { path, .. } => Address::Unix(path.clone()).fmt(f),
            Self::Fd(fd) => write!(f, "descriptor {fd}"),
        }
    }
}
